"""The facade for the layers above: the workspace lock, the single commit path, and crash recovery."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from agent_ls.cancellation import run_uninterrupted
from agent_ls.config.paths import get_workspace_state_directory
from agent_ls.config.settings import RetentionSettings
from agent_ls.events import EventSink, FilesChanged, Notice
from agent_ls.store import retention
from agent_ls.store.checkpoints import CheckpointStore
from agent_ls.store.database import Database
from agent_ls.text import to_valid_unicode
from agent_ls.workspace.changes.buffer_flush import BufferFlushJournal
from agent_ls.workspace.changes.commit import Committer, ConcurrentModificationError
from agent_ls.workspace.editor import Editor
from agent_ls.workspace.files import Change, WorkspaceFiles
from agent_ls.workspace.snapshot.command_recorder import RUNNING_TURN_KEY, CommandRecorder, CommandScope

if TYPE_CHECKING:
    from agent_ls.workspace.snapshot.baseline import Baseline
    from agent_ls.workspace.snapshot.coverage import IndexSearchResult

_MAX_COMMIT_ATTEMPTS = 5
_LOCK_POLL_INTERVAL_SECONDS = 0.02
_SCAN_NOTICE_DELAY_SECONDS = 1


class Workspace:
    """The files under `root`, with the editor's buffers and the database that stores their checkpoints."""

    def __init__(self, root: Path, editor: Editor | None, emit: EventSink) -> None:
        self.root = root
        self._emit = emit
        self.change_count = 0
        """The number of `FilesChanged` events so far."""
        self.files = WorkspaceFiles(root, editor)
        self.database = Database(get_workspace_state_directory(root))
        if self.database.get_meta("root") is None:
            self.database.set_meta("root", to_valid_unicode(str(root)))
        self.checkpoints = CheckpointStore(self.database)
        self.committer = Committer(self.files, self.database, self.checkpoints, emit)
        self._flush_journal = BufferFlushJournal(self.files, self.database)
        self._command_recorder = CommandRecorder(
            self.files,
            self.database,
            self.checkpoints,
            self.committer,
            self._flush_journal,
            get_baseline=lambda: self.baseline,
            wait_for_baseline=self.get_untracked_reason,
            hold_lock=self.hold_lock,
            save_buffers=self.save_buffers,
            emit_files_changed=self.emit_files_changed,
        )
        self._initial_scan: asyncio.Future[None] | None = None
        self._has_reported_untracked_reason = False

    @cached_property
    def baseline(self) -> Baseline:
        """The stored copy of the tracked files. It is created on first use, since reads and edits do not need it."""
        from agent_ls.workspace.snapshot.baseline import Baseline

        return Baseline(self.root, self.database)

    @contextlib.asynccontextmanager
    async def hold_lock(self) -> AsyncIterator[None]:
        """Wait for the cross-process workspace lock, run crash recovery, and hold the lock during the block.

        Every commit, writing command, buffer flush and undo holds this lock. It is not reentrant.
        """
        lock = self.database.create_lock("workspace")
        if not lock.acquire():
            self._emit(Notice("Waiting for another agent-ls task in this workspace to finish its change."))
            while not lock.acquire():
                await asyncio.sleep(_LOCK_POLL_INTERVAL_SECONDS)
        try:
            self._recover_interrupted_operations()
            yield
        finally:
            lock.release()

    def recover_from_crash(self) -> None:
        """Run crash recovery, unless the workspace lock is held: the journals then belong to a live process."""
        lock = self.database.create_lock("workspace")
        if lock.acquire():
            try:
                self._recover_interrupted_operations()
            finally:
                lock.release()

    def _recover_interrupted_operations(self) -> None:
        """Roll back pending commits and buffer flushes, and note an unrecorded command. The lock must be held."""
        for change_set_id in self.checkpoints.list_pending_ids():
            self.committer.roll_back(change_set_id)
            self._emit(Notice("Rolled back a change that an earlier run left unfinished."))
        if self._flush_journal.has_entries():
            self._flush_journal.restore_files()
        if turn_id := self.database.get_meta(RUNNING_TURN_KEY):
            self.checkpoints.add_untracked_note(turn_id, "what a command changed while agent-ls was killed")
            self.database.set_meta(RUNNING_TURN_KEY, None)

    async def commit_changes(
        self,
        turn_id: int | None,
        plan_changes: Callable[[], Sequence[Change]],
        on_commit: Callable[[int], None] | None = None,
        *,
        input_paths: Sequence[str] = (),
        call_id: str | None = None,
    ) -> Sequence[Change]:
        """Commit the result of `plan_changes` atomically, and return it. `turn_id` is None for an undo or redo.

        `plan_changes` is called again if the user modifies one of the files concurrently. `input_paths` lists all
        files that it reads, if they are known. `on_commit` receives the change set's id in the final transaction.
        """
        async with self.hold_lock():
            for attempt in range(1, _MAX_COMMIT_ATTEMPTS + 1):
                changes = await self.files.run_file_operation(input_paths, plan_changes)
                try:
                    await run_uninterrupted(self._commit_and_emit(turn_id, call_id, changes, on_commit))
                    break
                except ConcurrentModificationError:
                    if attempt == _MAX_COMMIT_ATTEMPTS:
                        raise
        return changes

    async def _commit_and_emit(
        self,
        turn_id: int | None,
        call_id: str | None,
        changes: Sequence[Change],
        on_commit: Callable[[int], None] | None,
    ) -> None:
        """Commit `changes`, handle the buffers that a `PolledEditor` saved as a result, and emit `FilesChanged`."""
        if not changes and not on_commit:
            return
        await self.committer.commit(turn_id, call_id, changes, on_commit)
        for change in changes:
            if self.files.polled_editor and change.in_buffer and not self.files.is_dirty(change.path):
                if turn_id is not None:
                    self.committer.record_formatting(turn_id, call_id, change)
                self.handle_buffer_saved(change.path)
        self.emit_files_changed(self.list_display_paths(changes))

    def list_display_paths(self, changes: Iterable[Change]) -> list[str]:
        """Return the sorted display paths of `changes`, without directories."""
        return sorted({self.files.get_display_path(change.path) for change in changes if not change.is_directory})

    def emit_files_changed(self, display_paths: Sequence[str]) -> None:
        """Emit `FilesChanged` and increment `change_count`, unless `display_paths` is empty."""
        if display_paths:
            self.change_count += 1
            self._emit(FilesChanged(tuple(display_paths)))

    async def save_buffers(self, paths: Iterable[Path]) -> None:
        """Ask the editor, which must support saving, to save the buffers of `paths`."""
        assert self.files.editor
        for path in paths:
            await self.files.editor.save_buffer(path)
            if not self.files.is_dirty(path):
                self.handle_buffer_saved(path)

    def handle_buffer_saved(self, path: Path) -> None:
        """Update the state of the buffer of `path` after the editor has saved it."""
        self._command_recorder.handle_buffer_saved(path)
        self._clear_buffer_state(path)

    def handle_buffer_closed(self, path: Path) -> None:
        """Update the state of the buffer of `path` after the editor has closed it."""
        self._command_recorder.handle_buffer_closed(path)
        self._clear_buffer_state(path)

    def _clear_buffer_state(self, path: Path) -> None:
        if path in self.files.edited_buffers and self.committer.editor_id:
            self.checkpoints.clear_editor_id(self.committer.editor_id, self.files.get_display_path(path))
        self.files.clear_buffer_state(path)

    def command(
        self, turn: int, *, writes: bool, call_id: str | None = None
    ) -> contextlib.AbstractAsyncContextManager[CommandScope]:
        """Return the context in which to run one foreground command. Its processes must exit within the block.

        During the block, the agent's unsaved edits are on disk. If `writes` is true, the block holds the workspace
        lock, and its file changes are checkpointed under the turn id `turn` and `call_id`.
        """
        if writes:
            return self._command_recorder.wrap_writing_command(turn, call_id)
        return self._command_recorder.wrap_read_only_command()

    async def prepare_background_job(self, turn_id: int) -> list[str]:
        """Prepare for a background job, whose writes are not checkpointed, and return notes for the model."""
        return await self._command_recorder.prepare_background_job(turn_id)

    def start_baseline_scan(self) -> None:
        """Start the initial baseline scan in a thread, so that it can run while an approval is pending."""
        if self._initial_scan is None:
            self._initial_scan = asyncio.get_running_loop().run_in_executor(None, self.baseline.refresh)

    async def get_untracked_reason(self) -> str | None:
        """Wait for the initial scan, and return why commands' changes cannot be undone here, or None if they can.

        The first time there is a reason, it is also emitted as a warning. The next call retries a failed scan.
        """
        self.start_baseline_scan()
        scan = self._initial_scan
        assert scan
        if not scan.done():
            await asyncio.wait([scan], timeout=_SCAN_NOTICE_DELAY_SECONDS)
        if not scan.done():
            self._emit(Notice("Reading the workspace once, so that what commands change can be undone."))
            await asyncio.wait([scan])
        if scan.exception():
            self._initial_scan = None
            scan.result()
        reason = self.baseline.untracked_reason
        if reason and not self._has_reported_untracked_reason:
            self._has_reported_untracked_reason = True
            self._emit(Notice(f"Undo covers edits here, but not what commands change, because {reason}.", "warning"))
        return reason

    async def find_indexed_paths(self, predicate: Callable[[str], bool]) -> IndexSearchResult | None:
        """Return the indexed paths whose last component satisfies `predicate`, or None if there is no index."""
        return await asyncio.to_thread(self.baseline.find_paths, predicate)

    async def prune_checkpoints(self, limits: RetentionSettings, *, force: bool = False) -> None:
        """Apply `limits` here and in inactive workspaces, if pruning is due or `force` is true.

        Nothing is pruned while another task holds the workspace lock.
        """
        lock = self.database.create_lock("workspace")
        if (force or retention.is_pruning_due(self.database, limits)) and lock.acquire():
            try:
                await run_uninterrupted(asyncio.to_thread(retention.prune_checkpoints, self.database, limits))
            finally:
                lock.release()
            await run_uninterrupted(asyncio.to_thread(retention.prune_inactive_workspaces, self.database, limits))

    def close(self) -> None:
        if "baseline" in vars(self):  # Accessing the cached property would create it.
            self.baseline.close()
        self.committer.close()
        self.database.close()
