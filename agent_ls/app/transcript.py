"""Folds events, live or replayed, into a transcript. Each frontend subclasses `Transcript` to display it."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, assert_never

from agent_ls import events
from agent_ls.events import Event, ToolKind
from agent_ls.messages import Json, Todo, ToolStatus
from agent_ls.text import to_one_line

_MAX_LIVE_OUTPUT_CHARACTERS = 8000
_CHECK_STATUSES: dict[str, ToolStatus] = {"passed": "ok", "failed": "error", "skipped": "denied"}
_SHOWN_FOR_SUBAGENTS = events.ToolStarted | events.ToolOutput | events.ToolFinished | events.Progress


@dataclass(eq=False)
class ToolCallView:
    """The current state of a tool call or a check."""

    id: str
    name: str
    title: str = ""
    kind: ToolKind = "other"
    arguments: Json = field(default_factory=dict)
    paths: tuple[str, ...] = ()
    parent: ToolCallView | None = None
    """The `task` call, if a subagent made this call."""
    children: list[ToolCallView] = field(default_factory=list)
    status: ToolStatus | Literal["running"] = "running"
    output: str = ""
    """The end of the output while the call runs, and then its result."""
    summary: str = ""
    diff: str | None = None
    is_check: bool = False
    is_interrupted: bool = False
    """Whether the turn ended before the call had a result."""


def get_check_id(command: str) -> str:
    """Return the `ToolCallView.id` of the check `command`, whose events carry no id."""
    return f"check-{zlib.crc32(command.encode(errors='replace')):08x}"


class Transcript(ABC):
    """Tracks the running calls and the cost of a turn, and calls a `show_*` method for whatever must be displayed.

    Of a subagent, only calls, progress and warnings are displayed. Its answer is the result of its `task` call.
    """

    def __init__(self) -> None:
        self.running_calls: dict[str, ToolCallView] = {}
        self.turn_cost: float | None = None

    def handle_event(self, event: Event) -> None:
        if event.parent and not _is_shown_for_subagent(event):
            return
        match event:
            case events.TurnStarted():
                self.show_turn_start(event.prompt)
            case events.MessageJoined():
                self.show_joined_prompt(event.text)
            case events.Text():
                self.show_text(event)
            case events.Reasoning():
                self.show_reasoning(event)
            case events.Retry():
                self.show_retry(event)
            case events.ToolStarted():
                parent = self.running_calls.get(event.parent or "")
                self._start_call(
                    ToolCallView(event.id, event.name, event.title, event.kind, event.arguments, event.paths, parent)
                )
            case events.ToolOutput():
                if call := self.running_calls.get(event.id):
                    call.output = (call.output + event.delta)[-_MAX_LIVE_OUTPUT_CHARACTERS:]
                    self.show_call_output(call)
            case events.ToolFinished():
                self._finish_call(event)
            case events.Check():
                self._update_check(event)
            case events.Plan():
                self.show_todos(event.todos)
            case events.Node():
                self.show_workflow_node(event)
            case events.Notice():
                self.show_notice(event.text, event.level)
            case events.Compacted(tokens_before=before, tokens_after=after):
                self.show_notice(f"Compacted the conversation from about {before:,} to {after:,} tokens.", "info")
            case events.Progress():
                self.show_progress(event)
            case events.Draft():
                self.show_draft(event.text)
            case events.RequestUsage():
                self.turn_cost = None if event.cost is None else (self.turn_cost or 0) + event.cost
            case events.TurnEnded():
                self._end_turn(event)
            case (
                events.FilesChanged()
                | events.ReviewChanged()
                | events.SettingsChanged()
                | events.QueueChanged()
                | events.HistoryChanged()
            ):
                pass
            case _:
                assert_never(event)

    def _start_call(self, call: ToolCallView) -> None:
        self.running_calls[call.id] = call
        if call.parent:
            call.parent.children.append(call)
        self.show_call_start(call)

    def _finish_call(self, event: events.ToolFinished) -> None:
        # A frontend that attaches in the middle of a call has not seen its start.
        call = self.running_calls.pop(event.id, None)
        call = call or ToolCallView(event.id, event.name, parent=self.running_calls.get(event.parent or ""))
        call.status = event.status
        call.output = event.output
        call.summary = event.summary
        call.diff = event.diff
        self.show_call_end(call)

    def _update_check(self, event: events.Check) -> None:
        check_id = get_check_id(event.command)
        call = self.running_calls.pop(check_id, None)
        call = call or ToolCallView(check_id, "check", to_one_line(event.command), "execute", is_check=True)
        if event.status == "running":
            self._start_call(call)
            return
        call.status = _CHECK_STATUSES[event.status]
        call.output = event.output
        call.summary = event.status
        self.show_call_end(call)

    def _end_turn(self, event: events.TurnEnded) -> None:
        interrupted_calls = list(self.running_calls.values())
        self.running_calls.clear()
        for call in interrupted_calls:
            call.status = "denied"
            call.summary = "stopped"
            call.is_interrupted = True
            self.show_call_end(call)
        self.show_turn_end(event)
        self.turn_cost = None

    @abstractmethod
    def show_turn_start(self, prompt: str) -> None: ...

    @abstractmethod
    def show_joined_prompt(self, prompt: str) -> None: ...

    @abstractmethod
    def show_text(self, event: events.Text) -> None: ...

    @abstractmethod
    def show_retry(self, event: events.Retry) -> None:
        """Discard the text and reasoning of `event.message`, and say that the request is repeated."""

    @abstractmethod
    def show_call_start(self, call: ToolCallView) -> None: ...

    @abstractmethod
    def show_call_end(self, call: ToolCallView) -> None: ...

    @abstractmethod
    def show_todos(self, todos: Sequence[Todo]) -> None: ...

    @abstractmethod
    def show_workflow_node(self, event: events.Node) -> None: ...

    @abstractmethod
    def show_notice(self, text: str, level: Literal["info", "warning"]) -> None: ...

    # The remaining methods are optional.

    def show_turn_end(self, event: events.TurnEnded) -> None:  # noqa: B027
        """Display the outcome. `turn_cost` still has the turn's total."""

    def show_reasoning(self, event: events.Reasoning) -> None:  # noqa: B027
        """Display a piece of the model's reasoning."""

    def show_call_output(self, call: ToolCallView) -> None:  # noqa: B027
        """Display the output that the running `call` has produced so far."""

    def show_progress(self, event: events.Progress) -> None:  # noqa: B027
        """Display the progress of slow set-up work, such as a model download."""

    def show_draft(self, text: str) -> None:  # noqa: B027
        """Display text that was returned to the user, in a frontend that has no input box to put it in."""


def _is_shown_for_subagent(event: Event) -> bool:
    is_warning = isinstance(event, events.Notice) and event.level == "warning"
    return is_warning or isinstance(event, _SHOWN_FOR_SUBAGENTS | events.RequestUsage)
