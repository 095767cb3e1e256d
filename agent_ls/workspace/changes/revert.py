"""Plans how to revert recorded changes with a three-way merge that preserves the user's later edits."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from agent_ls.edits.buffer import is_same_text, overlay_buffer
from agent_ls.edits.errors import EditError
from agent_ls.edits.merge import MergeConflictError, merge_texts
from agent_ls.errors import AgentError
from agent_ls.store.checkpoints import ChangeRecord
from agent_ls.store.database import Database
from agent_ls.text import to_valid_unicode
from agent_ls.workspace import disk
from agent_ls.workspace.changes.commit import Committer, create_editor_lock, hash_file
from agent_ls.workspace.disk import FileAccessError, FileContent
from agent_ls.workspace.files import Change, WorkspaceFiles, decode_content, replace_content_text

_MAX_REPORTED_CONFLICTS = 20


class UndoConflictError(AgentError):
    """Later edits conflict with the changes to revert, so nothing was changed."""

    kind = "conflict"


class _FileConflictError(Exception):
    """A conflict in one file. The message completes a sentence that starts with the file's path."""


class RevertPlanner:
    """Computes the changes that revert stored records. If `force` is true, conflicting edits are overwritten."""

    def __init__(self, files: WorkspaceFiles, committer: Committer, database: Database, *, force: bool = False) -> None:
        self._files = files
        self._committer = committer
        self._database = database
        self.force = force
        self.overwritten_paths: set[str] = set()
        """The display paths of the files in which `force` overrode a conflict."""

    def plan_revert(self, records: Sequence[ChangeRecord]) -> list[Change]:
        """Return the changes that revert `records`, which are oldest first. Raises `UndoConflictError` on conflicts."""
        changes: list[Change] = []
        conflicts = []
        for display_path, history in group_records_by_path(records).items():
            try:
                changes += self._plan_path_revert(self._files.root / display_path, coalesce_records(history))
            except _FileConflictError as error:
                conflicts.append(f"{display_path} {error}")
            except OSError as error:
                raise FileAccessError(
                    f"Nothing was changed: {display_path} cannot be read ({error.strerror})."
                ) from None
        conflicts += self._find_directory_conflicts(changes)
        if conflicts:
            summary = "; ".join(conflicts[:_MAX_REPORTED_CONFLICTS])
            if len(conflicts) > _MAX_REPORTED_CONFLICTS:
                summary += f"; and {len(conflicts) - _MAX_REPORTED_CONFLICTS} more"
            raise UndoConflictError(f"Nothing was changed: {summary}.")
        return changes + _plan_missing_directories(changes)

    def _plan_path_revert(self, path: Path, history: list[ChangeRecord]) -> list[Change]:
        """Return the changes that revert `history`, the records of `path`, in its buffer or on disk."""
        current = self._files.read_content(path)
        if current is None or not current.in_buffer:
            self._raise_if_unsaved_in_other_editor(path, history)
        elif not any(record.in_buffer for record in history) and self._files.is_dirty(path):
            # A command changed the file while its buffer was dirty, so the buffer may never have had the change.
            disk_content = disk.read_content(path)
            if history[-1].after is None or self._revert_history(path, history, current) == current:
                return self._files.plan_changes(path, disk_content, self._revert_history(path, history, disk_content))
        return self._files.plan_changes(path, current, self._revert_history(path, history, current))

    def _raise_if_unsaved_in_other_editor(self, path: Path, history: list[ChangeRecord]) -> None:
        """Raise `AgentError` if a change in `history` exists only in a buffer of another running editor."""
        for record in history:
            editor_id = record.editor_id
            if editor_id is None or editor_id == self._committer.editor_id or record.disk_hash != hash_file(path):
                continue
            if create_editor_lock(self._database, editor_id).is_held_elsewhere():
                editor_name = editor_id.partition(" ")[2]
                raise AgentError(
                    f"The change to {record.path} is still unsaved in {editor_name}. Undo it there, or save it first."
                )

    def _revert_history(
        self, path: Path, history: list[ChangeRecord], current: FileContent | None
    ) -> FileContent | None:
        """Return `current` with each record of `history` reverted, newest first."""
        is_closed = current is None or not current.in_buffer
        for record in reversed(history):
            change = self._committer.load_change(record)
            if (
                record.in_buffer
                and is_closed
                and not _is_same_content(current, change.after)
                and record.disk_hash == hash_file(path)
            ):
                continue  # The buffer was closed without saving, which discarded the change.
            try:
                current = _revert_change(change, current)
            except _FileConflictError:
                if not self.force:
                    raise
                self.overwritten_paths.add(record.path)
                current = _force_revert(change.before, current)
        return current

    def _find_directory_conflicts(self, changes: list[Change]) -> list[str]:
        """Return a message for each directory that a file must replace, but whose entries are not all deleted."""
        deleted_paths = {change.path for change in changes if change.after is None}
        return [
            f"{self._files.get_display_path(change.path)} is now a directory that contains other files"
            for change in changes
            if change.before and change.before.is_directory and change.after and not change.after.is_directory
            if not deleted_paths.issuperset(change.path.iterdir())
        ]


