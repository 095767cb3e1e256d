"""Forwards events to a plugin, or converts them to messages and progress reports."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import assert_never

from lsprotocol.types import MessageType

from agent_ls import events
from agent_ls.events import Event
from agent_ls.lsp.client import Client
from agent_ls.lsp.ui.progress import ProgressReporter
from agent_ls.lsp.ui.transcript import format_verification

_MAX_ANSWER_LENGTH = 100
"""A longer answer is shown in the chat document instead of a message."""
_NOTICE_DELAY_SECONDS = 0.05
"""A status line shows only one message, so a notice is delayed in case it can be combined with the answer."""


class EventNotifier:
    """Displays the events of one project."""

    def __init__(self, client: Client, root_uri: str, show_chat: Callable[[], None]) -> None:
        self._client = client
        self._root_uri = root_uri
        self._show_chat = show_chat
        self.progress: ProgressReporter | None = None
        self._pending_notices: list[events.Notice] = []
        self._warnings_to_repeat: list[events.Notice] = []
        """The warnings that progress overwrites in a status line. They are shown again when the turn ends."""

    def handle_event(self, event: Event) -> None:
        if activity := _describe_activity(event):
            self.report_activity(activity)
        if self.progress and isinstance(event, events.TurnEnded):
            self.progress.end()
        if self._client.has_extension("events"):
            self._client.send_notification("agentLs/event", event.to_json() | {"root": self._root_uri})
        elif isinstance(event, events.TurnStarted) and not self._client.supports_progress:
            self.show_message("Working…")
        elif isinstance(event, events.Draft):
            self._show_chat()
        elif isinstance(event, events.Notice):
            self._pending_notices.append(event)
            asyncio.get_running_loop().call_later(_NOTICE_DELAY_SECONDS, self.show_message)
        elif isinstance(event, events.TurnEnded):
            self._show_turn_result(event)

    def report_activity(self, activity: str) -> None:
        if self.progress:
            self.progress.report_message(activity)

    def show_message(
        self, text: str = "", level: MessageType = MessageType.Info, *, after: ProgressReporter | None = None
    ) -> None:
        """Show `text` and the pending notices in one message.

        If `after` is given, the message follows its reports, because Helix clears the message when a progress ends.
        """
        notices = self._pending_notices
        self._pending_notices = []
        warnings = [notice for notice in notices if notice.level == "warning"]
        if self.progress and not self._client.retains_messages:
            self._warnings_to_repeat += warnings
        if level == MessageType.Info and warnings:
            level = MessageType.Warning
        if message := " ".join([text, *(notice.text for notice in notices)]).strip():
            send_message = partial(self._client.show_message, message, level)
            if after:
                after.call_when_sent(send_message)
            else:
                send_message()

    def _show_turn_result(self, event: events.TurnEnded) -> None:
        progress = self.progress
        self.progress = None
        self._pending_notices = self._warnings_to_repeat + self._pending_notices
        self._warnings_to_repeat = []
        answer = event.text.strip()
        if "\n" in answer or len(answer) > _MAX_ANSWER_LENGTH:
            self._show_chat()
            answer = "The answer is in the chat."
        if event.error:
            self.show_message(event.error.message, MessageType.Error, after=progress)
        elif event.reason == "cancelled":
            self.show_message("Cancelled.", after=progress)
        else:
            verification = format_verification(event) if event.verification and event.verification.get("checks") else ""
            self.show_message(f"{answer or 'Done.'} {verification}".strip(), after=progress)


def _describe_activity(event: Event) -> str | None:
    """Return the progress message for `event`, or None to keep the current one."""
    match event:
        case events.Reasoning() | events.ToolFinished():
            return "thinking"
        case events.Text():
            return "answering"
        case events.ToolStarted(name=name, title=title):
            return f"{name} {title}"
        case events.Check(command=command, status=status):
            return f"check {command}" if status == "running" else "thinking"
        case events.Node(name=name):
            return name
        case events.Retry(error=error):
            return f"retrying: {error.message}"
        case events.Progress(label=label, done=done, total=total):
            return f"{100 * done // total}% {label}" if total else label
        case events.TurnStarted() | events.TurnEnded() | events.ToolOutput() | events.FilesChanged() | events.Plan():
            return None
        case events.RequestUsage() | events.Compacted() | events.Notice():
            return None
        case events.ReviewChanged() | events.SettingsChanged() | events.HistoryChanged():
            return None
        case events.QueueChanged() | events.MessageJoined() | events.Draft():
            return None
        case _:
            assert_never(event)
