"""Renders tool calls as plain text and parses them from a reply, because many chat templates omit tools."""

import json
from collections.abc import Callable

from agent_ls.ids import create_id
from agent_ls.messages import AssistantMessage, Json, ToolCall, ToolResult, UserMessage
from agent_ls.providers.base import Prompt
from agent_ls.providers.local.profiles import ModelProfile
from agent_ls.text import to_valid_unicode

_OPEN_TAG = "<tool_call>"
_CLOSE_TAG = "</tool_call>"
_TOOL_INSTRUCTIONS = f"""\
These are the functions:
<tools>%s</tools>

A call is a reply of this form, with nothing around it:
{_OPEN_TAG}[{{"name": "NAME", "arguments": {{"ARGUMENT": "VALUE"}}}}]{_CLOSE_TAG}"""
_EDIT_TOOLS = ("edit", "write", "apply_patch")


def render_messages(prompt: Prompt, profile: ModelProfile) -> list[dict[str, str]]:
    """Return `prompt` as text-only chat messages. Consecutive messages of one role are merged, as templates require."""
    system_prompt = prompt.system
    if prompt.tools:
        tools = [
            {"name": tool.name, "description": tool.description, "parameters": tool.parameters} for tool in prompt.tools
        ]
        system_prompt += "\n\n" + _TOOL_INSTRUCTIONS % _dump_json(tools)
    turns = [("system", [system_prompt])]
    for message in prompt.messages:
        role = "assistant" if isinstance(message, AssistantMessage) else "user"
        match message:
            case UserMessage():
                text = message.text
            case AssistantMessage():
                text = message.text + _render_calls(message.calls)
            case ToolResult():
                text = _render_result(message, profile)
        last_role, last_texts = turns[-1]
        if last_role == role:
            last_texts.append(text)
        elif text:
            turns.append((role, [text]))
    return [{"role": role, "content": to_valid_unicode("\n\n".join(texts))} for role, texts in turns]


def _render_calls(calls: tuple[ToolCall, ...]) -> str:
    items = [{"name": call.name, "arguments": call.parse_arguments() or {}} for call in calls]
    return f"{_OPEN_TAG}{_dump_json(items)}{_CLOSE_TAG}" if items else ""


def _render_result(result: ToolResult, profile: ModelProfile) -> str:
    if result.status != "ok":
        return f"The {result.name} call failed:\n{result.output}"
    instruction = profile.post_edit_instruction if result.name in _EDIT_TOOLS else ""
    return f"The {result.name} call returned:\n{result.output}\n\n{instruction}".strip()


def _dump_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


class ReplyParser:
    """Streams a reply's text up to the first `<tool_call>` to `on_text`, and parses the rest as tool calls."""

    def __init__(self, on_text: Callable[[str], None]) -> None:
        self._on_text = on_text
        self._possible_tag_prefix = ""
        self._call_text_parts: list[str] | None = None
        """The text after the first opening tag, or None before it."""

    def feed(self, delta: str) -> None:
        """Process `delta`. A suffix that may be the start of the opening tag is buffered until the next delta."""
        if self._call_text_parts is not None:
            self._call_text_parts.append(delta)
            return
        text, tag, call_text = (self._possible_tag_prefix + delta).partition(_OPEN_TAG)
        self._possible_tag_prefix = ""
        bracket_index = text.rfind("<")
        if tag:
            self._call_text_parts = [call_text]
        elif bracket_index >= 0 and _OPEN_TAG.startswith(text[bracket_index:]):
            self._possible_tag_prefix = text[bracket_index:]
            text = text[:bracket_index]
        self._on_text(text)

    def close(self, *, is_truncated: bool) -> tuple[ToolCall, ...]:
        """Emit any buffered text, and return the calls. `is_truncated` means that the reply reached its token limit.

        Invalid JSON becomes a call named "unreadable", which the engine reports to the model as an error.
        """
        self._on_text(self._possible_tag_prefix)
        if self._call_text_parts is None:
            return ()
        calls: list[ToolCall] = []
        remaining_text = "".join(self._call_text_parts)
        decoder = json.JSONDecoder(strict=False)
        while True:
            remaining_text = remaining_text.lstrip()
            try:
                value, end_index = decoder.raw_decode(remaining_text)
            except ValueError, RecursionError:
                return (*calls, ToolCall(create_id(4), "unreadable", remaining_text or "[", is_truncated))
            items = value if isinstance(value, list) else [value]
            calls += [_parse_call(item if isinstance(item, dict) else {}) for item in items]
            _, tag, remaining_text = remaining_text[end_index:].partition(_OPEN_TAG)
            if not tag:
                return tuple(calls)


def _parse_call(item: Json) -> ToolCall:
    name = str(item.get("name") or "unreadable")
    arguments = item.get("arguments", {})
    arguments_text = arguments if isinstance(arguments, str) else _dump_json(arguments)
    return ToolCall(create_id(4), to_valid_unicode(name), to_valid_unicode(arguments_text))
