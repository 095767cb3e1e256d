"""The part of a session's history that the model receives: the current epoch and the messages since it began."""

from collections.abc import Sequence
from typing import override

from msgspec.structs import replace

from agent_ls.engine.conversation.todos import is_todo_update, parse_todos
from agent_ls.messages import AssistantMessage, Epoch, Message, NoteTopic, ToolCall, ToolResult, UserMessage
from agent_ls.providers.tokens import estimate_epoch_tokens, estimate_message_tokens
from agent_ls.store.sessions import HistoryEntry, SessionStore


class Conversation:
    """An append-only conversation that is kept in memory only, as a subagent's is."""

    def __init__(self, cache_key: str) -> None:
        self.cache_key = cache_key
        """Identifies the conversation to the provider's prompt cache."""
        self.observed_max_tokens: int | None = None
        """An upper bound on the model's context window, learned from an overflow error."""
        self._reset(None)

    def _store_entry(self, entry: HistoryEntry) -> None:
        """Persist `entry`. Only `StoredConversation` does."""

    def _reset(self, epoch: Epoch | None) -> None:
        """Replace the in-memory state with `epoch` and the messages that it carries."""
        self.epoch = epoch
        self.messages: list[Message] = []
        self.seen: dict[str, str] = {}
        """A fingerprint, by file name, of the content that the model has received."""
        self.todos = epoch.todo_items if epoch else ()
        self._latest_notes: dict[NoteTopic, str] = {}
        self._estimated_tokens = estimate_epoch_tokens(epoch) if epoch else 0
        self._reported_tokens = self._estimated_tokens
        for message in epoch.carried if epoch else ():
            self._load_message(message)

    def _load_message(self, message: Message) -> None:
        """Add `message` to the in-memory state without storing it."""
        if is_todo_update(message):
            self.todos = parse_todos(self._get_pending_calls()[0])
        elif isinstance(message, UserMessage) and message.topic:
            self._latest_notes[message.topic] = message.text
        self.messages.append(message)
        token_count = estimate_message_tokens(message)
        self._estimated_tokens += token_count
        self._reported_tokens += token_count
        if isinstance(message, ToolResult | UserMessage):
            self.seen |= message.seen
        elif message.context_tokens:
            self._reported_tokens = message.context_tokens

    @property
    def model_id(self) -> str | None:
        """The model of the current epoch."""
        return self.epoch.model if self.epoch else None

    @property
    def token_count(self) -> int:
        """The provider's last count plus an estimate of later messages, unless that count is implausibly low."""
        return max(self._reported_tokens, self._estimated_tokens * 3 // 4)

    def append(self, message: Message) -> None:
        self._store_entry(message)
        self._load_message(message)

    def append_note(self, text: str) -> None:
        """Append `text` as a message from the engine, which a replay does not display."""
        self.append(UserMessage(text))

    def update_note(self, topic: NoteTopic, text: str, *, default: str = "") -> None:
        """Append the note `text` unless it equals the latest note on `topic`, or `default` if there is none yet."""
        if text != self._latest_notes.get(topic, default):
            self.append(UserMessage(text, topic=topic))

    def start_epoch(self, epoch: Epoch, carried_messages: Sequence[Message]) -> None:
        """Store `epoch` as the new start of every request, followed by `carried_messages`."""
        carried = tuple(
            replace(message, carried=True, context_tokens=0) if isinstance(message, AssistantMessage) else message
            for message in carried_messages
        )
        epoch = replace(epoch, carried=carried)
        self._store_entry(epoch)
        self._reset(epoch)

    def _get_pending_calls(self) -> Sequence[ToolCall]:
        """Return the calls of the last reply that have no result. Results are appended in the order of the calls."""
        for result_count, message in enumerate(reversed(self.messages)):
            if not isinstance(message, ToolResult):
                return message.calls[result_count:] if isinstance(message, AssistantMessage) else ()
        return ()

    def fail_pending_calls(self, reason: str) -> None:
        """Append an error result with `reason` for each call that has none, since providers reject such a call."""
        for call in self._get_pending_calls():
            self.append(ToolResult(call.id, call.name, reason, "error"))


class StoredConversation(Conversation):
    """A session's conversation, which stores each entry as it is appended."""

    def __init__(self, store: SessionStore, session_id: str) -> None:
        super().__init__(session_id)
        self._store = store
        self._session_id = session_id
        self._head: int | None = None

    @override
    def _store_entry(self, entry: HistoryEntry) -> None:
        self._head = self._store.append_entry(self._session_id, entry)

    def refresh(self) -> None:
        """Reload the messages if undo or another process has moved the stored head."""
        head = self._store.get_head_id(self._session_id)
        if head == self._head:
            return
        self._head = head
        self._reset(None)
        for entry in self._store.load_entries(head):
            if isinstance(entry, Epoch):
                self._reset(entry)
            else:
                self._load_message(entry)

    def repair(self) -> None:
        """Refresh, then fail the calls that a crashed process left without a result. Needs the session lock."""
        self.refresh()
        self.fail_pending_calls(
            "agent-ls stopped before this call finished. It may have had an effect; check before repeating it."
        )
