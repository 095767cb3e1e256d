"""The life cycle of a turn. However the turn ends, it emits one `TurnEnded` and leaves a valid conversation."""

import asyncio
import contextlib
import dataclasses
import os
from collections.abc import Awaitable, Callable

import msgspec

from agent_ls.cancellation import wait_deferring_cancellation
from agent_ls.engine.conversation.message_queue import MessageQueue
from agent_ls.engine.model_pool import ModelPool
from agent_ls.engine.session_history import SessionHistory
from agent_ls.engine.tool_environment import ToolEnvironment
from agent_ls.engine.turn import Turn
from agent_ls.engine.turn_state import TurnState
from agent_ls.engine.verification.settings import VerificationSettings
from agent_ls.errors import AgentError
from agent_ls.events import Failure, Notice, ReviewChanged, TurnEnded, TurnStarted
from agent_ls.frontend import Frontend, TurnResult
from agent_ls.providers.base import BudgetExceededError
from agent_ls.text import to_valid_unicode

INTERNAL_ERROR_PREFIX = "agent-ls hit a bug"

TurnWork = Callable[[Turn], Awaitable[TurnEnded]]
"""What a turn does, such as answering a prompt or running a workflow. It returns the result without emitting it."""


class TurnRunner:
    """Runs the turns of one session, one at a time."""

    def __init__(
        self,
        environment: ToolEnvironment,
        history: SessionHistory,
        models: ModelPool,
        verification: VerificationSettings,
        frontend: Frontend,
    ) -> None:
        self._environment = environment
        self._history = history
        self._models = models
        self._verification = verification
        self._frontend = frontend
        self._task: asyncio.Task[TurnEnded] | None = None
        self.turn: Turn | None = None
        """The running turn."""
        self.message_queue = MessageQueue(frontend.emit)

    async def run_turn(
        self,
        prompt: str,
        work: TurnWork,
        *,
        reopen: bool = False,
        accepts_messages: bool = False,
        needs_model: bool = True,
    ) -> TurnResult:
        """Run `work` as one turn, recorded under `prompt`.

        Raises `AgentError`, with nothing stored, only if the turn cannot start. Any later failure is in the result.
        With `reopen` the work continues the last turn, so that one undo reverts both. With `accepts_messages` the user
        can add messages while it runs. With `needs_model` it does not start unless a model is available.
        """
        prompt = to_valid_unicode(prompt)
        with self._history.lock():
            turn, number = await self._start_turn(prompt, reopen=reopen, needs_model=needs_model)
            self.turn = turn
            self.message_queue.is_open = accepts_messages
            self._task = task = asyncio.create_task(self._execute_turn(turn, work))
            try:
                self._frontend.emit(TurnStarted(number, prompt))
                return await self._wait_for_result(turn, task)
            finally:
                task.cancel()
                self._task = None
                self.turn = None

    def cancel(self) -> bool:
        """Cancel the running turn, which then ends as `cancelled`. Return False if there is none."""
        return self._task is not None and (self._task.cancelling() > 0 or self._task.cancel())

    def notify_model(self, note: str) -> None:
        """Append `note` to the conversation: at the next step if a turn is running, otherwise now."""
        if self.turn:
            self.message_queue.notes.append(note)
            return
        conversation = self._history.conversation
        conversation.repair()
        if conversation.epoch:
            conversation.append_note(note)

    async def _start_turn(self, prompt: str, *, reopen: bool, needs_model: bool) -> tuple[Turn, int]:
        """Load all that can fail with a usage error, then store the turn. Return it with its number."""
        environment = self._environment
        history = self._history
        history.conversation.repair()
        environment.reload_secrets()
        tools = environment.create_tool_registry(can_ask_user=self._frontend.ask is not None)
        await self._models.close_outdated_models()
        model = await self._models.open_main_model(history.conversation.model_id) if needs_model else None
        turn_id, number = history.start_turn(prompt, reopen=reopen)
        state = TurnState(turn_id, environment, history, self._frontend)
        turn = Turn(
            prompt, state, model, tools, environment, history, self._models, self.message_queue, self._verification
        )
        return turn, number

    async def _execute_turn(self, turn: Turn, work: TurnWork) -> TurnEnded:
        """Run `work` and the `before_turn_end` hooks within the timeout. Convert any exception into a result."""
        state = turn.state
        try:
            async with state.timeout:
                ended = await work(turn)
                self.message_queue.is_open = False
                return await turn.hooks.before_turn_end(ended)
        except TimeoutError:
            seconds = self._environment.config.settings.timeout
            message = f"Stopped after {seconds:g} seconds. Continue the session, or raise --timeout."
            return TurnEnded("limit", state.latest_text, Failure("timeout", message))
        except BudgetExceededError as error:
            return TurnEnded("limit", state.latest_text, Failure("max_cost", str(error)))
        except AgentError as error:
            ended = TurnEnded("failed", state.latest_text, Failure.from_error(error))
            return await turn.missing_approvals.before_turn_end(ended)  # The missing approval may be the cause.
        except Exception as error:  # Even after a bug, the frontend needs its last event and each call its result.
            return TurnEnded("failed", state.latest_text, self._build_failure(error))

    def _build_failure(self, error: Exception) -> Failure:
        """Return the message of an `AgentError`, or a bug report for any other exception."""
        if isinstance(error, AgentError):
            return Failure.from_error(error)
        return Failure("internal", self._environment.redact_secrets(_describe_internal_error(error)))

    async def _wait_for_result(self, turn: Turn, task: asyncio.Task[TurnEnded]) -> TurnResult:
        """Wait for `task` and finalize `turn`. If the caller is cancelled, finalize the turn before re-raising."""
        cancellation = await wait_deferring_cancellation(task, on_cancel=self.cancel)
        self.turn = None
        self.message_queue.close()
        ended = TurnEnded("cancelled", turn.state.latest_text) if task.cancelled() else task.result()
        ended, changed_files = self._finalize_turn(turn, ended)
        self._frontend.emit(ended)
        if cancellation:
            raise cancellation
        with contextlib.suppress(AgentError, OSError):  # Pruning is tried again after the next turn.
            await self._environment.workspace.prune_checkpoints(self._environment.config.settings.checkpoints)
        usage = turn.state.usage.total
        return TurnResult(ended.text, ended.reason, changed_files, usage, ended.error, ended.verification)

    def _finalize_turn(self, turn: Turn, ended: TurnEnded) -> tuple[TurnEnded, list[str]]:
        """Complete the conversation and store the outcome. Return `ended` with its verification, and changed files."""
        files = self._environment.workspace.files
        changed_files: list[str] = []
        cause = "The user cancelled the turn" if ended.reason == "cancelled" else "The turn ended"
        try:
            turn.hooks.after_turn()
        except Exception as error:
            ended = TurnEnded("failed", ended.text, self._build_failure(error))
        try:
            self._history.conversation.fail_pending_calls(
                f"{cause} before this call finished. It may have had an effect."
            )
            while self.message_queue.notes:
                self.notify_model(self.message_queue.notes.pop(0))
            changed_files = turn.state.list_changed_files()
            verification = turn.verifier.get_final_verification()
            if verification:
                ended = dataclasses.replace(ended, verification=verification.to_json())
            stored_verification = verification and verification.strip_output()
            outcome = {"reason": ended.reason, "error": ended.error, "verification": stored_verification}
            self._history.store.end_turn(turn.id, msgspec.to_builtins(outcome))
            if changed_files:
                self._frontend.emit(ReviewChanged(tuple(changed_files)))
            if unsaved_paths := files.list_unsaved_edits():
                self._frontend.emit(
                    Notice(f"Unsaved in the editor: {', '.join(map(files.get_display_path, unsaved_paths))}.")
                )
        except AgentError as error:
            ended = TurnEnded("failed", ended.text, Failure.from_error(error))
        return ended, changed_files


def _describe_internal_error(error: Exception) -> str:
    """Return a message for the user that names the type and the source line of the unexpected `error`."""
    import traceback

    frame = traceback.extract_tb(error.__traceback__)[-1]
    location = f"{os.path.basename(frame.filename)}:{frame.lineno}"
    return to_valid_unicode(
        f"{INTERNAL_ERROR_PREFIX} ({type(error).__name__} at {location}: {error}). "
        "The session is saved; please report it."
    )
