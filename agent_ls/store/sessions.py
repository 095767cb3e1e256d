"""Stores sessions with their history trees, turns and token usage."""

import json
import time
from collections.abc import Iterable, Sequence

import msgspec

from agent_ls.messages import Epoch, Json, Message, Usage
from agent_ls.store.database import Database
from agent_ls.store.released_entries import upgrade_entry

HistoryEntry = Message | Epoch

_USAGE_TOTAL_COLUMNS = """
    coalesce(sum(input_tokens), 0), coalesce(sum(cached_tokens), 0), coalesce(sum(cache_write_tokens), 0),
    coalesce(sum(output_tokens), 0), iif(count(cost) = count(*), total(cost), NULL)
"""
_SELECT_PATH_TO_HEAD = """
    WITH RECURSIVE path (id, parent, is_epoch) AS (
        SELECT id, parent, is_epoch FROM entries WHERE id = ?1
        UNION ALL
        SELECT e.id, e.parent, e.is_epoch FROM entries e JOIN path ON e.id = path.parent
        WHERE (?2 OR NOT path.is_epoch) AND e.id > ?3
    )
    SELECT id, parent, body FROM entries WHERE id IN (SELECT id FROM path) ORDER BY id
"""


class SessionInfo(msgspec.Struct, frozen=True):
    """The metadata of a stored session. `created` and `updated` are Unix times."""

    id: str
    title: str
    created: float
    updated: float


class StoredTurn(msgspec.Struct, frozen=True):
    """A stored turn. The fields are columns of the `turns` table."""

    id: int
    number: int
    """The 1-based position in its session."""
    prompt: str
    started: float
    head_before: int | None
    """The id of the session's last history entry when the turn started."""
    in_files: bool
    """False if the turn's file changes are undone."""
    in_conversation: bool
    """False if the turn's messages are undone."""
    expired: bool
    """Whether pruning has deleted the turn's checkpoint."""
    outcome: str | None
    """The turn's reason, error and verification as JSON. None while it runs, and after a crash."""


