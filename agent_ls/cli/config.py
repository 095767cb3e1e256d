"""`agent-ls config`: shows the effective settings with their sources, and edits the user's configuration file."""

import argparse
import contextlib
import sys
from typing import Any

from agent_ls.app.public_settings import format_assignment, get_redacted_settings
from agent_ls.cli.options import load_command_config, print_json
from agent_ls.config import Config
from agent_ls.config.writer import (
    get_user_config_file,
    parse_setting_value,
    set_user_value,
    split_key,
    unset_user_value,
)
from agent_ls.errors import UsageError
from agent_ls.text import to_printable

_OPERANDS = {None: (), "get": ("KEY",), "set": ("KEY", "VALUE"), "unset": ("KEY",)}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "action", nargs="?", choices=("get", "set", "unset"), help="set and unset edit your user config file"
    )
    parser.add_argument("key", nargs="?", metavar="KEY", help="a setting, such as model or sandbox.network")
    parser.add_argument("value", nargs="?", metavar="VALUE", help="text, or a TOML value such as true or '[\"a\"]'")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def run_command_without_config(args: argparse.Namespace) -> int:
    """Run the action. `set` and `unset` need no valid configuration, so that they can repair an invalid one."""
    operands = _OPERANDS[args.action]
    if sum(operand is not None for operand in (args.key, args.value)) != len(operands):
        raise UsageError("Wrong number of arguments.", fix=f"Use `agent-ls config {args.action} {' '.join(operands)}`.")
    if args.action == "set":
        _validate_and_set(args.key, args.value)
        print(to_printable(f"Set {args.key} in {get_user_config_file()}."))
        _warn_if_overridden(args)
    elif args.action == "unset":
        if unset_user_value(args.key):
            print(to_printable(f"Removed {args.key} from {get_user_config_file()}."))
        else:
            print(to_printable(f"{get_user_config_file()} has no {args.key}."))
    else:
        _print_settings(load_command_config(args), args.key, as_json=args.json)
    return 0


def _validate_and_set(key: str, text: str) -> None:
    from agent_ls.policy.rules import RuleList
    from agent_ls.providers.catalog.endpoint import parse_base_url, split_model_id

    value: Any = parse_setting_value(key, text)
    key_path = split_key(key)
    # Reject values that have the right type but would make every later run fail.
    if key_path in (["model"], ["small_model"]):
        split_model_id(value)
    elif key_path[-1] == "base_url":
        parse_base_url(value)
    elif key_path[0] == "permissions" and key_path[-1] in ("allow", "ask", "deny"):
        RuleList(value, "/", is_allow_list=False)
    set_user_value(key, value)


def _warn_if_overridden(args: argparse.Namespace) -> None:
    with contextlib.suppress(UsageError):
        key = split_key(args.key)[0]
        if (source := load_command_config(args).sources[key]) != str(get_user_config_file()):
            print(to_printable(f"warning: {key} is also set by {source}, which takes precedence."), file=sys.stderr)


def _print_settings(config: Config, key: str | None, *, as_json: bool) -> None:
    if config.trust_warning:
        print(to_printable(f"warning: {config.trust_warning}"), file=sys.stderr)
    value: Any = get_redacted_settings(config)
    for part in split_key(key) if key is not None else ():
        if not isinstance(value, dict) or part not in value:
            raise UsageError(f"There is no setting {key}.", fix="Run `agent-ls config` to list the settings.")
        value = value[part]
    if key is None and not as_json:
        for name, item in value.items():
            print(to_printable(f"{format_assignment(name, item)}  # {config.sources.get(name, 'default')}"))
    elif isinstance(value, str) and not as_json:
        print(to_printable(value))
    else:
        print_json(value)
