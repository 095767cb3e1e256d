"""Token estimates without a tokenizer.

The `estimate_*` functions give a moderate overestimate, which decides when to compact: an overflow costs more than an
early compaction. The `estimate_max_*` functions give a much higher one, for cost limits that must not be exceeded.
"""

import json
import string
from collections.abc import Callable, Sequence

from agent_ls.messages import AssistantMessage, Epoch, Message, ToolResult
from agent_ls.providers.base import Prompt
from agent_ls.providers.formats.writer import encode_json

BYTES_PER_TOKEN = 3
_MESSAGE_OVERHEAD_TOKENS = 20
_IMAGE_TOKENS = 1600
_MAX_MESSAGE_OVERHEAD_TOKENS = 12
"""Lower than the typical figure, because the upper bound also counts the ids and names of calls."""
_MAX_IMAGE_TOKENS = 5000
_WORD_BYTES = (string.ascii_lowercase + " ").encode()


def estimate_text_tokens(text: str) -> int:
    """Estimate the tokens in `text` from its size as JSON, where control characters cost more, as in tokens."""
    return len(json.dumps(text, ensure_ascii=False).encode(errors="replace")) // BYTES_PER_TOKEN


def estimate_max_text_tokens(text: str) -> int:
    """Estimate the most tokens in `text`. Any byte outside a lower-case word may be a token, as in hex or base64."""
    data = text.encode(errors="replace")
    other_byte_count = len(data.translate(None, _WORD_BYTES))
    return other_byte_count + (len(data) - other_byte_count) // BYTES_PER_TOKEN


def estimate_message_tokens(message: Message) -> int:
    return _count_message_tokens(message, estimate_text_tokens, _MESSAGE_OVERHEAD_TOKENS, _IMAGE_TOKENS)


def _estimate_max_message_tokens(message: Message) -> int:
    calls = message.calls if isinstance(message, AssistantMessage) else ()
    header_tokens = sum(estimate_max_text_tokens(call.id + call.name) for call in calls)
    return header_tokens + _count_message_tokens(
        message, estimate_max_text_tokens, _MAX_MESSAGE_OVERHEAD_TOKENS, _MAX_IMAGE_TOKENS
    )


def _count_message_tokens(
    message: Message, count_text_tokens: Callable[[str], int], overhead_tokens: int, image_tokens: int
) -> int:
    """Sum the text, images and call arguments of `message`, plus `overhead_tokens` for it and for each call."""
    if isinstance(message, AssistantMessage):
        call_tokens = sum(overhead_tokens + count_text_tokens(call.arguments) for call in message.calls)
        return overhead_tokens + count_text_tokens(message.text + message.reasoning) + call_tokens
    text = message.output if isinstance(message, ToolResult) else message.text
    return overhead_tokens + count_text_tokens(text) + image_tokens * len(message.images)


def estimate_epoch_tokens(epoch: Epoch) -> int:
    """Estimate the tokens of the system prompt and the tool definitions in `epoch`."""
    tools = json.dumps([(tool.name, tool.description, tool.parameters) for tool in epoch.tools])
    tool_tokens = len(tools) // BYTES_PER_TOKEN + _MESSAGE_OVERHEAD_TOKENS * len(epoch.tools)
    return estimate_text_tokens(epoch.system) + tool_tokens


def truncate_to_tokens(text: str, max_tokens: int) -> str:
    """Cut the middle out of `text` so that about `max_tokens` remain."""
    token_count = estimate_text_tokens(text)
    if token_count <= max_tokens:
        return text
    half_length = max(max_tokens - 10, 0) * len(text) // token_count // 2
    tail = text[len(text) - half_length :]
    return f"{text[:half_length]}\n[… {len(text) - 2 * half_length:,} characters cut …]\n{tail}"


class TokenEstimator:
    """Bounds the input tokens of a request. It starts from the provider's count of the previous one, if it can."""

    def __init__(self) -> None:
        self._system_prompt = ""
        self._messages: Sequence[Message] = ()
        self._input_tokens = 0

    def record_input_tokens(self, prompt: Prompt, input_tokens: int) -> None:
        """Remember the provider's count for `prompt`."""
        self._system_prompt = prompt.system
        self._messages = tuple(prompt.messages)
        self._input_tokens = input_tokens

    def estimate_max_tokens(self, prompt: Prompt) -> int:
        """Estimate the most input tokens of `prompt`. If it extends the recorded one, only the rest is estimated."""
        prefix_length = len(self._messages)
        extends_previous = (
            prompt.system == self._system_prompt and tuple(prompt.messages[:prefix_length]) == self._messages
        )
        if self._input_tokens and extends_previous:
            return self._input_tokens + sum(map(_estimate_max_message_tokens, prompt.messages[prefix_length:]))
        tools = encode_json(tuple(prompt.tools)).decode().replace('"', "")  # JSON's quotes merge into other tokens.
        return estimate_max_text_tokens(prompt.system + tools) + sum(map(_estimate_max_message_tokens, prompt.messages))
