"""Checkpoints the file changes that an external agent makes with its own tools."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

from agent_ls.cancellation import run_uninterrupted
from agent_ls.store.checkpoints import ChangeRecord, Version
from agent_ls.workspace import Workspace, disk
from agent_ls.workspace.disk import FileContent


class ChangeRecorder:
    """Records the changes of tool calls. Overlapping calls share one workspace scan, which ends with the last one."""

    def __init__(self, workspace: Workspace, turn_id: int) -> None:
        self._workspace = workspace
        self._turn_id = turn_id
        self._lock = asyncio.Lock()
        self._scan_stack = contextlib.AsyncExitStack()
        self._active_call_count = 0
        self._original_contents: dict[Path, FileContent | None] = {}
        """The content of each file that a call of the current scan names, from before the first such call."""
        self._record_count_before_scan = 0
        self.idle = asyncio.Event()
        """Set while no call is being recorded."""
        self.idle.set()

    @contextlib.asynccontextmanager
    async def record_call(self, call_id: str, paths: Sequence[Path] = ()) -> AsyncIterator[None]:
        """Record the changes made during the block. The scan skips git-ignored files, except those in `paths`."""
        async with self._lock:
            contents = await asyncio.to_thread(_read_contents, paths)
            if not self._active_call_count:
                scan = self._workspace.command(self._turn_id, writes=True)
                self._command_scope = await self._scan_stack.enter_async_context(scan)
                self._record_count_before_scan = len(self._workspace.checkpoints.get_turn_records(self._turn_id))
                self.idle.clear()
            self._original_contents = contents | self._original_contents
            self._active_call_count += 1
        try:
            yield
        finally:
            await run_uninterrupted(self._finish_call(call_id))

    async def _finish_call(self, call_id: str) -> None:
        """If no other call is active, end the scan and attribute its changes to `call_id`."""
        async with self._lock:
            self._active_call_count -= 1
            if self._active_call_count:
                return
            try:
                self._command_scope.call_id = call_id
                await self._scan_stack.aclose()
                self._workspace.emit_files_changed(await asyncio.to_thread(self._record_unscanned_changes, call_id))
            finally:
                self._original_contents = {}
                self.idle.set()

    def _record_unscanned_changes(self, call_id: str) -> list[str]:
        """Checkpoint the changed files in `_original_contents` that the scan did not record, and return their paths."""
        workspace = self._workspace
        scan_records = workspace.checkpoints.get_turn_records(self._turn_id)[self._record_count_before_scan :]
        scanned_paths = {record.path for record in scan_records}
        records = []
        with workspace.database.transaction(durable=True):
            for path, before in self._original_contents.items():
                display_path = workspace.files.get_display_path(path)
                if display_path not in scanned_paths and (after := disk.read_content(path)) != before:
                    records.append(ChangeRecord(display_path, self._store_content(before), self._store_content(after)))
            if records:
                workspace.checkpoints.add_change_set(self._turn_id, records, pending=False, call_id=call_id)
        return [record.path for record in records]

    def _store_content(self, content: FileContent | None) -> Version | None:
        return Version(self._workspace.database.put_blob(content.data), content.mode) if content else None


def _read_contents(paths: Sequence[Path]) -> dict[Path, FileContent | None]:
    """Return the content of each of `paths` by its resolved path."""
    return {path: disk.read_content(path) for path in map(Path.resolve, paths)}
