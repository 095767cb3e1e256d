"""A session's turns as checkpoints: listing, diffs, undo, redo and restore."""

from collections.abc import Callable, Sequence
from typing import Literal

from msgspec import Struct

from agent_ls.engine.checkpoints.diffs import FileChange, list_file_changes, render_diff
from agent_ls.engine.checkpoints.restore import RestoreResult, build_reread_note, commit_restore
from agent_ls.engine.session_history import SessionHistory
from agent_ls.errors import AgentError, UsageError
from agent_ls.events import EventSink, HistoryChanged
from agent_ls.messages import Usage
from agent_ls.store.checkpoints import ChangeRecord, list_changed_files
from agent_ls.store.sessions import StoredTurn
from agent_ls.text import format_name_list, to_valid_unicode
from agent_ls.workspace import Workspace
from agent_ls.workspace.changes.revert import RevertPlanner, UndoConflictError
from agent_ls.workspace.changes.review import compute_net_changes

RestoreScope = Literal["both", "files", "conversation"]
CheckpointState = Literal["applied", "undone", "files undone", "conversation undone", "expired"]
_MAX_PROMPT_CHARACTERS = 60
_MAX_LISTED_FILES = 3


class Checkpoint(Struct, frozen=True):
    """One turn, as `agent-ls checkpoints` lists it."""

    turn: int
    prompt: str
    started: float
    state: CheckpointState
    files: list[str]
    not_covered: list[str]
    usage: Usage

    def __str__(self) -> str:
        prompt = " ".join(self.prompt.split())
        if len(prompt) > _MAX_PROMPT_CHARACTERS:
            prompt = f"{prompt[:_MAX_PROMPT_CHARACTERS]}…"
        files = format_name_list(self.files, _MAX_LISTED_FILES) or "no files"
        return f"{self.turn:>3}  {self.state:<8} {prompt}  [{files}]"


