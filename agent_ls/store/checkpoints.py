"""Stores the file changes of each turn, the journal of a commit in progress, and the redo stack."""

import json
import os
import stat
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from agent_ls.store.database import Database

CHECK_CALL_ID = "check"
"""The call id under which the changes made by the project's checks are recorded."""

_ABSENT_VERSION_COLUMNS = (None, None)


class Version(NamedTuple):
    """A stored version of a path: the hash of its content, and its `st_mode`."""

    # `Hunk.id` is derived from this class's repr and is stored, so the class and its fields keep their names.
    blob: bytes
    mode: int


class ChangeRecord(NamedTuple):
    """One stored change to one path. `before` or `after` is None if the path did not exist."""

    path: str
    before: Version | None
    after: Version | None
    in_buffer: bool = False
    disk_hash: bytes | None = None
    """For a change to a buffer: the hash of the file on disk at that time."""
    editor_id: str | None = None
    """For a change to a buffer: the editor in which it is still unsaved."""


class Rewind(NamedTuple):
    """An entry of the redo stack. The fields are columns of the `rewinds` table."""

    id: int
    made: float
    """The Unix time of the undo or restore."""
    head: int | None
    """The history entry that redo makes the session's head. None if redo restores only files."""
    files: list[int]
    """The ids of the turns whose file changes were undone."""
    conversation: list[int]
    """The ids of the turns that were removed from the conversation."""
    change_set: int
    """The id of the change set that the undo or restore committed."""


