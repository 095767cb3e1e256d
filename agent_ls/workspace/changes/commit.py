"""Applies a change set atomically to the disk and to buffers, with a journal for crash recovery."""

import asyncio
import contextlib
import stat
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from agent_ls.edits.errors import EditError
from agent_ls.errors import AgentError
from agent_ls.events import EventSink, Notice
from agent_ls.ids import create_id
from agent_ls.store.checkpoints import ChangeRecord, CheckpointStore, Version
from agent_ls.store.database import Blob, Database, hash_blob
from agent_ls.store.locks import FileLock
from agent_ls.text import to_valid_unicode
from agent_ls.workspace import disk
from agent_ls.workspace.disk import FileContent
from agent_ls.workspace.files import Change, WorkspaceFiles, decode_content, replace_content_text

_MAX_BUFFER_MERGE_ATTEMPTS = 3


class ConcurrentModificationError(AgentError):
    """A file changed after it was read. Nothing was applied, so the caller can stage the changes again."""


class CommitError(AgentError):
    """A change could not be applied or rolled back, and must not be retried automatically."""


class MisplacedEditError(CommitError):
    """The editor may have applied an edit at the wrong position. The user must be shown `warning`."""

    def __init__(self, cause: str, *, warning: str) -> None:
        super().__init__(cause)
        self.warning = warning


