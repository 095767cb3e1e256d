"""A connection to one MCP server through the official SDK. Importing this module takes 0.5 s, so do it in a thread."""

import asyncio
import contextlib
import json
import logging
import os
from collections.abc import AsyncIterator, Callable, Iterator
from pathlib import Path
from typing import TextIO

import httpx2
import mcp_types as types
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import MCPError

from agent_ls.config.settings import McpSettings
from agent_ls.errors import AgentError
from agent_ls.messages import Image, Json
from agent_ls.tools.base import ToolCallOutput, ToolError
from agent_ls.tools.mcp.catalog_cache import McpToolSpec, ToolCatalog
from agent_ls.version import VERSION

_HTTP_TIMEOUT_SECONDS = 30
_MAX_CATALOG_PAGES = 100
_MAX_STDERR_BYTES = 2000
_MAX_QUOTED_STDERR_LINES = 3
_MAX_QUOTED_STDERR_CHARACTERS = 400
_PIPE_READ_BYTES = 65536
_IMAGE_MIME_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_MAX_IMAGE_BASE64_BYTES = 5_000_000

# Without a handler, Python prints the SDK's logged tracebacks to stderr, which corrupts a frontend's display.
for _logger_name in ("mcp", "client"):
    logging.getLogger(_logger_name).addHandler(logging.NullHandler())


class ConnectionLostError(AgentError):
    """The connection to the server closed during a tool call."""


class McpConnection:
    """An initialized MCP session. `open_connection` creates it."""

    def __init__(self, client: Client) -> None:
        self._client = client

    async def fetch_catalog(self) -> ToolCatalog:
        """Return the server's instructions and its tools, sorted by name."""
        tools: dict[str, McpToolSpec] = {}
        cursor = None
        if self._client.server_capabilities.tools:
            for _ in range(_MAX_CATALOG_PAGES):
                page = await self._client.list_tools(cursor=cursor)
                for tool in page.tools:
                    tools[tool.name] = McpToolSpec(tool.name, tool.description or "", tool.input_schema)
                if not (cursor := page.next_cursor):
                    break
        return ToolCatalog(tuple(tools[name] for name in sorted(tools)), self._client.instructions or "")

    async def call_tool(self, name: str, arguments: Json, *, supports_images: bool) -> ToolCallOutput:
        """Call the server's tool `name`. Raise `ConnectionLostError` if the connection closes, otherwise `ToolError`.

        Without `supports_images`, each image in the result is replaced by a note.
        """
        try:
            result = await self._client.call_tool(name, arguments)
        except Exception as error:  # Any fault of the server must fail only this call, not the turn.
            if isinstance(error, MCPError) and error.code == types.CONNECTION_CLOSED:
                raise ConnectionLostError(_describe_error(error)) from None
            raise ToolError(_describe_error(error)) from None
        images = [block for block in result.content if supports_images and _is_supported_image(block)]
        texts = [_format_content_block(block) for block in result.content if block not in images]
        if not texts and result.structured_content is not None:
            texts = [json.dumps(result.structured_content, ensure_ascii=False)]
        return ToolCallOutput(
            "\n".join(texts) or ("An image." if images else "(no output)"),
            failed=bool(result.is_error),
            images=tuple(
                Image(block.mime_type, block.data) for block in images if isinstance(block, types.ImageContent)
            ),
        )


@contextlib.asynccontextmanager
async def open_connection(
    settings: McpSettings, working_directory: Path, on_tools_changed: Callable[[], None]
) -> AsyncIterator[McpConnection]:
    """Connect to `settings.url`, or start `settings.command` in `working_directory`, and yield the connection.

    The SDK requires that one task enters and exits the context. Any failure is raised as an `AgentError` whose message
    is a lowercase clause, which the caller embeds in a sentence.
    """
    stderr_tail = bytearray()
    auth_failure_statuses: list[int] = []

    async def handle_message(message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            on_tools_changed()

    async def record_auth_failure(response: httpx2.Response) -> None:
        if response.status_code in (401, 403):
            auth_failure_statuses.append(response.status_code)

    try:
        async with contextlib.AsyncExitStack() as stack:
            if settings.url:
                http_client = await asyncio.to_thread(  # Loading the certificates would block the event loop.
                    httpx2.AsyncClient,
                    headers=settings.headers,
                    timeout=httpx2.Timeout(_HTTP_TIMEOUT_SECONDS, read=None),
                    event_hooks={"response": [record_auth_failure]},
                )
                await stack.enter_async_context(http_client)
                transport = streamable_http_client(settings.url, http_client=http_client)
            else:
                parameters = StdioServerParameters(
                    command=settings.command or "", args=list(settings.args), env=settings.env, cwd=working_directory
                )
                transport = stdio_client(parameters, stack.enter_context(_capture_stderr_tail(stderr_tail)))
            client = Client(
                transport,
                client_info=types.Implementation(name="agent-ls", version=VERSION),
                message_handler=handle_message,
                cache=None,
                validate_tool_results=False,
            )
            yield McpConnection(await stack.enter_async_context(client))
    except Exception as error:
        if auth_failure_statuses:
            raise AgentError(f"authentication failed (HTTP {auth_failure_statuses[-1]}); check its `headers`") from None
        raise AgentError(_describe_error(error) + _format_stderr_tail(stderr_tail)) from None


@contextlib.contextmanager
def _capture_stderr_tail(tail: bytearray) -> Iterator[TextIO]:
    """Yield a pipe for a server's stderr, and keep the last `_MAX_STDERR_BYTES` written to it in `tail`."""
    loop = asyncio.get_running_loop()
    read_descriptor, write_descriptor = os.pipe()

    def read_pipe() -> None:
        with contextlib.suppress(BlockingIOError):
            tail[:] = (tail + os.read(read_descriptor, _PIPE_READ_BYTES))[-_MAX_STDERR_BYTES:]

    os.set_blocking(read_descriptor, False)
    loop.add_reader(read_descriptor, read_pipe)
    with open(write_descriptor, "w") as file:
        try:
            yield file
        finally:
            loop.remove_reader(read_descriptor)
            read_pipe()
            os.close(read_descriptor)


def _format_stderr_tail(tail: bytearray) -> str:
    """Return the last lines of `tail` as a suffix for an error message, or an empty string if there are none."""
    lines = tail.decode(errors="replace").strip().splitlines()[-_MAX_QUOTED_STDERR_LINES:]
    if not lines:
        return ""
    text = " ".join(" ".join(lines).split())
    return f"; stderr: {text[-_MAX_QUOTED_STDERR_CHARACTERS:]}"


def _describe_error(error: BaseException) -> str:
    """Return the message of `error`, or of the first error in a group, without a final period."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return str(error).strip().rstrip(".") or type(error).__name__


def _is_supported_image(block: types.ContentBlock) -> bool:
    return (
        isinstance(block, types.ImageContent)
        and block.mime_type in _IMAGE_MIME_TYPES
        and len(block.data) <= _MAX_IMAGE_BASE64_BYTES
    )


def _format_content_block(block: types.ContentBlock) -> str:
    """Return `block` as text. Binary content is replaced by a note."""
    match block:
        case types.TextContent():
            return block.text
        case types.EmbeddedResource(resource=types.TextResourceContents() as resource):
            return f"[{resource.uri}]\n{resource.text}"
        case types.EmbeddedResource():
            return f"[Binary data, not shown: {block.resource.uri}]"
        case types.ResourceLink():
            return f"[{block.name}]({block.uri})"
        case _:
            return f"[{block.mime_type} data, which cannot be shown]"