class CheckpointStore:
    """Reads and writes change sets, their review state, and the redo stack."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def add_change_set(
        self, turn_id: int | None, records: Iterable[ChangeRecord], *, pending: bool, call_id: str | None = None
    ) -> int:
        """Store `records` as a new change set, and return its id.

        `turn_id` is None for an undo or redo. Crash recovery rolls back a `pending` set unless `mark_committed` is
        called for it.
        """
        with self._database.transaction():
            change_set_id = self._database.insert_row(
                "INSERT INTO change_sets (turn, pending, call) VALUES (?, ?, ?)", turn_id, pending, call_id
            )
            self._database.execute_many(
                "INSERT INTO changes VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                [(change_set_id, *_encode_record(record)) for record in records],
            )
        return change_set_id

    def mark_committed(self, change_set_id: int) -> None:
        self._database.execute("UPDATE change_sets SET pending = 0 WHERE id = ?", change_set_id)

    def mark_as_revert(self, change_set_id: int) -> None:
        """Mark a change set as the user's revert of some hunks of its turn."""
        self._database.execute("UPDATE change_sets SET is_revert = 1 WHERE id = ?", change_set_id)

    def delete_change_set(self, change_set_id: int) -> None:
        """Delete a change set with its records, and any redo entry that refers to it."""
        self._database.execute("DELETE FROM change_sets WHERE id = ?", change_set_id)

    def list_pending_ids(self) -> list[int]:
        """Return the ids of the uncommitted change sets, newest first."""
        return [row[0] for row in self._database.execute("SELECT id FROM change_sets WHERE pending ORDER BY id DESC")]

    def get_change_set_records(self, change_set_id: int) -> list[ChangeRecord]:
        """Return the records of one change set, pending or committed."""
        return self._select_records("change_set = ?", change_set_id)

    def get_turn_records(self, turn_id: int) -> list[ChangeRecord]:
        """Return the committed records of one turn, oldest first, without the user's reverts."""
        return self.get_records_for_turns([turn_id], include_reverts=False)

    def get_call_records(self, turn_id: int, call_id: str) -> list[ChangeRecord]:
        """Return the committed records of one tool call, oldest first."""
        subquery = "SELECT id FROM change_sets WHERE turn = ? AND call = ? AND NOT pending"
        return self._select_records(f"change_set IN ({subquery})", turn_id, call_id)

    def get_check_only_paths(self, turn_id: int) -> set[str]:
        """Return the paths that only the project's checks changed in a turn, such as a coverage report."""
        total_counts = Counter(record.path for record in self.get_turn_records(turn_id))
        check_counts = Counter(record.path for record in self.get_call_records(turn_id, CHECK_CALL_ID))
        return set(check_counts) - set(total_counts - check_counts)

    def get_records_for_turns(self, turn_ids: Sequence[int], *, include_reverts: bool) -> list[ChangeRecord]:
        """Return the committed records of `turn_ids`, oldest first, optionally with the user's hunk reverts."""
        subquery = "SELECT id FROM change_sets WHERE turn IN (SELECT value FROM json_each(?)) AND NOT pending"
        condition = f"change_set IN ({subquery} AND is_revert <= ?)"
        return self._select_records(condition, json.dumps(turn_ids), include_reverts)

    def _select_records(self, condition: str, *parameters: object) -> list[ChangeRecord]:
        """Return the records that match the SQL expression `condition`, oldest first."""
        columns = "path, before, before_mode, after, after_mode, in_buffer, disk, editor"
        rows = self._database.execute(f"SELECT {columns} FROM changes WHERE {condition} ORDER BY id", *parameters)
        return [
            ChangeRecord(
                os.fsdecode(path),
                _decode_version(before_blob, before_mode),
                _decode_version(after_blob, after_mode),
                bool(in_buffer),
                disk_hash,
                editor_id,
            )
            for path, before_blob, before_mode, after_blob, after_mode, in_buffer, disk_hash, editor_id in rows
        ]

    def clear_editor_id(self, editor_id: str, path: str) -> None:
        """Record that `editor_id` has no unsaved change to `path` any more, because it saved or closed the buffer."""
        query = "UPDATE changes SET editor = NULL WHERE editor = ? AND path = ?"
        self._database.execute(query, editor_id, os.fsencode(path))

    def add_untracked_note(self, turn_id: int, note: str) -> None:
        """Store `note`, which describes changes of the turn that cannot be undone. A duplicate is ignored."""
        self._database.execute("INSERT OR IGNORE INTO gaps SELECT id, ? FROM turns WHERE id = ?", note, turn_id)

    def list_untracked_notes(self, turn_id: int) -> list[str]:
        """Return the descriptions of what the turn may have changed that cannot be undone, oldest first."""
        return [
            row[0] for row in self._database.execute("SELECT text FROM gaps WHERE turn = ? ORDER BY rowid", turn_id)
        ]

    def mark_hunks_reviewed(self, turn_and_hunk_ids: Iterable[tuple[int, str]]) -> None:
        """Record that the user has kept or reverted these hunks."""
        with self._database.transaction():
            self._database.execute_many("INSERT OR IGNORE INTO reviewed VALUES (?, ?)", turn_and_hunk_ids)

    def get_reviewed_hunk_ids(self, turn_id: int) -> set[str]:
        """Return the ids of the turn's hunks that the user has kept or reverted."""
        return {row[0] for row in self._database.execute("SELECT hunk FROM reviewed WHERE turn = ?", turn_id)}

    def push_rewind(
        self,
        session_id: str,
        head_id: int | None,
        file_turn_ids: Sequence[int],
        conversation_turn_ids: Sequence[int],
        forced: bool,
        change_set_id: int,
    ) -> None:
        """Push a `Rewind` onto the session's redo stack. `forced` means that it may have overwritten user edits."""
        self._database.execute(
            "INSERT INTO rewinds VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)",
            session_id,
            time.time(),
            head_id,
            json.dumps(file_turn_ids),
            json.dumps(conversation_turn_ids),
            forced,
            change_set_id,
        )

    def get_last_rewind(self, session_id: str) -> Rewind | None:
        """Return the top of the session's redo stack, or None if it is empty."""
        query = f"SELECT {', '.join(Rewind._fields)} FROM rewinds WHERE session = ? ORDER BY id DESC LIMIT 1"
        rows = self._database.execute(query, session_id)
        if not rows:
            return None
        rewind_id, created_at, head_id, files_json, conversation_json, change_set_id = rows[0]
        return Rewind(
            rewind_id, created_at, head_id, json.loads(files_json), json.loads(conversation_json), change_set_id
        )

    def clear_redo_stack(self, session_id: str) -> None:
        """Clear the session's redo stack because a new turn starts.

        The file changes of a forced rewind stay, because they may contain the only copy of the user's text.
        """
        self._database.execute("DELETE FROM rewinds WHERE session = ? AND NOT forced", session_id)
        self._database.execute("UPDATE rewinds SET head = NULL, conversation = '[]' WHERE session = ?", session_id)


def _encode_record(record: ChangeRecord) -> tuple[object, ...]:
    """Return the values of the `changes` table's columns from `path` on."""
    return (
        os.fsencode(record.path),
        *(record.before or _ABSENT_VERSION_COLUMNS),
        *(record.after or _ABSENT_VERSION_COLUMNS),
        record.in_buffer,
        record.disk_hash,
        record.editor_id,
    )


def _decode_version(blob: bytes | None, mode: int | None) -> Version | None:
    return None if blob is None or mode is None else Version(blob, mode)


def involves_file(record: ChangeRecord) -> bool:
    """Return whether the path is a file or symlink, not a directory, before or after the change."""
    return any(version and not stat.S_ISDIR(version.mode) for version in (record.before, record.after))


def list_changed_files(records: Iterable[ChangeRecord]) -> list[str]:
    """Return the distinct paths of the files and symlinks in `records`, sorted."""
    return sorted({record.path for record in records if involves_file(record)})
