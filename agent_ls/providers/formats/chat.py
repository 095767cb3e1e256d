"""The OpenAI Chat Completions API format, including the variations of compatible servers."""

from typing import Any

from agent_ls.messages import AssistantMessage, Image, Json, ToolCall, ToolResult, ToolSpec, UserMessage
from agent_ls.providers.base import Prompt, ReplyListener, RetryableProviderError
from agent_ls.providers.errors import classify_error, create_refusal_error
from agent_ls.providers.formats.reader import PartialToolCall, ReplyReader, parse_openai_usage, parse_string
from agent_ls.providers.formats.writer import RequestWriter, build_data_url, serialize_arguments

_CACHE_CONTROL = {"cache_control": {"type": "ephemeral"}}
_REASONING_FIELDS = ("reasoning_content", "reasoning")
_TEXT_FIELDS_BY_DETAIL_TYPE = {"reasoning.text": "text", "reasoning.summary": "summary"}


class Writer(RequestWriter):
    """Builds Chat Completions requests, with the quirks in the provider's spec."""

    path = "/chat/completions"

    @property
    def call_id_pattern(self) -> str:
        return self.endpoint.spec.call_id_pattern

    @property
    def _needs_cache_control(self) -> bool:
        return self.endpoint.model_name.startswith(self.endpoint.spec.cache_control_prefixes)

    def build_leading_fields(self, prompt: Prompt, tools: list[ToolSpec]) -> Json:
        spec = self.endpoint.spec
        fields: Json = {"model": self.endpoint.model_name, "stream": True, **spec.extra_fields}
        fields |= self._build_thinking_fields()
        if spec.supports_cache_key:
            fields["prompt_cache_key"] = prompt.session_id
        if self._needs_cache_control:
            fields |= _CACHE_CONTROL
        if tools:
            fields["tools"] = [
                {
                    "type": "function",
                    "function": {"name": tool.name, "description": tool.description, "parameters": tool.parameters},
                }
                for tool in tools
            ]
        return fields

    def _build_thinking_fields(self) -> Json:
        """Return the request fields that set the reasoning effort in the provider's `thinking_style`."""
        spec = self.endpoint.spec
        effort = self.endpoint.reasoning_effort
        if spec.thinking_style == "switch":
            if effort == "none":
                return {"thinking": {"type": "disabled"}}
            effort_field = {"reasoning_effort": effort} if self.endpoint.family.efforts else {}
            return {"thinking": {"type": "enabled", **spec.thinking_fields}, **effort_field}
        if effort is None:
            return {}
        return {"reasoning": {"effort": effort}} if spec.thinking_style == "nested" else {"reasoning_effort": effort}

    def build_system_items(self, system_prompt: str) -> list[Json]:
        if not system_prompt:
            return []
        if self._needs_cache_control:
            return [{"role": "system", "content": [{"type": "text", "text": system_prompt, **_CACHE_CONTROL}]}]
        return [{"role": "system", "content": system_prompt}]

    def build_trailing_fields(self, output_limit: int | None) -> Json:
        return {self.endpoint.spec.output_limit_field: output_limit} if output_limit else {}

    def build_user_items(self, message: UserMessage) -> list[Json]:
        return self._build_user_turn(message.text, message.images, after_tool=self.last_item.get("role") == "tool")

    def _build_user_turn(self, text: str, images: tuple[Image, ...], *, after_tool: bool) -> list[Json]:
        """Return a user item, preceded by an assistant item if the provider requires one `after_tool`."""
        image_parts = [{"type": "image_url", "image_url": {"url": build_data_url(image)}} for image in images]
        item = {"role": "user", "content": [{"type": "text", "text": text}, *image_parts] if image_parts else text}
        if after_tool and not self.endpoint.spec.allows_user_after_tool:
            return [{"role": "assistant", "content": "I have the results."}, item]
        return [item]

    def build_assistant_items(self, message: AssistantMessage) -> list[Json]:
        if not message.text.strip() and not message.calls:
            return []
        item: Json = {"role": "assistant", "content": message.text, **self._build_reasoning_fields(message)}
        if message.calls:
            call_extras = self.get_replay_data(message, "call_extras", prefix_bound=False) or [{}] * len(message.calls)
            item["tool_calls"] = [
                _build_tool_call(call) | extra_fields
                for call, extra_fields in zip(message.calls, call_extras, strict=True)
            ]
        return [item]

    def _build_reasoning_fields(self, message: AssistantMessage) -> Json:
        """Return the fields that send back the reasoning of `message`. Another model's reasoning is never sent."""
        reasoning = message.reasoning if message.model == self.endpoint.id else ""
        match self.endpoint.spec.reasoning_replay:
            case "never":
                return {}
            case "always":
                return {"reasoning_content": reasoning}
            case "chunks" if reasoning:
                chunks: list[Json] = [{"type": "thinking", "thinking": [{"type": "text", "text": reasoning}]}]
                if message.text:
                    chunks.append({"type": "text", "text": message.text})
                return {"content": chunks}
        if details := self.get_replay_data(message, "details", prefix_bound=False):
            valid_details = [detail for detail in details if not (message.carried and _is_prefix_bound(detail))]
            return {"reasoning_details": valid_details} if valid_details else {}
        field = self.get_replay_data(message, "field", prefix_bound=False)
        return {field: reasoning} if field else {}

    def build_result_items(self, results: list[ToolResult]) -> list[Json]:
        items: list[Json] = [
            {"role": "tool", "tool_call_id": result.call_id, "content": result.output} for result in results
        ]
        # A tool message cannot contain an image.
        if images := tuple(image for result in results for image in result.images):
            items += self._build_user_turn("The images from those results:", images, after_tool=True)
        return items


