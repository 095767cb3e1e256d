"""Stores the last known content of every tracked path, and computes a command's changes against it."""

import os
import stat
import threading
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from agent_ls.store.checkpoints import ChangeRecord, Version
from agent_ls.store.database import Database, hash_blob
from agent_ls.workspace import disk
from agent_ls.workspace.git import GitError
from agent_ls.workspace.snapshot.coverage import MAX_INDEX_ENTRIES, MAX_TRACKED_BYTES, IndexSearchResult
from agent_ls.workspace.snapshot.file_index import FileIndex, FileStat, ScanAbortedError

_MAX_BATCH_FILES = 1000
_MAX_BATCH_BYTES = 4_000_000


class _BaselineEntry(NamedTuple):
    """A row of the `baseline` table, without its path."""

    stat_signature: str
    """The size, times and inode when the file was read. Empty if they cannot prove that it is unchanged."""
    mode: int
    digest: bytes | None
    """None if the file is too large or unreadable."""


class CommandChanges(NamedTuple):
    """The changes on disk while a command ran."""

    records: list[ChangeRecord]
    untracked_paths: list[str]
    """The paths that changed, but whose old or new content is not stored."""


class Baseline:
    """The stored copy of the workspace's tracked paths. Its methods block, and are thread-safe."""

    def __init__(self, root: Path, database: Database) -> None:
        self._root = str(root)
        self._database = database
        self._lock = threading.Lock()
        self._stop_event = threading.Event()
        self._index: FileIndex | None = None
        self._entries: dict[str, _BaselineEntry] | None = None
        self._file_sizes: dict[str, int] = {}
        self._total_bytes = 0
        self._pruned_at: object = None
        self._is_recording = False
        self._refresh_count = 0
        self._unattributed_changes: dict[str, int] = {}
        """For each path that changed outside a recorded command, the number of the last refresh that detected it."""
        self._is_index_disabled = False
        self.untracked_reason: str | None = None
        """Why the changes of commands cannot be checkpointed in this workspace, or None if they can."""
        if Path.home().resolve().is_relative_to(root):
            self._disable_index("the workspace is a home directory or contains one")

    def find_paths(self, predicate: Callable[[str], bool]) -> IndexSearchResult | None:
        """Return the indexed paths whose last component satisfies `predicate`, or None if there is no index."""
        with self._lock:
            if not self._is_recording:  # A scan now would not attribute the changes to the running command.
                self._scan_index()
            if self._index is None:
                return None
            matches = [Path(path) for path in self._index.find_paths(predicate)]
            return IndexSearchResult(matches, self._index.list_ignored_directories())

    def refresh(self, *, start_recording: bool = False) -> None:
        """Update the baseline from disk without attributing the changes to a turn. Do nothing while recording.

        If `start_recording` is true, attribute later changes to a command until `finish_recording` is called.
        """
        with self._lock:
            if self.untracked_reason or self._is_recording:
                return
            if self._entries is not None and self._pruned_at != self._database.get_meta("pruned_at"):
                self._clear_cache()
            self._refresh_count += 1
            self._scan_index()
            if self._index:
                self._sync_with_index(self._index)
            self._is_recording = start_recording and not self.untracked_reason

    def poll_unattributed_changes(self, cursor: int | None) -> tuple[int, list[str]]:
        """Refresh, and return a new cursor and the paths that changed outside recorded commands since `cursor`.

        If `cursor` is None, the list is empty.
        """
        self.refresh()
        with self._lock:
            if cursor is None:
                return self._refresh_count, []
            paths = [path for path, refresh_number in self._unattributed_changes.items() if refresh_number > cursor]
            return self._refresh_count, paths

    def finish_recording(self) -> CommandChanges:
        """Update the baseline, and return the changes since `refresh(start_recording=True)`, if that was called."""
        with self._lock:
            if not self._is_recording:
                return CommandChanges([], [])
            try:
                self._scan_index(after_command=True)
                return self._sync_with_index(self._index) if self._index else CommandChanges([], [])
            finally:
                self._is_recording = False

    def _scan_index(self, *, after_command: bool = False) -> None:
        """Create or update the file index. Disable it if the tree is too large or git fails."""
        if self._is_index_disabled:
            return
        try:
            self._index = self._index or FileIndex(self._root, self._stop_event)
            self._index.scan(after_command=after_command)
        except (ScanAbortedError, GitError) as error:
            self._disable_index(str(error) or f"the workspace has more than {MAX_INDEX_ENTRIES:,} files")
            self._clear_cache()

    def _disable_index(self, reason: str) -> None:
        self.untracked_reason = reason
        self._is_index_disabled = True

    def _clear_cache(self) -> None:
        """Discard the index and the in-memory entries, so that the next refresh reloads them."""
        if self._index:
            self._index.close()
        self._index = None
        self._entries = None
        self._file_sizes = {}
        self._total_bytes = 0

    def _sync_with_index(self, index: FileIndex) -> CommandChanges:
        """Call `_store_index_changes`. If it fails, clear the cache, which may then differ from the database."""
        try:
            return self._store_index_changes(index)
        except BaseException:
            self._clear_cache()
            raise

    def _store_index_changes(self, index: FileIndex) -> CommandChanges:
        """Store the content of the paths that changed in `index`. The result has records only while recording."""
        index_changes = index.pop_changes()
        prefix_length = len(self._root) + 1
        changed_stats = {path[prefix_length:]: file_stat for path, file_stat in index_changes.tracked.items()}
        if self._entries is None:
            self._pruned_at = self._database.get_meta("pruned_at")
            rows = self._database.execute("SELECT * FROM baseline")
            self._entries = {os.fsdecode(row[0]): _BaselineEntry(*row[1:]) for row in rows}
            changed_stats = dict.fromkeys(self._entries) | changed_stats  # A path that is not indexed was deleted.
        self._update_total_bytes(changed_stats)
        exceeds_size_limit = self._total_bytes > MAX_TRACKED_BYTES
        if exceeds_size_limit and not self._is_recording:
            self.untracked_reason = f"the workspace contains more than {MAX_TRACKED_BYTES / 1e9:g} GB"
            return CommandChanges([], [])

        command_changes = CommandChanges([], [path[prefix_length:] for path in index_changes.untracked])
        writer = _BatchWriter(self._database)
        for path, file_stat in changed_stats.items():
            old_entry = self._entries.get(path)
            if _is_unchanged(old_entry, file_stat) or self._stop_event.is_set():
                continue
            skip_content = exceeds_size_limit and not old_entry
            new_entry = file_stat and self._read_entry(path, file_stat, writer, skip_content=skip_content)
            writer.set_entry(path, new_entry)
            if new_entry:
                self._entries[path] = new_entry
            else:
                self._entries.pop(path, None)
            old_version = _get_version(old_entry)
            new_version = _get_version(new_entry)
            if not self._is_recording and self._refresh_count > 1 and old_version != new_version:
                self._unattributed_changes[path] = self._refresh_count
            if not self._is_recording or f"{self._root}/{path}" in index_changes.newly_tracked:
                continue
            if any(entry and entry.digest is None for entry in (old_entry, new_entry)):
                command_changes.untracked_paths.append(path)
            elif old_version != new_version:
                command_changes.records.append(ChangeRecord(path, old_version, new_version))
        writer.flush()
        return command_changes

    def _update_total_bytes(self, changed_stats: dict[str, FileStat | None]) -> None:
        """Update the total size of the regular files that are small enough to be stored."""
        for path, file_stat in changed_stats.items():
            size = 0
            if file_stat and stat.S_ISREG(file_stat.mode) and file_stat.size <= disk.MAX_FILE_BYTES:
                size = file_stat.size
            self._total_bytes += size - self._file_sizes.get(path, 0)
            self._file_sizes[path] = size

    def _read_entry(
        self, relative_path: str, file_stat: FileStat, writer: _BatchWriter, *, skip_content: bool
    ) -> _BaselineEntry | None:
        """Add the content of `relative_path` to `writer`, and return its entry, or None if it no longer exists."""
        if skip_content:
            return _BaselineEntry("", file_stat.mode, None)
        signature = _format_stat_signature(file_stat)
        try:
            content = disk.read_content(f"{self._root}/{relative_path}")
        except OSError, disk.FileAccessError:
            return _BaselineEntry(signature, file_stat.mode, None)
        if content is None:
            return None
        return _BaselineEntry(signature if file_stat.is_stable else "", content.mode, writer.add_blob(content.data))

    def close(self) -> None:
        """Abort a running scan, and close the index."""
        self._stop_event.set()
        with self._lock:
            self._clear_cache()


