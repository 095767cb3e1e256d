"""Reports the work-done progress of one request."""

import asyncio
from collections.abc import Callable
from typing import Any

from lsprotocol import types

from agent_ls.ids import create_id
from agent_ls.lsp.client import Client, to_printable_line

_MAX_MESSAGE_LENGTH = 60


class ProgressReporter:
    """Sends `$/progress` for one token. The latest message and the end are held until the editor accepts the token."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self.token = f"agent-ls-{create_id()}"
        self._message = ""
        self._is_active = False
        self._has_ended = False
        self._create_response: asyncio.Future[Any] | None = None
        """The response to `window/workDoneProgress/create`, while it is pending."""

    def start(self, message: str) -> None:
        self._message = to_printable_line(message, _MAX_MESSAGE_LENGTH)
        if self._client.supports_progress:
            params = types.WorkDoneProgressCreateParams(self.token)
            self._create_response = self._client.send_request(types.WINDOW_WORK_DONE_PROGRESS_CREATE, params)
            self._create_response.add_done_callback(self._handle_create_response)

    def report_message(self, message: str) -> None:
        if (message := to_printable_line(message, _MAX_MESSAGE_LENGTH)) != self._message:
            self._message = message
            self._send_progress(kind="report", message=message, cancellable=True)

    def end(self) -> None:
        self._send_progress(kind="end")
        self._is_active = False
        self._has_ended = True

    def call_when_sent(self, callback: Callable[[], None]) -> None:
        """Call `callback` once everything reported so far, including the end, has been sent."""
        if self._create_response:
            self._create_response.add_done_callback(lambda _: callback())
        else:
            callback()

    def _handle_create_response(self, response: asyncio.Future[Any]) -> None:
        self._create_response = None
        self._is_active = not response.cancelled() and response.exception() is None
        self._send_progress(kind="begin", title="agent-ls", message=self._message, cancellable=True)
        if self._has_ended:
            self.end()

    def _send_progress(self, **value: object) -> None:
        if self._is_active:
            self._client.send_notification(types.PROGRESS, types.ProgressParams(self.token, value))
