"""Completes slash commands, their arguments and `@` mentions in the user's input."""

import re
from typing import NamedTuple

from agent_ls.app.mention_completion import complete_mention
from agent_ls.app.settings import list_choices
from agent_ls.app.slash_commands.registry import BUILT_IN_COMMANDS, list_commands
from agent_ls.engine.session import Session
from agent_ls.events import Option

_MAX_COMPLETIONS = 200
_MAX_MENTION_CHARACTERS = 4096
_TRAILING_MENTION = re.compile(r'(?<!\S)@("[^"\n]*|[^\s"]*)\Z')


class Completions(NamedTuple):
    start: int
    """The index from which an item's value replaces the input."""
    items: list[Option]


async def complete_input(session: Session, text: str) -> Completions:
    """Return completions for the slash command, its argument or the `@` mention at the end of `text`."""
    if re.fullmatch(r"/[\w:-]*", text):
        return Completions(0, _filter_options(list_commands(session), text[1:]))
    match = re.fullmatch(r"/(\w+) +(\S*)", text)
    if match and (command := BUILT_IN_COMMANDS.get(match[1])) and command.choice_setting:
        options = await list_choices(session, command.choice_setting)
        return Completions(match.start(2), _filter_options(options, match[2]))
    if match := _TRAILING_MENTION.search(text, max(len(text) - _MAX_MENTION_CHARACTERS, 0)):
        return Completions(match.start(), await complete_mention(session, match[1]))
    return Completions(len(text), [])


def _filter_options(options: list[Option], query: str) -> list[Option]:
    """Return the options that contain `query`: an exact match first, then prefix matches, then the rest."""
    query = query.lower()

    def get_rank(option: Option) -> tuple[bool, bool]:
        name = option.value.removeprefix("/").lower()
        return name != query, not name.startswith(query)

    return sorted((option for option in options if query in option.value.lower()), key=get_rank)[:_MAX_COMPLETIONS]
