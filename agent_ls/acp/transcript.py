"""Converts the engine's events, live or replayed, to `session/update` notifications."""

from collections.abc import Callable, Sequence
from typing import override

from agent_ls import events
from agent_ls.acp.tool_calls import ToolCallReporter
from agent_ls.app.transcript import ToolCallView, Transcript
from agent_ls.ids import create_id
from agent_ls.messages import Json


class UpdateTranscript(Transcript):
    """Displays a transcript by sending session updates. Without `supports_notices`, a notice is sent as text."""

    def __init__(
        self, send_update: Callable[..., None], tool_calls: ToolCallReporter, *, supports_notices: bool
    ) -> None:
        super().__init__()
        self.diff_blocks: dict[str, Sequence[Json]] = {}
        """The diff blocks by call id. The session sets them before it forwards that call's `ToolFinished` event."""
        self._send_update = send_update
        self._tool_calls = tool_calls
        self._supports_notices = supports_notices
        self._last_message_id: str | None = None
        self._progress_label = ""

    @override
    def show_turn_start(self, prompt: str) -> None:
        """Do nothing: the client displays a live prompt itself, and a replay calls `show_user_message`."""

    @override
    def show_joined_prompt(self, prompt: str) -> None:
        self.show_user_message(prompt)

    @override
    def show_text(self, event: events.Text) -> None:
        self._send_chunk("agent_message_chunk", event.message, event.delta)

    @override
    def show_reasoning(self, event: events.Reasoning) -> None:
        self._send_chunk("agent_thought_chunk", f"{event.message}-thought", event.delta)

    @override
    def show_retry(self, event: events.Retry) -> None:
        self.show_notice(f"{event.error.message} Trying again in {event.delay:.0f} s.", "warning")

    @override
    def show_call_start(self, call: ToolCallView) -> None:
        self._tool_calls.report_start(call)

    @override
    def show_call_output(self, call: ToolCallView) -> None:
        self._tool_calls.report_output(call)

    @override
    def show_call_end(self, call: ToolCallView) -> None:
        self._tool_calls.report_end(call, self.diff_blocks.pop(call.id, ()))

    @override
    def show_progress(self, event: events.Progress) -> None:
        if event.label != self._progress_label:
            self._progress_label = event.label
            self.show_notice(f"{event.label}…", "info")

    @override
    def show_workflow_node(self, event: events.Node) -> None:
        if event.state == "started":
            self.show_paragraph(f"**{event.name}**")

    @override
    def show_draft(self, text: str) -> None:
        self.show_paragraph("Edit this and send it again:\n\n" + "".join(f"> {line}\n" for line in text.splitlines()))

    def show_user_message(self, prompt: str) -> None:
        self._send_chunk("user_message_chunk", create_id(), prompt)

    def show_paragraph(self, text: str) -> None:
        """Send `text` as an agent message, between blank lines because most clients concatenate all chunks."""
        separator = "\n\n" if self._last_message_id else ""
        self._send_chunk("agent_message_chunk", create_id(), f"{separator}{text}\n\n")

    @override
    def show_notice(self, text: str, level: str) -> None:
        if self._supports_notices:
            self._send_update("notice", severity=level, title=text)
        else:
            self.show_paragraph(text)

    @override
    def show_todos(self, todos: Sequence[events.Todo]) -> None:
        entries = [{"content": todo.content, "priority": "medium", "status": todo.status} for todo in todos]
        self._send_update("plan", entries=entries)

    def start_response(self) -> None:
        """Start the response to a new prompt, whose first paragraph needs no separator."""
        self._last_message_id = None

    def _send_chunk(self, kind: str, message_id: str, text: str) -> None:
        if text:
            self._last_message_id = message_id
            self._send_update(kind, messageId=message_id, content={"type": "text", "text": text})