def group_records_by_path(records: Sequence[ChangeRecord]) -> dict[str, list[ChangeRecord]]:
    """Return the records of each path, in their original order."""
    records_by_path: dict[str, list[ChangeRecord]] = defaultdict(list)
    for record in records:
        records_by_path[record.path].append(record)
    return records_by_path


def coalesce_records(history: Sequence[ChangeRecord]) -> list[ChangeRecord]:
    """Merge consecutive records of one path that have no outside change between them, and drop the no-op results."""
    merged_records: list[ChangeRecord] = []
    for record in history:
        previous = merged_records[-1] if merged_records else None
        if (
            previous
            and previous.after == record.before
            and previous.in_buffer == record.in_buffer
            and previous.disk_hash == record.disk_hash
        ):
            merged_records[-1] = record._replace(before=previous.before)
        else:
            merged_records.append(record)
    return [record for record in merged_records if record.before != record.after]


def _is_same_content(first: FileContent | None, second: FileContent | None) -> bool:
    """Return whether both have the same type and data. A buffer and a file on disk are compared as text."""
    if first is None or second is None:
        return first is second
    if first.is_file and second.is_file and first.in_buffer != second.in_buffer:
        disk_content, buffer_content = (second, first) if first.in_buffer else (first, second)
        try:
            return is_same_text(decode_content(disk_content), decode_content(buffer_content))
        except EditError:
            return False
    return (first.data, first.is_file, first.is_directory) == (second.data, second.is_file, second.is_directory)


def _revert_change(change: Change, current: FileContent | None) -> FileContent | None:
    """Return `current` with `change` reverted. Raises `_FileConflictError` if a later edit conflicts."""
    before = change.before
    after = change.after
    if before and after and current and before.is_file and after.is_file and current.is_file:
        mode = before.mode if current.mode == after.mode else current.mode
        return FileContent(_revert_file_data(before, after, current), mode, current.in_buffer)
    if _is_same_content(current, after):
        return before
    if _is_same_content(current, before):
        return current
    if current is None:
        raise _FileConflictError("has been deleted since")
    raise _FileConflictError("has been created again since" if after is None else "has been changed since")


def _revert_file_data(before: FileContent, after: FileContent, current: FileContent) -> bytes:
    """Return the data of `current` without the change from `before` to `after`, or raise `_FileConflictError`."""
    if current.in_buffer == after.in_buffer and current.data == after.data:
        return before.data
    if current.data == before.data or before.data == after.data:
        return current.data
    try:
        current_text = decode_content(current)
        merged_text = merge_texts(decode_content(after), decode_content(before), current_text)
        if after.in_buffer and not current.in_buffer and _mixes_encodings(current_text, merged_text):
            raise _FileConflictError("is not UTF-8, so only an editor can restore its text: open it there")
        return replace_content_text(current, merged_text).data
    except MergeConflictError as conflict:
        raise _FileConflictError(f"has been changed since, at {_format_line_ranges(conflict.line_ranges)}") from None
    except EditError:
        raise _FileConflictError("is not text and has been changed since") from None


def _format_line_ranges(line_ranges: Sequence[tuple[int, int]]) -> str:
    """Format inclusive `line_ranges` like "line 2" or "lines 2, 5-7"."""
    ranges_text = ", ".join(str(first) if first == last else f"{first}-{last}" for first, last in line_ranges)
    is_single_line = len(line_ranges) == 1 and line_ranges[0][0] == line_ranges[0][1]
    return f"line {ranges_text}" if is_single_line else f"lines {ranges_text}"


def _mixes_encodings(old_text: str, new_text: str) -> bool:
    """Return whether `new_text` adds non-ASCII characters, encoded as UTF-8, to text that has undecodable bytes."""
    return to_valid_unicode(old_text) != old_text and any(
        not character.isascii() for character in set(new_text) - set(old_text)
    )


def _force_revert(before: FileContent | None, current: FileContent | None) -> FileContent | None:
    """Return `before`, converted to the representation of `current` if only one of them is a buffer."""
    if before and current and before.is_file and current.is_file and before.in_buffer != current.in_buffer:
        return replace_content_text(current, overlay_buffer(decode_content(current), decode_content(before)))
    return before


def _plan_missing_directories(changes: list[Change]) -> list[Change]:
    """Return the changes that recreate deleted ancestors of the paths that `changes` write to disk."""
    planned_paths = {change.path for change in changes}
    ancestors = {
        parent for change in changes if change.after and not change.in_buffer for parent in change.path.parents
    }
    return [Change(path, None, disk.NEW_DIRECTORY) for path in ancestors - planned_paths if disk.lstat(path) is None]
