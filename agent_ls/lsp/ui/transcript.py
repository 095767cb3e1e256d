"""Renders a conversation's events as Markdown."""

from collections.abc import Iterable, Sequence
from typing import override

from agent_ls import events
from agent_ls.app.transcript import ToolCallView, Transcript
from agent_ls.events import Event
from agent_ls.lsp.client import to_printable_line
from agent_ls.lsp.ui.markdown import format_printable_block, format_printable_span
from agent_ls.text import to_printable

USER_HEADING = "## You"
_AGENT_HEADING = "## Agent"
_STATUS_ICONS = {"running": "…", "ok": "✓", "error": "✗", "denied": "⊘"}
_TODO_CHECKBOXES = {"pending": "[ ]", "in_progress": "[>]", "completed": "[x]"}
_MAX_DETAIL_LENGTH = 200
MAX_TURNS = 100
_MAX_CHARACTERS = 200_000
_TRUNCATION_NOTE = "> Earlier turns are not shown here. They stay in the session."


class _Block:
    """A paragraph or a list item. Streamed `parts` are joined only when the block is rendered."""

    def __init__(self, text: str, *, is_list_item: bool = False) -> None:
        self.parts = [text]
        self.is_list_item = is_list_item
        self.children: list[_Block] = []

    def render(self) -> str:
        self.parts = ["".join(self.parts)]
        return "\n  ".join([self.parts[0].strip("\n"), *(child.render() for child in self.children)])


class MarkdownTranscript(Transcript):
    """The most recent turns of a conversation. `str()` returns their Markdown."""

    def __init__(self, history: Iterable[Event] = ()) -> None:
        super().__init__()
        self._finished_turns: list[str] = []
        """The Markdown of the turns that have ended."""
        self._blocks: list[_Block] = []
        self._mutable_blocks: dict[str, _Block] = {}
        """The blocks that the current turn may still change, by the id of their message, call or check."""
        for event in history:
            self.handle_event(event)

    def __str__(self) -> str:
        return "\n\n".join(filter(None, [*self._finished_turns, self._render_current_turn()]))

    def _render_current_turn(self) -> str:
        parts = []
        last_was_item = False
        for block in self._blocks:
            if text := block.render():
                parts += ["\n" if block.is_list_item and last_was_item else "\n\n", text]
                last_was_item = block.is_list_item
        return to_printable("".join(parts[1:]))

    def add_prompt(self, prompt: str) -> None:
        """Append the user's `prompt`, and the heading of the agent's response."""
        self._blocks += [_Block(USER_HEADING), _Block(prompt), _Block(_AGENT_HEADING)]

    @override
    def show_turn_start(self, prompt: str) -> None:
        self.add_prompt(prompt)

    @override
    def show_joined_prompt(self, prompt: str) -> None:
        self.add_prompt(prompt)

    @override
    def show_text(self, event: events.Text) -> None:
        self._get_block(event.message).parts.append(event.delta)

    @override
    def show_retry(self, event: events.Retry) -> None:
        self._mutable_blocks.pop(event.message, _Block("")).parts.clear()
        self._add_note(f"Retrying: {event.error.message}")

    @override
    def show_call_start(self, call: ToolCallView) -> None:
        self._update_call_block(call, "")

    @override
    def show_call_end(self, call: ToolCallView) -> None:
        if call.is_interrupted:
            self._update_call_block(call, "did not finish")
        elif call.is_check:
            self._update_call_block(call, "")
            del self._mutable_blocks[call.id]  # The next run of this check gets its own line.
        else:
            self._update_call_block(
                call, to_printable_line(call.output if call.status == "denied" else call.summary, _MAX_DETAIL_LENGTH)
            )

    @override
    def show_todos(self, todos: Sequence[events.Todo]) -> None:
        self._get_block("plan").parts = [_format_plan(todos)]

    @override
    def show_workflow_node(self, event: events.Node) -> None:
        if event.state == "started":
            self._blocks.append(_Block(f"### {to_printable_line(event.name)}"))

    @override
    def show_notice(self, text: str, level: str) -> None:
        self._add_note(text)

    def _get_block(self, key: str, *, is_list_item: bool = False, parent: str | None = None) -> _Block:
        """Return the block for `key`. A new one is added to the block `parent`, or else at the top level."""
        if key not in self._mutable_blocks:
            self._mutable_blocks[key] = block = _Block("", is_list_item=is_list_item)
            (self._mutable_blocks[parent].children if parent in self._mutable_blocks else self._blocks).append(block)
        return self._mutable_blocks[key]

    def _update_call_block(self, call: ToolCallView, detail: str) -> None:
        icon = "-" if call.is_check and call.status == "denied" else _STATUS_ICONS[call.status]
        subject = f"{to_printable_line(call.name)} {format_printable_span(call.title)}".strip()
        block = self._get_block(call.id, is_list_item=True, parent=call.parent.id if call.parent else None)
        block.parts = [f"- {icon} {subject} · {detail}" if detail else f"- {icon} {subject}"]

    def _add_note(self, text: str) -> None:
        self._blocks.append(_Block(f"> {to_printable_line(text)}"))

    @override
    def show_turn_end(self, event: events.TurnEnded) -> None:
        if event.error or event.reason == "cancelled":
            self._add_note(event.error.message if event.error else "Cancelled.")
        elif verification := format_verification(event):
            self._add_note(verification)
        if self.turn_cost:
            self._blocks.append(_Block(f"*{format_cost(self.turn_cost)}*"))
        self._finished_turns.append(self._render_current_turn())
        self._drop_oldest_turns()
        self._blocks = []
        self._mutable_blocks = {}

    def _drop_oldest_turns(self) -> None:
        """Limit the size of the text, which each frame diffs. Dropping half at once rarely moves the user's view."""
        if len(self._finished_turns) > 2 and self._get_size_ratio() > 1:
            while len(self._finished_turns) > 1 and self._get_size_ratio() > 0.5:
                del self._finished_turns[0]
            self._finished_turns.insert(0, _TRUNCATION_NOTE)

    def _get_size_ratio(self) -> float:
        """Return the size of the finished turns as a fraction of the nearer limit."""
        return max(len(self._finished_turns) / MAX_TURNS, sum(map(len, self._finished_turns)) / _MAX_CHARACTERS)


def _format_plan(todos: Sequence[events.Todo]) -> str:
    return "\n".join(
        ["**Plan**", "", *(f"- {_TODO_CHECKBOXES[todo.status]} {to_printable_line(todo.content)}" for todo in todos)]
    )


def format_approval(approval: events.Approval) -> str:
    if approval.diff:
        details = format_printable_block(approval.diff, "diff")
    else:
        details = format_printable_block(approval.subject, "sh" if approval.tool == "bash" else "")
    heading = f"**Allow {to_printable_line(approval.tool)}?** {to_printable_line(approval.reason)}"
    return f"{heading}\n\n{details}\n\nApprove or deny it with a code action."


def format_question(question: events.Question) -> str:
    options = "".join(f"\n- {to_printable_line(option.value)}" for option in question.options)
    return f"**{to_printable_line(question.text)}**\n{options}".rstrip() + "\n\nSend your answer below."


def format_verification(event: events.TurnEnded) -> str:
    """Return the turn's verification status and its reason, or "" if the turn has none."""
    if not event.verification:
        return ""
    status = event.verification["status"].capitalize()
    reason = event.verification.get("reason")
    return f"{status}: {reason}" if reason else f"{status}."


def format_cost(cost: float) -> str:
    return f"${cost:.2f}" if cost >= 1 else f"${cost:.4f}"
