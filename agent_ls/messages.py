"""The provider-neutral conversation. These structs are stored, so renaming or removing a field breaks old sessions."""

import json
from typing import Any, Literal

from msgspec import Struct

Json = dict[str, Any]
ToolStatus = Literal["ok", "error", "denied"]
NoteTopic = Literal["posture", "goal", "mcp"]
MAX_RESULT_BYTES = 50_000
"""The size limit of the text of a tool result."""
CALL_ID_SUFFIX_SEPARATOR = "~"
"""Precedes the suffix that the engine adds to a repeated call id. The suffix is never sent to the provider."""


class Todo(Struct, frozen=True):
    content: str
    status: Literal["pending", "in_progress", "completed"]


class Image(Struct, frozen=True):
    media_type: str
    base64: str


class ToolSpec(Struct, frozen=True):
    """A tool as the model is told about it. `parameters` is a JSON Schema."""

    name: str
    description: str
    parameters: Json


class ToolCall(Struct, frozen=True, omit_defaults=True):
    """A call in a model's reply. It is `cut_off` if the reply reached its output limit inside the arguments."""

    id: str
    name: str
    arguments: str
    """JSON text, exactly as the model sent it."""
    cut_off: bool = False

    def parse_arguments(self) -> Json | None:
        """Return the arguments, or None if they were cut off or are not a JSON object. Such a call never runs."""
        if self.cut_off:
            return None
        try:
            value = json.loads(self.arguments.strip() or "{}", strict=False)
        except ValueError, RecursionError:
            return None
        return value if isinstance(value, dict) else None


class UserMessage(Struct, frozen=True, omit_defaults=True, tag="user"):
    """The user's prompt with its attachments, or a note from the engine."""

    text: str
    images: tuple[Image, ...] = ()
    request: str | None = None
    """The prompt as the user typed it, without attachments. None for a note from the engine."""
    seen: dict[str, str] = {}
    topic: NoteTopic | None = None
    """The session state that this note reports. A later note with the same topic supersedes it."""


class AssistantMessage(Struct, frozen=True, omit_defaults=True, tag="assistant"):
    """A model's reply."""

    text: str
    calls: tuple[ToolCall, ...] = ()
    reasoning: str = ""
    model: str = ""
    """`PROVIDER/NAME` of the model that wrote it."""
    replay: Any = None
    """Opaque JSON that must be sent back to that model: signatures, encrypted items, the order of blocks."""
    carried: bool = False
    """Whether it comes from an earlier epoch. Reasoning that is bound to the old prefix must then not be sent."""
    context_tokens: int = 0
    """The provider's count of the conversation up to and including this message; 0 if it gave none."""


class ToolResult(Struct, frozen=True, omit_defaults=True, tag="result"):
    """The result of the tool call `call_id`."""

    call_id: str
    name: str
    output: str
    status: ToolStatus = "ok"
    images: tuple[Image, ...] = ()
    seen: dict[str, str] = {}
    """A fingerprint, by file name, of the content that the model has received."""
    exit_code: int | None = None
    """The exit code of a foreground command that failed."""


Message = UserMessage | AssistantMessage | ToolResult


class Epoch(Struct, frozen=True, omit_defaults=True, tag="epoch"):
    """The fixed prefix of every request, until the next compaction or change of model or tools."""

    model: str
    system: str
    tools: tuple[ToolSpec, ...]
    carried: tuple[Message, ...] = ()
    """The messages kept from the previous epoch."""
    requests: tuple[str, ...] = ()
    """The user's prompts that compaction has removed from `carried`."""
    todo_items: tuple[Todo, ...] = ()
    """The todo list at the last compaction."""
    summary: str = ""


class Usage(Struct, frozen=True):
    """The tokens and cost of one or more model requests."""

    input_tokens: int = 0
    """The whole prompt, cache reads and writes included."""
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    """Reasoning included."""
    cost: float | None = 0.0
    """US dollars; None if the price is unknown."""

    def __str__(self) -> str:
        cost = "cost unknown" if self.cost is None else f"${self.cost:.4f}"
        return f"{self.input_tokens:,} tokens in ({self.cached_tokens:,} cached), {self.output_tokens:,} out, {cost}"

    def __add__(self, other: Usage) -> Usage:
        return Usage(
            self.input_tokens + other.input_tokens,
            self.cached_tokens + other.cached_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            self.output_tokens + other.output_tokens,
            None if self.cost is None or other.cost is None else self.cost + other.cost,
        )
