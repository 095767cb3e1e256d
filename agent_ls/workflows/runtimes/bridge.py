"""The loopback HTTP server that serves MCP tools and hook requests to an external agent during one step."""

import asyncio
import contextlib
import hmac
import io
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from http.client import HTTPException, parse_headers

import msgspec

from agent_ls.ids import create_id
from agent_ls.messages import Json, ToolResult, ToolSpec
from agent_ls.version import VERSION

MCP_SERVER_NAME = "agent_ls"
_MCP_PROTOCOL_VERSION = "2025-06-18"
_REQUEST_ERRORS = (ValueError, EOFError, OSError, HTTPException, asyncio.LimitOverrunError, msgspec.DecodeError)

type RequestHandler = Callable[[Json], Awaitable[Json | None]]
"""Takes the body of a request, and returns the body of the response, or None for an empty one."""


@contextlib.asynccontextmanager
async def start_server(handlers: Mapping[str, RequestHandler]) -> AsyncIterator[str]:
    """Start a server and yield its URL, whose path is a secret access token.

    A JSON object that is posted to `URL/NAME` is passed to `handlers[NAME]`.
    """
    token = create_id(16)
    connection_tasks: set[asyncio.Task[None]] = set()

    async def handle_connection(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(*_REQUEST_ERRORS):
            status, body = await _handle_request(reader, token, handlers)
            header = f"HTTP/1.1 {status}\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
            writer.write(f"{header}\r\nConnection: close\r\n\r\n".encode() + body)
            await writer.drain()

    def accept_connection(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.create_task(handle_connection(reader, writer))
        connection_tasks.add(task)
        task.add_done_callback(connection_tasks.discard)

    server = await asyncio.start_server(accept_connection, "127.0.0.1", 0)
    try:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/{token}"
    finally:
        server.close()
        for task in connection_tasks:
            task.cancel()


async def _handle_request(
    reader: asyncio.StreamReader, expected_token: str, handlers: Mapping[str, RequestHandler]
) -> tuple[str, bytes]:
    """Read one HTTP request from `reader`, and return the status and body of its response."""
    method, path, _ = (await reader.readline()).decode("latin-1").split()
    headers = parse_headers(io.BytesIO(await reader.readuntil(b"\r\n\r\n")))
    token, _, handler_name = path.lstrip("/").partition("/")
    if not hmac.compare_digest(token.encode(), expected_token.encode()) or handler_name not in handlers:
        return "404 Not Found", b""
    if method != "POST":
        return "405 Method Not Allowed", b""
    body = await reader.readexactly(int(headers.get("Content-Length", 0)))
    response = await handlers[handler_name](msgspec.json.decode(body, type=dict))
    return ("202 Accepted", b"") if response is None else ("200 OK", msgspec.json.encode(response))


def create_mcp_handler(
    tools: Sequence[ToolSpec], execute_tool: Callable[[str, Json], Awaitable[ToolResult]]
) -> RequestHandler:
    """Return a handler for the MCP methods that list and call `tools`.

    The MCP SDK's server is not used, because it would add a web framework and 0.7 s of startup time.
    """

    async def handle_message(message: Json) -> Json | None:
        if "id" not in message:
            return None
        parameters = message.get("params") or {}
        result: Json
        match message.get("method"):
            case "initialize":
                result = {
                    "protocolVersion": _MCP_PROTOCOL_VERSION,
                    "capabilities": {"tools": {}},
                    "serverInfo": {"name": MCP_SERVER_NAME, "version": VERSION},
                }
            case "tools/list":
                result = {"tools": [serialize_tool_spec(tool) for tool in tools]}
            case "tools/call":
                tool_result = await execute_tool(parameters.get("name", ""), parameters.get("arguments") or {})
                content = [{"type": "text", "text": tool_result.output}]
                result = {"content": content, "isError": tool_result.status != "ok"}
            case "ping":
                result = {}
            case _:
                return {"jsonrpc": "2.0", "id": message["id"], "error": {"code": -32601, "message": "Method not found"}}
        return {"jsonrpc": "2.0", "id": message["id"], "result": result}

    return handle_message


def serialize_tool_spec(tool: ToolSpec) -> Json:
    """Return `tool` in the format of MCP's `tools/list`."""
    return {"name": tool.name, "description": tool.description, "inputSchema": tool.parameters}