class CheckpointManager:
    """The checkpoints of one session. `undo`, `redo` and `restore` take the session lock.

    They raise `UndoConflictError` if the user has since edited the same lines, unless `force` is true.
    """

    def __init__(
        self, workspace: Workspace, history: SessionHistory, emit: EventSink, notify_model: Callable[[str], None]
    ) -> None:
        self._workspace = workspace
        self._checkpoints = workspace.checkpoints
        self._history = history
        self._store = history.store
        self._session_id = history.session_id
        self._emit = emit
        self._notify_model = notify_model

    def list_checkpoints(self) -> list[Checkpoint]:
        return [self._build_checkpoint(turn) for turn in self._history.list_turns()]

    def render_diff(self, turn_number: int | None = None) -> str:
        """Return the agent's changes in one turn, or in all turns that are not undone, as a unified diff."""
        return render_diff(self._workspace, self._load_applied_records(turn_number))

    def list_changes(self, turn_number: int | None = None, call_id: str | None = None) -> list[FileChange]:
        """Return the changes of the session, of one turn, or of the latest tool call with the id `call_id`."""
        if call_id is None:
            return list_file_changes(self._workspace, self._load_applied_records(turn_number))
        turns = self._history.list_turns()[::-1] if turn_number is None else [self._get_turn(turn_number)]
        records_by_turn = (self._checkpoints.get_call_records(turn.id, call_id) for turn in turns)
        return list_file_changes(self._workspace, next(filter(None, records_by_turn), []))

    async def undo(self, *, force: bool = False) -> RestoreResult:
        """Revert the files and the conversation of the last turn that is not undone."""
        with self._history.lock():
            turns = [turn for turn in self._history.list_turns() if turn.in_files or turn.in_conversation]
            if not turns:
                raise AgentError("There is nothing to undo.")
            return await self._revert_from(turns[-1], "both", f"Undid turn {turns[-1].number}", force=force)

    async def restore(self, turn_number: int, scope: RestoreScope = "both", *, force: bool = False) -> RestoreResult:
        """Return the files, the conversation or both to their state before the turn `turn_number`."""
        verb = "Restored" if scope == "both" else f"Restored the {scope}"
        with self._history.lock():
            turn = self._get_turn(turn_number)
            return await self._revert_from(turn, scope, f"{verb} to before turn {turn_number}", force=force)

    async def redo(self, *, force: bool = False) -> RestoreResult:
        """Reverse the last undo or restore."""
        with self._history.lock():
            rewind = self._checkpoints.get_last_rewind(self._session_id)
            if rewind is None:
                raise AgentError("There is nothing to redo.")
            records = self._checkpoints.get_change_set_records(rewind.change_set)
            planner = self._create_planner(force=force)

            def finish_redo(change_set_id: int) -> None:
                self._checkpoints.delete_change_set(rewind.change_set)
                self._store.set_turns_applied(rewind.files, rewind.conversation, applied=True)
                if rewind.head is None:
                    names = ", ".join(list_changed_files(records))
                    self._notify_model(build_reread_note(f"The user brought back earlier changes to {names}"))
                else:
                    self._store.set_head(self._session_id, rewind.head)
                # User edits that a forced redo overwrote become a redo entry of their own.
                new_records = self._checkpoints.get_change_set_records(change_set_id)
                if overwritten := [record for record in new_records if record.path in planner.overwritten_paths]:
                    saved_set_id = self._checkpoints.add_change_set(None, overwritten, pending=False)
                    self._checkpoints.push_rewind(self._session_id, None, [], [], True, saved_set_id)

            turn_ids = {*rewind.files, *rewind.conversation}
            numbers = [str(turn.number) for turn in self._history.list_turns() if turn.id in turn_ids]
            noun = "turns" if len(numbers) > 1 else "turn"
            summary = f"Redid {noun} {', '.join(numbers)}" if numbers else "Brought back your edits"
            return await self._revert_records(records, planner, finish_redo, summary, [])

    async def _revert_from(
        self, first_turn: StoredTurn, scope: RestoreScope, summary: str, *, force: bool
    ) -> RestoreResult:
        """Revert `first_turn` and all later turns within `scope`, and push an entry on the redo stack."""
        turns = [turn for turn in self._history.list_turns() if turn.number >= first_turn.number]
        file_turns = [turn for turn in turns if turn.in_files and scope != "conversation"]
        conversation_turns = [turn for turn in turns if turn.in_conversation and scope != "files"]
        if not (file_turns or conversation_turns):
            raise AgentError(f"Turn {first_turn.number} and all after it are already undone.")
        _reject_expired_turns(file_turns)
        file_turn_ids = [turn.id for turn in file_turns]
        conversation_turn_ids = [turn.id for turn in conversation_turns]
        # Without the records of hunk reverts, a reverted hunk would be mistaken for an edit by the user.
        records = self._checkpoints.get_records_for_turns(file_turn_ids, include_reverts=True)
        self._history.conversation.repair()
        head = self._history.get_head()

        def finish_revert(change_set_id: int) -> None:
            self._checkpoints.push_rewind(
                self._session_id, head, file_turn_ids, conversation_turn_ids, force, change_set_id
            )
            self._store.set_turns_applied(file_turn_ids, conversation_turn_ids, applied=False)
            self._store.set_head(self._session_id, conversation_turns[0].head_before if conversation_turns else head)
            if scope == "files":
                names = ", ".join(list_changed_files(records)) or "files"
                self._notify_model(build_reread_note(f"The user reverted your changes to {names}"))

        not_covered = list(
            dict.fromkeys(text for turn_id in file_turn_ids for text in self._checkpoints.list_untracked_notes(turn_id))
        )
        planner = self._create_planner(force=force)
        return await self._revert_records(records, planner, finish_revert, summary, not_covered)

    async def _revert_records(
        self,
        records: list[ChangeRecord],
        planner: RevertPlanner,
        finish: Callable[[int], None],
        summary: str,
        not_covered: list[str],
    ) -> RestoreResult:
        """Commit the reverse of `records`, calling `finish` inside the commit's transaction."""
        try:
            changed, unsaved = await commit_restore(
                self._workspace, None, lambda: planner.plan_revert(records), finish, self._emit
            )
        except UndoConflictError as conflict:
            fix = "" if planner.force else "With --force, your edits there are overwritten; redo then brings them back."
            raise UndoConflictError(to_valid_unicode(str(conflict)), fix=fix) from None
        self._emit(HistoryChanged())
        return RestoreResult(summary, changed, unsaved, not_covered)

    def _create_planner(self, *, force: bool) -> RevertPlanner:
        return RevertPlanner(self._workspace.files, self._workspace.committer, self._workspace.database, force=force)

    def _get_turn(self, turn_number: int) -> StoredTurn:
        turn = next((turn for turn in self._history.list_turns() if turn.number == turn_number), None)
        if turn is None:
            raise UsageError(f"This session has no turn {turn_number}.", fix="`checkpoints` lists its turns.")
        return turn

    def _load_applied_records(self, turn_number: int | None) -> list[ChangeRecord]:
        """Return the records of one turn, or of all turns whose file changes are not undone."""
        if turn_number is None:
            turns = [turn for turn in self._history.list_turns() if turn.in_files]
        else:
            turns = [self._get_turn(turn_number)]
            _reject_expired_turns(turns)
        return self._checkpoints.get_records_for_turns([turn.id for turn in turns], include_reverts=False)

    def _build_checkpoint(self, turn: StoredTurn) -> Checkpoint:
        file_names = list_changed_files(compute_net_changes(self._checkpoints.get_turn_records(turn.id)))
        return Checkpoint(
            turn=turn.number,
            prompt=turn.prompt,
            started=turn.started,
            state=_get_checkpoint_state(turn),
            files=[to_valid_unicode(name) for name in file_names],
            not_covered=self._checkpoints.list_untracked_notes(turn.id),
            usage=self._store.get_turn_usage(turn.id),
        )


def _get_checkpoint_state(turn: StoredTurn) -> CheckpointState:
    if turn.expired:
        return "expired"
    if turn.in_files:
        return "applied" if turn.in_conversation else "conversation undone"
    return "files undone" if turn.in_conversation else "undone"


def _reject_expired_turns(turns: Sequence[StoredTurn]) -> None:
    if numbers := [turn.number for turn in turns if turn.expired]:
        raise AgentError(
            f"The checkpoint of turn {numbers[-1]} has expired.", fix="`[checkpoints]` sets how long they are kept."
        )
