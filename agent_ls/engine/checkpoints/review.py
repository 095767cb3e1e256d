"""Review of a session's changes: the user keeps or reverts each hunk."""

import asyncio
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

from agent_ls.engine.checkpoints.restore import RestoreResult, build_reread_note, commit_restore
from agent_ls.engine.session_history import SessionHistory
from agent_ls.errors import AgentError
from agent_ls.events import EventSink, ReviewChanged
from agent_ls.store.checkpoints import ChangeRecord
from agent_ls.store.sessions import StoredTurn
from agent_ls.workspace import Workspace
from agent_ls.workspace.changes.revert import RevertPlanner
from agent_ls.workspace.changes.review import Hunk, HunkReviewer
from agent_ls.workspace.files import Change


class _OpenHunk(NamedTuple):
    hunk: Hunk
    record: ChangeRecord
    turn: StoredTurn


class ReviewManager:
    """The open hunks of one session. `lock` returns the context in which `keep_hunks` and `revert_hunks` run."""

    def __init__(
        self,
        workspace: Workspace,
        history: SessionHistory,
        emit: EventSink,
        notify_model: Callable[[str], None],
        lock: Callable[[], AbstractContextManager[None]],
    ) -> None:
        self._workspace = workspace
        self._checkpoints = workspace.checkpoints
        self._history = history
        self._emit = emit
        self._notify_model = notify_model
        self._lock = lock
        planner = RevertPlanner(workspace.files, workspace.committer, workspace.database, force=False)
        self._review = HunkReviewer(workspace.files, workspace.committer, planner)

    def list_hunks(self) -> list[Hunk]:
        """Return the hunks that the user has not kept, reverted or rewritten, by path and line."""
        return [item.hunk for item in self._find_open_hunks(None)]

    async def keep_hunks(self, hunk_ids: Sequence[str] | None = None) -> list[Hunk]:
        """Mark the given hunks, or all open ones, as reviewed, and return them."""
        with self._lock():
            selected = await asyncio.to_thread(self._select_hunks, None if hunk_ids is None else set(hunk_ids))
            self._checkpoints.mark_hunks_reviewed((item.turn.id, item.hunk.id) for item in selected)
            self._emit(ReviewChanged(tuple(sorted({item.hunk.path for item in selected}))))
            return [item.hunk for item in selected]

    async def revert_hunks(self, hunk_ids: Sequence[str] | None = None) -> RestoreResult:
        """Revert the given hunks, or all open ones. The newest go first: a revert can move or expose older ones."""
        requested_ids = None if hunk_ids is None else set(hunk_ids)
        all_changed: set[str] = set()
        all_unsaved: set[str] = set()
        with self._lock():
            turn_ids = {item.turn.id for item in await asyncio.to_thread(self._select_hunks, requested_ids)}
            for turn in reversed(self._history.list_turns()):
                if requested_ids is not None and turn.id not in turn_ids:
                    continue
                while await asyncio.to_thread(self._find_turn_hunks, turn, requested_ids):
                    changed, unsaved = await self._revert_newest_hunks(turn, requested_ids, reported_paths=all_changed)
                    all_changed.update(changed)
                    all_unsaved = all_unsaved.difference(changed).union(unsaved)
        return RestoreResult("Reverted", sorted(all_changed), sorted(all_unsaved))

    async def _revert_newest_hunks(
        self, turn: StoredTurn, hunk_ids: Collection[str] | None, *, reported_paths: set[str]
    ) -> tuple[list[str], list[str]]:
        """Revert, in each file, the open hunks of the last change in `turn` that has any. See `commit_restore`.

        The model is told about the files that are not in `reported_paths`.
        """
        selected: list[tuple[Hunk, ChangeRecord]] = []

        def plan_changes() -> list[Change]:
            open_hunks = self._find_turn_hunks(turn, hunk_ids)
            newest_records = {item.record.path: item.record for item in open_hunks}
            selected[:] = [(hunk, record) for hunk, record, _ in open_hunks if record is newest_records[record.path]]
            return self._review.plan_hunk_revert(selected, self._checkpoints.get_turn_records(turn.id))

        def finish_revert(change_set_id: int) -> None:
            self._checkpoints.mark_as_revert(change_set_id)
            self._checkpoints.mark_hunks_reviewed((turn.id, hunk.id) for hunk, _ in selected)
            if names := sorted({hunk.path for hunk, _ in selected} - reported_paths):
                self._notify_model(build_reread_note(f"The user reverted some of your changes to {', '.join(names)}"))

        return await commit_restore(self._workspace, turn.id, plan_changes, finish_revert, self._emit)

    def _select_hunks(self, hunk_ids: Collection[str] | None) -> list[_OpenHunk]:
        """Return the open hunks with `hunk_ids`, or all. Raise `AgentError` if one is missing or there is none."""
        selected = self._find_open_hunks(hunk_ids)
        if not selected or len(selected) < len(hunk_ids or ()):
            raise AgentError("That change is no longer open for review." if hunk_ids else "There is nothing to review.")
        return selected

    def _find_open_hunks(self, hunk_ids: Collection[str] | None) -> list[_OpenHunk]:
        open_hunks = [item for turn in self._history.list_turns() for item in self._find_turn_hunks(turn, hunk_ids)]
        return sorted(open_hunks, key=lambda item: (item.hunk.path, item.hunk.start))

    def _find_turn_hunks(self, turn: StoredTurn, hunk_ids: Collection[str] | None) -> list[_OpenHunk]:
        """Return the open hunks of `turn`, limited to `hunk_ids` unless that is None."""
        if not turn.in_files:
            return []
        reviewed_ids = self._checkpoints.get_reviewed_hunk_ids(turn.id)
        return [
            _OpenHunk(hunk, record, turn)
            for hunk, record in self._review.iter_hunks(turn.number, self._checkpoints.get_turn_records(turn.id))
            if hunk.id not in reviewed_ids and (hunk_ids is None or hunk.id in hunk_ids)
        ]
