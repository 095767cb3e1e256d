"""Converts events, live or replayed, to finished blocks and to the lines that show unfinished output."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, override

from rich.text import Text

from agent_ls import events
from agent_ls.app.transcript import ToolCallView, Transcript
from agent_ls.events import Approval, Event, Todo
from agent_ls.terminal.style import GUTTER, Block, DrawFunction, TerminalStyle
from agent_ls.terminal.tool_calls import draw_plan, draw_proposal, draw_tool_call, fits_one_line
from agent_ls.version import VERSION

if TYPE_CHECKING:
    from agent_ls.terminal.markdown import MarkdownStream

_MAX_REASONING_LINES = 3
_MAX_REASONING_CHARACTERS = 1200
_MAX_PROMPT_LINES = 12
_PROPOSAL_TAG = "proposal"


class Page(Protocol):
    """The destination of finished blocks."""

    def add_block(self, block: Block) -> None: ...

    def remove_blocks(self, tag: str) -> None:
        """Remove the blocks with `tag`, to the extent that the terminal allows."""

    def start_new_conversation(self) -> None:
        """Separate the blocks that follow from those of the previous conversation."""


class TerminalTranscript(Transcript):
    def __init__(self, style: TerminalStyle, page: Page, directory: Path) -> None:
        super().__init__()
        self._style = style
        self._page = page
        self._directory = directory
        self.todos: tuple[Todo, ...] = ()
        self.activity = ""
        self.latest_calls_tag = ""
        """The block tag of the most recent turn's tool calls."""
        self._turn_count = 0
        self._stream: MarkdownStream | None = None
        self._message_id = ""
        self._reasoning = ""
        self._last_group = ""
        self._reasoning_started_at = 0.0
        self._is_prompt_echoed = False
        self._is_replaying = False
        self._proposed_call_id: str | None = None

    def show_header(self) -> None:
        style = self._style
        home = Path.home()
        directory = "~" / self._directory.relative_to(home) if self._directory.is_relative_to(home) else self._directory
        name = Text.assemble(("agent-ls", "title"), (f" {VERSION}", "muted"))
        hints = ["/help lists commands", "/exit leaves"] if style.is_plain else ["/ commands", "@ files", "? keys"]
        lines = [style.join_with_dots([name, Text(style.sanitize_text(str(directory)))]), style.join_with_dots(hints)]
        self._page.add_block(Block(lambda width: [part for line in lines for part in style.wrap_text(line, width)]))
        self._last_group = "header"

    def echo_prompt(self, prompt: str) -> None:
        """Show `prompt` as soon as it is sent. `show_turn_start` then does not repeat it."""
        self._is_prompt_echoed = True
        if not self._style.is_plain:  # In plain mode, the terminal has already echoed it.
            self._add_prompt(prompt)

    def show_note(self, text: str) -> None:
        self._add_block("note", partial(self._style.draw_with_symbol, " ", "muted", text))

    def show_glossary(self, entries: dict[str, str]) -> None:
        style = self._style
        term_width = max(map(len, entries)) + 2
        rows = [(Text(f"{GUTTER}{term:<{term_width}}", "accent"), Text(meaning)) for term, meaning in entries.items()]
        self._add_block(
            "", lambda width: [line for term, meaning in rows for line in style.wrap_text(meaning, width, term)]
        )

    def show_warning(self, text: str) -> None:
        self._add_block("note", partial(self._style.draw_with_symbol, self._style.symbols.warning, "warning", text))

    def show_error(self, text: str) -> None:
        self._end_message()
        self._add_block("error", partial(self._style.draw_with_symbol, self._style.symbols.error, "error", text))

    @contextlib.contextmanager
    def show_proposal(self, approval: Approval) -> Iterator[None]:
        """Show `approval` until the block ends. It is added to the page, where a long diff can be scrolled."""
        group = self._last_group
        self._proposed_call_id = approval.id
        self._add_block("proposal", partial(draw_proposal, approval, self._style), _PROPOSAL_TAG)
        try:
            yield
        finally:
            self._page.remove_blocks(_PROPOSAL_TAG)
            self._proposed_call_id = None
            if self._last_group == "proposal" and not self._style.is_plain:
                self._last_group = group

    def replay_history(self, history: list[Event], max_turns: int) -> None:
        """Show the last `max_turns` turns of `history`."""
        turn_start_indexes = [
            index for index, event in enumerate(history) if isinstance(event, events.TurnStarted) and not event.parent
        ]
        if (omitted_count := len(turn_start_indexes) - max_turns) > 0:
            self.show_note("Earlier turns are not shown.")
            history = history[turn_start_indexes[omitted_count] :]
        self._is_prompt_echoed = False
        self._is_replaying = True
        for event in history:
            self.handle_event(event)
        self._is_replaying = False

    def start_new_conversation(self) -> None:
        self._end_message()
        self.running_calls.clear()
        self.todos = ()
        self._page.start_new_conversation()
        self.show_header()

    def draw_live_lines(self, width: int) -> list[Text]:
        """Return the unfinished output: streaming text, the latest reasoning and the running calls."""
        lines = self._stream.draw_preview(width) if self._stream else []
        if lines and self._last_group != self._message_id:
            lines = [Text(), *lines]
        if reasoning := " ".join(self._reasoning.split()):
            reasoning_lines = self._style.wrap_text(Text(self._style.sanitize_text(reasoning), "reasoning"), width)
            lines += [Text(), *reasoning_lines[-_MAX_REASONING_LINES:]]
        for call in self.running_calls.values():
            if call.parent is None and call.id != self._proposed_call_id:
                lines += [Text(), *draw_tool_call(call, self._style, width)]
        return lines

    @override
    def show_turn_start(self, prompt: str) -> None:
        self._turn_count += 1
        if not self._is_prompt_echoed:
            self._add_prompt(prompt)

    @override
    def show_joined_prompt(self, prompt: str) -> None:
        self._end_message()
        self._add_prompt(prompt)

    @override
    def show_reasoning(self, event: events.Reasoning) -> None:
        self._reasoning_started_at = self._reasoning_started_at or time.monotonic()
        self._reasoning = (self._reasoning + event.delta)[-_MAX_REASONING_CHARACTERS:]
        self.activity = "Thinking"

    @override
    def show_todos(self, todos: Sequence[Todo]) -> None:
        self.todos = tuple(todos)
        if todos:
            self._add_block("", partial(draw_plan, todos, self._style))

    @override
    def show_workflow_node(self, event: events.Node) -> None:
        self._end_message()
        if event.state == "started":
            self.show_note(f"Step: {event.name}")
        elif event.route:
            self.show_note(f"{event.name} chose {event.route}.")

    @override
    def show_notice(self, text: str, level: str) -> None:
        (self.show_warning if level == "warning" else self.show_note)(text)

    @override
    def show_progress(self, event: events.Progress) -> None:
        if self._style.is_plain and not self.activity.startswith(event.label):
            self.show_note(event.label)
        self.activity = f"{event.label} {100 * event.done // event.total}%" if event.total else event.label

    def _add_block(self, group: str, draw: DrawFunction, tag: str = "") -> None:
        """Add a block, preceded by a blank line unless `group` is non-empty and equals the previous block's."""
        if not group or group != self._last_group:
            self._page.add_block(Block(lambda width: [Text()], tag))
        self._last_group = group
        self._page.add_block(Block(draw, tag))

    def _add_expandable_block(self, group: str, draw: DrawFunction) -> None:
        self.latest_calls_tag = f"turn {self._turn_count}"
        self._add_block(group, draw, self.latest_calls_tag)

    def _add_prompt(self, prompt: str) -> None:
        style = self._style
        rows = prompt.strip("\n").split("\n")
        text = Text(style.sanitize_text("\n".join(rows[:_MAX_PROMPT_LINES])), "bold")
        text = style.truncate_line(text, 2000)
        if rows[_MAX_PROMPT_LINES:]:
            text.append(f"\n{style.symbols.ellipsis} {len(rows):,} lines in all", "muted")
        self._add_block("", partial(style.draw_with_symbol, style.symbols.prompt, "title", text))

    @override
    def show_text(self, event: events.Text) -> None:
        if self._stream is None or event.message != self._message_id or self._reasoning:
            from agent_ls.terminal.markdown import MarkdownStream

            self._end_message()
            message_id = event.message
            self._message_id = message_id
            self._stream = MarkdownStream(self._style, lambda draw: self._add_block(message_id, draw, message_id))
        self.activity = ""
        self._stream.feed(event.delta)

    def _end_message(self) -> None:
        """Flush the streaming message, and show how long the model reasoned if that took a second or more."""
        if self._stream:
            self._stream.finish()
        if (
            self._reasoning
            and not self._is_replaying
            and (seconds := time.monotonic() - self._reasoning_started_at) >= 1
        ):
            line = Text(f"{GUTTER}Thought for {format_duration(seconds)}", "reasoning")
            self._add_block("", lambda width: [line])
        self._stream = None
        self._reasoning = ""
        self._reasoning_started_at = 0
        self.activity = ""

    @override
    def show_retry(self, event: events.Retry) -> None:
        self._stream = None
        self._reasoning = ""
        self._last_group = ""
        self._page.remove_blocks(event.message)
        self.show_warning(
            f"{event.error.message} Trying again{f' in {event.delay:.0f} s' if event.delay >= 1 else ''}."
        )

    @override
    def show_call_start(self, call: ToolCallView) -> None:
        self._end_message()
        if not call.parent and self._style.is_plain and call.kind == "execute" and not self._is_replaying:
            self._add_block("call", partial(draw_tool_call, call, self._style))

    @override
    def show_call_end(self, call: ToolCallView) -> None:
        if call.is_check or call.is_interrupted:
            self._end_message()
        if call.is_check and call.status == "ok":
            call.output = ""
        if not call.parent and (call.name, call.status) != ("todo_write", "ok"):
            self._add_expandable_block(
                "call" if fits_one_line(call) else "", partial(draw_tool_call, call, self._style)
            )

    @override
    def show_turn_end(self, event: events.TurnEnded) -> None:
        self._end_message()
        self._is_prompt_echoed = False
        if verification := event.verification:
            if verification["status"] == "verified":
                draw = partial(self._style.draw_with_symbol, self._style.symbols.ok, "success")
                self._add_block("", partial(draw, "Verified: the checks pass."))
            elif verification["status"] == "unverified" and verification.get("checks"):
                self.show_warning(f"Not verified. {verification['reason']}")
        if event.reason == "cancelled":
            self.show_warning("Interrupted. The work so far is kept.")
        elif event.error:
            self.show_error(event.error.message)


def format_duration(seconds: float) -> str:
    minutes, remaining_seconds = divmod(int(seconds), 60)
    return f"{minutes}m {remaining_seconds:02}s" if minutes else f"{remaining_seconds}s"
