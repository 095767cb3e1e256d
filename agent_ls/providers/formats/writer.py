"""The base class and helpers with which every API format builds request bodies."""

import hashlib
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import groupby
from operator import is_
from typing import Any, ClassVar

import msgspec
from msgspec.structs import replace

from agent_ls.messages import (
    CALL_ID_SUFFIX_SEPARATOR,
    AssistantMessage,
    Image,
    Json,
    Message,
    ToolCall,
    ToolResult,
    ToolSpec,
    UserMessage,
)
from agent_ls.providers.base import Prompt
from agent_ls.providers.catalog.endpoint import ModelEndpoint
from agent_ls.providers.formats.schemas import make_portable_schema
from agent_ls.text import to_valid_unicode

PORTABLE_CALL_ID_LENGTH = 9
"""Every provider accepts a call id of nine alphanumeric characters, and Mistral accepts no other."""
_MAX_TOOL_NAME_LENGTH = 64


def encode_json(value: Any) -> bytes:
    """Return `value` as compact UTF-8 JSON, with lone surrogates replaced."""
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        return to_valid_unicode(json.dumps(value, ensure_ascii=False, separators=(",", ":"))).encode()


def serialize_arguments(call: ToolCall) -> str:
    """Return the arguments of `call` as a strictly valid JSON object, which servers that parse the history require."""
    if not call.cut_off:
        try:
            msgspec.json.decode(call.arguments, type=dict[str, msgspec.Raw])
            return call.arguments
        except ValueError, RecursionError:
            pass
    return encode_json(call.parse_arguments() or {}).decode()


def build_data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{image.base64}"


