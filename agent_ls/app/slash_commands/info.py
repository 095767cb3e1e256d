"""Slash commands that only display information."""

from agent_ls.app.slash_commands.base import CommandContext, SlashCommand
from agent_ls.app.status import get_session_status
from agent_ls.messages import Todo
from agent_ls.text import format_code_block


async def _show_todos(context: CommandContext, arguments: str) -> str:
    context.session.refresh_conversation()
    return "\n".join(map(_format_todo, context.session.history.conversation.todos)) or "There is no todo list."


def _format_todo(todo: Todo) -> str:
    checkbox = "[x]" if todo.status == "completed" else "[ ]"
    return f"- {checkbox} {todo.content}{' (now)' if todo.status == 'in_progress' else ''}"


async def _show_cost(context: CommandContext, arguments: str) -> str:
    return f"This session: {context.session.history.get_usage()}."


async def _show_status(context: CommandContext, arguments: str) -> str:
    session = context.session
    status = await get_session_status(session)
    window = f" of {status.context_window:,}" if status.context_window else ""
    rows = {
        "Workspace": session.config.root,
        "Session": f"{status.session} {status.title}",
        "Model": f"{status.model or 'none yet'}, thinking {status.thinking or 'at its default'}",
        "Posture": status.posture,
        "Behaviour": status.behavior,
        "Context": f"{status.context_tokens:,}{window} tokens",
        "Used": session.history.get_usage(),
    }
    return format_code_block("\n".join(f"{label:<11}{value}".rstrip() for label, value in rows.items()))


async def _show_version(context: CommandContext, arguments: str) -> str:
    from agent_ls.app.installation import describe_installation

    return describe_installation()


async def _show_upgrade_command(context: CommandContext, arguments: str) -> str:
    from agent_ls.app.installation import describe_upgrade

    return describe_upgrade()


COMMANDS = {
    "todos": SlashCommand("", "Show the todo list", _show_todos, is_instant=True),
    "cost": SlashCommand("", "Show the session's tokens and cost", _show_cost, "history", is_instant=True),
    "status": SlashCommand("", "Show the session's settings and context use", _show_status, is_instant=True),
    "version": SlashCommand("", "Show the version, and how it was installed", _show_version, "about", is_instant=True),
    "update": SlashCommand(
        "", "Show the command that upgrades agent-ls", _show_upgrade_command, "about", is_instant=True
    ),
}
