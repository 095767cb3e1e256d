"""The MCP servers of a session. Decides which tools are listed in each request, and which are looked up on demand."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Annotated

import msgspec

from agent_ls.config import Config
from agent_ls.config.settings import McpSettings
from agent_ls.events import Event
from agent_ls.messages import Json
from agent_ls.tools.base import Tool, ToolArguments, ToolCallOutput, ToolContext, ToolError, is_always_read_only
from agent_ls.tools.mcp.catalog_cache import McpToolSpec
from agent_ls.tools.mcp.server import McpServer
from agent_ls.tools.mcp.tool_names import build_server_prefix
from agent_ls.tools.output_limits import truncate_lines

_MAX_LISTED_TOOLS = 40
_MAX_LISTED_SCHEMA_BYTES = 20_000
"""Limits on the tools that are listed in every request. The tools of the largest servers are looked up on demand."""
_FIRST_CATALOG_TIMEOUT_SECONDS = 3
"""How long a model request waits for a server that has no cached catalog."""
_START_DELAY_SECONDS = 0.5
"""Even in a thread, importing the SDK would compete with the session's first request for the interpreter lock."""
_MAX_NOTE_CHARACTERS = 2000
_MAX_SEARCH_RESULTS = 10
_MCP_CALL_SCHEMA: Json = {
    "type": "object",
    "properties": {"tool": {"type": "string"}, "arguments": {"type": "object"}},
    "required": ["tool", "arguments"],
}


class ToolSearchArguments(ToolArguments, frozen=True):
    query: Annotated[str, msgspec.Meta(description="A server, tool names or keywords")] = ""


