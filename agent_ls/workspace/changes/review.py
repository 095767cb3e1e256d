"""Presents the agent's changes as diffs, and as hunks that the user can keep or revert individually."""

import hashlib
import stat
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from agent_ls.edits import diff
from agent_ls.edits.errors import EditError
from agent_ls.edits.text import split_lines
from agent_ls.store.checkpoints import ChangeRecord, involves_file
from agent_ls.store.database import hash_blob
from agent_ls.text import to_valid_unicode
from agent_ls.workspace.changes.commit import Committer
from agent_ls.workspace.changes.revert import RevertPlanner, UndoConflictError, coalesce_records, group_records_by_path
from agent_ls.workspace.disk import FileAccessError, FileContent
from agent_ls.workspace.files import Change, WorkspaceFiles, decode_content, replace_content_text


class Hunk(Struct, frozen=True):
    """One contiguous change by the agent, in which the text `new` replaced `old`."""

    id: str
    turn: int
    path: str
    start: int
    end: int
    """`start` and `end` are the hunk's current line range: 0-based and half-open."""
    old: str
    new: str
    whole_file: bool
    """Whether the change is kept or reverted as a unit: a created, deleted or binary file, or a mode change."""


class _WholeFileDiff(NamedTuple):
    """A change that cannot be split into line hunks."""

    old_text: str
    new_text: str
    current_line_count: int


class _LineDiff(NamedTuple):
    """One changed range of lines in a text file."""

    old_text: str
    new_text: str
    line_range: tuple[int, int] | None
    """None if a later edit rewrote the lines. The entry is still counted, so that identical hunks keep their ids."""


type _FileDiff = _WholeFileDiff | list[_LineDiff]


def compute_net_changes(records: Sequence[ChangeRecord]) -> list[ChangeRecord]:
    """Return `records` sorted by path, with the consecutive changes to each path merged."""
    records_by_path = group_records_by_path(records)
    return [record for path in sorted(records_by_path) for record in coalesce_records(records_by_path[path])]


def format_change_diff(display_path: str, change: Change) -> str:
    """Return `change` as a git-style diff. It is empty for a directory."""
    before, after = (
        None if content is None or content.is_directory else content for content in (change.before, change.after)
    )
    if before and after and before.data == after.data:
        return f"diff --git a/{display_path} b/{display_path}\nold mode {before.mode:o}\nnew mode {after.mode:o}\n"
    if not (before or after):
        return ""
    try:
        old_text = decode_content(before) if before else ""
        new_text = decode_content(after) if after else ""
    except EditError:
        if before and after:
            return f"Binary file {display_path} changed\n"
        return f"Binary file {display_path} {'added' if after else 'deleted'}\n"
    return diff.format_unified_diff(
        display_path if before else None, display_path if after else None, old_text, new_text
    )


class HunkReviewer:
    """Locates a turn's hunks in the current files, and plans how to revert them."""

    def __init__(self, files: WorkspaceFiles, committer: Committer, revert_planner: RevertPlanner) -> None:
        self._files = files
        self._committer = committer
        self._revert_planner = revert_planner
        self._diff_cache: dict[ChangeRecord, tuple[object, _FileDiff]] = {}

    def iter_hunks(self, turn_number: int, records: Sequence[ChangeRecord]) -> Iterator[tuple[Hunk, ChangeRecord]]:
        """Yield each hunk of a turn's `records` that no later edit has rewritten, with its record.

        They are sorted by path, with each file's oldest change first.
        """
        occurrence_counts: Counter[str] = Counter()

        def create_hunk_id(*key_parts: object) -> str:
            key = ascii(key_parts)
            occurrence_counts[key] += 1
            return hashlib.sha256(f"{turn_number} {key} {occurrence_counts[key]}".encode()).hexdigest()[:12]

        for record in _split_mode_changes(compute_net_changes(records)):
            if not involves_file(record):
                continue
            try:
                file_diff = self._get_file_diff(record, self._files.read_content(self._files.root / record.path))
            except OSError, FileAccessError:
                continue
            if isinstance(file_diff, _WholeFileDiff):
                if self._can_revert(record):
                    old_text, new_text, line_count = file_diff
                    hunk_id = create_hunk_id(record.path, record.before, record.after)
                    hunk = Hunk(hunk_id, turn_number, record.path, 0, line_count, old_text, new_text, whole_file=True)
                    yield hunk, record
                continue
            for old_text, new_text, line_range in file_diff:
                hunk_id = create_hunk_id(record.path, old_text, new_text)
                if line_range:
                    hunk = Hunk(hunk_id, turn_number, record.path, *line_range, old_text, new_text, whole_file=False)
                    yield hunk, record

    def _get_file_diff(self, record: ChangeRecord, current: FileContent | None) -> _FileDiff:
        """Return `_compute_file_diff`, cached until `current` changes: editors request hunks after each edit."""
        fingerprint = current and (hash_blob(current.data), current.mode, current.in_buffer)
        cache_entry = self._diff_cache.get(record)
        if cache_entry is None or cache_entry[0] != fingerprint:
            cache_entry = (fingerprint, _compute_file_diff(self._committer.load_change(record), current))
            self._diff_cache[record] = cache_entry
        return cache_entry[1]

    def _can_revert(self, record: ChangeRecord) -> bool:
        try:
            return bool(self._revert_planner.plan_revert([record]))
        except UndoConflictError, FileAccessError:
            return False

    def plan_hunk_revert(
        self, selected_hunks: Sequence[tuple[Hunk, ChangeRecord]], turn_records: Sequence[ChangeRecord]
    ) -> list[Change]:
        """Return the changes that revert `selected_hunks`, and the directory changes that whole files among them need.

        The hunks of one file must come from one record, or they could overlap.
        """
        whole_file_records = [record for hunk, record in selected_hunks if hunk.whole_file]
        ancestors = {str(parent) for record in whole_file_records for parent in Path(record.path).parents}
        directory_records = [
            record
            for record in compute_net_changes(turn_records)
            if record.path in ancestors and _creates_or_deletes_directory(record)
        ]
        changes = self._revert_planner.plan_revert(directory_records + whole_file_records)
        hunks_by_path: dict[str, list[Hunk]] = defaultdict(list)
        for hunk, _ in selected_hunks:
            if not hunk.whole_file:
                hunks_by_path[hunk.path].append(hunk)
        for display_path, hunks in hunks_by_path.items():
            path = self._files.root / display_path
            current = self._files.read_content(path)
            assert current
            lines = split_lines(decode_content(current))
            for hunk in sorted(hunks, key=lambda hunk: (hunk.start, hunk.end), reverse=True):
                lines[hunk.start : hunk.end] = [_build_reverted_text(hunk, lines)]
            changes += self._files.plan_changes(path, current, replace_content_text(current, "".join(lines)))
        return changes