class Committer:
    """Commits and rolls back change sets. The caller must hold the workspace lock to change files."""

    def __init__(
        self, files: WorkspaceFiles, database: Database, checkpoints: CheckpointStore, emit: EventSink
    ) -> None:
        self._files = files
        self._database = database
        self._checkpoints = checkpoints
        self._emit = emit
        self._editor_lock: FileLock | None = None
        self.editor_id = f"{create_id()} {files.editor.name}" if files.editor else None
        """A random id of this editor connection, a space, and the editor's name. None without an editor."""

    async def commit(
        self,
        turn_id: int | None,
        call_id: str | None,
        changes: Sequence[Change],
        on_commit: Callable[[int], None] | None,
    ) -> None:
        """Journal `changes`, then apply them to the disk and then to the buffers. Roll back if any of them fails.

        `on_commit` receives the change set's id, inside the transaction that marks it as committed.
        """
        change_set_id = await asyncio.to_thread(self._journal_and_write, turn_id, call_id, changes)
        applied_changes: list[Change] = []
        try:
            for change in changes:
                if change.in_buffer:
                    await self._edit_buffer(change)
                    applied_changes.append(change)
            with self._database.transaction():
                self._checkpoints.mark_committed(change_set_id)
                if on_commit:
                    on_commit(change_set_id)
        except AgentError as error:
            unreverted_paths = [
                change.path for change in reversed(applied_changes) if not await self._revert_buffer_edit(change)
            ]
            await asyncio.to_thread(self.roll_back, change_set_id)
            if unreverted_paths:
                display_paths = ", ".join(map(self._files.get_display_path, unreverted_paths))
                raise CommitError(f"{error} The editor kept the change to {display_paths}; undo it there.") from error
            raise

    def record_formatting(self, turn_id: int, call_id: str | None, change: Change) -> None:
        """Add to the turn any formatting that the editor applied when it saved `change`.

        Otherwise undo would treat the formatting as a conflicting edit by the user.
        """
        assert change.after
        saved_text = self._files.get_buffer_text(change.path)
        if saved_text is not None and saved_text != decode_content(change.after):
            formatting = Change(change.path, change.after, replace_content_text(change.after, saved_text))
            self._checkpoints.add_change_set(turn_id, [self._create_record(formatting)], pending=False, call_id=call_id)

    def _journal_and_write(self, turn_id: int | None, call_id: str | None, changes: Sequence[Change]) -> int:
        """Store `changes` as a pending change set, apply those that are on disk, and return the set's id."""
        for change in changes:
            if self._read_current_content(change) != change.before:
                raise ConcurrentModificationError(
                    f"{self._files.get_display_path(change.path)} is being modified concurrently.",
                    fix="Retry when it stops changing.",
                )
        disk_changes = [change for change in changes if not change.in_buffer]
        outdated_texts = self._find_buffers_to_mark_outdated(changes)
        with self._database.transaction(durable=True):
            records = [self._create_record(change) for change in changes]
            change_set_id = self._checkpoints.add_change_set(turn_id, records, pending=True, call_id=call_id)
        try:
            _write_changes(disk_changes)
        except OSError as error:
            self.roll_back(change_set_id)
            raise CommitError(f"{self._format_write_error(error)}. Nothing was changed.") from error
        for path, text in outdated_texts.items():
            self._files.mark_buffer_outdated(path, text)
        return change_set_id

    def _read_current_content(self, change: Change) -> FileContent | None:
        """Return the current content of the buffer or the disk path that `change` applies to."""
        if change.in_buffer:
            return self._files.read_content(change.path)
        return disk.read_content(change.path) if disk.has_real_parent(change.path) else None

    def _find_buffers_to_mark_outdated(self, changes: Sequence[Change]) -> dict[Path, str]:
        """Return the final text of each buffer that is clean when `changes` delete or replace its file on disk."""
        edited_buffers = {change.path: change.after for change in changes if change.in_buffer}
        texts = {}
        for change in changes:
            if change.in_buffer or (change.before and change.after and change.before.data == change.after.data):
                continue
            if content := edited_buffers.get(change.path):
                texts[change.path] = decode_content(content)
            elif (text := self._files.get_buffer_text(change.path)) is not None and not self._files.is_dirty(
                change.path
            ):
                texts[change.path] = text
        return texts

    def _format_write_error(self, error: OSError) -> str:
        return f"Could not write {self._files.get_display_path(Path(error.filename))}: {error.strerror}"

    def _create_record(self, change: Change) -> ChangeRecord:
        """Store the blobs of `change`, and return its record. The first buffer change acquires the editor lock."""
        before = None
        after = None
        delta_base = None
        if change.before:
            before = Version(self._database.put_blob(change.before.data), change.before.mode)
            delta_base = Blob(before.blob, change.before.data)
        if change.after:
            after = Version(self._database.put_blob(change.after.data, delta_base), change.after.mode)
        display_path = self._files.get_display_path(change.path)
        if not change.in_buffer:
            return ChangeRecord(display_path, before, after)
        if self._editor_lock is None and self.editor_id:
            self._editor_lock = create_editor_lock(self._database, self.editor_id)
            self._editor_lock.acquire(blocking=True)
        return ChangeRecord(
            display_path, before, after, in_buffer=True, disk_hash=hash_file(change.path), editor_id=self.editor_id
        )

    def load_change(self, record: ChangeRecord) -> Change:
        """Return the change that `record` describes, with its contents read from the blob store."""
        before, after = (
            version and FileContent(self._database.read_blob(version.blob), version.mode, record.in_buffer)
            for version in (record.before, record.after)
        )
        return Change(self._files.root / record.path, before, after)

    async def _edit_buffer(self, change: Change) -> None:
        """Apply `change` through the editor. Raises `ConcurrentModificationError` or `CommitError` on failure."""
        from agent_ls.edits.merge import try_merge_texts

        editor = self._files.editor
        display_path = self._files.get_display_path(change.path)
        assert editor and change.before and change.after
        old_text = decode_content(change.before)
        new_text = decode_content(change.after)
        if to_valid_unicode(new_text) != new_text and to_valid_unicode(old_text) == old_text:
            raise CommitError(
                f"{display_path} would contain bytes that are not UTF-8, which cannot be sent to an editor. "
                "Close it first."
            )
        try:
            is_applied = editor.get_buffer_text(change.path) == old_text and await editor.apply_edit(
                change.path, old_text, new_text
            )
        except MisplacedEditError as error:
            self._emit(Notice(error.warning, "warning"))
            raise
        if not is_applied:
            current_text = editor.get_buffer_text(change.path)
            if current_text == old_text:
                raise CommitError(f"{editor.name} did not apply the change to {display_path}.")
            # If merging the change into the buffer has no effect, the buffer already contains it.
            if current_text is None or (
                current_text != new_text and try_merge_texts(old_text, new_text, current_text) != current_text
            ):
                raise ConcurrentModificationError(
                    f"{display_path} is being modified in the editor. Retry when it stops changing."
                )
        self._files.record_buffer_edit(change.path, old_text, new_text)

    async def merge_into_buffer(self, path: Path, old_text: str, new_text: str) -> bool:
        """Merge the change from `old_text` to `new_text` into the buffer of `path`. Return whether that succeeded."""
        from agent_ls.edits.merge import try_merge_texts

        for _ in range(_MAX_BUFFER_MERGE_ATTEMPTS):
            current = self._files.read_content(path)
            if current is None or not current.in_buffer:
                return False
            merged_text = try_merge_texts(old_text, new_text, decode_content(current))
            if merged_text is None:
                return False
            try:
                if merged_text != decode_content(current):
                    await self._edit_buffer(Change(path, current, replace_content_text(current, merged_text)))
                return True
            except ConcurrentModificationError:
                continue
            except CommitError:
                break
        return False

    async def _revert_buffer_edit(self, change: Change) -> bool:
        """Revert `change` in its buffer, and return whether that succeeded."""
        assert change.before and change.after
        return await self.merge_into_buffer(change.path, decode_content(change.after), decode_content(change.before))

    def roll_back(self, change_set_id: int) -> None:
        """Revert a pending change set on disk, preserving what other processes have written since, and delete it.

        If a write fails, it raises `CommitError` and the set stays pending.
        """
        rollback_changes = []
        for record in self._checkpoints.get_change_set_records(change_set_id):
            if record.in_buffer:
                continue
            change = self.load_change(record)
            with contextlib.suppress(OSError):
                disk.get_temporary_path(change.path).unlink()
            current = self._read_current_content(change)
            target = _compute_rollback_content(change, current)
            if target or current:
                rollback_changes.append(Change(change.path, current, target))
        try:
            _write_changes(rollback_changes)
        except OSError as error:
            raise CommitError(
                f"An unfinished change is only partly rolled back. {self._format_write_error(error)}. "
                "Fix that, and the next agent-ls command here finishes the rollback."
            ) from error
        self._checkpoints.delete_change_set(change_set_id)

    def close(self) -> None:
        """Delete and release the editor lock, if it was acquired."""
        if self._editor_lock:
            self._editor_lock.path.unlink(missing_ok=True)
            self._editor_lock.release()


