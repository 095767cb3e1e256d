"""`/mcp`, which lists the session's MCP servers and enables or disables one."""

from typing import TYPE_CHECKING

from agent_ls.app.slash_commands.base import CommandContext, SlashCommand
from agent_ls.config.paths import MCP_FILE
from agent_ls.errors import UsageError
from agent_ls.text import format_code_block, to_one_line

if TYPE_CHECKING:
    from agent_ls.tools.mcp.server import McpServer

_USAGE = "[enable|disable NAME]"
_MAX_TOOL_LIST_CHARACTERS = 400


async def _manage_servers(context: CommandContext, arguments: str) -> str:
    servers = context.session.environment.mcp_servers
    has_untrusted_servers = {"mcp", MCP_FILE} & set(context.session.config.ignored_settings)
    trust_hint = "The project's servers wait for `agent-ls trust`." if has_untrusted_servers else ""
    if servers is None:
        return trust_hint or "No MCP server is set up. Add `[mcp.NAME]` with a `command` or a `url` to your config."
    listed_servers = list(servers.servers_by_name.values())
    if arguments:
        action, _, name = arguments.strip().partition(" ")
        if action not in ("enable", "disable") or (server := servers.servers_by_name.get(name.strip())) is None:
            raise UsageError(f"Write /mcp {_USAGE}, where NAME is one of: {', '.join(servers.servers_by_name)}.")
        await server.stop()
        server.enabled = action == "enable"
        server.start()
        listed_servers = [server]
    await servers.wait_until_ready(listed_servers)
    listing = format_code_block("\n".join(map(_describe_server, listed_servers)))
    return f"{listing}\n\n{trust_hint}" if trust_hint else listing


def _describe_server(server: McpServer) -> str:
    if not server.enabled:
        return f"{server.name}: off"
    if server.error_message:
        return f"{server.name}: {server.error_message}"
    names = [tool.name for tool in server.tools.values()]
    count = "1 tool" if len(names) == 1 else f"{len(names)} tools"
    return f"{server.name}: connected, {count}\n  {to_one_line(', '.join(names), _MAX_TOOL_LIST_CHARACTERS)}"


COMMANDS = {
    "mcp": SlashCommand(_USAGE, "Show the MCP servers, or turn one on or off for this session", _manage_servers)
}
