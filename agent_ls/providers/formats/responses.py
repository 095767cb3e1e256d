"""The OpenAI Responses API format, without server-side storage."""

from agent_ls.messages import AssistantMessage, Image, Json, ToolCall, ToolResult, ToolSpec, UserMessage
from agent_ls.providers.base import Prompt, ReplyListener
from agent_ls.providers.errors import classify_error, create_refusal_error
from agent_ls.providers.formats.reader import PartialToolCall, ReplyReader, parse_openai_usage, parse_string
from agent_ls.providers.formats.writer import RequestWriter, build_data_url, serialize_arguments


class Writer(RequestWriter):
    """Builds Responses requests."""

    path = "/responses"
    history_field = "input"

    def build_leading_fields(self, prompt: Prompt, tools: list[ToolSpec]) -> Json:
        endpoint = self.endpoint
        fields: Json = {"model": endpoint.model_name, "stream": True, "store": False}
        if endpoint.family.supports_reasoning:
            fields["include"] = ["reasoning.encrypted_content"]
        if endpoint.reasoning_effort:
            fields["reasoning"] = {"effort": endpoint.reasoning_effort}
            if endpoint.reasoning_effort != "none":
                fields["reasoning"]["summary"] = "auto"
        if endpoint.spec.supports_cache_key:
            fields["prompt_cache_key"] = prompt.session_id
        if tools:
            fields["tools"] = [
                {
                    "type": "function",
                    "name": tool.name,
                    "description": tool.description,
                    "parameters": tool.parameters,
                    "strict": False,  # If omitted, the server may enable it and require every optional argument.
                }
                for tool in tools
            ]
        return fields

    def build_system_items(self, system_prompt: str) -> list[Json]:
        return [{"role": "system", "content": system_prompt}] if system_prompt else []

    def build_trailing_fields(self, output_limit: int | None) -> Json:
        return {"max_output_tokens": output_limit} if output_limit else {}

    def build_user_items(self, message: UserMessage) -> list[Json]:
        return [{"role": "user", "content": _build_content(message.text, message.images)}]

    def build_assistant_items(self, message: AssistantMessage) -> list[Json]:
        call_items = map(_build_function_call, message.calls)
        items = self.get_replay_data(message, "items") or ()
        if any(item["type"] == "reasoning" for item in items):
            return [item | next(call_items) if item["type"] == "function_call" else item for item in items]

        # An item's id links it to the preceding reasoning, so without the reasoning the ids must be omitted too.
        items = self.get_replay_data(message, "items", prefix_bound=False) or ()
        texts_and_phases = [(_extract_text(item), item.get("phase")) for item in items if item["type"] == "message"]
        if message.carried or not texts_and_phases:
            last_phase = texts_and_phases[-1][1] if texts_and_phases else None
            texts_and_phases = [(message.text, last_phase)]
        message_items = [
            {"type": "message", "role": "assistant", "content": text} | ({"phase": phase} if phase else {})
            for text, phase in texts_and_phases
            if text.strip()
        ]
        return [*message_items, *call_items]

    def build_result_items(self, results: list[ToolResult]) -> list[Json]:
        return [
            {
                "type": "function_call_output",
                "call_id": result.call_id,
                "output": _build_content(result.output, result.images),
            }
            for result in results
        ]


def _build_content(text: str, images: tuple[Image, ...]) -> str | list[Json]:
    image_parts = [{"type": "input_image", "image_url": build_data_url(image), "detail": "auto"} for image in images]
    return [{"type": "input_text", "text": text}, *image_parts] if image_parts else text


def _build_function_call(call: ToolCall) -> Json:
    return {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": serialize_arguments(call)}


def _extract_text(item: Json) -> str:
    """Return the summary, content and refusal text of the output item `item`."""
    parts = [*(item.get("summary") or ()), *(item.get("content") or ())]
    return "".join(part.get("text") or part.get("refusal") or "" for part in parts)


class Reader(ReplyReader):
    """Reads a Responses stream. Calls and replay data come from finished items, since servers' deltas differ."""

    def __init__(self, listener: ReplyListener) -> None:
        super().__init__(listener)
        self._items: list[Json] = []
        self._unfinished_calls: dict[str, Json] = {}
        self._streamed_item_types: set[str] = set()
        """The types of the current items whose text has already been emitted from deltas."""

    def handle_event(self, event: Json) -> None:
        match event.get("type"):
            case "response.output_text.delta" | "response.refusal.delta":
                self._streamed_item_types.add("message")
                self.text.append(event.get("delta"))
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta" | "response.reasoning.delta":
                self._streamed_item_types.add("reasoning")
                self.reasoning.append(event.get("delta"))
            case "response.output_item.added" if event["item"].get("type") == "function_call":
                self._unfinished_calls[event["item"].get("call_id")] = event["item"]
            case "response.output_item.done":
                self._append_item(event["item"])
            case "response.completed" | "response.incomplete" | "response.failed":
                self._handle_final_response(event["response"], event["type"].removeprefix("response."))
            case "error" | "response.error" | None if event.get("error") or event.get("message"):
                raise classify_error(event)

    def _append_item(self, item: Json) -> None:
        """Record the finished `item`, and emit its text unless that arrived as deltas."""
        self._items.append(item)
        item_type = item.get("type")
        if item_type == "function_call":
            self._unfinished_calls.pop(item.get("call_id", ""), None)
        elif item_type in self._streamed_item_types:
            self._streamed_item_types.remove(item_type)
        elif item_type == "message":
            self.text.append(_extract_text(item))
        elif item_type == "reasoning":
            self.reasoning.append(_extract_text(item))

    def _handle_final_response(self, response: Json, status: str) -> None:
        """Take the usage from `response`, and any items that had no `done` event. Raises if the response failed."""
        if usage := response.get("usage"):
            self.usage = parse_openai_usage(usage, "input_tokens", "output_tokens")
        if status == "failed" or response.get("error"):
            raise classify_error(response.get("error") or "The response failed")
        if (reason := (response.get("incomplete_details") or {}).get("reason")) == "content_filter":
            raise create_refusal_error(reason)
        self.is_truncated = "incomplete" in (status, response.get("status"))
        finished_call_ids = {item.get("call_id") for item in self._items}
        had_no_items = not self._items
        for item in response.get("output") or ():
            if had_no_items or item.get("call_id") in self._unfinished_calls.keys() - finished_call_ids:
                self._append_item(item)
        self._items += [item | {"status": "incomplete"} for item in self._unfinished_calls.values()]
        self.is_complete = True
        self.is_closed = True

    def finalize_message(self) -> Json | None:
        replay_items: list[Json] = []
        for item in self._items:
            match item.get("type"):
                case "function_call":
                    call = PartialToolCall(parse_string(item.get("call_id")), parse_string(item.get("name")))
                    is_last = item is self._items[-1]
                    call.is_truncated = item.get("status") == "incomplete" or (self.is_truncated and is_last)
                    call.append_arguments(item.get("arguments"))
                    self.calls.append(call)
                    replay_items.append({key: item[key] for key in ("type", "id", "namespace") if item.get(key)})
                case "message" if _extract_text(item):
                    replay_items.append(item)
                # The server stores nothing, so it could not resolve a reasoning item that has only an id.
                case "reasoning" if item.get("encrypted_content") or item.get("content"):
                    replay_items.append(item)
        while replay_items and replay_items[-1]["type"] == "reasoning":
            replay_items.pop()  # The API rejects a reasoning item that no other item follows.
        return {"items": replay_items} if replay_items else None
