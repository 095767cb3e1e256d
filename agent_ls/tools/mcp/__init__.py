"""The MCP client, which exposes the tools of MCP servers under the same permissions as built-in tools.

Only `connection` imports the MCP SDK, and it is itself imported in a background thread.
"""

from agent_ls.tools.mcp.definitions import load_mcp_settings
from agent_ls.tools.mcp.server_pool import McpServerPool

__all__ = ["McpServerPool", "load_mcp_settings"]
