"""The events that the engine sends to a frontend, and the approval requests and questions that it puts to the user.

Field names and `type` values are released: they appear in `run --json`, the `agentLs/` protocol and the SDK.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Literal, Self

import msgspec

from agent_ls.errors import AgentError
from agent_ls.messages import Json, ToolStatus
from agent_ls.messages import Todo as Todo
from agent_ls.text import to_valid_unicode

Reason = Literal["done", "failed", "needs_input", "limit", "cancelled"]
ToolKind = Literal["read", "search", "edit", "execute", "fetch", "think", "other"]


class Failure(msgspec.Struct, frozen=True):
    """Why a turn or a request failed: a machine-readable `kind`, and a `message` for the user."""

    kind: str
    message: str

    @classmethod
    def from_error(cls, error: AgentError) -> Self:
        return cls(error.kind, to_valid_unicode(str(error)))


@dataclass(frozen=True, kw_only=True)
class _Event:
    """The base class of events. `parent` is the id of the `task` call if the event comes from a subagent."""

    type: ClassVar[str]
    session: str = ""
    parent: str | None = None

    def to_json(self) -> Json:
        """Return the fields as JSON values, with `type`, and with `parent` only if it is set."""
        fields = {name: value for name, value in vars(self).items() if name != "parent" or value}
        return {"type": self.type, **msgspec.to_builtins(fields)}


@dataclass(frozen=True)
class TurnStarted(_Event):
    """The first event of a turn. `turn` is its number in the session."""

    type = "turn_started"
    turn: int
    prompt: str = ""


@dataclass(frozen=True)
class Text(_Event):
    """A piece of the reply with the id `message`."""

    type = "text"
    message: str
    delta: str


@dataclass(frozen=True)
class Reasoning(_Event):
    """A piece of the model's reasoning for the reply with the id `message`."""

    type = "reasoning"
    message: str
    delta: str


@dataclass(frozen=True)
class Retry(_Event):
    """The request is repeated after `delay` seconds. Discard the text and reasoning of `message`."""

    type = "retry"
    message: str
    delay: float
    error: Failure


@dataclass(frozen=True)
class ToolStarted(_Event):
    """The tool call `id` has started. It may still be denied."""

    type = "tool_started"
    id: str
    name: str
    arguments: Json
    title: str = ""
    """The command, path or pattern of the call, on one line."""
    kind: ToolKind = "other"
    paths: tuple[str, ...] = ()


@dataclass(frozen=True)
class ToolOutput(_Event):
    """A piece of the output of the running command `id`."""

    type = "tool_output"
    id: str
    delta: str


@dataclass(frozen=True)
class ToolFinished(_Event):
    """The tool call `id` has a result. `output` is what the model receives."""

    type = "tool_finished"
    id: str
    name: str
    status: ToolStatus
    output: str
    summary: str = ""
    diff: str | None = None
    """What the call changed, as a unified diff, if the frontend has `needs_diffs`."""


@dataclass(frozen=True)
class FilesChanged(_Event):
    """The agent has changed the files `paths`."""

    type = "files_changed"
    paths: tuple[str, ...]


@dataclass(frozen=True)
class RequestUsage(_Event):
    """The tokens of one model request, and its cost in US dollars (None if the price is unknown)."""

    type = "usage"
    input_tokens: int
    cached_tokens: int
    output_tokens: int
    cost: float | None


@dataclass(frozen=True)
class Plan(_Event):
    """The whole todo list, after the model has changed it."""

    type = "plan"
    todos: tuple[Todo, ...]


@dataclass(frozen=True)
class Compacted(_Event):
    """The conversation was compacted. `summarised` is false if it was trimmed without a model's summary."""

    type = "compacted"
    tokens_before: int
    tokens_after: int
    summarised: bool


@dataclass(frozen=True)
class Notice(_Event):
    """A message for the user, which the model does not receive."""

    type = "notice"
    text: str
    level: Literal["info", "warning"] = "info"


@dataclass(frozen=True)
class Progress(_Event):
    """The progress of slow set-up work, such as a model download. `total` is None if it is unknown."""

    type = "progress"
    label: str
    done: int = 0
    total: int | None = None


@dataclass(frozen=True)
class ReviewChanged(_Event):
    """The open hunks of the files `paths` may have changed."""

    type = "review_changed"
    paths: tuple[str, ...]


@dataclass(frozen=True)
class SettingsChanged(_Event):
    """The session's model, permission mode or thinking level has changed."""

    type = "settings_changed"
    model: str
    posture: str
    thinking: str | None = None


@dataclass(frozen=True)
class QueueChanged(_Event):
    """The prompts that now wait to join the running turn."""

    type = "queue_changed"
    prompts: tuple[str, ...]


@dataclass(frozen=True)
class MessageJoined(_Event):
    """A queued prompt was added to the running turn."""

    type = "message_joined"
    text: str


@dataclass(frozen=True)
class Draft(_Event):
    """Text to put back in the user's input: a prompt that was undone, or that its turn ended without sending."""

    type = "draft"
    text: str


@dataclass(frozen=True)
class HistoryChanged(_Event):
    """The conversation was undone, redone or replaced by another session's, and must be displayed again."""

    type = "history_changed"


@dataclass(frozen=True)
class Check(_Event):
    """One of the project's checks has started or finished."""

    type = "check"
    command: str
    status: Literal["running", "passed", "failed", "skipped"]
    output: str = ""


@dataclass(frozen=True)
class Node(_Event):
    """A workflow node has started or finished. `route` is the route that a finished node took."""

    type = "node"
    name: str
    state: Literal["started", "finished"]
    route: str | None = None


@dataclass(frozen=True)
class TurnEnded(_Event):
    """The last event of a turn, however it ended. `text` is the model's last reply."""

    type = "turn_ended"
    reason: Reason
    text: str
    error: Failure | None = None
    verification: Json | None = None


Event = (
    TurnStarted
    | Text
    | Reasoning
    | Retry
    | ToolStarted
    | ToolOutput
    | ToolFinished
    | FilesChanged
    | RequestUsage
    | Plan
    | Compacted
    | Notice
    | Progress
    | ReviewChanged
    | SettingsChanged
    | QueueChanged
    | MessageJoined
    | Draft
    | HistoryChanged
    | Check
    | Node
    | TurnEnded
)
EventSink = Callable[[Event], None]


class Approval(msgspec.Struct, frozen=True):
    """A request for the user's permission to run a tool call."""

    id: str
    """The tool call's id."""
    session: str
    tool: str
    subject: str
    """The command line, or the paths."""
    reason: str
    diff: str | None
    rules: tuple[str, ...]
    """The allow rules that `session` and `always` would add. If there is none, both act like `once`."""
    rules_file: str
    """The file in which `always` saves the rules."""


class Answer(msgspec.Struct, frozen=True):
    """The user's response to an `Approval`."""

    choice: Literal["once", "session", "always", "deny"]
    reason: str = ""
    """The reason for a denial, which the model receives."""
    rules: tuple[str, ...] | None = None
    """Replaces `Approval.rules`, if the user has edited them."""


class Option(msgspec.Struct, frozen=True):
    """One choice in a question or a list of completions."""

    value: str
    detail: str = ""
    group: str = ""
    current: bool = False


class Question(msgspec.Struct, frozen=True):
    """A question for the user, from the model or from a slash command."""

    id: str
    session: str
    kind: Literal["question", "pick", "secret"]
    """A `question` accepts any text, and a `pick` one option's value. A `secret` must not be displayed or stored."""
    text: str
    options: tuple[Option, ...] = ()
