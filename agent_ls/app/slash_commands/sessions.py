"""Slash commands that start, switch, rename, save and compact sessions."""

from agent_ls.app.session_lookup import require_session_id
from agent_ls.app.settings import list_choices
from agent_ls.app.slash_commands.base import CommandContext, SlashCommand
from agent_ls.errors import AgentError, UsageError
from agent_ls.events import Option
from agent_ls.frontend import TurnResult
from agent_ls.ids import create_id
from agent_ls.text import format_code_block, to_one_line

_MAX_LISTED_SESSIONS = 30
_MAX_SNAPSHOT_NAME_CHARACTERS = 80


async def _start_session(context: CommandContext, arguments: str) -> str:
    await context.manager.switch_session(None)
    return "Started a new session."


async def _switch_session(context: CommandContext, arguments: str) -> str:
    """Continue the session that `arguments` names or the user picks. Without either, list the sessions."""
    options = await list_choices(context.session, "session")
    if id_prefix := arguments or await context.ask_user("Continue which session?", options):
        await context.manager.switch_session(require_session_id(context.session.history.store, id_prefix))
        return f"Continuing session {context.session.id}."
    rows = [
        f"{'*' if option.current else ' '} {option.value}  {option.group}  {option.detail}"
        for option in options[:_MAX_LISTED_SESSIONS]
    ]
    return format_code_block("\n".join(rows)) + "\n`/sessions ID` continues one." if rows else "No sessions here yet."


async def _rename_session(context: CommandContext, arguments: str) -> str:
    context.session.history.set_title(arguments)
    return "Renamed the session."


async def _save_snapshot(context: CommandContext, arguments: str) -> str:
    history = context.session.history
    name = to_one_line(arguments, _MAX_SNAPSHOT_NAME_CHARACTERS)
    if not name:
        raise UsageError("Name the snapshot, as in: /save before-refactor")
    with history.lock():
        history.conversation.repair()
        if (head := history.get_head()) is None:
            raise AgentError("There is no conversation to save yet.")
        if history.store.get_snapshot_heads().get(name, head) != head:
            raise UsageError(f"A snapshot named {name} exists already.", fix="Choose another name.")
        history.store.save_snapshot(name, history.session_id, head)
    return f"Saved the conversation. `/load {name}` goes on from here."


async def _load_snapshot(context: CommandContext, arguments: str) -> str:
    """Copy a snapshot into a new session, and switch to that. Without a name, list the snapshots."""
    store = context.session.history.store
    heads = store.get_snapshot_heads()
    name = to_one_line(arguments, _MAX_SNAPSHOT_NAME_CHARACTERS)
    name = name or await context.ask_user("Load which snapshot?", list(map(Option, heads))) or ""
    listing = f"The snapshots are: {', '.join(heads)}." if heads else "There are no snapshots. /save NAME makes one."
    if not name:
        return listing
    if name not in heads:
        raise UsageError(f"No snapshot is named {name}.", fix=listing)
    session_id = create_id()
    store.create_session_with_entries(session_id, name, store.load_entries(heads[name], all_epochs=True))
    await context.manager.switch_session(session_id)
    return f"Loaded {name} as a new session. No file changed."


async def _compact_conversation(context: CommandContext, arguments: str) -> TurnResult:
    return await context.session.compact_conversation(arguments)


async def _manage_goal(context: CommandContext, arguments: str) -> str:
    state = context.session.history.state
    if arguments:
        state.set("goal", None if arguments.lower() == "clear" else arguments)
    return f"The goal is: {goal}" if (goal := state.get("goal")) else "There is no goal. `/goal TEXT` sets one."


COMMANDS = {
    "new": SlashCommand("", "Start a new session", _start_session, "new_session"),
    "clear": SlashCommand("", "The same as /new", _start_session, "new_session"),
    "sessions": SlashCommand(
        "[ID]", "List the sessions, or continue one", _switch_session, "other_session", choice_setting="session"
    ),
    "rename": SlashCommand("TITLE", "Rename this session", _rename_session, is_instant=True),
    "save": SlashCommand("NAME", "Keep a snapshot of the conversation", _save_snapshot),
    "load": SlashCommand("[NAME]", "Continue from a snapshot, in a new session", _load_snapshot, "other_session"),
    "compact": SlashCommand("[WHAT TO KEEP]", "Summarise the conversation so far", _compact_conversation),
    "goal": SlashCommand(
        "[TEXT|clear]", "Set an objective that persists across turns and compaction", _manage_goal, is_instant=True
    ),
}