def create_editor_lock(database: Database, editor_id: str) -> FileLock:
    """Return the lock that the process serving `editor_id` holds from its first buffer change until it exits."""
    return database.create_lock(f"editor-{editor_id.partition(' ')[0]}")


def hash_file(path: Path) -> bytes | None:
    """Return the blob hash of `path` on disk, or None if it does not exist."""
    content = disk.read_content(path)
    return hash_blob(content.data) if content else None


def _write_changes(changes: Sequence[Change]) -> None:
    """Apply `changes` to disk: deletions bottom-up, then writes top-down, so that a directory can replace a file."""
    changes_by_depth = sorted(changes, key=lambda change: len(change.path.parts))
    # A read-only directory that is itself part of the change stays writable until its entries are written.
    for change in changes_by_depth:
        if change.before and change.before.is_directory:
            with contextlib.suppress(OSError):
                disk.set_directory_mode(change.path, _make_directory_writable(change.before).mode)
    for change in reversed(changes_by_depth):
        if not change.after:
            with _set_error_filename(change.path):
                disk.remove_path(change.path)
    for change in changes_by_depth:
        if change.after and change.after != change.before:
            with _set_error_filename(change.path):
                disk.write_content(change.path, _make_directory_writable(change.after))
    for change in reversed(changes_by_depth):
        if (final_content := change.after or change.before) and final_content.is_directory:
            disk.set_directory_mode(change.path, final_content.mode)


def _make_directory_writable(content: FileContent) -> FileContent:
    """Return `content` with all owner permissions if it is a directory, else unchanged."""
    return FileContent(b"", content.mode | stat.S_IRWXU) if content.is_directory else content


@contextlib.contextmanager
def _set_error_filename(path: Path) -> Iterator[None]:
    """Re-raise an `OSError` with `path` as its filename, which would otherwise be the temporary file or None."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from error


def _compute_rollback_content(change: Change, current: FileContent | None) -> FileContent | None:
    """Return the content that rolls back `change`, which may be partly applied, when the disk contains `current`.

    Later edits by another process are merged. If they conflict, the result is `current`.
    """
    from agent_ls.edits.merge import try_merge_texts

    before = change.before
    after = change.after
    if current in (before, after):
        return before
    if current is None:  # The commit may have stopped between deleting one type of entry and creating the other.
        return before if before and after and before.is_directory != after.is_directory else None
    if current.is_directory and any(content and content.is_directory for content in (before, after)):
        return before
    if not (before and after and before.is_file and after.is_file and current.is_file):
        return current
    if after.data.startswith(current.data) or before.data.startswith(current.data):  # An interrupted in-place write.
        return before
    try:
        merged_text = try_merge_texts(decode_content(after), decode_content(before), decode_content(current))
    except EditError:
        return current
    return current if merged_text is None else replace_content_text(current, merged_text)
