"""An index of the workspace's paths and stats. With inotify, an update costs time proportional to the changes."""

import os
import stat
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from agent_ls.workspace.search.ignore import IgnoreRules
from agent_ls.workspace.snapshot.birth_times import BirthTimeReader
from agent_ls.workspace.snapshot.coverage import MAX_INDEX_ENTRIES
from agent_ls.workspace.snapshot.watcher import InotifyWatcher

_IGNORE_RULE_NAMES = (".gitignore", ".git")
_FINE_TIMESTAMP_RESOLUTION_NS = 20_000_000
_COARSE_TIMESTAMP_RESOLUTION_NS = 2_000_000_000
"""The resolution assumed for a file whose ctime is a whole number of seconds."""


class ScanAbortedError(Exception):
    """The workspace has more than `MAX_INDEX_ENTRIES` entries, or the scan was stopped."""


class FileStat(NamedTuple):
    """The `lstat` fields by which changes are detected."""

    mode: int
    size: int
    mtime_ns: int
    ctime_ns: int
    inode: int
    is_stable: bool
    """False if the file changed so recently that another write could leave the same timestamps."""

    def differs_from(self, other: FileStat) -> bool:
        """Return whether any field other than `is_stable` differs."""
        return self[:-1] != other[:-1]


class IndexChanges:
    """The changes that scans have detected since the last `FileIndex.pop_changes`. Paths are absolute."""

    def __init__(self) -> None:
        self.tracked: dict[str, FileStat | None] = {}
        """The new stat of each tracked path that may have changed. None if it was deleted or became ignored."""
        self.newly_tracked: set[str] = set()
        """The paths that existed before but were untracked. They must not be recorded as created."""
        self.untracked: set[str] = set()
        """The ignored paths that were changed or deleted, and the paths that were moved in."""


class _ScanRequest(NamedTuple):
    """How to scan one directory."""

    names: set[str] | None
    """The entries to stat. None means all entries, recursively."""
    recheck_ignored: bool = False
    """Whether to evaluate the ignore rules again for entries that are already indexed."""
    is_newly_tracked: bool = False


class _MoveCandidates:
    """The entries that appeared and disappeared during one scan, from which moves are inferred."""

    def __init__(self) -> None:
        self.added: dict[str, FileStat] = {}
        self.tracked_inodes: set[int] = set()
        """The inodes of the tracked entries that changed or disappeared."""
        self.removed_ignored: set[tuple[int, int]] = set()
        """The inode and mtime of each ignored entry that disappeared."""