class RequestWriter(ABC):
    """Builds the request bodies of one conversation. A body is the leading fields, the history, then the trailing ones.

    Each message is encoded once, and its encoding depends only on earlier messages. Each request therefore extends
    the previous one byte for byte, as prompt caching requires.
    """

    history_field: ClassVar[str] = "messages"

    def __init__(self, endpoint: ModelEndpoint) -> None:
        self.endpoint = endpoint
        self._rejected_messages: dict[int, AssistantMessage] = {}
        """The messages whose replay data the provider has rejected, by `id()`."""
        self._reset_encoding(None)

    @property
    @abstractmethod
    def path(self) -> str:
        """The request path under the base URL."""

    @property
    def call_id_pattern(self) -> str:
        """Matches the tool call ids that the provider accepts."""
        return r"[\w-]{1,64}"

    @abstractmethod
    def build_leading_fields(self, prompt: Prompt, tools: list[ToolSpec]) -> Json:
        """Return the fields that are constant within an epoch. `tools` is `prompt.tools` with portable schemas."""

    def build_system_items(self, system_prompt: str) -> list[Json]:
        """Return the history items for `system_prompt`, in a format that has no separate field for it."""
        return []

    @abstractmethod
    def build_trailing_fields(self, output_limit: int | None) -> Json:
        """Return the fields that depend on `output_limit`, in tokens. They come last, because it can change."""

    @abstractmethod
    def build_user_items(self, message: UserMessage) -> list[Json]:
        """Return the history items for `message`."""

    @abstractmethod
    def build_assistant_items(self, message: AssistantMessage) -> list[Json]:
        """Return the history items for `message`, with its reasoning and tool calls."""

    @abstractmethod
    def build_result_items(self, results: list[ToolResult]) -> list[Json]:
        """Return the history items for `results`, which answer all tool calls of one reply."""

    def build_body(self, prompt: Prompt, output_limit: int | None) -> bytes:
        """Return the JSON body that requests a reply to `prompt` of at most `output_limit` tokens."""
        epoch_key = (prompt.system, tuple(prompt.tools))
        extends_previous = len(prompt.messages) >= len(self._encoded_messages) and all(
            map(is_, self._encoded_messages, prompt.messages, strict=False)
        )
        if epoch_key != self._epoch_key or not extends_previous:
            self._reset_encoding(epoch_key)
            tools = [replace(tool, parameters=make_portable_schema(tool.parameters)) for tool in prompt.tools]
            fields: Json = self.build_leading_fields(prompt, tools) | {self.history_field: []}
            self._body_prefix += encode_json(fields).removesuffix(b"]}")
            self._append_items(self.build_system_items(prompt.system))
        self._append_messages(prompt.messages[len(self._encoded_messages) :])
        trailing_fields = self.build_trailing_fields(output_limit)
        suffix = b"]," + encode_json(trailing_fields).removeprefix(b"{") if trailing_fields else b"]}"
        return b"".join((self._body_prefix, suffix))

    def drop_reasoning(self, prompt: Prompt) -> bool:
        """Stop sending the replay data of the messages in `prompt`. Return False if there was none left to drop."""
        previous_ids = self._rejected_messages.keys()
        self._rejected_messages = {
            id(message): message
            for message in prompt.messages
            if isinstance(message, AssistantMessage) and message.replay
        }
        self._reset_encoding(None)
        return not self._rejected_messages.keys() <= previous_ids

    def get_replay_data(self, message: AssistantMessage, key: str, *, prefix_bound: bool = True) -> Any:
        """Return `message.replay[key]` if this model produced `message`, else None.

        `prefix_bound` data is valid only after its original history, so it is also None after a compaction.
        """
        if message.model != self.endpoint.id or (prefix_bound and message.carried):
            return None
        return message.replay.get(key) if isinstance(message.replay, dict) else None

    def _reset_encoding(self, epoch_key: object) -> None:
        """Discard the encoded history. `epoch_key` identifies the system prompt and tools of the next one."""
        self._epoch_key = epoch_key
        self._encoded_messages: list[Message] = []
        self._body_prefix = bytearray()
        """The body up to the bracket that closes the history."""
        self._used_call_ids: set[str] = set()
        self._api_call_ids: dict[str, str] = {}
        """Maps the id of a stored call to the id that is sent for it."""
        self.last_item: Json = {}

    def _append_items(self, items: list[Json]) -> None:
        for item in items:
            if self.last_item:
                self._body_prefix += b","
            self._body_prefix += encode_json(item)
            self.last_item = item

    def _append_messages(self, messages: Sequence[Message]) -> None:
        """Encode `messages` at the end of the history. Consecutive tool results are encoded together."""
        for _, group in groupby(messages, type):
            results = []
            for message in group:
                match message:
                    case UserMessage():
                        text, images = self._omit_unsupported_images(message.text, message.images)
                        self._append_items(
                            self.build_user_items(UserMessage(text if text.strip() else "(empty)", images))
                        )
                    case AssistantMessage():
                        self._append_items(self.build_assistant_items(self._sanitize_assistant_message(message)))
                    case ToolResult():
                        text, images = self._omit_unsupported_images(message.output, message.images)
                        call_id = self._api_call_ids.get(message.call_id, message.call_id)
                        tool_name = _sanitize_tool_name(message.name)
                        results.append(ToolResult(call_id, tool_name, text, message.status, images))
                self._encoded_messages.append(message)
            if results:
                self._append_items(self.build_result_items(results))

    def _omit_unsupported_images(self, text: str, images: tuple[Image, ...]) -> tuple[str, tuple[Image, ...]]:
        """Return `text` and `images`. If the model has no image input, replace the images with a note in the text."""
        if images and not self.endpoint.family.supports_images:
            return f"{text}\n[An image was left out: this model cannot see images.]", ()
        return text, images

    def _sanitize_assistant_message(self, message: AssistantMessage) -> AssistantMessage:
        """Return `message` with valid tool names, valid and unique call ids, and no rejected replay data."""
        calls = []
        for call in message.calls:
            call_id = call.id.partition(CALL_ID_SUFFIX_SEPARATOR)[0]
            if call_id in self._used_call_ids or not re.fullmatch(self.call_id_pattern, call_id, re.ASCII):
                digest = hashlib.sha256(f"{len(self._used_call_ids)} {call_id}".encode()).hexdigest()
                call_id = digest[:PORTABLE_CALL_ID_LENGTH]
            self._used_call_ids.add(call_id)
            self._api_call_ids[call.id] = call_id
            calls.append(replace(call, id=call_id, name=_sanitize_tool_name(call.name)))
        replay = None if id(message) in self._rejected_messages else message.replay
        return replace(message, calls=tuple(calls), replay=replay)


def _sanitize_tool_name(name: str) -> str:
    """Return `name` in a form that providers accept in a history. A model can generate any name."""
    return re.sub(r"[^\w-]", "_", name, flags=re.ASCII)[:_MAX_TOOL_NAME_LENGTH] or "unnamed"
