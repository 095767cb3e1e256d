"""Writes unsaved buffers to disk for the duration of a command, for editors that cannot be asked to save."""

import contextlib
import os
import time
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from agent_ls.store.database import Database, StoreError, hash_blob
from agent_ls.workspace import disk
from agent_ls.workspace.disk import FileContent
from agent_ls.workspace.files import WorkspaceFiles

_MAX_WRITE_DURATION_NS = 2_000_000_000


class _JournalEntry(NamedTuple):
    """A row of the `loans` table: one flushed buffer, and the file content to restore."""

    path: bytes
    original_digest: bytes | None
    """None if the file did not exist."""
    mode: int
    original_mtime_ns: int
    flushed_digest: bytes
    flushed_mtime_ns: int
    """While a write is in progress, the time at which it started."""
    flushed_inode: str | None
    """None while a write is in progress."""


class BufferFlushJournal:
    """Flushes buffers and restores their files, also after a crash.

    Its methods block, and the caller must hold the workspace lock.
    """

    def __init__(self, files: WorkspaceFiles, database: Database) -> None:
        self._files = files
        self._database = database

    def flush_buffers(self, paths: Iterable[Path]) -> dict[Path, FileContent]:
        """Journal each file of `paths`, then overwrite it with its buffer. Return the content that was written."""
        flushed_contents = {}
        for path in paths:
            buffer_content = self._files.read_content(path)
            if buffer_content is None or not buffer_content.in_buffer or not path.parent.is_dir():
                continue
            content = self._files.convert_to_disk_content(path, buffer_content)
            original_content = disk.read_content(path)
            original_status = disk.lstat(path)
            encoded_path = os.fsencode(path)
            with self._database.transaction(durable=True):
                entry = _JournalEntry(
                    path=encoded_path,
                    original_digest=self._database.put_blob(original_content.data) if original_content else None,
                    mode=content.mode,
                    original_mtime_ns=original_status.st_mtime_ns if original_status else 0,
                    flushed_digest=self._database.put_blob(content.data),
                    flushed_mtime_ns=time.time_ns(),
                    flushed_inode=None,
                )
                self._database.execute("INSERT OR REPLACE INTO loans VALUES (?, ?, ?, ?, ?, ?, ?)", *entry)
            disk.write_content(path, content)
            status = path.lstat()
            query = "UPDATE loans SET lent_mtime_ns = ?, lent_inode = ? WHERE path = ?"
            self._database.execute(query, status.st_mtime_ns, str(status.st_ino), encoded_path)
            flushed_contents[path] = content
        return flushed_contents

    def has_entries(self) -> bool:
        """Return whether any flushed file has not been restored yet."""
        return bool(self._database.query_value("SELECT 1 FROM loans"))

    def restore_files(self, saved_paths: Collection[Path] = ()) -> list[Path]:
        """Restore the flushed files, except `saved_paths`, and clear the journal.

        Return the paths that another process has modified since the flush. Those are not restored either.
        """
        modified_paths = []
        for entry in map(_JournalEntry._make, self._database.execute("SELECT * FROM loans")):
            path = Path(os.fsdecode(entry.path))
            disk.get_temporary_path(path).unlink(missing_ok=True)
            if path in saved_paths:
                pass
            elif not self._is_unmodified_since_flush(path, entry):
                modified_paths.append(path)
            elif entry.original_digest is None:
                path.unlink()
            else:
                self._restore_file(path, entry, entry.original_digest)
            self._database.execute("DELETE FROM loans WHERE path = ?", entry.path)
        return modified_paths

    def _restore_file(self, path: Path, entry: _JournalEntry, original_digest: bytes) -> None:
        with contextlib.suppress(StoreError):  # A full database must not prevent restoring the user's file.
            query = "UPDATE loans SET lent_mtime_ns = ?, lent_inode = NULL WHERE path = ?"
            self._database.execute(query, time.time_ns(), entry.path)
        disk.write_content(path, FileContent(self._database.read_blob(original_digest), entry.mode))
        # With the original mtime, the editor detects no change on disk and saves without a warning.
        os.utime(path, ns=(time.time_ns(), entry.original_mtime_ns))

    def _is_unmodified_since_flush(self, path: Path, entry: _JournalEntry) -> bool:
        """Return whether the last write to `path`, complete or interrupted, was made by this journal."""
        status = disk.lstat(path)
        if status is None or status.st_size > disk.MAX_FILE_BYTES:
            return False
        if entry.flushed_inode is None:
            stat_matches = abs(status.st_mtime_ns - entry.flushed_mtime_ns) < _MAX_WRITE_DURATION_NS
        else:
            stat_matches = (str(status.st_ino), status.st_mtime_ns) == (entry.flushed_inode, entry.flushed_mtime_ns)
        content = disk.read_content(path) if stat_matches else None
        if content is None:
            return False
        if entry.flushed_inode is not None:
            return hash_blob(content.data) == entry.flushed_digest
        # An in-place write, during the flush or the restore, may have been interrupted.
        digests = (entry.flushed_digest, entry.original_digest)
        return any(self._database.read_blob(digest).startswith(content.data) for digest in digests if digest)
