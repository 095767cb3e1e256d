"""Denies writes that fail the gates under `strict`, and only records which ones would fail under `shadow`."""

import asyncio
import hashlib
import os
from collections import Counter
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import override

import msgspec

from agent_ls.engine.agent_context import AgentContext
from agent_ls.engine.conversation.message_queue import MessageQueue
from agent_ls.engine.hooks import ResumeAgent, TurnHook
from agent_ls.engine.session_history import SessionHistory
from agent_ls.engine.tool_environment import ToolEnvironment
from agent_ls.engine.turn_state import TurnState
from agent_ls.engine.verification.classifier import UNCERTAIN, Classification, classify_request
from agent_ls.engine.verification.gate_rules import REASON_MESSAGES, GateInputs, GateStatus, evaluate_gates
from agent_ls.engine.verification.settings import VerificationSettings
from agent_ls.engine.verification.verifier import is_code_file
from agent_ls.events import Failure, ToolStarted, TurnEnded
from agent_ls.messages import AssistantMessage, Json, Todo
from agent_ls.providers.base import Model
from agent_ls.tools.base import ToolDeniedError

RECORDS_STATE_KEY = "behavior_records"
_CLASSIFICATION_TIMEOUT_SECONDS = 30
_MAX_FINAL_WAIT_SECONDS = 2
"""How long a finished agent waits for a classification that only goes into the record."""
_MAX_RECORDS = 50


