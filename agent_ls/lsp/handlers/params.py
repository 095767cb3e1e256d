"""The params of the `agent-ls.*` commands and `agentLs/` requests. The field names are part of the protocol."""

from collections.abc import Sequence
from typing import Annotated, Literal

import msgspec

from agent_ls.errors import UsageError, format_validation_error

_Index = Annotated[int, msgspec.Meta(ge=0)]


class Position(msgspec.Struct):
    line: _Index
    character: _Index


class Range(msgspec.Struct):
    start: Position
    end: Position

    @property
    def line_range(self) -> range:
        """The selected lines. If the range ends at the start of a later line, that line is excluded."""
        first, last = sorted((self.start, self.end), key=lambda position: position.line)
        return range(first.line, last.line + (last.character > 0 or last.line == first.line))

    @property
    def is_cursor(self) -> bool:
        """Whether the range has at most one character, which is how Helix represents a cursor."""
        is_one_character = self.start.line == self.end.line and abs(self.end.character - self.start.character) <= 1
        is_line_ending = self.start.character > 0 and (self.end.line, self.end.character) == (self.start.line + 1, 0)
        return is_one_character or is_line_ending


class Diagnostic(msgspec.Struct, omit_defaults=True):
    range: Range
    message: str
    severity: int | None = None
    source: str | None = None


class ContextItem(msgspec.Struct, forbid_unknown_fields=True):
    """An attachment: a file or a range of it (`uri`), an excerpt (`text`), or an image (`base64`)."""

    uri: str | None = None
    range: Range | None = None
    label: str = "excerpt"
    text: str | None = None
    media_type: str = "image/png"
    base64: str | None = None

    def __post_init__(self) -> None:
        if [self.uri, self.text, self.base64].count(None) != 2:
            raise ValueError("Expected exactly one of `uri`, `text` and `base64`")


class EmptyParams(msgspec.Struct, forbid_unknown_fields=True):
    pass


class ProjectParams(EmptyParams, kw_only=True):
    uri: str | None = None
    """A file or directory, which selects the project if there are several workspace folders."""


class AskParams(ProjectParams):
    prompt: str = ""
    action: str | None = None
    range: Range | None = None
    diagnostics: tuple[Diagnostic, ...] = ()
    context: tuple[ContextItem, ...] = ()
    read_only: bool = False
    comment: bool = False
    """Whether `prompt` is the text of an `agent:` comment, which the server removes from the file."""
    session: str | None = None

    def __post_init__(self) -> None:
        if not (self.prompt or self.action):
            raise ValueError("Either `prompt` or `action` is required")


class AnswerParams(EmptyParams):
    answer: str | None = None
    id: str | None = None


class ApproveParams(EmptyParams):
    choice: Literal["once", "session", "always"] = "once"
    rules: tuple[str, ...] | None = None
    id: str | None = None


class DenyParams(EmptyParams):
    reason: str = ""
    id: str | None = None


class UndoParams(ProjectParams):
    force: bool = False


class RestoreParams(ProjectParams):
    turn: int
    scope: Literal["both", "files", "conversation"] = "both"
    force: bool = False


class DiffParams(ProjectParams):
    turn: int | None = None


class ReviewParams(ProjectParams):
    hunks: list[str] | None = None
    range: Range | None = None
    turn: int | None = None
    all: bool = False


class ResumeParams(ProjectParams):
    session: str | None = None


class SessionParams(ProjectParams):
    session: str


class ChoicesParams(ProjectParams):
    setting: Literal["model", "provider", "posture", "thinking", "session"]


class ChooseParams(ProjectParams):
    model: str | None = None
    posture: str | None = None
    thinking: str | None = None


class ConnectParams(ProjectParams):
    provider: str
    key: str | None = None
    base_url: str | None = None
    model: str | None = None


class CompleteParams(ProjectParams):
    text: str


def parse_params[T: EmptyParams](name: str, arguments: Sequence[object], params_type: type[T]) -> T:
    """Convert the single argument of the command or request `name` to `params_type`, or raise `UsageError`.

    An argument that is not an object is the value of the first field.
    """
    fields = params_type.__struct_fields__
    values = [value for value in arguments if value is not None and value != []]  # An empty Lua table is a list.
    max_count = 1 if fields else 0
    try:
        if len(values) > max_count and values != [{}]:
            raise msgspec.ValidationError("Too many arguments")
        value = values[0] if values else {}
        return msgspec.convert(value if isinstance(value, dict) else {fields[0]: value}, params_type, strict=False)
    except msgspec.ValidationError as error:
        usage = f"one argument: the {fields[0]}, or an object with {', '.join(fields)}" if fields else "no arguments"
        raise UsageError(f"{format_validation_error(error)}.", fix=f"{name} takes {usage}.") from None
