"""The stored data of one session, and the lock that protects it."""

import contextlib
from collections.abc import Iterator

from agent_ls.engine.call_ids import CallIdRegistry
from agent_ls.engine.conversation.conversation import StoredConversation
from agent_ls.errors import AgentError, UsageError
from agent_ls.messages import Usage
from agent_ls.store.checkpoints import CheckpointStore
from agent_ls.store.database import Database
from agent_ls.store.sessions import SessionStore, StoredTurn
from agent_ls.store.state import SessionState
from agent_ls.text import to_one_line, to_valid_unicode

_MAX_DEFAULT_TITLE_CHARACTERS = 72
_MAX_TITLE_CHARACTERS = 200


class SessionHistory:
    """The conversation, turns and key-value state of one session. Nothing is stored before its first turn or rename."""

    def __init__(self, session_id: str, database: Database) -> None:
        self.session_id = session_id
        self.store = SessionStore(database)
        """The tables of all sessions in the workspace."""
        self.state = SessionState(database, session_id)
        self.conversation = StoredConversation(self.store, session_id)
        self.call_ids = CallIdRegistry()
        self._database = database

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        """Hold the session's write lock, which all processes share. Raise `AgentError` at once if it is taken."""
        lock = self._database.create_lock(f"session-{self.session_id}")
        if not lock.acquire():
            raise AgentError(f"Session {self.session_id} is in the middle of a turn.", fix="Wait for it, or cancel it.")
        try:
            yield
        finally:
            lock.release()

    def list_turns(self) -> list[StoredTurn]:
        """Return all turns, undone ones included, oldest first."""
        return self.store.list_turns(self.session_id)

    def get_head(self) -> int | None:
        """Return the id of the conversation's last entry, or None if it is empty."""
        return self.store.get_head_id(self.session_id)

    def get_title(self) -> str | None:
        """Return the title, or None if the session is not stored yet."""
        return self.store.get_title(self.session_id)

    def get_usage(self) -> Usage:
        """Return the usage of all turns, undone ones included."""
        return self.store.get_session_usage(self.session_id)

    def set_title(self, title: str) -> None:
        if not title.strip():
            raise UsageError("The title is empty.", fix="Give the session's new name.")
        self.store.create_session(self.session_id, "")
        self.store.rename_session(self.session_id, to_valid_unicode(to_one_line(title, _MAX_TITLE_CHARACTERS)))

    def start_turn(self, prompt: str, *, reopen: bool) -> tuple[int, int]:
        """Store a new turn, end redo, and return the turn's id and number.

        With `reopen`, return the last turn instead, unless it was undone or has expired.
        """
        with self._database.transaction():
            self.store.create_session(self.session_id, " ".join(prompt[:1000].split())[:_MAX_DEFAULT_TITLE_CHARACTERS])
            self.state.flush()
            CheckpointStore(self._database).clear_redo_stack(self.session_id)
            if reopen and (turn := self.get_reopenable_turn()):
                return turn.id, turn.number
            return self.store.start_turn(self.session_id, prompt)

    def get_reopenable_turn(self) -> StoredTurn | None:
        """Return the last turn, unless it was undone or has expired."""
        for turn in self.list_turns()[-1:]:
            if turn.in_files and turn.in_conversation and not turn.expired:
                return turn
        return None
