"""`agent-ls undo`, `redo`, `restore`, `checkpoints` and `diff`: revert, reapply or show the turns of a session."""

import argparse
import asyncio
import sys

from agent_ls.app.agent import Agent
from agent_ls.app.session_lookup import require_session_id
from agent_ls.cli.options import print_json
from agent_ls.config import Config
from agent_ls.engine.checkpoints.restore import RestoreResult
from agent_ls.errors import AgentError
from agent_ls.events import Event, Notice
from agent_ls.text import to_printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    command = parser.get_default("command")
    if command == "restore":
        parser.add_argument("turn", type=int, help="the turn number, as listed by `checkpoints`")
        parser.add_argument("--files", action="store_true", help="restore only the files")
        parser.add_argument("--conversation", action="store_true", help="restore only the conversation")
    if command == "diff":
        parser.add_argument("turn", type=int, nargs="?", help="the turn number (default: the whole session)")
    else:
        parser.add_argument("--json", action="store_true", help="print the result as JSON")
    if command in ("undo", "redo", "restore"):
        parser.add_argument("--force", action="store_true", help="overwrite your conflicting edits")
    parser.add_argument("--session", metavar="ID", help="the session (default: the workspace's latest)")


def run_command(args: argparse.Namespace, config: Config) -> int:
    asyncio.run(_run_subcommand(args, config))
    return 0


def _print_notice(event: Event) -> None:
    if isinstance(event, Notice):
        print(to_printable(event.text), file=sys.stderr)


async def _run_subcommand(args: argparse.Namespace, config: Config) -> None:
    async with Agent(config=config, on_event=_print_notice) as agent:
        agent.flush_notices()
        store = agent.session.history.store
        if args.session or store.get_latest_id():
            await agent.resume(require_session_id(store, args.session))
        elif args.command in ("undo", "redo"):
            raise AgentError(f"There is nothing to {args.command}: this workspace has no session yet.")
        if args.command == "diff":
            return _print_diff(await agent.diff(args.turn))
        if args.command == "checkpoints":
            turns = await agent.checkpoints()
            if args.json:
                return print_json(turns)
            return print(to_printable("\n".join(map(str, turns))) or "No turns yet.")
        if args.command == "restore":
            is_partial = args.files != args.conversation
            result = await agent.restore(
                args.turn, ("files" if args.files else "conversation") if is_partial else "both", force=args.force
            )
        elif args.command == "redo":
            result = await agent.redo(force=args.force)
        else:
            result = await _undo_last_turn(agent, args)
        return print_json(result) if args.json else print(to_printable(str(result)))


async def _undo_last_turn(agent: Agent, args: argparse.Namespace) -> RestoreResult:
    """Undo the last turn. If that reverts no file, name the session that made the last change.

    Each `agent-ls run` creates a session, so the change that the user wants to undo may be in an earlier one.
    """
    result = None
    try:
        result = await agent.undo(force=args.force)
        return result
    finally:
        if result:
            has_changes = bool(result.changed)
        else:
            has_changes = any(turn.state == "applied" for turn in await agent.checkpoints())
        other_session_id = agent.session.history.store.get_latest_id_with_changes()
        if not has_changes and not args.session and other_session_id not in (None, agent.session.id):
            command = f"agent-ls undo --session {other_session_id}"
            print(f"Another session made the last change: `{command}`.", file=sys.stderr)


def _print_diff(diff: str) -> None:
    if sys.stdout.isatty():
        print(to_printable(diff), end="")
    else:  # `git apply` needs the exact bytes.
        sys.stdout.buffer.write(diff.encode(errors="surrogateescape"))
