"""The state that all agents and hooks of one turn share."""

import asyncio
import contextlib
from collections.abc import Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING

from agent_ls.engine.agent_context import AgentContext
from agent_ls.engine.approvals import Approvals
from agent_ls.engine.attachments import build_user_message
from agent_ls.engine.session_history import SessionHistory
from agent_ls.engine.tool_environment import ToolEnvironment
from agent_ls.engine.usage_tracker import UsageTracker
from agent_ls.events import Event, Failure, Reasoning, Retry, Text, TurnEnded
from agent_ls.frontend import Attachments, Frontend
from agent_ls.messages import MAX_RESULT_BYTES, Message, ToolCall, UserMessage
from agent_ls.store.checkpoints import list_changed_files
from agent_ls.tools.base import ToolContext

if TYPE_CHECKING:
    from agent_ls.tools.diagnostics import DiagnosticsTracker


class TurnState:
    """One turn's checkpoint, budget, step limit, timeout and approvals."""

    def __init__(self, turn_id: int, environment: ToolEnvironment, history: SessionHistory, frontend: Frontend) -> None:
        self._environment = environment
        self._conversation = history.conversation
        self._settings = environment.config.settings
        self.id = turn_id
        self.frontend = frontend
        self.timeout = asyncio.timeout(self._settings.timeout)
        self.approvals = Approvals(history.session_id, environment.policy, frontend, self.timeout)
        self.usage = UsageTracker(history.store, turn_id, self._settings.max_cost, self.emit)
        self.remaining_steps = self._settings.max_steps
        self.latest_text = ""
        """The last non-empty reply text of any agent but a subagent."""
        self.unstored_events: list[Event] = []
        """The events of the reply that is streaming. A replay appends them, since the store does not have it yet."""

    def emit(self, event: Event) -> None:
        """Send `event` to the frontend."""
        if not event.parent and isinstance(event, Text | Reasoning | Retry):
            self.unstored_events.append(event)
        self.frontend.emit(event)

    def list_changed_files(self) -> list[str]:
        """Return the workspace-relative names of the files in this turn's checkpoint."""
        return list_changed_files(self._environment.workspace.checkpoints.get_turn_records(self.id))

    def build_step_limit_result(self, text: str) -> TurnEnded:
        """Return the result of a turn that has reached `max_steps`, with `text` as its last reply."""
        message = (
            f"Stopped after {self._settings.max_steps} model requests. Continue the session, or raise --max-steps."
        )
        return TurnEnded("limit", text, Failure("max_steps", message))

    @cached_property
    def diagnostics(self) -> DiagnosticsTracker | None:
        """Tracks the errors that this turn's edits cause. None unless the frontend reports editor diagnostics."""
        if not self.frontend.get_diagnostics:
            return None
        from agent_ls.tools.diagnostics import DiagnosticsTracker

        return DiagnosticsTracker(self.frontend.get_diagnostics, self._environment.workspace.files)

    def create_tool_context(
        self, call: ToolCall, agent: AgentContext | None = None, max_result_bytes: int = MAX_RESULT_BYTES
    ) -> ToolContext:
        """Return the context in which `call` runs. Without `agent`, it has the session's policy and conversation."""
        environment = self._environment
        return ToolContext(
            call_id=call.id,
            checkpoint_call_id=call.id,
            turn_id=self.id,
            workspace=environment.workspace,
            policy=agent.policy if agent else environment.policy,
            get_shell=environment.get_shell,
            authorize=partial(self.approvals.authorize, call),
            ask_user=self.approvals.ask_question,
            emit=agent.emit if agent else self.emit,
            read_fingerprints=(agent.conversation if agent else self._conversation).seen,
            supports_images=agent is not None and agent.model.capabilities.supports_images,
            max_result_bytes=max_result_bytes,
            redactor=environment.redactor,
            project_context=environment.project_context,
            diagnostics_tracker=self.diagnostics,
        )

    def create_attachment_call(self) -> ToolCall:
        """Return the call under which approval is requested for reading an attachment."""
        return ToolCall(f"attach-{self.id}", "read", "{}")

    async def build_user_message(
        self,
        prompt: str,
        attachments: Attachments,
        context: ToolContext,
        previous_messages: Sequence[Message] = (),
        *,
        expand_mentions: bool = True,
    ) -> UserMessage:
        """Return `attachments.build_user_message` for this turn.

        A mention may be meant only as a name, so the turn does not need an approval that only a mention lacks.
        """
        start_directory = self._environment.config.start_directory
        with contextlib.nullcontext() if attachments else self.approvals.ignore_missing_approvals():
            return await build_user_message(
                prompt, attachments, start_directory, context, previous_messages, expand_mentions=expand_mentions
            )
