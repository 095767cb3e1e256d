"""`agent-ls setup`: prints the configuration for an editor."""

import argparse

from agent_ls.cli.editor_setup import EDITORS, build_editor_config
from agent_ls.config import Config
from agent_ls.errors import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("editor", type=str.lower, choices=EDITORS, help="the editor to configure")
    parser.add_argument("--only", choices=("languages", "keys"), help="print only one of Helix's two files")


def run_command(args: argparse.Namespace, config: Config) -> int:
    if args.only and args.editor != "helix":
        raise UsageError(f"--only applies to Helix, not to {args.editor}.", fix="Remove the flag.")
    print(build_editor_config(args.editor, args.only), end="")
    return 0
