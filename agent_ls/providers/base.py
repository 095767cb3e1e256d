"""The `Model` interface that the engine uses, with its request, reply and error types. Independent of API formats."""

from collections.abc import Sequence
from typing import Literal, Protocol

from msgspec import Struct

from agent_ls.errors import AgentError
from agent_ls.messages import AssistantMessage, Message, ToolSpec, Usage
from agent_ls.text import to_valid_unicode

ErrorKind = Literal[
    "auth", "overflow", "rate_limit", "quota", "server", "not_found", "bad_tool_call", "bad_request", "network"
]


class ProviderError(AgentError):
    """A request failed. When a `Model` raises it, any retries that could help have already been made."""

    def __init__(self, kind: ErrorKind, message: str) -> None:
        super().__init__(to_valid_unicode(message))  # The message may quote the server's response.
        self.kind: ErrorKind = kind


class RetryableProviderError(ProviderError):
    """One attempt failed, but the same request may succeed later."""

    def __init__(self, kind: ErrorKind, message: str, retry_after_seconds: float | None = None) -> None:
        super().__init__(kind, message)
        self.retry_after_seconds = retry_after_seconds
        """The delay that the server requested, if any."""


class BudgetExceededError(AgentError):
    """The request was not sent, because it could cost more than what remains of `max_cost`."""


class ModelCapabilities(Struct, frozen=True):
    """What a model supports and how it must be prompted. Known without any I/O."""

    edit_tool: Literal["edit", "apply_patch"] = "edit"
    supports_images: bool = False
    system_prompt: str | None = None
    """For a small model, a short replacement for the standard system prompt."""
    tools: tuple[ToolSpec, ...] | None = None
    """For a small model, the only tools that it is offered, with short descriptions."""
    switch_advice: str | None = None
    """A notice for the user when a conversation switches from another model to this one."""


class Prompt(Struct, frozen=True):
    """The input of one model request."""

    session_id: str
    """The id of the conversation, which is also its prompt cache key."""
    system: str
    tools: Sequence[ToolSpec]
    messages: Sequence[Message]
    """Every tool call is followed by its result. Within an epoch the same objects recur, so encodings can be cached."""
    budget: float | None = None
    """US dollars remaining under `max_cost`. Output tokens are limited so that the request cannot cost more."""


class Reply(Struct, frozen=True):
    """A complete assistant message, and the reason why generation stopped."""

    message: AssistantMessage
    stop_reason: Literal["end", "tool_calls", "length"]

    @classmethod
    def from_message(cls, message: AssistantMessage, *, is_truncated: bool) -> Reply:
        """Return the reply for `message`. `is_truncated` means that generation reached a token limit."""
        if is_truncated:
            return cls(message, "length")
        return cls(message, "tool_calls" if message.calls else "end")


class ReplyListener(Protocol):
    """Receives the progress of `Model.request_reply`."""

    def on_text(self, delta: str) -> None:
        """Receive the next part of the reply's text."""

    def on_reasoning(self, delta: str) -> None:
        """Receive the next part of the model's reasoning."""

    def on_retry(self, delay_seconds: float, error: ProviderError) -> None:
        """Discard the text and reasoning so far: after `error`, the request is repeated in `delay_seconds`."""

    def on_usage(self, usage: Usage) -> None:
        """Receive the usage of one attempt. Called for each attempt that has any, including a failed one."""

    def on_progress(self, label: str, completed: int = 0, total: int | None = None) -> None:
        """Receive the progress of a slow step before generation, such as a download."""

    def on_notice(self, text: str) -> None:
        """Receive a warning for the user."""


class Model(Protocol):
    """A language model, behind an HTTP API or embedded."""

    @property
    def id(self) -> str:
        """`PROVIDER/NAME`."""

    @property
    def capabilities(self) -> ModelCapabilities: ...

    async def get_context_window(self, request_tokens: int) -> int:
        """Return the context window in tokens.

        `request_tokens` is the size of the next request. If it is small, the result may be a safe lower bound above
        it, so that a short conversation never waits for a lookup.
        """

    async def has_price(self) -> bool:
        """Return whether the model's price is known."""

    async def estimate_max_cost(self, prompt: Prompt) -> float:
        """Return the highest possible cost of a reply to `prompt` in US dollars, ignoring `prompt.budget`."""

    async def request_reply(self, prompt: Prompt, listener: ReplyListener) -> Reply:
        """Stream a reply to `prompt` to `listener`, and return it. Cancelling the task stops the request at once.

        Raises `ProviderError` or `BudgetExceededError`.
        """

    async def aclose(self) -> None:
        """Release the model's connections or worker process."""
