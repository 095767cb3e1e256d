"""The Google Gemini API format."""

from urllib.parse import quote

from agent_ls.messages import AssistantMessage, Image, Json, ToolResult, ToolSpec, Usage, UserMessage
from agent_ls.providers.base import Prompt, ProviderError, ReplyListener, RetryableProviderError
from agent_ls.providers.catalog.families import THINKING_TOKENS_BY_EFFORT
from agent_ls.providers.errors import classify_error, create_refusal_error
from agent_ls.providers.formats.reader import PartialToolCall, ReplyReader, parse_string, parse_token_count
from agent_ls.providers.formats.writer import RequestWriter

_PLACEHOLDER_SIGNATURE = "skip_thought_signature_validator"
"""Google's value for a function call that this model did not sign."""


class Writer(RequestWriter):
    """Builds `streamGenerateContent` requests."""

    history_field = "contents"

    @property
    def path(self) -> str:
        return (
            f"/models/{quote(self.endpoint.model_name.removeprefix('models/'), safe='')}:streamGenerateContent?alt=sse"
        )

    def build_leading_fields(self, prompt: Prompt, tools: list[ToolSpec]) -> Json:
        fields: Json = {"systemInstruction": {"parts": [{"text": prompt.system}]}} if prompt.system else {}
        if tools:
            declarations = [
                {"name": tool.name, "description": tool.description, "parametersJsonSchema": tool.parameters}
                for tool in tools
            ]
            fields["tools"] = [{"functionDeclarations": declarations}]
        return fields

    def build_trailing_fields(self, output_limit: int | None) -> Json:
        generation_config: Json = {"maxOutputTokens": output_limit} if output_limit else {}
        if effort := self.endpoint.reasoning_effort:
            thinking_config: Json = {"includeThoughts": effort != "none"}
            if self.endpoint.family.uses_thinking_budget or effort == "none":
                thinking_config["thinkingBudget"] = THINKING_TOKENS_BY_EFFORT[effort]
            else:
                thinking_config["thinkingLevel"] = effort.upper()
            generation_config["thinkingConfig"] = thinking_config
        return {"generationConfig": generation_config} if generation_config else {}

    def build_user_items(self, message: UserMessage) -> list[Json]:
        return [{"role": "user", "parts": [{"text": message.text}, *map(_build_image_part, message.images)]}]

    def build_assistant_items(self, message: AssistantMessage) -> list[Json]:
        if not message.text.strip() and not message.calls:
            return []
        # Gemini 2.5, which takes a thinking budget, supports neither call ids nor the placeholder signature.
        is_gemini_3_or_later = not self.endpoint.family.uses_thinking_budget
        # In these parts, `functionCall` marks a call's position, and its `id` says whether to send the call's id.
        parts = self.get_replay_data(message, "parts") or [
            *([{"text": message.text}] if message.text.strip() else []),
            *({"functionCall": {"id": is_gemini_3_or_later}} for _ in message.calls),
        ]
        parts = [dict(part) for part in parts]
        call_parts = [part for part in parts if "functionCall" in part]
        for part, call in zip(call_parts, message.calls, strict=True):
            id_field = {"id": call.id} if part["functionCall"]["id"] else {}
            part["functionCall"] = {"name": call.name, "args": call.parse_arguments() or {}, **id_field}
        if call_parts and is_gemini_3_or_later:
            call_parts[0].setdefault("thoughtSignature", _PLACEHOLDER_SIGNATURE)
        return [{"role": "model", "parts": parts}]

    def build_result_items(self, results: list[ToolResult]) -> list[Json]:
        sent_call_ids = {part.get("functionCall", {}).get("id") for part in self.last_item.get("parts", ())}
        parts = []
        for result in results:
            output_field = "output" if result.status == "ok" else "error"
            function_response = {"name": result.name, "response": {output_field: result.output}}
            if result.call_id in sent_call_ids:
                function_response["id"] = result.call_id
            parts.append({"functionResponse": function_response})
        items: list[Json] = [{"role": "user", "parts": parts}]
        if images := tuple(image for result in results for image in result.images):
            items += self.build_user_items(UserMessage("The images from those results:", images))
        return items


def _build_image_part(image: Image) -> Json:
    return {"inlineData": {"mimeType": image.media_type, "data": image.base64}}


class Reader(ReplyReader):
    """Reads a `streamGenerateContent` stream."""

    def __init__(self, listener: ReplyListener) -> None:
        super().__init__(listener)
        self._replay_parts: list[Json] = []

    def handle_event(self, event: Json) -> None:
        usage = event.get("usageMetadata") or {}
        if "promptTokenCount" in usage:
            input_tokens = parse_token_count(usage.get("promptTokenCount"))
            cached_tokens = parse_token_count(usage.get("cachedContentTokenCount"))
            text_tokens = parse_token_count(usage.get("candidatesTokenCount"))
            reasoning_tokens = parse_token_count(usage.get("thoughtsTokenCount"))
            self.usage = Usage(input_tokens, cached_tokens, 0, text_tokens + reasoning_tokens, None)
        if event.get("error"):
            raise classify_error(event)
        if reason := (event.get("promptFeedback") or {}).get("blockReason"):
            raise create_refusal_error(reason)
        candidate = (event.get("candidates") or [{}])[0]
        for part in (candidate.get("content") or {}).get("parts") or ():
            self._append_part(part)
        if reason := candidate.get("finishReason"):
            self._handle_finish_reason(reason, candidate.get("finishMessage"))

    def _append_part(self, part: Json) -> None:
        """Add the call, text or reasoning in `part` to the reply, and record what must be sent back for it."""
        signature_field = {"thoughtSignature": part["thoughtSignature"]} if part.get("thoughtSignature") else {}
        if function_call := part.get("functionCall"):
            call = PartialToolCall(parse_string(function_call.get("id")), parse_string(function_call.get("name")))
            self.calls.append(call)
            call.append_arguments(function_call.get("args"))
            self._replay_parts.append({"functionCall": {"id": bool(call.id)}, **signature_field})
            return
        text = part.get("text") or ""
        is_thought = bool(part.get("thought"))
        accumulator = self.reasoning if is_thought else self.text
        accumulator.append(text)
        # A signature must be sent back on the part on which it arrived, even if that part is empty.
        if signature_field or (text and not is_thought):
            thought_field = {"thought": True} if is_thought else {}
            self._replay_parts.append({"text": text, **thought_field, **signature_field})

    def _handle_finish_reason(self, reason: str, message: str | None) -> None:
        detail = f"{reason}: {message}" if message else reason
        match reason:
            case "STOP" | "MAX_TOKENS" | "CONTINUATION":
                self.is_truncated = reason != "STOP"
                self.is_complete = True
            case "MALFORMED_FUNCTION_CALL" | "UNEXPECTED_TOOL_CALL" | "TOO_MANY_TOOL_CALLS":
                raise ProviderError("bad_tool_call", detail)
            case "MALFORMED_RESPONSE" | "OTHER":
                raise RetryableProviderError("server", f"The reply stopped with {detail}")
            case _ if reason != "FINISH_REASON_UNSPECIFIED":
                raise create_refusal_error(detail)

    def finalize_message(self) -> Json | None:
        return {"parts": self._replay_parts} if self._replay_parts else None
