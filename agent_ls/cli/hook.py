"""`agent-ls hook`: adds the shell hook to the user's rc file, or removes it."""

import argparse
import os
import sys
from pathlib import Path

from agent_ls.errors import UsageError
from agent_ls.terminal import hook


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", choices=("install", "uninstall"), help="add the hook to the rc file, or remove it")
    parser.add_argument("--shell", choices=hook.SHELLS, help="the shell (default: $SHELL)")


def run_command_without_config(args: argparse.Namespace) -> int:
    shell = args.shell or Path(os.environ.get("SHELL", "")).name
    if shell not in hook.SHELLS:
        problem = f"There is no hook for {shell}" if shell else "$SHELL is not set"
        raise UsageError(f"{problem}.", fix=f"Pass --shell with one of: {', '.join(hook.SHELLS)}.")
    rc_file = hook.get_rc_file(shell)
    if args.action == "uninstall":
        removed = hook.uninstall_hook(shell)
        print(f"Removed the hook from {rc_file}. Open shells keep it." if removed else f"{rc_file} has no hook.")
    elif hook.install_hook(shell, Path(sys.executable).with_name("agent-ls")):
        print(f"Added the hook to {rc_file}. In a new shell, an unknown command is offered to the agent.")
    else:
        print(f"{rc_file} already has the hook.")
    return 0