class SessionStore:
    """Reads and writes sessions. A session's history is an append-only tree, and its head is the current leaf."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def list_sessions(self) -> list[SessionInfo]:
        """Return all sessions, most recently updated first."""
        rows = self._database.execute("SELECT id, title, created, updated FROM sessions ORDER BY updated DESC")
        return [SessionInfo(*row) for row in rows]

    def get_latest_id(self) -> str | None:
        """Return the id of the most recently updated session, or None if there is none."""
        session_id: str | None = self._database.query_value("SELECT id FROM sessions ORDER BY updated DESC LIMIT 1")
        return session_id

    def get_latest_id_with_changes(self) -> str | None:
        """Return the id of the session with the latest turn whose file changes are still applied, if any."""
        query = "SELECT session FROM turns WHERE in_files AND id IN (SELECT turn FROM change_sets) ORDER BY id DESC"
        session_id: str | None = self._database.query_value(f"{query} LIMIT 1")
        return session_id

    def find_ids_by_prefix(self, prefix: str) -> list[str]:
        """Return the session ids that start with `prefix`."""
        return [row[0] for row in self._database.execute("SELECT id FROM sessions WHERE instr(id, ?) = 1", prefix)]

    def get_title(self, session_id: str) -> str | None:
        """Return the session's title, or None if the session is not stored."""
        title: str | None = self._database.query_value("SELECT title FROM sessions WHERE id = ?", session_id)
        return title

    def create_session(self, session_id: str, title: str) -> None:
        """Store an empty session, unless `session_id` already exists."""
        query = "INSERT OR IGNORE INTO sessions VALUES (?1, ?2, ?3, ?3, NULL)"
        self._database.execute(query, session_id, title, time.time())

    def rename_session(self, session_id: str, title: str) -> None:
        self._database.execute("UPDATE sessions SET title = ? WHERE id = ?", title, session_id)

    def delete_session(self, session_id: str) -> None:
        """Delete a session with its history, turns and change sets. Its blobs remain until the next pruning."""
        self._database.execute("DELETE FROM sessions WHERE id = ?", session_id)

    def get_head_id(self, session_id: str) -> int | None:
        """Return the id of the last entry of the session's conversation, or None if it is empty."""
        head_id: int | None = self._database.query_value("SELECT head FROM sessions WHERE id = ?", session_id)
        return head_id

    def set_head(self, session_id: str, head_id: int | None) -> None:
        """Make the entry `head_id` the end of the session's conversation, and set the session's `updated` time."""
        self._database.execute(
            "UPDATE sessions SET head = ?, updated = ? WHERE id = ?", head_id, time.time(), session_id
        )

    def append_entry(self, session_id: str, entry: HistoryEntry) -> int:
        """Store `entry` as a child of the session's head, make it the head, and return its id."""
        # The standard library's encoder escapes a lone surrogate, whereas msgspec's raises an error.
        body = json.dumps(msgspec.to_builtins(entry), separators=(",", ":"))
        with self._database.transaction():
            entry_id = self._database.insert_row(
                "INSERT INTO entries VALUES (NULL, ?1, (SELECT head FROM sessions WHERE id = ?1), ?2, ?3)",
                session_id,
                isinstance(entry, Epoch),
                body,
            )
            self.set_head(session_id, entry_id)
        return entry_id

    def load_entries(self, head_id: int | None, *, all_epochs: bool = False) -> list[HistoryEntry]:
        """Return the conversation that ends at `head_id`: from its last `Epoch` on, or all of it if `all_epochs`."""
        return [entry for *_, entry in self.load_entries_with_ids(head_id, all_epochs=all_epochs)]

    def load_entries_with_ids(
        self, head_id: int | None, *, all_epochs: bool = True, after_id: int = 0
    ) -> list[tuple[int, int | None, HistoryEntry]]:
        """Return the result of `load_entries` as (id, parent id, entry), without the ancestors up to `after_id`."""
        rows = self._database.execute(_SELECT_PATH_TO_HEAD, head_id, all_epochs, after_id)
        decoded_rows = [(entry_id, parent_id, upgrade_entry(json.loads(body))) for entry_id, parent_id, body in rows]
        return msgspec.convert(decoded_rows, list[tuple[int, int | None, HistoryEntry]])

    def create_session_with_entries(self, session_id: str, title: str, entries: Iterable[HistoryEntry]) -> None:
        """Store a session whose conversation is `entries`, in one transaction."""
        with self._database.transaction():
            self.create_session(session_id, title)
            for entry in entries:
                self.append_entry(session_id, entry)

    def get_snapshot_heads(self) -> dict[str, int]:
        """Return the head entry id of each saved snapshot by name, highest id first."""
        return dict(self._database.execute("SELECT name, head FROM snapshots ORDER BY head DESC"))

    def save_snapshot(self, name: str, session_id: str, head_id: int) -> None:
        """Save the conversation that ends at `head_id` as `name`, unless that name is already in use."""
        self._database.execute("INSERT OR IGNORE INTO snapshots VALUES (?, ?, ?)", name, session_id, head_id)

    def start_turn(self, session_id: str, prompt: str) -> tuple[int, int]:
        """Store a new turn, and return its id and its number in the session."""
        with self._database.transaction():
            query = "SELECT coalesce(max(number), 0) FROM turns WHERE session = ?"
            turn_number = 1 + self._database.query_value(query, session_id)
            turn_id = self._database.insert_row(
                "INSERT INTO turns (session, number, prompt, started, head_before) VALUES (?, ?, ?, ?, ?)",
                session_id,
                turn_number,
                prompt,
                time.time(),
                self.get_head_id(session_id),
            )
        return turn_id, turn_number

    def list_turns(self, session_id: str) -> list[StoredTurn]:
        """Return all turns of the session, oldest first, including those that are undone."""
        columns = StoredTurn.__struct_fields__
        query = f"SELECT {', '.join(columns)} FROM turns WHERE session = ? ORDER BY number"
        rows = self._database.execute(query, session_id)
        return msgspec.convert([dict(zip(columns, row, strict=True)) for row in rows], list[StoredTurn], strict=False)

    def end_turn(self, turn_id: int, outcome: Json) -> None:
        self._database.execute("UPDATE turns SET outcome = ? WHERE id = ?", json.dumps(outcome), turn_id)

    def set_turns_applied(
        self, file_turn_ids: Sequence[int], conversation_turn_ids: Sequence[int], *, applied: bool
    ) -> None:
        """Set `in_files` of `file_turn_ids`, and `in_conversation` of `conversation_turn_ids`, to `applied`."""
        self._database.execute_many(
            "UPDATE turns SET in_files = ? WHERE id = ?", [(applied, turn_id) for turn_id in file_turn_ids]
        )
        self._database.execute_many(
            "UPDATE turns SET in_conversation = ? WHERE id = ?",
            [(applied, turn_id) for turn_id in conversation_turn_ids],
        )

    def record_usage(self, turn_id: int, model_id: str, usage: Usage, parent_call_id: str | None = None) -> None:
        """Store the `usage` of one model request. `parent_call_id` is the call that started a subagent."""
        query = "INSERT INTO ledger VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
        self._database.execute(query, turn_id, parent_call_id, model_id, *msgspec.structs.astuple(usage))

    def get_turn_usage(self, turn_id: int) -> Usage:
        """Return the total usage of a turn. Its cost is None if the cost of any request is unknown."""
        return Usage(*self._database.execute(f"SELECT {_USAGE_TOTAL_COLUMNS} FROM ledger WHERE turn = ?", turn_id)[0])

    def get_session_usage(self, session_id: str) -> Usage:
        """Return the total usage of a session. Its cost is None if the cost of any request is unknown."""
        query = f"SELECT {_USAGE_TOTAL_COLUMNS} FROM ledger WHERE turn IN (SELECT id FROM turns WHERE session = ?)"
        return Usage(*self._database.execute(query, session_id)[0])
