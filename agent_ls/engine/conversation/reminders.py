"""Tells the model what has changed since its epoch began.

Each change is an appended note and never an edit of the system prompt, so the provider's cached prefix stays valid.
"""

from collections.abc import Sequence
from pathlib import Path

from agent_ls.context.prompt import PLAN_ENDED_NOTE, PLAN_STARTED_NOTE
from agent_ls.engine.agent_context import AgentContext
from agent_ls.engine.tool_environment import ToolEnvironment
from agent_ls.events import Notice
from agent_ls.store.state import SessionState

_GOAL_NOTE = "[The user's standing goal: {}]"
_NO_GOAL_NOTE = _GOAL_NOTE.format("none any more.")


def append_reminders(
    agent: AgentContext, environment: ToolEnvironment, state: SessionState, touched_paths: Sequence[Path]
) -> None:
    """Append notes on the permission mode, the goal, MCP servers, and the instructions for `touched_paths`.

    A note that the conversation already has is not repeated. Warnings about instruction files go to the frontend.
    """
    conversation = agent.conversation
    project_context = environment.project_context
    conversation.update_note(
        "posture",
        PLAN_STARTED_NOTE if environment.policy.posture == "plan" else PLAN_ENDED_NOTE,
        default=PLAN_ENDED_NOTE,
    )
    if agent.kind != "subagent":
        goal = state.get("goal")
        conversation.update_note("goal", _GOAL_NOTE.format(goal) if goal else _NO_GOAL_NOTE, default=_NO_GOAL_NOTE)
    if touched_paths and (
        instructions := project_context.render_nested_instructions(touched_paths, conversation.messages)
    ):
        conversation.append_note(environment.redact_secrets(instructions))
    if agent.tools.mcp_server_pool and (server_note := agent.tools.mcp_server_pool.render_server_note()):
        conversation.update_note("mcp", environment.redact_secrets(server_note))
    for warning in project_context.pop_warnings():
        agent.emit(Notice(warning, "warning"))