class GatesHook(TurnHook):
    """The gates of one turn. They activate at the first prompt that may write under `strict` or `shadow`."""

    def __init__(
        self,
        turn: TurnState,
        environment: ToolEnvironment,
        history: SessionHistory,
        settings: VerificationSettings,
        message_queue: MessageQueue,
        open_classifier_model: Callable[[], Awaitable[Model]],
    ) -> None:
        self._turn = turn
        self._environment = environment
        self._history = history
        self._settings = settings
        self._message_queue = message_queue
        self._open_classifier_model = open_classifier_model
        self._is_enforced = False
        self._prompts: list[str] = []
        self._classification_task: asyncio.Task[Classification] | None = None
        self._write_counts: Counter[GateInputs] = Counter()
        """Writes by the inputs at their time, so that `shadow` can evaluate them once the classification is known."""
        self._initial_todos: tuple[Todo, ...] = ()
        self._suggested_skills: set[str] = set()

    @property
    def is_active(self) -> bool:
        return self._classification_task is not None

    @property
    def status(self) -> GateStatus | None:
        """The current state of the gates, or None until the request is classified."""
        classification = self._get_classification()
        return evaluate_gates(classification, self._get_inputs()) if classification else None

    @override
    async def before_prompt(self, prompt: str, agent: AgentContext) -> None:
        """Start classifying all of the turn's prompts together, concurrently with the main request."""
        if not _is_gated(agent):
            return
        if self._classification_task:
            self._classification_task.cancel()
        elif (behavior := self._settings.behavior) in ("strict", "shadow"):
            self._is_enforced = behavior == "strict"
            self._initial_todos = self._history.conversation.todos
        else:
            return
        self._prompts.append(prompt)
        self._classification_task = asyncio.create_task(self._classify_prompts())

    @override
    async def before_tool_call(self, call: ToolStarted, *, read_only: bool) -> None:
        """Count a call that may write, and under `strict` deny it while a gate is closed."""
        if read_only or not self.is_active:
            return
        is_setup_edit = self._is_setup_edit(call)
        while self._is_enforced and self._classification_task and not self._classification_task.done():
            await asyncio.wait([self._classification_task])
        if is_setup_edit and (self._get_classification() or UNCERTAIN).kind == "change":
            return
        self._write_counts[self._get_inputs()] += 1
        if self._is_enforced and (status := self.status) and status.outstanding:
            reasons = " ".join(REASON_MESSAGES[code] for code in status.outstanding)
            raise ToolDeniedError(f"Denied by the strict behaviour. {reasons}")

    @override
    async def before_agent_stop(self, ended: TurnEnded, agent: AgentContext, resume: ResumeAgent) -> TurnEnded:
        """Return `needs_input` if the agent tried to write under `strict` and the set-up gate is still closed."""
        if not (self._classification_task and _is_gated(agent)) or ended.reason != "done":
            return ended
        await asyncio.wait([self._classification_task], timeout=_MAX_FINAL_WAIT_SECONDS)
        status = self.status
        if self._is_enforced and self._write_counts and status and status.setup == "closed":
            reasons = " ".join(REASON_MESSAGES[code] for code in status.outstanding if code != "no_plan")
            return TurnEnded("needs_input", ended.text, Failure("setup", reasons))
        return ended

    @override
    def after_turn(self) -> None:
        """Store this turn's record, and end a plan waiver."""
        if not self._classification_task:
            return
        record = self.build_record()
        self._classification_task.cancel()
        previous_records = self._history.state.get(RECORDS_STATE_KEY) or []
        self._history.state.set(RECORDS_STATE_KEY, [*previous_records, record][-_MAX_RECORDS:])
        self._settings.set_plan_waived(False)

    def build_record(self) -> Json:
        """Return what the gates decided. It has only hashes, reason codes and counts, and no text of the user's."""
        classification = self._get_classification() or UNCERTAIN
        blocked_counts = Counter[str]()
        for inputs, count in self._write_counts.items():
            blocked_counts.update(dict.fromkeys(evaluate_gates(classification, inputs).outstanding, count))
        return {
            "request": hashlib.sha256("\n".join(self._prompts).encode(errors="replace")).hexdigest()[:16],
            "enforced": self._is_enforced,
            "classified": msgspec.to_builtins(classification),
            "plan": msgspec.to_builtins(evaluate_gates(classification, self._get_inputs())),
            "writes": self._write_counts.total(),
            "held": dict(blocked_counts),
        }

    async def _classify_prompts(self) -> Classification:
        """Return the classification of the turn's prompts. Under `strict`, also tell the model which skills fit."""
        messages = self._history.conversation.messages
        last_reply = next(
            (item.text for item in reversed(messages) if isinstance(item, AssistantMessage) and item.text), ""
        )
        descriptions = self._environment.project_context.get_skill_descriptions()
        skills = {name: self._environment.redact_secrets(text) for name, text in descriptions.items()}
        request = "\n\n".join(self._prompts)
        try:
            async with asyncio.timeout(_CLASSIFICATION_TIMEOUT_SECONDS):
                model = await self._open_classifier_model()
                classification = await classify_request(
                    request, last_reply, skills, model, self._turn.usage, self._history.session_id
                )
        except Exception:  # After any failure, the strictest classification applies.
            return UNCERTAIN
        new_skills = [name for name in classification.skills if name not in self._suggested_skills]
        if self._is_enforced and new_skills:
            self._suggested_skills.update(new_skills)
            note = f"[These skills fit the request; load them with `skill`: {', '.join(new_skills)}.]"
            self._message_queue.notes.append(note)
        return classification

    def _get_classification(self) -> Classification | None:
        task = self._classification_task
        return task.result() if task and task.done() and not task.cancelled() else None

    def _get_inputs(self) -> GateInputs:
        todos = self._history.conversation.todos
        has_new_todos = bool(todos) and todos != self._initial_todos
        return GateInputs(
            has_instructions=self._environment.project_context.has_instructions,
            has_checks=bool(self._settings.checks),
            has_plan=has_new_todos or any(todo.status != "completed" for todo in todos),
            is_plan_waived=self._settings.is_plan_waived,
        )

    def _is_setup_edit(self, call: ToolStarted) -> bool:
        """Return whether `call` edits only instruction or memory files, also after symlinks are resolved."""
        files = self._environment.workspace.files
        paths = [files.get_absolute_path(path) for path in call.paths if call.kind == "edit" and "\0" not in path]
        names = [files.get_display_path(alias) for path in paths for alias in (path, Path(os.path.realpath(path)))]
        return bool(names) and not any(map(is_code_file, names))


def _is_gated(agent: AgentContext) -> bool:
    """Return whether the prompts of `agent` are classified. A subagent works on its parent's request."""
    return agent.kind != "subagent" and not agent.read_only
