"""`agent-ls acp`: serves an ACP client, or runs its terminal login."""

import argparse
from pathlib import Path
from typing import get_args

from agent_ls.cli import options
from agent_ls.config import Config, Thinking


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", metavar="PROVIDER/NAME", help="the model that sessions start with")
    parser.add_argument("--base-url", metavar="URL", help="override the provider's base URL")
    parser.add_argument("--thinking", choices=get_args(Thinking), help="the reasoning effort")
    options.add_policy_arguments(parser)
    parser.add_argument("--login", action="store_true", help="run `connect` instead; clients use this to log in")
    # A client may append all of the login arguments, `acp --login`, to its launch command.
    parser.add_argument("repeated_command", nargs="?", choices=["acp"], help=argparse.SUPPRESS)


def run_command_without_config(args: argparse.Namespace) -> int:
    """Serve the client. Each session loads its own directory's configuration, and the client receives any error."""
    if args.login:
        from agent_ls.cli import connect

        parser = argparse.ArgumentParser()
        connect.add_arguments(parser)
        return connect.run_command(parser.parse_args([]), options.load_command_config(args))
    from agent_ls.acp import serve

    def load_session_config(directory: Path) -> Config:
        return options.load_command_config(argparse.Namespace(**vars(args) | {"directory": directory}))

    return serve(load_session_config)
