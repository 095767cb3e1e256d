"""Keeps a project's unreviewed hunks up to date with the agent's changes and the user's edits."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path

from msgspec.structs import replace

from agent_ls.app.facade.workspace import Hunk
from agent_ls.errors import AgentError
from agent_ls.lsp.documents.store import TextChange

_DEBOUNCE_SECONDS = 0.2
_MAX_SHIFTS = 20
"""Each shift copies all of a file's hunks, so after this many, as in a replace-all, recomputing them is cheaper."""


class HunkTracker:
    """Recomputes hunks in the background, because that needs diffs. A keystroke only shifts the hunks below it."""

    def __init__(
        self, root: Path, compute_hunks: Callable[[], Awaitable[list[Hunk]]], on_change: Callable[[], None]
    ) -> None:
        self._root = root
        self._compute_hunks = compute_hunks
        self._on_change = on_change
        self.by_path: dict[Path, list[Hunk]] = {}
        self._watched_paths: set[Path] = set()
        """The files that have or once had hunks, which the editor's own undo and redo can restore."""
        self._needs_update = False
        self._was_edited_during_update = False
        self._shift_count = 0
        self._update_task: asyncio.Task[None] | None = None
        self._debounce_timer: asyncio.TimerHandle | None = None
        self._is_invalidated = False
        """Whether `by_path` may have the wrong hunks, and not only outdated positions."""

    def refresh_hunks(self, changed_paths: Iterable[str] = ()) -> None:
        """Start recomputing the hunks, and watch `changed_paths`, which are relative to the root."""
        self._watched_paths.update(self._root / path for path in changed_paths)
        self._is_invalidated = True
        self._start_update()

    async def wait_until_current(self, *, include_user_edits: bool = False) -> None:
        """Wait until `by_path` reflects the agent's changes, and the user's too if `include_user_edits` is true."""
        if include_user_edits and self._debounce_timer:
            self._start_update()
        if self._update_task and (include_user_edits or self._is_invalidated):
            await asyncio.wait([self._update_task])

    def handle_file_changed(self, path: Path, change: TextChange | None) -> None:
        """Shift the hunks of `path` and schedule an update.

        `change` is None if the file was opened, closed, or written by another program.
        """
        if path not in self._watched_paths:
            return
        if change and (hunks := self.by_path.get(path)) and (shift := _compute_line_shift(change)):
            self._shift_count += 1
            if self._shift_count > _MAX_SHIFTS:
                self.refresh_hunks()
                return
            self.by_path[path] = _shift_hunks(hunks, *shift)
        self._was_edited_during_update = True
        self._cancel_debounce_timer()
        self._debounce_timer = asyncio.get_running_loop().call_later(_DEBOUNCE_SECONDS, self._start_update)

    async def aclose(self) -> None:
        self._watched_paths.clear()
        self._needs_update = False
        self._cancel_debounce_timer()
        if self._update_task:  # Its thread reads the store, which is about to be closed.
            await asyncio.wait([self._update_task])

    def _cancel_debounce_timer(self) -> None:
        if self._debounce_timer:
            self._debounce_timer.cancel()
            self._debounce_timer = None

    def _start_update(self) -> None:
        self._cancel_debounce_timer()
        self._needs_update = True
        self._update_task = self._update_task or asyncio.create_task(self._update_until_current())

    async def _update_until_current(self) -> None:
        try:
            while self._needs_update:
                self._needs_update = False
                self._was_edited_during_update = False
                with contextlib.suppress(AgentError, OSError):  # The next request reports a broken store.
                    hunks = await self._compute_hunks()
                    if self._is_invalidated or not self._was_edited_during_update:
                        self._set_hunks(hunks)
        finally:
            self._update_task = None
            self._is_invalidated = False

    def _set_hunks(self, hunks: list[Hunk]) -> None:
        by_path = defaultdict(list)
        for hunk in hunks:
            by_path[self._root / hunk.path].append(hunk)
        self.by_path = dict(by_path)
        self._shift_count = 0
        self._watched_paths.update(by_path)
        self._on_change()


def overlaps_lines(hunk: Hunk, line_range: range) -> bool:
    """Return whether `hunk` overlaps `line_range`. A deletion has no lines, so it covers the two adjacent lines."""
    start, end = (hunk.start, hunk.end) if hunk.start < hunk.end else (hunk.start - 1, hunk.start + 1)
    return start < line_range.stop and line_range.start < end


def _compute_line_shift(change: TextChange) -> tuple[int, int] | None:
    """Return the first line that `change` moves and the distance in lines, or None if there is no known shift."""
    text_range, text = change
    if text_range is None:
        return None
    line_delta = text.count("\n") - (text_range.end.line - text_range.start.line)
    first_line = text_range.end.line + 1 if text_range.end.character else text_range.end.line
    return (first_line, line_delta) if line_delta else None


def _shift_hunks(hunks: list[Hunk], first_line: int, line_delta: int) -> list[Hunk]:
    return [
        replace(hunk, start=hunk.start + line_delta, end=hunk.end + line_delta)
        if hunk.start >= first_line and not hunk.whole_file
        else hunk
        for hunk in hunks
    ]
