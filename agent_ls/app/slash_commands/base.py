"""The definition of a slash command, and what its handler receives."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Literal, NamedTuple

from agent_ls.app.session_manager import SessionManager
from agent_ls.engine.session import Session
from agent_ls.events import Option, Question
from agent_ls.frontend import Attachments, TurnResult
from agent_ls.ids import create_id

CommandCategory = Literal[
    "conversation",  # Works on the current conversation, or starts a turn in it.
    "history",  # Inspects or reverts past turns.
    "new_session",  # Starts an empty session.
    "other_session",  # Switches to a stored session.
    "session_setting",  # Changes a setting that lasts only as long as the session.
    "provider",  # Lists or switches providers.
    "key",  # Asks the user for an API key.
    "about",  # Describes the program, and needs no session.
]
"""What a command acts on. A frontend that cannot offer some kind of command tests this, and never the name."""


class CommandContext(NamedTuple):
    """What a handler works with. `attachments` came with the command, for a turn that it may start."""

    manager: SessionManager
    attachments: Attachments

    @property
    def session(self) -> Session:
        return self.manager.session

    async def ask_user(
        self, text: str, options: Sequence[Option] = (), kind: Literal["question", "pick", "secret"] = "pick"
    ) -> str | None:
        """Return the user's answer, or None if it is empty, the frontend cannot ask, or there is nothing to pick."""
        ask = self.session.frontend.ask
        if not ask or (kind == "pick" and not options):
            return None
        return await ask(Question(create_id(), self.session.id, kind, text, tuple(options))) or None


class SlashCommand(NamedTuple):
    usage: str
    """The syntax of its arguments."""
    description: str
    handler: Callable[[CommandContext, str], Awaitable[str | TurnResult]]
    """Receives the text after the name. Returns a Markdown answer, or the result of a turn that it ran."""
    category: CommandCategory = "conversation"
    is_instant: bool = False
    """Whether it may run during a turn."""
    choice_setting: str | None = None
    """The setting whose choices complete its argument."""
