"""Wraps a shell command: puts the agent's unsaved edits on disk before it, and checkpoints its changes after it."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from agent_ls.cancellation import run_uninterrupted
from agent_ls.edits.errors import EditError
from agent_ls.store.checkpoints import ChangeRecord, CheckpointStore, Version, list_changed_files
from agent_ls.store.database import Database
from agent_ls.text import to_valid_unicode
from agent_ls.workspace import disk
from agent_ls.workspace.changes.buffer_flush import BufferFlushJournal
from agent_ls.workspace.changes.commit import Committer
from agent_ls.workspace.disk import FileContent
from agent_ls.workspace.files import WorkspaceFiles, create_buffer_content, decode_content

if TYPE_CHECKING:
    from agent_ls.workspace.snapshot.baseline import Baseline

RUNNING_TURN_KEY = "running"
"""The `meta` key whose value is the turn id while a writing command runs. It stays set after a crash."""

_IGNORED_FILES_NOTE = "files that git ignores, if a command changed any"
_MAX_REPORTED_UNTRACKED_PATHS = 10


class CommandScope:
    """The state of one command's context, shared with the code that runs the command."""

    def __init__(self, call_id: str | None = None) -> None:
        self.call_id = call_id
        """The tool call under which the changes are recorded when the scope ends."""
        self.notes: list[str] = []
        """Messages for the model about differences between the buffers and the disk."""


