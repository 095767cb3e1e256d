"""The points at which a hook can observe or alter a turn. `Turn` lists the built-in hooks."""

import contextlib
from collections.abc import Awaitable, Callable, Sequence
from typing import override

from agent_ls.engine.agent_context import AgentContext
from agent_ls.events import ToolStarted, TurnEnded
from agent_ls.messages import ToolResult

ResumeAgent = Callable[[str], Awaitable[TurnEnded]]
"""Sends a note to an agent that has stopped, runs the agent until it stops again, and returns that result."""


class TurnHook:
    """Base class of hooks. Every method does nothing by default, so a hook overrides only the points that it needs."""

    async def before_prompt(self, prompt: str, agent: AgentContext) -> None:
        """Run before `prompt` is appended to the conversation of `agent`. An `AgentError` fails the turn."""

    async def before_tool_call(self, call: ToolStarted, *, read_only: bool) -> None:
        """Run before `call` is authorized and executed. Raise `ToolDeniedError` to refuse it."""

    async def after_tool_call(self, call: ToolStarted, result: ToolResult, *, read_only: bool) -> None:
        """Run when `call` has a result, including an error or a denial."""

    async def before_compaction(self, agent: AgentContext) -> None:
        """Run before the conversation of `agent` is compacted."""

    async def before_agent_stop(self, ended: TurnEnded, agent: AgentContext, resume: ResumeAgent) -> TurnEnded:
        """Return the result of `agent`, which stopped with `ended`. Call `resume` to give it more work first."""
        return ended

    async def before_turn_end(self, ended: TurnEnded) -> TurnEnded:
        """Return the result of the turn, whose work returned `ended`. Not called after an exception or a cancel."""
        return ended

    def after_turn(self) -> None:
        """Release resources and store records. Called once, however the turn ended. It must not be async."""


class HookChain(TurnHook):
    """Calls several hooks in order. Each hook that returns a result receives the result of the previous one."""

    def __init__(self, hooks: Sequence[TurnHook]) -> None:
        self._hooks = hooks

    @override
    async def before_prompt(self, prompt: str, agent: AgentContext) -> None:
        for hook in self._hooks:
            await hook.before_prompt(prompt, agent)

    @override
    async def before_tool_call(self, call: ToolStarted, *, read_only: bool) -> None:
        for hook in self._hooks:
            await hook.before_tool_call(call, read_only=read_only)

    @override
    async def after_tool_call(self, call: ToolStarted, result: ToolResult, *, read_only: bool) -> None:
        for hook in self._hooks:
            await hook.after_tool_call(call, result, read_only=read_only)

    @override
    async def before_compaction(self, agent: AgentContext) -> None:
        for hook in self._hooks:
            await hook.before_compaction(agent)

    @override
    async def before_agent_stop(self, ended: TurnEnded, agent: AgentContext, resume: ResumeAgent) -> TurnEnded:
        for hook in self._hooks:
            ended = await hook.before_agent_stop(ended, agent, resume)
        return ended

    @override
    async def before_turn_end(self, ended: TurnEnded) -> TurnEnded:
        for hook in self._hooks:
            ended = await hook.before_turn_end(ended)
        return ended

    @override
    def after_turn(self) -> None:
        with contextlib.ExitStack() as stack:  # It calls every hook, even if an earlier one raises.
            for hook in reversed(self._hooks):
                stack.callback(hook.after_turn)
