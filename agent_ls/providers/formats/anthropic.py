"""The Anthropic Messages API format."""

from agent_ls.messages import AssistantMessage, Image, Json, ToolCall, ToolResult, ToolSpec, Usage, UserMessage
from agent_ls.providers.base import Prompt, ProviderError, ReplyListener
from agent_ls.providers.catalog.families import THINKING_TOKENS_BY_EFFORT
from agent_ls.providers.errors import classify_error, create_refusal_error
from agent_ls.providers.formats.reader import PartialToolCall, ReplyReader, parse_string, parse_token_count
from agent_ls.providers.formats.writer import RequestWriter

_CACHE_CONTROL = {"cache_control": {"type": "ephemeral"}}
_MIN_THINKING_TOKENS = 1024
_USAGE_FIELDS = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


class Writer(RequestWriter):
    """Builds Messages requests."""

    path = "/messages"

    def build_leading_fields(self, prompt: Prompt, tools: list[ToolSpec]) -> Json:
        # A top-level `cache_control` applies to the last block, so no message changes as the conversation grows.
        fields: Json = {"model": self.endpoint.model_name, "stream": True, **_CACHE_CONTROL}
        if prompt.system:
            fields["system"] = [{"type": "text", "text": prompt.system, **_CACHE_CONTROL}]
        if tools:
            fields["tools"] = [
                {"name": tool.name, "description": tool.description, "input_schema": tool.parameters} for tool in tools
            ]
        return fields

    def build_trailing_fields(self, output_limit: int | None) -> Json:
        family = self.endpoint.family
        effort = self.endpoint.reasoning_effort
        max_tokens = output_limit or family.max_output_tokens
        fields: Json = {"max_tokens": max_tokens}
        if effort == "none":
            fields["thinking"] = {"type": "disabled"}
        elif effort and family.efforts and not family.uses_thinking_budget:
            fields["thinking"] = {"type": "adaptive", "display": "summarized"}
            fields["output_config"] = {"effort": effort}
        elif effort and max_tokens > _MIN_THINKING_TOKENS:
            # Thinking counts towards `max_tokens`, so a fifth is reserved for the answer if possible.
            budget_tokens = max(min(THINKING_TOKENS_BY_EFFORT[effort], max_tokens * 4 // 5), _MIN_THINKING_TOKENS)
            fields["thinking"] = {"type": "enabled", "budget_tokens": budget_tokens}
        return fields

    def build_user_items(self, message: UserMessage) -> list[Json]:
        return [{"role": "user", "content": _build_content_blocks(message.text, message.images)}]

    def build_assistant_items(self, message: AssistantMessage) -> list[Json]:
        if not message.text.strip() and not message.calls:
            return []
        call_blocks = map(_build_tool_use_block, message.calls)
        if blocks := self.get_replay_data(message, "blocks"):
            content = [next(call_blocks) if block["type"] == "tool_use" else block for block in blocks]
        else:
            content = [*_build_content_blocks(message.text, ()), *call_blocks]
        return [{"role": "assistant", "content": content}]

    def build_result_items(self, results: list[ToolResult]) -> list[Json]:
        return [{"role": "user", "content": [_build_tool_result_block(result) for result in results]}]


def _build_content_blocks(text: str, images: tuple[Image, ...]) -> list[Json]:
    blocks: list[Json] = [{"type": "text", "text": text}] if text.strip() else []
    sources = ({"type": "base64", "media_type": image.media_type, "data": image.base64} for image in images)
    return blocks + [{"type": "image", "source": source} for source in sources]


def _build_tool_use_block(call: ToolCall) -> Json:
    return {"type": "tool_use", "id": call.id, "name": call.name, "input": call.parse_arguments() or {}}


def _build_tool_result_block(result: ToolResult) -> Json:
    block: Json = {"type": "tool_result", "tool_use_id": result.call_id, "content": result.output or "(no output)"}
    if result.images:
        block["content"] = _build_content_blocks(result.output, result.images)
    if result.status != "ok":
        block["is_error"] = True
    return block


class _StreamedBlock:
    """A content block: the fields of its `content_block_start` event, and its deltas so far."""

    def __init__(self, initial_fields: Json) -> None:
        self.initial_fields = initial_fields
        self.parts: list[str] = []
        self.signature = parse_string(initial_fields.get("signature"))

    def build_replay_block(self) -> Json | None:
        """Return the block to send back, or None to omit it. A `tool_use` block only marks the call's position."""
        text = "".join(self.parts)
        match self.initial_fields["type"]:
            case "text" if text.strip():
                return {"type": "text", "text": text}
            case "thinking" if self.signature:
                return {"type": "thinking", "thinking": text, "signature": self.signature}
            case "redacted_thinking":
                return {"type": "redacted_thinking", "data": self.initial_fields.get("data")}
            case "tool_use":
                return {"type": "tool_use"}
        return None


class Reader(ReplyReader):
    """Reads a Messages stream."""

    def __init__(self, listener: ReplyListener) -> None:
        super().__init__(listener)
        self._blocks_by_index: dict[int, _StreamedBlock] = {}
        self._token_counts: dict[str, int] = {}

    def handle_event(self, event: Json) -> None:
        match event.get("type"):
            case "message_start":
                self._update_usage(event["message"].get("usage"))
            case "content_block_start":
                block = _StreamedBlock(event["content_block"])
                self._blocks_by_index[event["index"]] = block
                self._append_delta(block, block.initial_fields)
            case "content_block_delta":
                block = self._blocks_by_index[event["index"]]
                self._append_delta(block, event["delta"])
                if event["delta"].get("type") == "signature_delta":
                    block.signature += event["delta"].get("signature") or ""
            case "message_delta":
                self._update_usage(event.get("usage"))
                self._handle_stop_reason(event.get("delta") or {})
            case "message_stop":
                self.is_complete = True
                self.is_closed = True
            case "error" | None if event.get("error"):
                raise classify_error(event)

    def _append_delta(self, block: _StreamedBlock, delta: Json) -> None:
        match block.initial_fields["type"]:
            case "text":
                part = delta.get("text")
                self.text.append(part)
            case "thinking":
                part = delta.get("thinking")
                self.reasoning.append(part)
            case _:
                part = parse_string(delta.get("partial_json"))
        if part:
            block.parts.append(part)

    def _update_usage(self, usage: Json | None) -> None:
        """Merge the counts in `usage` with earlier ones. Anthropic's `input_tokens` excludes cache reads and writes."""
        if not usage:
            return
        counts = self._token_counts
        counts |= {name: parse_token_count(usage[name]) for name in _USAGE_FIELDS if usage.get(name) is not None}
        cached_tokens = counts.get("cache_read_input_tokens", 0)
        cache_write_tokens = counts.get("cache_creation_input_tokens", 0)
        input_tokens = counts.get("input_tokens", 0) + cached_tokens + cache_write_tokens
        self.usage = Usage(input_tokens, cached_tokens, cache_write_tokens, counts.get("output_tokens", 0), None)

    def _handle_stop_reason(self, delta: Json) -> None:
        match reason := delta.get("stop_reason"):
            case "refusal":
                raise create_refusal_error((delta.get("stop_details") or {}).get("explanation") or reason)
            case "schema_enforcement_failed":
                raise ProviderError("bad_tool_call", "The model could not fit its call to the tool's schema")
            case "max_tokens" | "model_context_window_exceeded" | "pause_turn":
                self.is_truncated = True
        if reason:
            self.is_complete = True

    def finalize_message(self) -> Json | None:
        blocks = list(self._blocks_by_index.values())
        for block in blocks:
            fields = block.initial_fields
            if fields["type"] == "tool_use":
                call = PartialToolCall(parse_string(fields.get("id")), parse_string(fields.get("name")), block.parts)
                call.is_truncated = self.is_truncated and block is blocks[-1]
                if not block.parts:
                    call.append_arguments(fields.get("input"))
                self.calls.append(call)
        replay_blocks = [replay_block for block in blocks if (replay_block := block.build_replay_block())]
        while replay_blocks and _is_thinking_block(replay_blocks[-1]):
            replay_blocks.pop()  # The API rejects a message that ends with a thinking block.
        return {"blocks": replay_blocks} if any(map(_is_thinking_block, replay_blocks)) else None


def _is_thinking_block(block: Json) -> bool:
    return block["type"] in ("thinking", "redacted_thinking")
