"""Keeps tool call ids unique within a session. Some providers number the calls of every reply from zero."""

from collections.abc import Iterable

from msgspec.structs import replace

from agent_ls.ids import create_id
from agent_ls.messages import CALL_ID_SUFFIX_SEPARATOR, AssistantMessage, Message, ToolCall


class CallIdRegistry:
    """The call ids that a session has used."""

    def __init__(self) -> None:
        self._used_ids: set[str] = set()

    def reserve_ids(self, messages: Iterable[Message]) -> None:
        """Mark the id of every call in `messages` as used."""
        for message in messages:
            if isinstance(message, AssistantMessage):
                self._used_ids.update(call.id for call in message.calls)

    def register_calls(self, message: AssistantMessage) -> AssistantMessage:
        """Return `message` with `register_call` applied to each of its calls."""
        return replace(message, calls=tuple(map(self.register_call, message.calls)))

    def register_call(self, call: ToolCall) -> ToolCall:
        """Return `call`, with a random suffix on its id if that id is already used."""
        if call.id in self._used_ids:
            return replace(call, id=f"{call.id}{CALL_ID_SUFFIX_SEPARATOR}{create_id()}")
        self._used_ids.add(call.id)
        return call
