"""The todo list, which is the argument of the conversation's last successful `todo_write` call."""

import msgspec

from agent_ls.messages import Message, Todo, ToolCall, ToolResult


def is_todo_update(message: Message) -> bool:
    """Return whether `message` is the result of a successful `todo_write` call."""
    return isinstance(message, ToolResult) and message.name == "todo_write" and message.status == "ok"


def parse_todos(call: ToolCall) -> tuple[Todo, ...]:
    """Return the list that the successful `todo_write` call `call` set."""
    return msgspec.convert((call.parse_arguments() or {})["todos"], tuple[Todo, ...], strict=False)


def format_todos(todos: tuple[Todo, ...]) -> str:
    """Return `todos` as a Markdown list for the model."""
    return "\n".join(f"- [{todo.status}] {todo.content}" for todo in todos)
