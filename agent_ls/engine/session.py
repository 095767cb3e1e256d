"""Assembles the components of one session. They receive what they use, so nothing in the engine imports this module."""

import contextlib
import dataclasses
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from agent_ls.config import Config, Posture
from agent_ls.config.settings import McpSettings
from agent_ls.engine.checkpoints.diffs import render_call_diff
from agent_ls.engine.extensions import Extensions
from agent_ls.engine.model_pool import ModelPool
from agent_ls.engine.session_history import SessionHistory
from agent_ls.engine.tool_environment import ToolEnvironment
from agent_ls.engine.turn import Turn
from agent_ls.engine.turn_runner import TurnRunner
from agent_ls.engine.verification.settings import VerificationSettings
from agent_ls.errors import AgentError
from agent_ls.events import Event, TurnEnded
from agent_ls.frontend import Attachments, Frontend, TurnResult
from agent_ls.ids import create_id
from agent_ls.text import to_valid_unicode
from agent_ls.workspace import Workspace

if TYPE_CHECKING:
    from agent_ls.engine.checkpoints.review import ReviewManager
    from agent_ls.engine.checkpoints.undo import CheckpointManager


class Session:
    """One conversation with its models, permissions and tools. Without `session_id`, it is a new one."""

    def __init__(
        self,
        config: Config,
        workspace: Workspace,
        frontend: Frontend,
        load_extensions: Callable[[], Extensions],
        client_mcp_settings: Mapping[str, McpSettings],
        session_id: str | None = None,
    ) -> None:
        self.id = session_id or create_id()
        self._emit = frontend.emit
        self.frontend = replace(frontend, emit=self.emit)
        self.workspace = workspace
        self.environment = ToolEnvironment(config, workspace, self.emit, load_extensions, client_mcp_settings)
        self.policy = self.environment.policy
        self.history = SessionHistory(self.id, workspace.database)
        self.models = ModelPool(config)
        self.verification = VerificationSettings(config.settings, self.history.state, workspace.database)
        self.runner = TurnRunner(self.environment, self.history, self.models, self.verification, self.frontend)
        self.posture_before_plan: Posture = "ask"
        """The permission mode that `/build` restores."""

    @property
    def config(self) -> Config:
        return self.environment.config

    @cached_property
    def checkpoints(self) -> CheckpointManager:
        from agent_ls.engine.checkpoints.undo import CheckpointManager

        return CheckpointManager(self.workspace, self.history, self.emit, self.runner.notify_model)

    @cached_property
    def review(self) -> ReviewManager:
        from agent_ls.engine.checkpoints.review import ReviewManager

        return ReviewManager(self.workspace, self.history, self.emit, self.runner.notify_model, self._lock_if_idle)

    def _lock_if_idle(self) -> contextlib.AbstractContextManager[None]:
        """Return the session lock, or a no-op if this process's running turn already holds it."""
        return contextlib.nullcontext() if self.runner.turn else self.history.lock()

    def emit(self, event: Event) -> None:
        """Send `event` to the frontend with this session's id."""
        self._emit(dataclasses.replace(event, session=self.id))

    def refresh_conversation(self) -> None:
        """Reload the conversation if undo or another process has changed it. Does nothing during a turn."""
        if not self.runner.turn:
            self.history.conversation.refresh()

    async def run_prompt(self, prompt: str, attachments: Attachments = (), *, read_only: bool = False) -> TurnResult:
        """Answer `prompt` in one turn. See `TurnRunner.run_turn` for how failures are reported."""
        prompt = to_valid_unicode(prompt)
        work = partial(Turn.run_prompt, prompt=prompt, attachments=attachments, read_only=read_only)
        return await self.runner.run_turn(prompt, work, accepts_messages=not read_only)

    async def compact_conversation(self, focus: str = "") -> TurnResult:
        """Compact the conversation in a turn of its own. `focus` is what the summary should keep."""

        async def compact(turn: Turn) -> TurnEnded:
            loop = await turn.create_agent_loop()
            if await loop.context_window.compact(focus=focus):
                return TurnEnded("done", "Compacted the conversation.")
            return TurnEnded("done", "The conversation is already short.")

        self.refresh_conversation()
        if not self.history.conversation.messages:
            raise AgentError("There is no conversation to compact yet.")
        return await self.runner.run_turn(f"/compact {focus}".strip(), compact)

    def replay_events(self, max_turns: int | None = None) -> list[Event]:
        """Return the conversation, or its last `max_turns` turns, as events, including a reply that is streaming."""
        from agent_ls.engine.conversation.replay import replay_conversation

        turn = self.runner.turn
        render_diff = partial(render_call_diff, self.workspace) if self.frontend.needs_diffs else None
        events = list(replay_conversation(self.history.store, self.id, render_diff, max_turns, is_running=bool(turn)))
        if turn:
            events += turn.state.unstored_events
        return [dataclasses.replace(event, session=self.id) for event in events]

    async def aclose(self) -> None:
        await self.environment.aclose()
        await self.models.aclose()
