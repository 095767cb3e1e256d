"""Messages that arrive while a turn runs. They join its conversation at the next step."""

from typing import NamedTuple

from agent_ls.events import Draft, EventSink, QueueChanged
from agent_ls.frontend import Attachments


class QueuedMessage(NamedTuple):
    prompt: str
    attachments: Attachments


class MessageQueue:
    """The user's messages and the engine's notes for the running turn. Changes to the messages emit `QueueChanged`."""

    def __init__(self, emit: EventSink) -> None:
        self._emit = emit
        self.is_open = False
        """Whether the running turn accepts messages from the user."""
        self.messages: list[QueuedMessage] = []
        self.notes: list[str] = []
        """Notes from the engine to the model, such as that the user reverted a hunk."""

    @property
    def prompts(self) -> tuple[str, ...]:
        return tuple(message.prompt for message in self.messages)

    def add(self, message: QueuedMessage) -> None:
        self.messages.append(message)
        self._emit(QueueChanged(self.prompts))

    def remove(self, message: QueuedMessage) -> None:
        """Remove `message`, unless the user has already cleared the queue."""
        if message in self.messages:
            self.messages.remove(message)
            self._emit(QueueChanged(self.prompts))

    def clear(self) -> list[str]:
        """Remove all of the user's messages, and return their prompts."""
        prompts = list(self.prompts)
        self.messages = []
        if prompts:
            self._emit(QueueChanged(()))
        return prompts

    def close(self) -> None:
        """Stop accepting messages, and return the unsent ones to the user's input as a `Draft` event."""
        self.is_open = False
        if unsent_prompts := self.clear():
            self._emit(Draft("\n\n".join(unsent_prompts)))