class McpServerPool:
    """Owns the MCP servers of a session, and exposes their tools. The servers start shortly after construction."""

    def __init__(self, settings: Mapping[str, McpSettings], config: Config, emit: Callable[[Event], None]) -> None:
        self.servers_by_name = {name: McpServer(name, settings[name], config, emit) for name in sorted(settings)}
        self._max_schema_bytes = _MAX_LISTED_SCHEMA_BYTES
        if context_window := config.settings.context_window:
            self._max_schema_bytes = min(_MAX_LISTED_SCHEMA_BYTES, context_window // 2)
        self._offered_names: set[str] = set()
        self._start_timer = asyncio.get_running_loop().call_later(_START_DELAY_SECONDS, self._start_servers)
        self._on_demand_tools = {
            "mcp_tools": Tool(
                name="mcp_tools",
                description="Get the schemas of further MCP tools.",
                arguments_type=ToolSearchArguments,
                run=self._search_tools,
                is_read_only=is_always_read_only,
            ),
            "mcp_call": Tool(
                name="mcp_call",
                description="Call a tool found by mcp_tools.",
                arguments_type=dict,
                run=self._forward_call,
                schema=_MCP_CALL_SCHEMA,
            ),
        }

    async def select_offered_tools(self, previous_names: Sequence[str]) -> Sequence[Tool]:
        """Return the MCP tools to list in requests, with `mcp_tools` and `mcp_call` if some may be missing.

        `previous_names` are the tools of the current epoch. If they include `mcp_call`, no tool is added, because a
        different list starts a new epoch, which invalidates the provider's prompt cache.
        """
        if uncached_servers := [server for server in self._get_usable_servers() if server.catalog is None]:
            await self.wait_until_ready(uncached_servers, _FIRST_CATALOG_TIMEOUT_SECONDS)
            for server in uncached_servers:
                server.mark_slow()
        specs = self._get_tool_specs()
        if "mcp_call" in previous_names and self._get_usable_servers():
            names = [name for name in previous_names if name in specs or name in self._on_demand_tools]
        else:
            names = self._select_listed_names()
            if len(names) < len(specs) or any(map(_is_catalog_pending, self._get_usable_servers())):
                names += self._on_demand_tools
        self._offered_names = set(names)
        return [self._on_demand_tools.get(name) or self._create_tool(name, specs[name]) for name in names]

    def find_tool(self, name: str) -> Tool | None:
        """Return a tool for `name` if it has a server's prefix, even if it is not offered or not yet in the catalog."""
        if name in self._on_demand_tools:
            return self._on_demand_tools[name]
        return self._create_tool(name, McpToolSpec(name, "", {})) if self._find_server(name) else None

    def render_server_note(self) -> str:
        """Return the note for the model on the servers' unlisted tools and instructions; empty if there are none."""
        lines = [line for server in self._get_usable_servers() for line in self._describe_server(server)]
        if not lines:
            return ""
        return "\n".join(["[MCP servers:", *lines]) + "]"

    async def wait_until_ready(self, servers: Sequence[McpServer], timeout_seconds: float | None = None) -> None:
        """Wait until each of `servers` has connected or failed. After `timeout_seconds`, return without an error."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout_seconds):
                await asyncio.gather(*(server.wait_until_ready() for server in servers))

    async def aclose(self) -> None:
        self._start_timer.cancel()
        await asyncio.gather(*(server.stop() for server in self.servers_by_name.values()))

    def _start_servers(self) -> None:
        for server in self._get_usable_servers():
            server.start()

    def _get_usable_servers(self) -> list[McpServer]:
        return [server for server in self.servers_by_name.values() if server.is_usable]

    def _find_server(self, tool_name: str) -> McpServer | None:
        """Return the server with whose prefix the qualified `tool_name` starts."""
        for server in self.servers_by_name.values():
            if tool_name.startswith(build_server_prefix(server.name)):
                return server
        return None

    def _get_tool_specs(self) -> dict[str, McpToolSpec]:
        """Return the tools of all usable servers by qualified name."""
        return {name: spec for server in self._get_usable_servers() for name, spec in server.tools.items()}

    def _select_listed_names(self) -> list[str]:
        """Return the sorted names of the tools that fit within the limits, taking whole servers, smallest first."""
        names: list[str] = []
        remaining_bytes = self._max_schema_bytes
        sizes = [(len(msgspec.json.encode(server.tools)), server.name) for server in self._get_usable_servers()]
        for byte_count, server_name in sorted(sizes):
            tools = self.servers_by_name[server_name].tools
            if byte_count <= remaining_bytes and len(names) + len(tools) <= _MAX_LISTED_TOOLS:
                names += tools
                remaining_bytes -= byte_count
        return sorted(names)

    def _describe_server(self, server: McpServer) -> Iterator[str]:
        """Yield the lines about `server` in the note for the model."""
        if "mcp_call" in self._offered_names:
            if unlisted_names := [spec.name for name, spec in server.tools.items() if name not in self._offered_names]:
                names_text = ", ".join(unlisted_names)[:_MAX_NOTE_CHARACTERS]
                yield f"- {server.name} has tools to look up with mcp_tools: {names_text}"
            elif _is_catalog_pending(server):
                yield f"- {server.name} is starting. mcp_tools waits for it, and lists its tools."
        if server.catalog and server.catalog.instructions:
            yield f"- {server.name} says of its own tools: {server.catalog.instructions[:_MAX_NOTE_CHARACTERS]}"

    def _create_tool(self, name: str, spec: McpToolSpec) -> Tool:
        return Tool(name, spec.description, dict, partial(self._call_tool, name), schema=spec.schema)

    async def _call_tool(self, name: str, arguments: Json, context: ToolContext) -> ToolCallOutput:
        """Authorize and execute a call of the qualified tool `name`, and restart its server if it has crashed.

        For a local server, changes to the workspace during the call are recorded, so that they can be undone.
        """
        server = self._find_server(name)
        if server is None:
            raise ToolError(f"There is no MCP tool named {name!r}. Find its full name with mcp_tools.")
        if not server.enabled:
            raise ToolError(f"The user has disabled the MCP server {server.name}.")
        if name not in server.tools:
            await server.wait_until_ready()
        if (spec := server.tools.get(name)) is None:
            choices = ", ".join(server.tools) or "none"
            raise ToolError(
                server.error_message
                or f"The MCP server {server.name} has no tool named {name!r}. Use one of: {choices}."
            )
        # A server's read-only hint cannot be verified, so every call is evaluated as one that makes changes.
        subject = f"{name} {msgspec.json.encode(arguments).decode()}"
        await context.authorize(context.policy.evaluate_tool(name, has_side_effects=True), subject)
        server.start()
        await server.wait_until_ready()
        async with contextlib.nullcontext() if server.settings.url else context.record_command(writes=True):
            return await server.call_tool(spec.name, arguments, supports_images=context.supports_images)

    async def _forward_call(self, call_arguments: Json, context: ToolContext) -> ToolCallOutput:
        """Implement `mcp_call`: call the tool that `call_arguments` names."""
        name = call_arguments.get("tool")
        arguments = call_arguments.get("arguments") or {}
        if not isinstance(name, str) or not isinstance(arguments, dict):
            raise ToolError("Invalid arguments. mcp_call takes tool (a string) and arguments (an object).")
        return await self._call_tool(name, arguments, context)

    async def _search_tools(self, arguments: ToolSearchArguments, context: ToolContext) -> ToolCallOutput:
        """Implement `mcp_tools`: wait for pending catalogs, and return the schemas of the best matches for `query`."""
        await self.wait_until_ready([server for server in self._get_usable_servers() if _is_catalog_pending(server)])
        words = arguments.query.lower().replace(",", " ").split()
        specs = self._get_tool_specs()
        scores = {name: _score_match(words, name, spec) for name, spec in specs.items()}
        matching_names = sorted((name for name in specs if scores[name] or not words), key=lambda name: -scores[name])
        if not matching_names:
            return ToolCallOutput(f"No MCP tool matches. These exist: {', '.join(specs) or 'none'}.")
        descriptions = [_format_tool_spec(name, specs[name]) for name in matching_names[:_MAX_SEARCH_RESULTS]]
        lines = truncate_lines(descriptions, context) or descriptions[:1]
        if omitted_names := matching_names[len(lines) :]:
            lines.append(f"Ask by name for the schemas of: {', '.join(omitted_names)}")
        return ToolCallOutput("\n".join(lines))


def _is_catalog_pending(server: McpServer) -> bool:
    """Return whether `server` is not connected and has no cached tools."""
    return not server.is_connected and not server.tools


def _score_match(words: Sequence[str], qualified_name: str, spec: McpToolSpec) -> int:
    """Return how well a tool matches the lowercase `words`. Its exact name counts most, and its description least."""
    name = qualified_name.lower()
    description = spec.description.lower()
    score = 0
    for word in words:
        if word in (name, spec.name.lower()):
            score += 100
        if word in name:
            score += 10
        if word in description:
            score += 1
    return score


def _format_tool_spec(qualified_name: str, spec: McpToolSpec) -> str:
    """Return the name, description and schema of a tool as one line of JSON."""
    fields = {"tool": qualified_name, "description": spec.description, "arguments": spec.schema}
    return msgspec.json.encode(fields).decode()
