"""Sends one request to a model, and turns the streamed reply into events."""

from msgspec.structs import replace

from agent_ls.engine.usage_tracker import UsageTracker
from agent_ls.events import Failure, Notice, Progress, Reasoning, Retry, Text
from agent_ls.ids import create_id
from agent_ls.messages import Usage
from agent_ls.providers.base import Model, Prompt, ProviderError, Reply


class ModelRequest:
    """One request, and the provider's `Listener` for it. The reply to an `internal` request is not displayed."""

    def __init__(self, model: Model, usage_tracker: UsageTracker, *, internal: bool = False) -> None:
        self._model = model
        self._usage_tracker = usage_tracker
        self._internal = internal
        self._start_attempt()

    def _start_attempt(self) -> None:
        self._message_id = create_id()
        self._context_tokens = 0
        self._has_usage = False
        self._text_deltas: list[str] = []

    @property
    def streamed_text(self) -> str:
        """The text that the current attempt has received so far."""
        return "".join(self._text_deltas)

    async def send(self, prompt: Prompt) -> Reply:
        """Return the model's reply to `prompt`. Raises `BudgetExceededError` or `ProviderError`."""
        async with self._usage_tracker.reserve_budget(self._model, prompt) as budget:
            reply = await self._model.request_reply(replace(prompt, budget=budget), self)
            if not self._has_usage:
                self._usage_tracker.record_usage(self._model.id, Usage(cost=None))  # Unknown cost is not zero cost.
        return replace(reply, message=replace(reply.message, context_tokens=self._context_tokens))

    def on_text(self, delta: str) -> None:
        self._text_deltas.append(delta)
        if not self._internal:
            self._usage_tracker.emit(Text(self._message_id, delta))

    def on_reasoning(self, delta: str) -> None:
        if not self._internal:
            self._usage_tracker.emit(Reasoning(self._message_id, delta))

    def on_retry(self, delay_seconds: float, error: ProviderError) -> None:
        self._usage_tracker.emit(Retry(self._message_id, delay_seconds, Failure.from_error(error)))
        self._start_attempt()

    def on_usage(self, usage: Usage) -> None:
        self._context_tokens = usage.input_tokens + usage.output_tokens
        self._has_usage = True
        self._usage_tracker.report_usage(self._model.id, usage)

    def on_progress(self, label: str, completed: int = 0, total: int | None = None) -> None:
        self._usage_tracker.emit(Progress(label, completed, total))

    def on_notice(self, text: str) -> None:
        self._usage_tracker.emit(Notice(text, "warning"))
