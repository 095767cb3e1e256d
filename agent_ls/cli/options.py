"""The flags that several subcommands share, and the loading of the configuration from parsed arguments."""

import argparse
import json
from pathlib import Path
from typing import get_args

import msgspec

from agent_ls.config import Config, Posture, Settings, load_config
from agent_ls.config.layers import create_default_config
from agent_ls.errors import UsageError

_COMMANDS_WITHOUT_SETTINGS = ("undo", "redo", "restore", "checkpoints", "diff")


def add_workspace_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-C", dest="directory", type=Path, default=Path(), metavar="DIR", help="run in this directory")
    parser.add_argument(
        "--trust", action="store_true", help="trust the project's config and .env for this command only"
    )
    parser.add_argument("--config", type=Path, metavar="FILE", help="a config file that overrides the others")


def add_policy_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--posture", choices=get_args(Posture), help="the permission mode")
    parser.add_argument("--yolo", dest="posture", action="store_const", const="full", help="the same as --posture full")
    parser.add_argument(
        "--allow", action="append", metavar="RULE", help="an allow rule, such as 'bash(pytest *)'; repeatable"
    )


def load_command_config(args: argparse.Namespace) -> Config:
    """Return the configuration for `args`, in which a flag overrides the setting of the same name.

    Raises `UsageError` if it is invalid, after calling `args.on_config_error` if the subcommand has set that.
    """
    if args.command in _COMMANDS_WITHOUT_SETTINGS or getattr(args, "revoke", False):
        return create_default_config(args.directory)
    overrides = {key: value for key, value in vars(args).items() if key in Settings.__struct_fields__}
    if allow := getattr(args, "allow", None):
        overrides["permissions"] = {"allow": allow}
    defaults = {"posture": "auto"} if args.command == "run" else None
    try:
        return load_config(args.directory, overrides, defaults=defaults, trust=args.trust, file=args.config)
    except UsageError as error:
        if on_config_error := getattr(args, "on_config_error", None):
            on_config_error(args, error)
        raise


def print_json(value: object) -> None:
    print(json.dumps(msgspec.to_builtins(value), indent=2))