def _build_tool_call(call: ToolCall) -> Json:
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": serialize_arguments(call)}}


def _is_prefix_bound(detail: Json) -> bool:
    """Return whether the `reasoning_details` entry `detail` is valid only after its original history."""
    return "signature" in detail or str(detail.get("format")).startswith(("anthropic", "openai"))


class Reader(ReplyReader):
    """Reads a Chat Completions stream, or a whole response from a server that does not stream."""

    def __init__(self, listener: ReplyListener) -> None:
        super().__init__(listener)
        self._calls_by_index: dict[Any, PartialToolCall] = {}
        self._call_extras: dict[int, Json] = {}
        """The fields to send back with a call, by the `id()` of its `PartialToolCall`."""
        self._reasoning_field: str | None = None
        self._reasoning_details: list[tuple[Json, list[str]]] = []
        """Each entry of `reasoning_details`, with the deltas of its text."""

    def handle_event(self, event: Json) -> None:
        choice = (event.get("choices") or [{}])[0]
        if usage := event.get("usage") or choice.get("usage") or (event.get("x_groq") or {}).get("usage"):
            self.usage = parse_openai_usage(usage, "prompt_tokens", "completion_tokens")
        self._apply_delta(choice.get("delta") or choice.get("message") or {})
        for container in (event, choice):
            if container.get("error") or container.get("object") == "error":
                raise classify_error(container)

        match reason := choice.get("finish_reason"):
            case "content_filter" | "sensitive":
                raise create_refusal_error(reason)
            case "error" | "network_error" | "insufficient_system_resource":
                raise RetryableProviderError(
                    "server", f"The reply stopped with `{choice.get('native_finish_reason') or reason}`"
                )
            case "length" | "model_length" | "model_context_window_exceeded":
                self.is_truncated = True
        if reason:
            self.is_complete = True

    def handle_done_marker(self) -> None:
        """Handle `[DONE]`, which is this format's own end marker."""
        self.is_complete = True
        self.is_closed = True

    def _apply_delta(self, delta: Json) -> None:
        """Append the reasoning, text and tool call fragments in `delta`."""
        field = next((name for name in _REASONING_FIELDS if isinstance(delta.get(name), str) and delta[name]), None)
        if field:
            self._reasoning_field = self._reasoning_field or field
            self.reasoning.append(delta[field])
        for detail in delta.get("reasoning_details") or ():
            self._append_reasoning_detail(detail, already_emitted=field is not None)

        content = delta.get("content")
        for chunk in content if isinstance(content, list) else [{"text": content}]:
            thinking = chunk.get("thinking") or ()
            for part in [{"text": thinking}] if isinstance(thinking, str) else thinking:
                self.reasoning.append(part.get("text"))
            self.text.append(chunk.get("text"))
        self.text.append(delta.get("refusal"))
        for fragment in delta.get("tool_calls") or ():
            self._append_call_fragment(fragment)

    def _append_reasoning_detail(self, detail: Json, *, already_emitted: bool) -> None:
        """Record `detail`, and emit its text unless `already_emitted`.

        Consecutive deltas of one text or summary are merged. Encrypted entries are kept separate.
        """
        text = detail.get("text") or detail.get("summary") or ""
        if not already_emitted:
            self.reasoning.append(text)
        previous = self._reasoning_details[-1][0] if self._reasoning_details else {}
        if "data" in detail or not previous or any(previous.get(key) != detail.get(key) for key in ("type", "index")):
            self._reasoning_details.append(({}, []))
        entry, text_parts = self._reasoning_details[-1]
        entry.update((key, value) for key, value in detail.items() if value not in (None, ""))
        text_parts.append(text)

    def _append_call_fragment(self, fragment: Json) -> None:
        """Add the `tool_calls` entry `fragment` to the call that it continues, or start a new call."""
        function = fragment.get("function") or {}
        index = fragment.get("index")
        call_id = str(fragment.get("id") or "")
        name = parse_string(function.get("name"))
        call = self._find_continued_call(index, call_id, name)
        if call is None or (name and call.name and _is_new_call(call, call_id, name, function.get("arguments"))):
            call = PartialToolCall()
            self.calls.append(call)
        self._calls_by_index[index] = call
        call.id = call.id or call_id
        call.name = call.name or name
        call.append_arguments(function.get("arguments"))
        if fragment.get("extra_content"):  # Gemini's OpenAI-compatible endpoint sends its signature here.
            self._call_extras[id(call)] = {"extra_content": fragment["extra_content"]}

    def _find_continued_call(self, index: Any, call_id: str, name: str) -> PartialToolCall | None:
        """Return the call that a fragment refers to: by `index`, else by `call_id`, else the latest.

        A fragment with a `name` and a new `index` refers to none.
        """
        if index is not None and index in self._calls_by_index:
            return self._calls_by_index[index]
        if index is not None and name:
            return None
        return next((call for call in reversed(self.calls) if call_id in ("", call.id)), None)

    def finalize_message(self) -> Json:
        if self.is_truncated:
            for call in self.calls:
                call.is_truncated = call is self.calls[-1] or not call.argument_fragments
        for entry, text_parts in self._reasoning_details:
            if text_field := _TEXT_FIELDS_BY_DETAIL_TYPE.get(entry.get("type", "")):
                entry[text_field] = "".join(text_parts)
        replay: Json = {}
        if self._reasoning_field:
            replay["field"] = self._reasoning_field
        if self._reasoning_details:
            replay["details"] = [entry for entry, _ in self._reasoning_details]
        if self._call_extras:
            replay["call_extras"] = [self._call_extras.get(id(call), {}) for call in self.calls]
        return replay


def _is_new_call(call: PartialToolCall, call_id: str, name: str, arguments: Any) -> bool:
    """Return whether a fragment with `call_id`, `name` and `arguments` starts a new call instead of continuing `call`.

    Some servers omit the index, or use the same index for all calls.
    """
    if call_id and call.id and call_id != call.id:
        return True
    starts_object = isinstance(arguments, dict) or (arguments or "").lstrip().startswith("{")
    fragments = call.argument_fragments
    if not starts_object or not fragments or not fragments[-1].rstrip().endswith("}"):
        return name != call.name and not call_id
    return ToolCall("", "", "".join(fragments)).parse_arguments() is not None
