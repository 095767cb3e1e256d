"""The pygls server, with the life cycle and document synchronization methods. `handlers/` has all other methods.

Importing the engine is slow, so it happens in a thread after the `initialize` response. Until it finishes, the methods
in this module are handled immediately, and all other messages are deferred in the order of their arrival.
"""

import asyncio
import logging
import signal
import threading
from collections.abc import Awaitable, Callable, Coroutine
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate, override

from cattrs import Converter
from lsprotocol import converters, types
from pygls.exceptions import FeatureRequestError, JsonRpcException, JsonRpcServerNotInitialized
from pygls.io_ import run_async
from pygls.protocol import JsonRPCNotification, JsonRPCProtocol, JsonRPCRequestMessage, JsonRPCResponseMessage
from pygls.protocol.json_rpc import RPCMessage
from pygls.server import JsonRPCServer

from agent_ls.app.stdio import ProtocolStreams
from agent_ls.errors import AgentError
from agent_ls.lsp.capabilities import build_server_capabilities
from agent_ls.lsp.message_encoding import MessageReader, MessageWriter
from agent_ls.version import VERSION

if TYPE_CHECKING:
    from agent_ls.lsp.documents.store import DocumentStore
    from agent_ls.lsp.project_registry import ProjectRegistry


class _Protocol(JsonRPCProtocol):
    """JSON-RPC with LSP's types for requests and notifications.

    Responses stay plain JSON, because pygls drops one that does not match its type, and the request would never finish.
    """

    _server: AgentServer

    @override
    def get_message_type(self, method: str) -> type[Any] | None:
        return types.METHOD_TO_TYPES.get(method, (None,))[0]

    @override
    def handle_message(self, message: RPCMessage) -> None:
        if not self._server.defer_if_loading(message):
            super().handle_message(message)


