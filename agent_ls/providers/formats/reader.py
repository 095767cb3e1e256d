"""The base class and helpers with which every API format reads a streamed reply."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from agent_ls.ids import create_id
from agent_ls.messages import AssistantMessage, Json, ToolCall, Usage
from agent_ls.providers.base import ProviderError, Reply, ReplyListener
from agent_ls.providers.formats.writer import PORTABLE_CALL_ID_LENGTH, encode_json
from agent_ls.text import to_valid_unicode

_MAX_USAGE_VALUE = 10**12
"""Above any real token count or cost, but low enough for sums to fit in the store's integers."""
_XAI_TICKS_PER_DOLLAR = 1e10


@contextlib.contextmanager
def translate_format_errors() -> Iterator[None]:
    """Raise `ProviderError` if the block fails because a field of the response is missing or has the wrong type."""
    try:
        yield
    except (LookupError, TypeError, AttributeError, ValueError, ArithmeticError) as error:
        raise ProviderError("server", f"The reply is not in the expected API format ({error!r})") from None


def parse_string(value: object) -> str:
    """Return the string field `value`, or "" if it is empty or absent. Raises `TypeError` for any other value."""
    if value and not isinstance(value, str):
        raise TypeError(f"expected a string, got {type(value).__name__}")
    return str(value or "")


def parse_token_count(value: Any) -> int:
    """Return `value` as a bounded, non-negative integer. Some servers send -1 for an unknown count."""
    return min(max(int(value or 0), 0), _MAX_USAGE_VALUE)


class TextAccumulator:
    """Collects text deltas and passes them to `on_delta` as valid Unicode, even if they split a surrogate pair."""

    def __init__(self, on_delta: Callable[[str], None]) -> None:
        self._on_delta = on_delta
        self.parts: list[str] = []
        self._pending_surrogate = ""

    def append(self, delta: str | None) -> None:
        if not delta:
            return
        text = self._pending_surrogate + delta
        self._pending_surrogate = ""
        if "\ud800" <= text[-1] <= "\udbff":
            self._pending_surrogate = text[-1]
            text = text[:-1]
        self._emit_text(text)

    def close(self) -> str:
        """Emit any pending text, and return the whole text."""
        self._emit_text(self._pending_surrogate)
        self._pending_surrogate = ""
        return "".join(self.parts)

    def _emit_text(self, text: str) -> None:
        if text:
            self.parts.append(to_valid_unicode(text))
            self._on_delta(self.parts[-1])


class PartialToolCall(msgspec.Struct):
    """A tool call that is being assembled from stream events."""

    id: str = ""
    name: str = ""
    argument_fragments: list[str] = []
    is_truncated: bool = False

    def append_arguments(self, arguments: Any) -> None:
        """Append `arguments`, which is a fragment of JSON text or, from some servers, a decoded object."""
        if arguments:
            self.argument_fragments.append(arguments if isinstance(arguments, str) else encode_json(arguments).decode())


class ReplyReader(ABC):
    """Builds a `Reply` from the events of one response, and streams its text and reasoning to a listener."""

    def __init__(self, listener: ReplyListener) -> None:
        self.text = TextAccumulator(listener.on_text)
        self.reasoning = TextAccumulator(listener.on_reasoning)
        self.calls: list[PartialToolCall] = []
        self.usage: Usage | None = None
        """Its `cost` is what the server reported, or None."""
        self.is_truncated = False
        """Whether generation stopped at a token limit."""
        self.is_complete = False
        """Whether a stop reason or another end marker has arrived. Usage may still follow."""
        self.is_closed = False
        """Whether the last event has arrived."""

    @abstractmethod
    def handle_event(self, event: Json) -> None:
        """Apply the decoded `event`. Raises `ProviderError` if it reports a failure."""

    def handle_done_marker(self) -> None:
        """Handle `[DONE]`. Gateways append it in every API format, so it does not imply that the reply is complete."""
        self.is_closed = True

    @abstractmethod
    def finalize_message(self) -> Json | None:
        """Complete `calls`, and return the replay data that later requests to this model must include."""

    def get_output_text(self) -> str:
        """Return the text, the reasoning and the contents of `calls` so far, for estimating the output tokens."""
        call_parts = (part for call in self.calls for part in (call.name, *call.argument_fragments))
        return "".join((*self.text.parts, *self.reasoning.parts, *call_parts))

    def build_reply(self, model_id: str) -> Reply:
        """Return the complete reply, attributed to `model_id`. A missing or duplicate call id is replaced."""
        with translate_format_errors():
            replay = self.finalize_message()
        calls: dict[str, ToolCall] = {}
        for partial_call in self.calls:
            call_id = to_valid_unicode(partial_call.id)
            if not call_id or call_id in calls:
                call_id = create_id(5)[:PORTABLE_CALL_ID_LENGTH]
            name = to_valid_unicode(partial_call.name)
            arguments = to_valid_unicode("".join(partial_call.argument_fragments))
            calls[call_id] = ToolCall(call_id, name, arguments, partial_call.is_truncated)
        # The round trip makes the data identical to what a resumed session loads from the store.
        replay = msgspec.json.decode(encode_json(replay)) if replay else None
        message = AssistantMessage(self.text.close(), tuple(calls.values()), self.reasoning.close(), model_id, replay)
        return Reply.from_message(message, is_truncated=self.is_truncated)


def parse_openai_usage(usage: Json, input_field: str, output_field: str) -> Usage:
    """Parse the `usage` object of Chat Completions or Responses, which differ only in the two field names."""
    details = usage.get(f"{input_field}_details") or {}
    input_tokens = parse_token_count(usage.get(input_field))
    cached_tokens = details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or usage.get("cached_tokens")
    cache_write_tokens = parse_token_count(details.get("cache_write_tokens"))
    # xAI omits reasoning tokens from its output count, but includes them in the total.
    total_tokens = parse_token_count(usage.get("total_tokens"))
    output_tokens = max(parse_token_count(usage.get(output_field)), total_tokens - input_tokens)
    cost = _parse_reported_cost(usage)
    if cost is not None and not 0 <= cost < _MAX_USAGE_VALUE:
        cost = None  # NaN or a negative cost would defeat --max-cost.
    return Usage(input_tokens, parse_token_count(cached_tokens), cache_write_tokens, output_tokens, cost)


def _parse_reported_cost(usage: Json) -> float | None:
    """Return the cost in US dollars that `usage` reports in OpenRouter's or xAI's fields, if any."""
    if isinstance(cost := usage.get("cost"), int | float):
        if usage.get("is_byok"):  # With the user's own upstream key, OpenRouter's `cost` is only its fee.
            cost += (usage.get("cost_details") or {}).get("upstream_inference_cost") or 0
        return float(cost)
    ticks = usage.get("cost_in_usd_ticks")
    return ticks / _XAI_TICKS_PER_DOLLAR if isinstance(ticks, int) else None
