"""Slash commands that inspect or revert past turns."""

import asyncio

from agent_ls.app.settings import parse_choice
from agent_ls.app.slash_commands.base import CommandContext, SlashCommand
from agent_ls.engine.checkpoints.undo import RestoreScope
from agent_ls.errors import AgentError, UsageError
from agent_ls.events import Draft
from agent_ls.text import format_code_block


def _split_arguments(arguments: str, max_words: int) -> tuple[list[str], bool]:
    """Return the words of `arguments` other than `--force`, and whether `--force` was among them.

    Raises `UsageError` if there are more than `max_words`.
    """
    words = [word for word in arguments.split() if word != "--force"]
    if len(words) > max_words:
        raise UsageError(f"Unexpected {words[max_words]!r}.", fix="/help shows what each command takes.")
    return words, "--force" in arguments.split()


def _parse_turn_number(words: list[str]) -> int:
    if not (words and words[0].isdecimal()):
        raise UsageError("Give a turn's number.", fix="/checkpoints lists them.")
    return int(words[0])


async def _undo_turn(context: CommandContext, arguments: str) -> str:
    _, force = _split_arguments(arguments, 0)
    return str(await context.session.checkpoints.undo(force=force))


async def _redo_turn(context: CommandContext, arguments: str) -> str:
    _, force = _split_arguments(arguments, 0)
    return str(await context.session.checkpoints.redo(force=force))


async def _restore_turn(context: CommandContext, arguments: str) -> str:
    words, force = _split_arguments(arguments, 2)
    turn_number = _parse_turn_number(words)
    scope = parse_choice("scope", words[1] if len(words) > 1 else "both", RestoreScope)
    return str(await context.session.checkpoints.restore(turn_number, scope, force=force))


async def _take_back_prompt(context: CommandContext, arguments: str) -> str:
    """Restore to before a turn, by default the last, and return its prompt to the user's input."""
    session = context.session
    words, force = _split_arguments(arguments, 1)
    prompts = {turn.number: turn.prompt for turn in session.history.list_turns() if turn.in_conversation}
    if not prompts:
        raise AgentError("There is no message to take back.")
    turn_number = _parse_turn_number(words) if words else max(prompts)
    result = await session.checkpoints.restore(turn_number, force=force)
    if turn_number not in prompts:
        return str(result)
    session.emit(Draft(prompts[turn_number]))
    return f"{result}\n\nThe message was:\n{format_code_block(prompts[turn_number])}"


async def _list_checkpoints(context: CommandContext, arguments: str) -> str:
    checkpoints = await asyncio.to_thread(context.session.checkpoints.list_checkpoints)
    return format_code_block("\n".join(map(str, checkpoints))) if checkpoints else "No turns yet."


async def _show_diff(context: CommandContext, arguments: str) -> str:
    turn_number = _parse_turn_number(arguments.split()) if arguments else None
    diff = await asyncio.to_thread(context.session.checkpoints.render_diff, turn_number)
    return format_code_block(diff, "diff") if diff else "No changes."


COMMANDS = {
    "undo": SlashCommand("[--force]", "Take back the last turn", _undo_turn, "history"),
    "redo": SlashCommand("[--force]", "Reverse the last undo or restore", _redo_turn, "history"),
    "restore": SlashCommand(
        "TURN [files|conversation] [--force]", "Go back to before a turn", _restore_turn, "history"
    ),
    "back": SlashCommand("[TURN]", "Take back the last message, and its changes, to edit it", _take_back_prompt),
    "checkpoints": SlashCommand("", "List the turns", _list_checkpoints, "history", is_instant=True),
    "diff": SlashCommand("[TURN]", "Show the agent's changes", _show_diff, "history", is_instant=True),
}
