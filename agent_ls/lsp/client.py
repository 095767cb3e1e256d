"""The editor's capabilities, and the notifications and requests that the server sends to it."""

import asyncio
import itertools
import tempfile
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from lsprotocol import types
from pygls.exceptions import JsonRpcException, JsonRpcMethodNotFound
from pygls.protocol import JsonRPCProtocol

from agent_ls.lsp.capabilities import get_enabled_extensions
from agent_ls.lsp.client_quirks import detect_client_quirks
from agent_ls.text import to_valid_unicode, truncate_text


class DialogsUnsupportedError(Exception):
    """The editor does not implement `window/showMessageRequest`."""


class Client:
    """The editor at the other end of the connection."""

    def __init__(self, protocol: JsonRPCProtocol, params: types.InitializeParams) -> None:
        self._protocol = protocol
        self.name = params.client_info.name if params.client_info else "the editor"
        workspace = params.capabilities.workspace
        window = params.capabilities.window
        text_document = params.capabilities.text_document
        edit = workspace and workspace.workspace_edit
        # Neovim declares only resource operations, which imply `documentChanges`.
        self.supports_versioned_edits = bool(edit and (edit.document_changes or edit.resource_operations))
        self.supports_progress = bool(window and window.work_done_progress)
        self.retains_messages = bool(window and window.show_message)
        """False for an editor that has only a status line, in which progress overwrites a message."""
        self.reuses_windows = bool(window and window.show_document)
        """False for Helix, which implements `showDocument` without declaring it, and opens a new split each time."""
        self.supports_lens_refresh = bool(workspace and workspace.code_lens and workspace.code_lens.refresh_support)
        code_action = text_document and text_document.code_action
        self.supports_action_literals = bool(code_action and code_action.code_action_literal_support)
        self.has_shown_dialog = False
        self._extensions = get_enabled_extensions(params)
        self._no_focus_value = detect_client_quirks(params).no_focus_value
        self._deferred_notifications: list[tuple[str, object]] = []
        self._responding_tasks: set[asyncio.Task[Any]] = set()
        self._request_numbers = itertools.count(1)
        self._file_numbers = itertools.count(1)

    def has_extension(self, name: str) -> bool:
        """Return whether the editor has enabled the `agentLs` extension `name`."""
        return name in self._extensions

    def send_notification(self, method: str, params: object) -> None:
        if self._responding_tasks:
            self._deferred_notifications.append((method, params))
        else:
            self._protocol.notify(method, params)

    def defer_notifications_until_response(self) -> None:
        """Queue notifications until pygls has sent the current handler's response, one loop iteration after it ends."""
        handler_task = asyncio.current_task()
        assert handler_task
        self._responding_tasks.add(handler_task)
        handler_task.add_done_callback(self._flush_notifications)

    def _flush_notifications(self, handler_task: asyncio.Task[Any]) -> None:
        self._responding_tasks.remove(handler_task)
        notifications = self._deferred_notifications
        self._deferred_notifications = []
        for method, params in notifications:
            self.send_notification(method, params)

    def send_request(self, method: str, params: object) -> asyncio.Future[Any]:
        """Return a future of the result as plain JSON. Cancelling the future sends `$/cancelRequest`."""
        # pygls keeps the server's and the editor's request ids in one table, so the prefix prevents collisions.
        request_id = f"agent-ls-{next(self._request_numbers)}"

        def forward_cancellation(response: asyncio.Future[Any]) -> None:
            if response.cancelled():
                self.send_notification(types.CANCEL_REQUEST, types.CancelParams(request_id))

        response: asyncio.Future[Any] = self._protocol.send_request_async(method, params, request_id)
        response.add_done_callback(forward_cancellation)
        return response

    def show_message(self, text: str, level: types.MessageType = types.MessageType.Info) -> None:
        self.send_notification(types.WINDOW_SHOW_MESSAGE, types.ShowMessageParams(level, to_printable_line(text)))

    def show_warning(self, text: str) -> None:
        self.show_message(text, types.MessageType.Warning)

    def show_error(self, text: str) -> None:
        self.show_message(text, types.MessageType.Error)

    async def show_dialog(self, message: str, titles: Sequence[str]) -> int | None:
        """Return the index of the selected title, or None for any other response. eglot's default is the first title.

        Raise `DialogsUnsupportedError` if the editor has no dialogs.
        """
        titles = [to_printable_line(title) for title in titles]
        actions = [types.MessageActionItem(title) for title in titles]
        params = types.ShowMessageRequestParams(types.MessageType.Warning, to_printable_line(message), actions)
        try:
            result = await self.send_request(types.WINDOW_SHOW_MESSAGE_REQUEST, params)
        except JsonRpcException as error:
            # The capabilities are unreliable: eglot has dialogs but does not declare them.
            if error.code == JsonRpcMethodNotFound.CODE:
                raise DialogsUnsupportedError from None
            return None
        self.has_shown_dialog = True
        title = result.get("title") if isinstance(result, dict) else None
        return titles.index(title) if title in titles else None

    def show_text(self, file_name: str, text: str) -> asyncio.Future[Any]:
        """Open `text` in a temporary file. Each call creates a new file, because editors do not reload open ones."""
        path = Path(self._temporary_directory.name, file_name)
        path = path.with_stem(f"{path.stem}-{next(self._file_numbers)}")
        path.write_bytes(to_valid_unicode(text).encode())
        return self.show_file(path)

    def show_file(self, path: Path, *, focus: bool = False, line: int | None = None) -> asyncio.Future[Any]:
        """Open `path` with the cursor on the zero-based `line`. If the editor fails to, show the path in a message."""

        def report_failure(response: asyncio.Future[Any]) -> None:
            if not response.cancelled() and (response.exception() or response.result() != {"success": True}):
                self.show_message(f"Open {path} to read it.")

        cursor = None if line is None else types.Range(types.Position(line, 0), types.Position(line, 0))
        params = types.ShowDocumentParams(path.as_uri(), take_focus=focus or self._no_focus_value, selection=cursor)
        response = self.send_request(types.WINDOW_SHOW_DOCUMENT, params)
        response.add_done_callback(report_failure)
        return response

    def refresh_code_lenses(self) -> None:
        if self.supports_lens_refresh:
            response = self.send_request(types.WORKSPACE_CODE_LENS_REFRESH, None)
            # Retrieving the exception prevents asyncio from logging it.
            response.add_done_callback(lambda _: response.cancelled() or response.exception())

    def close(self) -> None:
        """Delete the files that `show_text` created."""
        if "_temporary_directory" in vars(self):
            self._temporary_directory.cleanup()

    @cached_property
    def _temporary_directory(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory(prefix="agent-ls-", ignore_cleanup_errors=True)


def build_command(title: str, name: str, **argument: object) -> types.Command:
    """Return the command `agent-ls.{name}`, with the keyword arguments as the fields of its single argument."""
    arguments = [argument] if argument else []
    return types.Command(title=to_printable_line(title), command=f"agent-ls.{name}", arguments=arguments)


def to_printable_line(text: str, max_length: int | None = None) -> str:
    """Return `text` as one line, with "⏎" for each newline and U+FFFD for each unprintable character.

    Unlike `to_one_line`, this keeps line breaks and invisible characters evident, for example in a command to approve.
    """
    line = text.strip().replace("\n", " ⏎ ").replace("\t", " ")
    if max_length:
        line = truncate_text(line, max_length)
    if line.isprintable():
        return line
    return "".join(character if character.isprintable() else "\ufffd" for character in line)