class FileIndex:
    """The entries under `root`, without the contents of ignored directories. Setting `stop_event` aborts a scan."""

    def __init__(self, root: str, stop_event: threading.Event) -> None:
        self._root = root
        self._stop_event = stop_event
        self._ignore_matcher = IgnoreRules(root)
        self._watcher = InotifyWatcher(root)
        self._birth_times = BirthTimeReader(root)
        self._directories: dict[str, dict[str, FileStat]] = {}
        self._ignored_paths: set[str] = set()
        self._hard_linked_paths: set[str] = set()
        self._matches_by_predicate: dict[Callable[[str], bool], set[str]] = {}
        self._directories_to_recheck: set[str] = set()
        """The directories whose changed ignore rules take effect in the next scan that precedes a command."""
        self._entry_count = 0
        self._changes = IndexChanges()
        self._is_after_command = False
        self._move_candidates = _MoveCandidates()

    def pop_changes(self) -> IndexChanges:
        """Return the changes detected since the last call, and reset them."""
        changes = self._changes
        self._changes = IndexChanges()
        return changes

    def find_paths(self, predicate: Callable[[str], bool]) -> list[str]:
        """Return the sorted paths whose last component satisfies `predicate`. Scans keep a cached result current."""
        if predicate not in self._matches_by_predicate:
            self._matches_by_predicate[predicate] = {
                f"{directory}/{name}"
                for directory, entries in self._directories.items()
                for name in entries
                if predicate(name)
            }
        return sorted(self._matches_by_predicate[predicate])

    def list_ignored_directories(self) -> list[str]:
        split_paths = (path.rpartition("/") for path in self._ignored_paths)
        return sorted(
            f"{parent}/{name}" for parent, _, name in split_paths if stat.S_ISDIR(self._directories[parent][name].mode)
        )

    def scan(self, *, after_command: bool = False) -> None:
        """Update the index breadth-first. Raises `ScanAbortedError` if it is stopped or has too many entries.

        If `after_command` is true, the entry limit raises no error and no tracked path becomes ignored yet, because
        the command may have changed a file and then added an ignore rule for it.
        """
        self._is_after_command = after_command
        self._move_candidates = _MoveCandidates()
        if not after_command:
            self._birth_times.reset_reference_time()
        requests_by_depth: dict[int, dict[str, _ScanRequest]] = defaultdict(dict)
        for directory, request in self._collect_initial_requests().items():
            requests_by_depth[directory.count("/")][directory] = request
        while requests_by_depth:
            depth = min(requests_by_depth)
            requests = {
                directory: request
                for directory, request in requests_by_depth.pop(depth).items()
                if directory in self._directories
            }
            for directory, request in self._scan_level(requests).items():
                queued_request = requests_by_depth[depth + 1].get(directory)
                if queued_request and queued_request.recheck_ignored:
                    request = request._replace(recheck_ignored=True)
                requests_by_depth[depth + 1][directory] = request
        if after_command:
            self._detect_moved_in_paths()
        elif self._entry_count > MAX_INDEX_ENTRIES:
            raise ScanAbortedError

    def _collect_initial_requests(self) -> dict[str, _ScanRequest]:
        """Return requests for the entries that the watcher reported, or for the whole tree if those are unknown."""
        changed_names = self._watcher.read_changed_names()
        if changed_names is None or not self._directories:
            self._directories.setdefault(self._root, {})
            requests = {self._root: _ScanRequest(None)}
        else:
            for path in self._hard_linked_paths:  # A write through another link causes no event for this name.
                directory, _, name = path.rpartition("/")
                changed_names.setdefault(directory, set()).add(name)
            requests = {directory: _ScanRequest(names) for directory, names in changed_names.items()}
        if not self._is_after_command:
            if self._ignore_matcher.poll_rule_changes():
                self._directories_to_recheck.add(self._root)
            for directory in self._directories_to_recheck:
                requests[directory] = _ScanRequest(None, recheck_ignored=True)
            self._directories_to_recheck.clear()
        return requests

    def _scan_level(self, requests: dict[str, _ScanRequest]) -> dict[str, _ScanRequest]:
        """Scan directories of equal depth with one batch of ignore checks. Return requests for their subdirectories."""
        updates: list[tuple[str, str, FileStat | None, _ScanRequest]] = []
        paths_to_check = []
        projected_count = self._entry_count
        for directory, request in requests.items():
            entries = self._directories[directory]
            stats = self._stat_entries(directory, request.names)
            if entries and any(
                _is_rule_source_changed(entries.get(name), stats[name]) for name in _IGNORE_RULE_NAMES if name in stats
            ):
                self._ignore_matcher = IgnoreRules(self._root)
                if self._is_after_command:
                    self._directories_to_recheck.add(directory)
                stats = self._stat_entries(directory, None)
                request = request._replace(names=None, recheck_ignored=True)
            for name, new_stat in stats.items():
                old_stat = entries.get(name)
                if new_stat and (
                    not old_stat or request.recheck_ignored or stat.S_IFMT(old_stat.mode) != stat.S_IFMT(new_stat.mode)
                ):
                    paths_to_check.append(f"{directory}/{name}")
                    if not old_stat:
                        projected_count += 1
                elif new_stat == old_stat and (
                    new_stat is None or (new_stat.is_stable and not stat.S_ISDIR(new_stat.mode))
                ):
                    continue
                updates.append((directory, name, new_stat, request))
            if self._stop_event.is_set() or (projected_count > 2 * MAX_INDEX_ENTRIES and not self._is_after_command):
                raise ScanAbortedError
        checked_paths = set(paths_to_check)
        ignored_paths = self._ignore_matcher.find_ignored_paths(paths_to_check)
        child_requests: dict[str, _ScanRequest] = {}
        for directory, name, new_stat, request in updates:
            path = f"{directory}/{name}"
            is_ignored = path in (ignored_paths if path in checked_paths else self._ignored_paths)
            if child_request := self._update_entry(directory, name, new_stat, is_ignored, request):
                child_requests[path] = child_request
        if self._entry_count > MAX_INDEX_ENTRIES and not self._is_after_command:
            raise ScanAbortedError
        return child_requests

    def _stat_entries(self, directory: str, names: set[str] | None) -> dict[str, FileStat | None]:
        """Return the stat of each of `names` in `directory`, or None for one that does not exist.

        If `names` is None, watch `directory` and stat all of its current and indexed entries.
        """
        if names is None:
            self._watcher.add_watch(directory)
            try:
                names = {*os.listdir(directory), *self._directories[directory]}
            except FileNotFoundError, NotADirectoryError:
                names = set(self._directories[directory])
            except OSError:
                return {}
        now_ns = time.time_ns()
        stats: dict[str, FileStat | None] = {}
        for name in names:
            try:
                status = os.lstat(f"{directory}/{name}")
            except FileNotFoundError, NotADirectoryError:
                stats[name] = None
            except OSError:
                continue  # An inaccessible entry must not be recorded as deleted.
            else:
                has_subsecond_time = status.st_ctime_ns % 1_000_000_000
                resolution_ns = _FINE_TIMESTAMP_RESOLUTION_NS if has_subsecond_time else _COARSE_TIMESTAMP_RESOLUTION_NS
                is_stable = now_ns - status.st_ctime_ns > resolution_ns
                stats[name] = FileStat(
                    status.st_mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino, is_stable
                )
                if status.st_nlink > 1 and stat.S_ISREG(status.st_mode):
                    self._hard_linked_paths.add(f"{directory}/{name}")
        return stats

    def _update_entry(
        self, directory: str, name: str, new_stat: FileStat | None, is_ignored: bool, request: _ScanRequest
    ) -> _ScanRequest | None:
        """Add, update or remove one entry. If it is a tracked directory, return the request for scanning it."""
        path = f"{directory}/{name}"
        entries = self._directories[directory]
        old_stat = entries.get(name)
        was_ignored = path in self._ignored_paths
        if new_stat is None:
            if old_stat:
                self._remove_entry(directory, name)
            return None
        is_directory = stat.S_ISDIR(new_stat.mode)
        if old_stat and not was_ignored and self._is_after_command:
            is_ignored = False
        elif is_directory and not old_stat and self._entry_count > MAX_INDEX_ENTRIES and not is_ignored:
            is_ignored = True
            self._changes.untracked.add(path)
        if old_stat and not was_ignored:
            if is_ignored or stat.S_ISDIR(old_stat.mode) != is_directory:
                self._remove_entry(directory, name)
            self._move_candidates.tracked_inodes.add(old_stat.inode)
        if name not in entries:
            self._entry_count += 1
            if self._is_after_command and not is_ignored:
                self._move_candidates.added[path] = new_stat
            for predicate, matches in self._matches_by_predicate.items():
                if predicate(name):
                    matches.add(path)
        entries[name] = new_stat
        if old_stat and was_ignored and not is_directory and old_stat.differs_from(new_stat):
            self._changes.untracked.add(path)
        if is_ignored:
            self._ignored_paths.add(path)
            return None
        self._ignored_paths.discard(path)
        self._changes.tracked[path] = new_stat
        is_newly_tracked = request.is_newly_tracked or was_ignored
        if is_newly_tracked:
            self._changes.newly_tracked.add(path)
        if not is_directory:
            return None
        self._directories.setdefault(path, {})
        return _ScanRequest(None, request.recheck_ignored, is_newly_tracked)

    def _remove_entry(self, directory: str, name: str) -> None:
        """Remove an entry and its descendants from the index, and record the change."""
        path = f"{directory}/{name}"
        for child_name in list(self._directories.get(path, ())):
            self._remove_entry(path, child_name)
        self._directories.pop(path, None)
        old_stat = self._directories[directory].pop(name)
        self._entry_count -= 1
        self._hard_linked_paths.discard(path)
        for matches in self._matches_by_predicate.values():
            matches.discard(path)
        if name == ".git":  # That repository's ignore rules no longer apply.
            self._ignore_matcher = IgnoreRules(self._root)
            self._directories_to_recheck.add(self._root)
        if path in self._ignored_paths:
            self._ignored_paths.remove(path)
            self._changes.untracked.add(path)
            self._move_candidates.removed_ignored.add((old_stat.inode, old_stat.mtime_ns))
        else:
            self._changes.tracked[path] = None
            self._move_candidates.tracked_inodes.add(old_stat.inode)

    def _detect_moved_in_paths(self) -> None:
        """Mark the added paths that were moved from an untracked location as newly tracked, not as created.

        Undo cannot move them back, so it must not delete them.
        """
        candidates = self._move_candidates
        moved_from_ignored: set[str] = set()
        for path, file_stat in candidates.added.items():  # A directory precedes its entries.
            parent = path.rpartition("/")[0]
            has_other_copy = file_stat.inode in candidates.tracked_inodes or path in self._hard_linked_paths
            if parent in moved_from_ignored or (file_stat.inode, file_stat.mtime_ns) in candidates.removed_ignored:
                moved_from_ignored.add(path)
            elif has_other_copy or not self._birth_times.predates_reference_time(path):
                continue
            self._changes.newly_tracked.add(path)
            if parent not in self._changes.newly_tracked:
                self._changes.untracked.add(path)

    def close(self) -> None:
        self._watcher.close()


def _is_rule_source_changed(old_stat: FileStat | None, new_stat: FileStat | None) -> bool:
    """Return whether a `.gitignore` or `.git` entry was created or deleted, or is a file that was modified."""
    if old_stat is None or new_stat is None:
        return old_stat is not new_stat
    return not stat.S_ISDIR(new_stat.mode) and old_stat.differs_from(new_stat)
