"""The life cycle of one MCP server: it starts in the background, and restarts on the next call after a crash."""

import asyncio
import contextlib
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING

from msgspec.structs import replace

from agent_ls.cancellation import run_uninterrupted
from agent_ls.config import Config
from agent_ls.config.settings import McpSettings
from agent_ls.errors import AgentError
from agent_ls.events import Event, Notice
from agent_ls.messages import Json
from agent_ls.providers.auth.redaction import SecretRedactor
from agent_ls.tools.base import ToolCallOutput, ToolError
from agent_ls.tools.mcp.catalog_cache import McpToolSpec, ToolCatalog, ToolCatalogCache
from agent_ls.tools.mcp.definitions import find_secrets
from agent_ls.tools.mcp.tool_names import build_qualified_name

if TYPE_CHECKING:
    from agent_ls.tools.mcp.connection import McpConnection

START_TIMEOUT_SECONDS: float = 60
"""It is long because `npx` and `uvx` may download the server first."""
CALL_TIMEOUT_SECONDS: float = 600
_SHUTDOWN_GRACE_SECONDS = 0.1


class McpServer:
    """One configured MCP server: its tool catalog, its connection and the task that maintains it."""

    def __init__(self, name: str, settings: McpSettings, config: Config, emit: Callable[[Event], None]) -> None:
        self.name = name
        self.settings = settings
        self.enabled = settings.enabled
        self._config = config
        self._emit = emit
        self._cache = ToolCatalogCache(config.root, settings)
        self.catalog: ToolCatalog | None = None
        """The latest catalog, possibly from the cache. None if there has never been one."""
        self.tools: dict[str, McpToolSpec] = {}
        """The catalog's tools by qualified name."""
        if cached_catalog := self._cache.load():
            self._set_catalog(cached_catalog)
        self.error_message: str | None = None
        """Why the server failed, with secrets redacted. Starting it again clears this."""
        self._connection: McpConnection | None = None
        self._task: asyncio.Task[None] | None = None
        self._start_finished = asyncio.Event()
        """Set once the server has connected, failed or been stopped."""
        self._state_changed = asyncio.Event()
        """Set when the tool list changes or the connection is lost."""
        self._disconnect_reason: str | None = None

    @property
    def is_connected(self) -> bool:
        return self._connection is not None

    @property
    def is_usable(self) -> bool:
        """Whether its tools may be offered: it is enabled and did not fail to start. A later crash does not count."""
        return self.enabled and (not self.error_message or self._disconnect_reason is not None)

    def start(self) -> None:
        """Start the server in the background, unless it is disabled or already running."""
        if self.enabled and (self._task is None or self._task.done()):
            self.error_message = None
            self._disconnect_reason = None
            self._start_finished.clear()
            self._task = asyncio.create_task(self._run())

    async def wait_until_ready(self) -> None:
        """Start the server if necessary, and wait until it has connected or failed. A failed one is not restarted."""
        if self.enabled and not self.error_message:
            self.start()
            await self._start_finished.wait()

    def mark_slow(self) -> None:
        """Cache an empty catalog if there is none, so that no later model request, in any process, waits for it."""
        if self.catalog is None and not self.error_message:
            self._update_catalog(ToolCatalog())

    async def stop(self) -> None:
        """Close the connection, and wait until the server's processes have ended."""
        if self._task and self._task.cancel():
            await asyncio.wait([self._task])
        self._start_finished.set()

    async def call_tool(self, tool_name: str, arguments: Json, *, supports_images: bool) -> ToolCallOutput:
        """Call the tool with the unqualified `tool_name`. The caller must have awaited `wait_until_ready`.

        Raise `ToolError` if the server is not connected, rejects the request, times out or disconnects.
        """
        connection = self._connection
        task = self._task
        if connection is None or task is None:
            raise ToolError(self.error_message or f"The MCP server {self.name} is disabled.")
        from agent_ls.tools.mcp.connection import ConnectionLostError

        try:
            async with asyncio.timeout(CALL_TIMEOUT_SECONDS):
                output = await connection.call_tool(tool_name, arguments, supports_images=supports_images)
        except ToolError as error:
            raise ToolError(self._redact_secrets(str(error))) from None
        except TimeoutError:
            raise ToolError(
                f"The tool {tool_name} of the MCP server {self.name} timed out after {CALL_TIMEOUT_SECONDS:g} seconds."
            ) from None
        except ConnectionLostError as error:
            self._disconnect_reason = str(error)
            self._state_changed.set()
            await asyncio.wait([task])
            raise ToolError(f"{self.error_message or error} The call may have had an effect.") from None
        return replace(output, text=self._redact_secrets(output.text)) if output.failed else output

    async def _run(self) -> None:
        """Launch the server and stay connected until cancellation or a failure. Then end its processes."""
        from agent_ls.tools.mcp.launcher import McpServerLauncher

        launcher = McpServerLauncher(self._config)
        try:
            settings = await launcher.resolve_settings(self.settings)
            await asyncio.to_thread(import_module, "agent_ls.tools.mcp.connection")
            # The SDK cleans up properly only if it is cancelled exactly once, so it runs in a shielded task. It would
            # wait 2 s for a server that does not exit, so the launcher ends the processes after a shorter time.
            connection_task = asyncio.create_task(self._maintain_connection(settings))
            try:
                await asyncio.shield(connection_task)
            finally:
                if connection_task.cancel():
                    await asyncio.wait([connection_task], timeout=_SHUTDOWN_GRACE_SECONDS)
                    await launcher.aclose()
                    with contextlib.suppress(asyncio.CancelledError, AgentError, TimeoutError):
                        await connection_task
        except TimeoutError:
            self._report_failure(f"its startup timed out after {START_TIMEOUT_SECONDS:g} seconds")
        except AgentError as error:
            if not self._disconnect_reason:
                self._cache.clear()
            self._report_failure(str(error))
        finally:
            try:
                await run_uninterrupted(launcher.aclose())
            finally:
                self._start_finished.set()

    async def _maintain_connection(self, settings: McpSettings) -> None:
        """Connect, and fetch the catalog whenever it changes. Raise `AgentError` when the connection is lost.

        Raise `TimeoutError` if the first catalog does not arrive within `START_TIMEOUT_SECONDS`.
        """
        from agent_ls.tools.mcp.connection import open_connection

        async with (
            asyncio.timeout(START_TIMEOUT_SECONDS) as start_timeout,
            open_connection(settings, self._config.root, self._state_changed.set) as connection,
        ):
            try:
                while not self._disconnect_reason:
                    self._state_changed.clear()
                    self._update_catalog(await connection.fetch_catalog())
                    start_timeout.reschedule(None)
                    self._connection = connection
                    self._start_finished.set()
                    await self._state_changed.wait()
                raise AgentError(self._disconnect_reason)
            finally:
                self._connection = None

    def _set_catalog(self, catalog: ToolCatalog) -> None:
        self.catalog = catalog
        self.tools = {build_qualified_name(self.name, tool.name): tool for tool in catalog.tools}

    def _update_catalog(self, catalog: ToolCatalog) -> None:
        """Make `catalog` the current one, and write it to the cache if it differs from the cached one."""
        self._set_catalog(catalog)
        if catalog != self._cache.load():
            self._cache.save(catalog)

    def _redact_secrets(self, message: str) -> str:
        """Redact the server's credentials and the known keys in `message`. Servers often quote rejected ones."""
        return SecretRedactor(self._config, *find_secrets(self.settings)).redact_secrets(message)

    def _report_failure(self, cause: str) -> None:
        """Set `error_message` from the clause `cause`, and emit it as a warning."""
        self.error_message = self._redact_secrets(f"The MCP server {self.name} failed: {cause.rstrip('.')}.")
        self._emit(Notice(f"{self.error_message} Try it again with `/mcp enable {self.name}`.", "warning"))
