"""The interface between the engine and a frontend: callbacks, attachments and the result of a turn."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from agent_ls.events import Answer, Approval, EventSink, Failure, Question, Reason
from agent_ls.messages import Image, Json, Usage


class Attachment(NamedTuple):
    """A file or directory that is sent with a prompt."""

    path: Path
    lines: tuple[int, int] | None = None
    """The first and last line of a selection, counted from 1."""
    content: bool = True
    """If false, the model is only told that this is the user's current file."""


class Excerpt(NamedTuple):
    """Text that is sent with a prompt, such as a terminal's output."""

    label: str
    text: str
    path: Path | None = None
    """The file that the text comes from, whose permission rules and instructions then apply."""


Attachments = Sequence[Attachment | Excerpt | Image]


class TurnResult(Struct, frozen=True):
    """The outcome of a turn: the fields of its `TurnEnded` event, the files that it changed and its usage."""

    text: str
    reason: Reason
    changed: list[str] = []
    usage: Usage = Usage()
    error: Failure | None = None
    verification: Json | None = None


class EditorDiagnostic(Struct, frozen=True):
    """An error that the user's editor displays."""

    line: int
    """Counted from 1."""
    message: str
    source: str = ""


RequestApproval = Callable[[Approval], Awaitable[Answer | None]]
"""Asks the user to approve a tool call. Returns None if no approver is available."""
AskUser = Callable[[Question], Awaitable[str | None]]
"""Asks the user a question. Returns None if it was dismissed or cannot be displayed."""
GetDiagnostics = Callable[[Sequence[Path], float], Awaitable[Mapping[Path, Sequence[EditorDiagnostic]]]]
"""Returns the errors in the current text of the given files, within the given number of seconds."""


class Frontend(Struct, frozen=True):
    """The callbacks through which a session reaches its frontend. Each is None if the frontend lacks that ability."""

    emit: EventSink
    approve: RequestApproval | None = None
    ask: AskUser | None = None
    get_diagnostics: GetDiagnostics | None = None
    needs_diffs: bool = False
    """Whether `ToolFinished` events must carry the diff of the call."""