class CommandRecorder:
    """Synchronizes buffers with the disk around commands, and records the changes of writing commands."""

    def __init__(
        self,
        files: WorkspaceFiles,
        database: Database,
        checkpoints: CheckpointStore,
        committer: Committer,
        flush_journal: BufferFlushJournal,
        *,
        get_baseline: Callable[[], Baseline],
        wait_for_baseline: Callable[[], Awaitable[object]],
        hold_lock: Callable[[], contextlib.AbstractAsyncContextManager[None]],
        save_buffers: Callable[[Iterable[Path]], Awaitable[None]],
        emit_files_changed: Callable[[Sequence[str]], None],
    ) -> None:
        """`get_baseline` creates the baseline on first use, and `hold_lock` holds the workspace lock."""
        self._files = files
        self._database = database
        self._checkpoints = checkpoints
        self._committer = committer
        self._flush_journal = flush_journal
        self._get_baseline = get_baseline
        self._wait_for_baseline = wait_for_baseline
        self._hold_lock = hold_lock
        self._save_buffers = save_buffers
        self._emit_files_changed = emit_files_changed
        self._saved_during_flush: dict[Path, str] | None = None
        """The text of each buffer that the user has saved during the active flush. None if no flush is active."""
        self._closed_during_flush: set[Path] = set()
        self._flushed_since_save: set[Path] = set()
        self._reader_count = 0
        self._reader_lock = asyncio.Lock()
        self._shared_flush = contextlib.AsyncExitStack()
        self._shared_scope = CommandScope()

    def handle_buffer_saved(self, path: Path) -> None:
        """Record a save during a flush, so that it is neither overwritten nor attributed to the command."""
        self._flushed_since_save.discard(path)
        if self._saved_during_flush is not None and (text := self._files.get_buffer_text(path)) is not None:
            self._saved_during_flush[path] = text

    def handle_buffer_closed(self, path: Path) -> None:
        """Update the mtime of a file whose flushed text was discarded, so that build tools rebuild from it."""
        if self._saved_during_flush is not None:
            # Deferred, because the journal would treat a new mtime as an outside write and not restore the file.
            self._closed_during_flush.add(path)
        elif path in self._flushed_since_save:
            self._flushed_since_save.remove(path)
            with contextlib.suppress(OSError):
                os.utime(path)

    @contextlib.asynccontextmanager
    async def wrap_read_only_command(self) -> AsyncIterator[CommandScope]:
        """Keep the agent's unsaved edits on disk during the block.

        Read-only commands may overlap. The first one flushes the buffers, and the last one restores the files.
        """
        scope = CommandScope()
        if self._files.editor is None:
            yield scope
            return
        async with self._reader_lock:
            if not self._reader_count:
                self._shared_scope = CommandScope()
                await self._save_edits_if_supported()
                if await self._list_unsaved_edits():
                    async with contextlib.AsyncExitStack() as stack:
                        await stack.enter_async_context(self._hold_lock())
                        await stack.enter_async_context(self._flush_buffers(self._shared_scope))
                        self._shared_flush = stack.pop_all()
            self._reader_count += 1
        try:
            scope.notes += self._shared_scope.notes + await self._describe_dirty_buffers(self._files.edited_buffers)
            yield scope
        finally:
            await run_uninterrupted(self._end_read_only_command())

    async def _end_read_only_command(self) -> None:
        async with self._reader_lock:
            self._reader_count -= 1
            if not self._reader_count:
                await self._shared_flush.aclose()

    @contextlib.asynccontextmanager
    async def wrap_writing_command(self, turn_id: int, call_id: str | None) -> AsyncIterator[CommandScope]:
        """Hold the workspace lock and keep unsaved edits on disk during the block, then checkpoint its changes."""
        scope = CommandScope(call_id)
        await self._wait_for_baseline()
        async with self._hold_lock():
            await self._save_edits_if_supported()
            scope.notes += await self._describe_dirty_buffers(self._files.edited_buffers)
            async with self._flush_buffers(scope) as flushed_contents:
                clean_texts: dict[Path, str] = {}
                if self._files.editor:
                    clean_texts = await asyncio.to_thread(self._get_clean_buffer_texts, flushed_contents)
                try:
                    await run_uninterrupted(asyncio.to_thread(self._start_recording, turn_id))
                    yield scope
                finally:
                    changed_paths = await run_uninterrupted(
                        asyncio.to_thread(self._finish_recording, turn_id, scope.call_id, clean_texts)
                    )
                    self._emit_files_changed(changed_paths)

    async def prepare_background_job(self, turn_id: int) -> list[str]:
        """Note that the job's writes are untracked, save the agent's edits if possible, and return model notes."""
        self._checkpoints.add_untracked_note(turn_id, "what background jobs wrote")
        await self._save_edits_if_supported()
        return await self._describe_dirty_buffers(set())

    async def _save_edits_if_supported(self) -> None:
        if self._files.editor and self._files.editor.can_save:
            await self._save_buffers(await self._list_unsaved_edits())

    async def _list_unsaved_edits(self) -> list[Path]:
        return await asyncio.to_thread(self._files.list_unsaved_edits) if self._files.edited_buffers else []

    async def _describe_dirty_buffers(self, flushed_paths: set[Path]) -> list[str]:
        """Return a note for the model that lists the workspace's dirty buffers other than `flushed_paths`, if any."""

        def list_dirty_paths() -> list[Path]:
            open_paths = (path for path in self._files.get_buffer_texts() if path.is_relative_to(self._files.root))
            return sorted(path for path in open_paths if path not in flushed_paths and self._files.is_dirty(path))

        if self._files.editor and (dirty_paths := await asyncio.to_thread(list_dirty_paths)):
            display_paths = ", ".join(map(self._files.get_display_path, dirty_paths))
            return [f"The command sees the saved version of {display_paths}, not the editor's unsaved text."]
        return []

    @contextlib.asynccontextmanager
    async def _flush_buffers(self, scope: CommandScope) -> AsyncIterator[dict[Path, FileContent]]:
        """Write the dirty buffers that the agent has edited to disk during the block, and yield their contents."""
        flushed_contents: dict[Path, FileContent] = {}
        if self._files.editor is None:
            yield flushed_contents
            return
        self._saved_during_flush = {}
        try:
            flushed_contents |= await run_uninterrupted(
                asyncio.to_thread(lambda: self._flush_journal.flush_buffers(self._files.list_unsaved_edits()))
            )
            self._flushed_since_save.update(flushed_contents)
            yield flushed_contents
        finally:
            await run_uninterrupted(self._end_flush(flushed_contents, scope))

    async def _end_flush(self, flushed_contents: dict[Path, FileContent], scope: CommandScope) -> None:
        """Restore the flushed files. For those that the command modified, merge the change into the buffer instead."""
        try:
            modified_paths = await asyncio.to_thread(self._flush_journal.restore_files, self._saved_during_flush or ())
        finally:
            self._saved_during_flush = None
        closed_paths = self._closed_during_flush
        self._closed_during_flush = set()
        for path in closed_paths:
            self.handle_buffer_closed(path)
        for path, content in flushed_contents.items():
            if path in modified_paths and path not in closed_paths and not await self._merge_disk_change(path, content):
                scope.notes.append(
                    f"The command changed {self._files.get_display_path(path)} on disk; "
                    "the editor still has its own text."
                )

    async def _merge_disk_change(self, path: Path, flushed_content: FileContent) -> bool:
        """Merge the change to `path` on disk since the flush into its buffer, and return whether that succeeded."""
        try:
            disk_content = disk.read_content(path)
            if disk_content is None or not disk_content.is_file:
                return False
            return await self._committer.merge_into_buffer(
                path, decode_content(flushed_content), decode_content(disk_content)
            )
        except EditError, disk.FileAccessError:
            return False

    def _get_clean_buffer_texts(self, flushed_contents: dict[Path, FileContent]) -> dict[Path, str]:
        """Return the text of each buffer that matches the disk without having been flushed."""
        return {
            path: text
            for path, text in self._files.get_buffer_texts().items()
            if path not in flushed_contents and not self._files.is_dirty(path)
        }

    def _start_recording(self, turn_id: int) -> None:
        """Refresh the baseline, and store `turn_id` so that crash recovery can detect an unrecorded command."""
        self._get_baseline().refresh(start_recording=True)
        with self._database.transaction(durable=True):
            self._database.set_meta(RUNNING_TURN_KEY, turn_id)

    def _finish_recording(self, turn_id: int, call_id: str | None, clean_texts: dict[Path, str]) -> list[str]:
        """Checkpoint the command's changes, and return the display paths of the changed files.

        `clean_texts` are the buffers that were clean before the command. Those whose files changed become outdated.
        """
        baseline = self._get_baseline()
        command_changes = baseline.finish_recording()
        with self._database.transaction():
            records = [
                command_record
                for record in command_changes.records
                if (command_record := self._exclude_user_save(record))
            ]
            if records:
                self._checkpoints.add_change_set(turn_id, records, pending=False, call_id=call_id)
            note = (
                f"what commands changed, because {baseline.untracked_reason}"
                if baseline.untracked_reason
                else _IGNORED_FILES_NOTE
            )
            self._checkpoints.add_untracked_note(turn_id, note)
            for untracked_path in sorted(command_changes.untracked_paths)[:_MAX_REPORTED_UNTRACKED_PATHS]:
                note = f"{to_valid_unicode(untracked_path)} (ignored, too large, unreadable or moved in)"
                self._checkpoints.add_untracked_note(turn_id, note)
            self._database.set_meta(RUNNING_TURN_KEY, None)
        for path, text in clean_texts.items():
            if self._files.get_buffer_text(path) == text and self._files.is_dirty(path):
                self._files.mark_buffer_outdated(path, text)
        return list_changed_files(records)

    def _exclude_user_save(self, record: ChangeRecord) -> ChangeRecord | None:
        """Return `record` without what the user saved while the command ran, or None if no change remains."""
        from agent_ls.edits.buffer import is_same_text

        path = self._files.root / record.path
        saved_text = (self._saved_during_flush or {}).get(path)
        if saved_text is None or record.after is None:
            return record
        try:
            final_content = FileContent(self._database.read_blob(record.after.blob), record.after.mode)
            if is_same_text(decode_content(final_content), saved_text):
                return None
            saved_content = self._files.convert_to_disk_content(
                path, create_buffer_content(saved_text, record.after.mode)
            )
        except EditError:
            return None
        return record._replace(before=Version(self._database.put_blob(saved_content.data), saved_content.mode))
