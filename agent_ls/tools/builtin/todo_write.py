"""The `todo_write` tool: replaces the todo list that frontends display."""

from agent_ls.events import Plan, Todo
from agent_ls.tools.base import Tool, ToolArguments, ToolCallOutput, ToolContext, ToolError, is_always_read_only


class TodoArguments(ToolArguments, frozen=True):
    todos: tuple[Todo, ...]


async def _write_todos(arguments: TodoArguments, context: ToolContext) -> ToolCallOutput:
    """Emit `todos` as a `Plan` event. Raise `ToolError` if more than one item is in progress."""
    await context.authorize(context.policy.evaluate_tool("todo_write"), "the todo list")
    statuses = [todo.status for todo in arguments.todos]
    if statuses.count("in_progress") > 1:
        raise ToolError("Only one item can be in_progress. Send the whole list again.")
    context.emit(Plan(arguments.todos))
    return ToolCallOutput(f"{statuses.count('completed')} of {len(statuses)} done.")


TOOL = Tool(
    name="todo_write",
    description="Track long work. Send the whole list, one item in_progress.",
    arguments_type=TodoArguments,
    run=_write_todos,
    is_read_only=is_always_read_only,
    kind="think",
)