def _compute_file_diff(change: Change, current: FileContent | None) -> _FileDiff:
    """Return the hunks of `change` with their line ranges in `current`, or one diff if it has no line hunks."""
    old_lines = _decode_lines(change.before)
    new_lines = _decode_lines(change.after)
    current_lines = _decode_lines(current)
    if old_lines is None or new_lines is None or old_lines == new_lines:
        return _WholeFileDiff(
            to_valid_unicode("".join(old_lines or ())),
            to_valid_unicode("".join(new_lines or ())),
            len(current_lines or ()),
        )
    if current_lines is None:
        return []
    line_map = _LineMap(new_lines, current_lines)
    line_diffs = []
    for hunk in diff.compute_hunks(old_lines, new_lines):
        removed_text = "".join(old_lines[hunk.old_start : hunk.old_end])
        added_text = "".join(new_lines[hunk.new_start : hunk.new_end])
        start = line_map.map_range_start(hunk.new_start, hunk.new_end)
        line_range = None
        if start is not None and (added_text or not line_map.has_insertion(hunk.new_start, removed_text)):
            line_range = (start, start + hunk.new_end - hunk.new_start)
        line_diffs.append(_LineDiff(removed_text, added_text, line_range))
    return line_diffs


def _split_mode_changes(records: Sequence[ChangeRecord]) -> Iterator[ChangeRecord]:
    """Yield `records`, splitting each that changes both a file's content and its permissions into two."""
    for record in records:
        before = record.before
        after = record.after
        if before and after and stat.S_ISREG(before.mode) and stat.S_ISREG(after.mode):
            intermediate = after._replace(mode=before.mode)
            if before != intermediate:
                yield record._replace(after=intermediate)
            if intermediate != after:
                yield record._replace(before=intermediate)
        else:
            yield record


def _creates_or_deletes_directory(record: ChangeRecord) -> bool:
    versions = [version for version in (record.before, record.after) if version]
    return len(versions) == 1 and stat.S_ISDIR(versions[0].mode)


def _build_reverted_text(hunk: Hunk, lines: list[str]) -> str:
    """Return the text that replaces `hunk` in the file `lines`: `hunk.old` with the file's current line endings."""
    current_text = "".join(lines[hunk.start : hunk.end])
    if current_text and current_text == hunk.new:
        text = hunk.old
    else:
        line_ending = "\r\n" if (current_text or "".join(lines[:1])).endswith("\r\n") else "\n"
        text = hunk.old.replace("\r\n", "\n").replace("\n", line_ending) if lines else hunk.old
    has_following_line = hunk.end < len(lines)
    return text + "\n" if text and has_following_line and not text.endswith("\n") else text


def _decode_lines(content: FileContent | None) -> list[str] | None:
    """Return the lines of `content`, or None if it is not a text file."""
    try:
        return split_lines(decode_content(content)) if content and content.is_file else None
    except EditError:
        return None


def _strip_line_endings(lines: list[str]) -> list[str]:
    return [line.rstrip("\r\n") for line in lines]


class _LineMap:
    """Maps line indexes in `original_lines` to those in `current_lines`, ignoring line endings."""

    def __init__(self, original_lines: list[str], current_lines: list[str]) -> None:
        self._current_lines = _strip_line_endings(current_lines)
        self._edits = diff.compute_hunks(_strip_line_endings(original_lines), self._current_lines)
        self._edit_ends = [edit.old_end for edit in self._edits]
        line_deltas = ((edit.new_end - edit.new_start) - (edit.old_end - edit.old_start) for edit in self._edits)
        self._offsets = [0, *accumulate(line_deltas)]

    def map_range_start(self, start: int, end: int) -> int | None:
        """Return the current start of the original range from `start` to `end`, or None if an edit overlaps it."""
        index = bisect_left(self._edit_ends, start + 1)
        if index < len(self._edits) and self._edits[index].old_start < end:
            return None
        return start + self._offsets[index]

    def has_insertion(self, line_index: int, text: str) -> bool:
        """Return whether an edit that ends at the original `line_index` inserted exactly `text`."""
        index = bisect_left(self._edit_ends, line_index)
        if index == len(self._edits) or self._edit_ends[index] != line_index:
            return False
        edit = self._edits[index]
        return self._current_lines[edit.new_start : edit.new_end] == _strip_line_endings(split_lines(text))
