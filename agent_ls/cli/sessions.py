"""`agent-ls sessions`: lists, renames or deletes the workspace's stored sessions."""

import argparse
import asyncio
import time

from agent_ls.app.agent import Agent
from agent_ls.app.session_lookup import require_session_id
from agent_ls.cli.options import print_json
from agent_ls.config import Config
from agent_ls.errors import UsageError
from agent_ls.text import to_printable, to_valid_unicode


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", default="list", choices=("list", "rename", "delete"), help="default: list")
    parser.add_argument("id", nargs="?", help="a session id, or a prefix of one")
    parser.add_argument("title", nargs="*", help="the new title")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def run_command(args: argparse.Namespace, config: Config) -> int:
    if args.action != "list" and not (args.id and bool(args.title) == (args.action == "rename")):
        raise UsageError(
            "Wrong number of arguments.",
            fix="Use `agent-ls sessions rename ID TITLE` or `agent-ls sessions delete ID`.",
        )
    asyncio.run(_run_action(args, config))
    return 0


async def _run_action(args: argparse.Namespace, config: Config) -> None:
    async with Agent(config=config) as agent:
        store = agent.session.history.store
        if args.action == "list":
            if args.json:
                return print_json(store.list_sessions())
            lines = (
                f"{session.id}  {time.strftime('%Y-%m-%d %H:%M', time.localtime(session.updated))}  {session.title}"
                for session in store.list_sessions()
            )
            return print(to_printable("\n".join(lines)) or "This workspace has no sessions yet.")
        session_id = require_session_id(store, args.id)
        if args.action == "rename":
            store.rename_session(session_id, to_valid_unicode(" ".join(args.title)))
            return print(f"Renamed session {session_id}.")
        await agent.delete_session(session_id)
        return print(f"Deleted session {session_id} and its checkpoints.")