class AgentServer(JsonRPCServer):
    """The language server for one editor.

    It does not extend pygls's `LanguageServer`, whose built-in handlers keep a second copy of each document, compute
    the capabilities from handlers that are not yet imported, and exit the process before the cleanup.
    """

    def __init__(self, register_handlers: Callable[[AgentServer], None]) -> None:
        """`register_handlers` imports and registers the handlers that need the engine. It may run in a thread."""
        super().__init__(_Protocol, _create_converter)
        self._register_handlers = register_handlers
        self._has_registered_handlers = False
        self._exit_code: asyncio.Future[int]
        self._initialize_params: types.InitializeParams | None = None
        self._load_task: asyncio.Task[ProjectRegistry] | None = None
        self._is_loaded = False
        self._deferred_messages: list[RPCMessage] = []
        self._registry: ProjectRegistry | None = None
        self._is_shut_down = False

        # pygls sets attributes on a handler, which a bound method does not allow and a `partial` does.
        self.feature(types.INITIALIZE)(partial(self._initialize))
        self.feature(types.INITIALIZED)(lambda _: self._start_loading())
        self.feature(types.SHUTDOWN)(partial(self._shut_down))
        self.feature(types.EXIT)(lambda _: self._request_exit(0 if self._is_shut_down else 1))
        self.feature(types.TEXT_DOCUMENT_DID_OPEN)(partial(self._did_open))
        self.feature(types.TEXT_DOCUMENT_DID_CHANGE)(partial(self._did_change))
        self.feature(types.TEXT_DOCUMENT_DID_SAVE)(partial(self._did_save))
        self.feature(types.TEXT_DOCUMENT_DID_CLOSE)(partial(self._did_close))
        self._core_methods = frozenset(self.protocol.fm.features)

    async def run(self, streams: ProtocolStreams) -> int:
        """Serve until `exit`, the end of the input or a signal. Then shut down, and return the exit code."""
        loop = asyncio.get_running_loop()
        self._exit_code = loop.create_future()
        for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            loop.add_signal_handler(signal_number, self._request_exit, 128 + signal_number)
        logging.getLogger("pygls").setLevel(logging.ERROR)  # It warns about each notification that has no handler.
        logging.getLogger("pygls.protocol.json_rpc").addFilter(_is_unexpected_error)
        self.protocol.set_writer(MessageWriter(streams))
        reader = streams.start_reading(MessageReader())
        read_task = asyncio.create_task(run_async(threading.Event(), reader, self.protocol))
        read_task.add_done_callback(lambda _: self._request_exit(0))
        exit_code = await self._exit_code
        await self._shut_down(None)
        return exit_code

    def bind_registry[**P, R](
        self, handler: Callable[Concatenate[ProjectRegistry, P], Awaitable[R]]
    ) -> Callable[P, Coroutine[Any, Any, R]]:
        """Return a pygls handler that calls `handler` with the `ProjectRegistry` as its first argument.

        An `AgentError` or `OSError` becomes a `RequestFailed` response. `handler` must be a coroutine function, because
        pygls would run a plain function ahead of the tasks of earlier messages.
        """

        async def handle_message(*args: P.args, **kwargs: P.kwargs) -> R:
            if self._load_task is None:
                raise JsonRpcServerNotInitialized
            registry = self._load_task.result()
            try:
                if self._is_shut_down:
                    raise AgentError("agent-ls has been shut down.")
                return await handler(registry, *args, **kwargs)
            except (AgentError, OSError) as error:
                raise JsonRpcException(str(error), code=types.LSPErrorCodes.RequestFailed.value) from None

        return handle_message

    def defer_if_loading(self, message: RPCMessage) -> bool:
        """Queue `message` and return True if it must wait for the engine."""
        method = getattr(message, "method", None)
        if method is None or method in self._core_methods:
            return False
        if self._initialize_params is None:
            self._register_handlers_once()  # Only a registered handler can respond with `ServerNotInitialized`.
            return False
        if self._is_loaded:
            return False
        self._start_loading()
        self._deferred_messages.append(message)
        return True

    @override
    def report_server_error(self, error: Exception, source: object) -> None:
        """Show `error` in the editor, unless it was already sent as the response to a request."""
        if source is not FeatureRequestError:
            params = types.ShowMessageParams(types.MessageType.Error, f"Error in server: {error}")
            self.protocol.notify(types.WINDOW_SHOW_MESSAGE, params)

    def _get_initialize_params(self) -> types.InitializeParams:
        if self._initialize_params is None:
            raise JsonRpcServerNotInitialized
        return self._initialize_params

    @cached_property
    def _workspace_folders(self) -> list[Path]:
        from agent_ls.lsp.documents.store import uris_to_paths

        params = self._get_initialize_params()
        folder_uris = [folder.uri for folder in params.workspace_folders or ()]
        return uris_to_paths(folder_uris) or uris_to_paths([params.root_uri or ""])

    @cached_property
    def _documents(self) -> DocumentStore:
        from agent_ls.lsp.client_quirks import detect_client_quirks
        from agent_ls.lsp.documents.store import DocumentStore

        untitled_directory = self._workspace_folders[0] if self._workspace_folders else Path.cwd()
        return DocumentStore(detect_client_quirks(self._get_initialize_params()), untitled_directory)

    def _start_loading(self) -> None:
        if self._load_task is None:
            self._load_task = asyncio.create_task(self._load_engine(self._get_initialize_params()))

    async def _load_engine(self, params: types.InitializeParams) -> ProjectRegistry:
        """Register the remaining handlers, create the `ProjectRegistry`, and handle the deferred messages."""
        try:
            await asyncio.to_thread(self._register_handlers_once)
            from agent_ls.lsp.client import Client
            from agent_ls.lsp.connection import Connection
            from agent_ls.lsp.project_registry import ProjectRegistry

            connection = Connection(Client(self.protocol, params), self._documents, params.initialization_options)
            self._registry = ProjectRegistry(connection, self._workspace_folders)
            return self._registry
        except Exception as error:
            self.report_server_error(error, None)
            raise
        finally:
            self._is_loaded = True
            while self._deferred_messages:
                self.protocol.handle_message(self._deferred_messages.pop(0))

    def _register_handlers_once(self) -> None:
        if not self._has_registered_handlers:
            self._register_handlers(self)
            self._has_registered_handlers = True

    def _initialize(self, params: types.InitializeParams) -> types.InitializeResult:
        self._initialize_params = params
        return types.InitializeResult(build_server_capabilities(params), types.ServerInfo("agent-ls", VERSION))

    async def _shut_down(self, _: None) -> None:
        self._is_shut_down = True
        if self._load_task:
            registry = await asyncio.shield(self._load_task)
            await registry.aclose()

    def _request_exit(self, exit_code: int) -> None:
        if not self._exit_code.done():
            self._exit_code.set_result(exit_code)

    def _did_open(self, params: types.DidOpenTextDocumentParams) -> None:
        if (document := self._documents.open_document(params.text_document)) and self._registry:
            self._registry.handle_document_opened(document)

    def _did_change(self, params: types.DidChangeTextDocumentParams) -> None:
        self._documents.update_document(params.text_document.uri, params.text_document.version, params.content_changes)

    def _did_save(self, params: types.DidSaveTextDocumentParams) -> None:
        if (document := self._documents.by_uri.get(params.text_document.uri)) and self._registry:
            self._registry.handle_document_saved(document.path)

    def _did_close(self, params: types.DidCloseTextDocumentParams) -> None:
        if (path := self._documents.close_document(params.text_document.uri)) and self._registry:
            self._registry.handle_document_closed(path)


def _create_converter() -> Converter:
    """Return a converter that leaves untyped messages as plain JSON, and accepts them without `params` or `result`.

    pygls's default converter turns them into named tuples, and rejects a message that omits that key.
    """
    converter = converters.get_converter()
    for message_type, optional_key in (
        (JsonRPCNotification, "params"),
        (JsonRPCRequestMessage, "params"),
        (JsonRPCResponseMessage, "result"),
    ):
        converter.register_structure_hook(
            message_type, lambda message, cls, key=optional_key: cls(**{key: None, **message})
        )
    return converter


def _is_unexpected_error(record: logging.LogRecord) -> bool:
    """Return False for the traceback that pygls logs for a `JsonRpcException`, which the editor gets as a response."""
    return not (record.exc_info and isinstance(record.exc_info[1], JsonRpcException))
