"""`agent-ls chat`: starts the terminal chat, with the full interface or with plain lines."""

import argparse
import os
import sys
from typing import get_args

from agent_ls.config import Config, Thinking
from agent_ls.config.settings import Behavior, Theme
from agent_ls.errors import UsageError
from agent_ls.terminal import tty


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_argument = parser.add_argument
    add_argument("prompt", nargs="?", default="", help="the first message")
    add_argument("--model", metavar="PROVIDER/NAME", help="the model to use")
    add_argument("--base-url", metavar="URL", help="override the provider's base URL")
    add_argument("--thinking", choices=get_args(Thinking), help="the reasoning effort")
    add_argument("--behavior", choices=get_args(Behavior), help="which checks and gates apply")
    session_group = parser.add_mutually_exclusive_group()
    session_group.add_argument(
        "-c", "--continue", dest="continue_latest", action="store_true", help="continue the latest session"
    )
    session_group.add_argument("-r", "--resume", metavar="ID", help="continue the session with this id")
    add_argument("--theme", choices=get_args(Theme), help="the color theme for this run; /theme saves one")
    add_argument("--ascii", action="store_true", default=None, help="draw with ASCII characters only")
    add_argument("--plain", action="store_true", help="print plain lines, for dumb terminals and screen readers")


def run_command(args: argparse.Namespace, config: Config) -> int:
    if args.resume == "":
        raise UsageError("--resume needs a session id.", fix="Run `agent-ls sessions` to list the ids.")
    terminal_type = os.environ.get("TERM", "")
    if args.plain or terminal_type in ("dumb", "unknown") or not (sys.stdin.isatty() and sys.stdout.isatty()):
        return _run_chat(args, config, plain=True)
    with tty.acquire_terminal(query_background=config.settings.theme is None and terminal_type != "linux"):
        return _run_chat(args, config, plain=False)


def _run_chat(args: argparse.Namespace, config: Config, *, plain: bool) -> int:
    import asyncio

    from agent_ls.terminal.chat import LaunchOptions

    async def run_view(launch: LaunchOptions) -> int:
        if plain:
            from agent_ls.terminal.plain import PlainView

            return await PlainView(launch).run()
        from agent_ls.terminal.screen import InteractiveView

        return await InteractiveView(launch).run()

    return asyncio.run(run_view(LaunchOptions(config, args.resume or args.continue_latest, args.prompt)))