def _format_stat_signature(file_stat: FileStat) -> str:
    return f"{file_stat.size} {file_stat.mtime_ns} {file_stat.ctime_ns} {file_stat.inode}"


def _is_unchanged(entry: _BaselineEntry | None, file_stat: FileStat | None) -> bool:
    """Return whether `entry` has the signature of `file_stat`, or both are None."""
    if entry is None or file_stat is None:
        return entry is None and file_stat is None
    return entry.stat_signature == _format_stat_signature(file_stat)


def _get_version(entry: _BaselineEntry | None) -> Version | None:
    return Version(entry.digest, entry.mode) if entry and entry.digest else None


class _BatchWriter:
    """Writes entries and blobs in short transactions, so that a large tree does not block conversation writes."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._blobs: dict[bytes, bytes] = {}
        self._entries: dict[bytes, _BaselineEntry | None] = {}
        self._byte_count = 0

    def add_blob(self, data: bytes) -> bytes:
        """Add `data` to the batch, and return its hash."""
        digest = hash_blob(data)
        self._blobs[digest] = data
        self._byte_count += len(data)
        return digest

    def set_entry(self, relative_path: str, entry: _BaselineEntry | None) -> None:
        """Add `entry` to the batch, or a deletion if it is None. Flush the batch if it is full."""
        self._entries[os.fsencode(relative_path)] = entry
        if len(self._entries) >= _MAX_BATCH_FILES or self._byte_count >= _MAX_BATCH_BYTES:
            self.flush()

    def flush(self) -> None:
        if not self._entries:
            return
        entries = self._entries.items()
        with self._database.transaction():
            self._database.put_full_blobs(self._blobs)
            self._database.execute_many(
                "INSERT OR REPLACE INTO baseline VALUES (?, ?, ?, ?)",
                [(path, *entry) for path, entry in entries if entry],
            )
            self._database.execute_many(
                "DELETE FROM baseline WHERE path = ?", [(path,) for path, entry in entries if not entry]
            )
        self._blobs = {}
        self._entries = {}
        self._byte_count = 0
