"""Looks up, parses and runs slash commands. To add one, put it in the `COMMANDS` of a module that is listed here."""

import re
from functools import partial
from typing import NamedTuple

from agent_ls.app.session_manager import SessionManager
from agent_ls.app.slash_commands import checkpoints, info, mcp, project_context, sessions, settings, verification
from agent_ls.app.slash_commands.base import CommandCategory, CommandContext, SlashCommand
from agent_ls.engine.session import Session
from agent_ls.errors import UsageError
from agent_ls.events import Option, Text, TurnEnded
from agent_ls.frontend import Attachments, TurnResult
from agent_ls.ids import create_id
from agent_ls.text import to_valid_unicode

_COMMAND_MODULES = (checkpoints, sessions, settings, verification, project_context, mcp, info)
_COMMAND_PATTERN = r"(?s)/([a-z0-9][\w:-]*)(?:\s+(.*))?"
_MAX_DESCRIPTION_CHARACTERS = 80


class Invocation(NamedTuple):
    """A command with the text that follows its name."""

    command: SlashCommand
    arguments: str

    async def call_handler(self, manager: SessionManager, attachments: Attachments) -> str | TurnResult:
        return await self.command.handler(CommandContext(manager, attachments), self.arguments)


async def _show_help(context: CommandContext, arguments: str) -> str:
    options = list_commands(context.session)
    return "\n".join(f"- `{f'{option.value} {option.group}'.strip()}`: {option.detail}" for option in options)


BUILT_IN_COMMANDS = {name: command for module in _COMMAND_MODULES for name, command in module.COMMANDS.items()} | {
    "help": SlashCommand("", "List these commands", _show_help, "about", is_instant=True)
}


def get_command_category(prompt: str) -> CommandCategory | None:
    """Return the category of the built-in command that `prompt` invokes, or None if it invokes none."""
    match = re.fullmatch(_COMMAND_PATTERN, prompt.strip())
    command = BUILT_IN_COMMANDS.get(match[1]) if match else None
    return command.category if command else None


def parse_command(session: Session, prompt: str) -> Invocation | None:
    """Return the command that `prompt` invokes, or None for an ordinary prompt, which may start with a path.

    Raises `UsageError` if `prompt` is empty, or is only the name of an unknown command.
    """
    if not prompt.strip():
        raise UsageError("The request is empty.", fix="Say what you want done.")
    match = re.fullmatch(_COMMAND_PATTERN, to_valid_unicode(prompt).strip())
    if match is None:
        return None
    name, arguments = match[1], match[2] or ""
    command = BUILT_IN_COMMANDS.get(name) or _collect_commands(session).get(name)
    if command is None and not arguments:
        raise UsageError(f"There is no command /{name}.", fix="/help lists them.")
    return Invocation(command, arguments) if command else None


async def run_command(invocation: Invocation, manager: SessionManager, attachments: Attachments) -> TurnResult:
    """Run `invocation`. An answer that comes from no turn is emitted as `Text` and `TurnEnded`, as if it did."""
    result = await invocation.call_handler(manager, attachments)
    if isinstance(result, TurnResult):
        return result
    answer = to_valid_unicode(result)
    manager.session.emit(Text(create_id(), answer))
    manager.session.emit(TurnEnded("done", answer))
    return TurnResult(answer, "done")


def list_commands(session: Session) -> list[Option]:
    """Return every command, with its description as `detail` and its argument syntax as `group`."""
    commands = _collect_commands(session)
    return [Option(f"/{name}", command.description, command.usage) for name, command in commands.items()]


def _collect_commands(session: Session) -> dict[str, SlashCommand]:
    """Return the built-in commands, then those of skills and plugin prompts, which cannot replace a built-in one."""
    prompt_commands = {
        name: SlashCommand(
            "[TEXT]", template.strip().partition("\n")[0][:_MAX_DESCRIPTION_CHARACTERS], partial(_run_prompt, template)
        )
        for name, template in session.environment.extensions.prompts.items()
    }
    return BUILT_IN_COMMANDS | project_context.build_skill_commands(session) | prompt_commands | BUILT_IN_COMMANDS


async def _run_prompt(template: str, context: CommandContext, arguments: str) -> TurnResult:
    """Run a plugin's prompt, with `arguments` in place of `$ARGUMENTS`, or appended if it has no such placeholder."""
    has_placeholder = "$ARGUMENTS" in template
    prompt = template.replace("$ARGUMENTS", arguments) if has_placeholder else f"{template}\n\n{arguments}".strip()
    return await context.session.run_prompt(prompt, context.attachments)
