"""The `task` tool, which runs a subagent with its own conversation and at most its parent's permissions."""

from collections.abc import Awaitable, Callable, Mapping

from msgspec.structs import replace

from agent_ls.engine.agent_context import AgentContext
from agent_ls.engine.agent_definitions import AgentDefinition
from agent_ls.events import TurnEnded
from agent_ls.providers.base import BudgetExceededError
from agent_ls.tools.base import Tool, ToolArguments, ToolCallOutput, ToolContext, ToolError, is_always_read_only

MAX_DEPTH = 2
_TOP_LEVEL_TOOLS = ("question", "todo_write")

RunSubagent = Callable[[str, AgentDefinition, AgentContext], Awaitable[TurnEnded]]
"""Runs a prompt with an agent definition, starting from the given context."""


class TaskArguments(ToolArguments, frozen=True):
    agent: str
    prompt: str


def create_task_tool(
    parent: AgentContext, definitions: Mapping[str, AgentDefinition], run_subagent: RunSubagent
) -> Tool:
    """Return the tool with which `parent` delegates to one of `definitions`."""

    async def run_task(arguments: TaskArguments, context: ToolContext) -> ToolCallOutput:
        if (definition := definitions.get(arguments.agent)) is None:
            raise ToolError(f"There is no agent named {arguments.agent!r}. Use one of: {', '.join(definitions)}.")
        if not arguments.prompt.strip():
            raise ToolError("The prompt is empty. The agent sees nothing else, so give it the whole task.")
        await context.authorize(context.policy.evaluate_tool("task"), arguments.agent)
        try:
            ended = await run_subagent(arguments.prompt, definition, _create_child_context(parent, context.call_id))
        except BudgetExceededError as error:  # The parent's next request reaches the same limit, which ends the turn.
            return ToolCallOutput(str(error), failed=True)
        if ended.error:
            return ToolCallOutput(
                f"{ended.text}\n[The agent did not finish. {ended.error.message}]".lstrip(), failed=True
            )
        return ToolCallOutput(ended.text or "The agent finished without a report.")

    agents = "; ".join(
        f"{name}: {item.description}" if item.description else name for name, item in definitions.items()
    )
    description = f"Delegate to an agent that sees only the prompt. Several run in parallel. {agents}."
    return Tool("task", description, TaskArguments, run_task, is_always_read_only)


def _create_child_context(parent: AgentContext, call_id: str) -> AgentContext:
    """Return `parent` restricted to what the subagent of the `task` call `call_id` may use."""
    depth = parent.depth + 1
    excluded_tools = (*_TOP_LEVEL_TOOLS, "task") if depth >= MAX_DEPTH else _TOP_LEVEL_TOOLS
    tools = parent.tools.create_subagent_registry(excluded_tools)
    return replace(parent, tools=tools, usage=parent.usage.create_child(call_id), kind="subagent", depth=depth)
