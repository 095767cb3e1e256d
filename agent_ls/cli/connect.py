"""`agent-ls connect`: verifies and saves a provider's API key, or lists or removes saved keys."""

import argparse
import asyncio
import json
import sys

from agent_ls.config import Config
from agent_ls.errors import AgentError, UsageError
from agent_ls.providers.catalog.specs import DEFAULT_EMBEDDED_MODEL, EMBEDDED_PROVIDER


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "provider", nargs="?", help="the provider (default: prompt for it); the key is prompted for, or read from stdin"
    )
    parser.add_argument("--base-url", metavar="URL", help="verify the key at this base URL instead of the provider's")
    parser.add_argument("--no-verify", action="store_true", help="save the key without verifying it")
    parser.add_argument("--stdin", action="store_true", help="read the key from stdin even if that is a terminal")
    action = parser.add_mutually_exclusive_group()
    action.add_argument("--list", action="store_true", help="list the providers that have a key, and each key's source")
    action.add_argument("--remove", nargs="?", const="", metavar="PROVIDER", help="delete a saved key")
    parser.add_argument("--json", action="store_true", help="with --list: print a JSON array")


def run_command(args: argparse.Namespace, config: Config) -> int:
    if args.remove is not None:
        _remove_key(args.remove or args.provider)
    elif args.list or (args.json and not args.provider):
        _list_keys(config, as_json=args.json)
    else:
        _add_key(args, config)
    return 0


def _add_key(args: argparse.Namespace, config: Config) -> None:
    from agent_ls.providers.auth import keys
    from agent_ls.providers.auth.registration import KeyRejectedError, register_key
    from agent_ls.providers.catalog.endpoint import resolve_model_endpoint
    from agent_ls.providers.factory import scope_config_to_provider

    provider = args.provider or _prompt_for_provider(config)
    if provider == EMBEDDED_PROVIDER:
        raise UsageError(
            "The embedded model needs no key.", fix=f"Use it with --model {EMBEDDED_PROVIDER}/{DEFAULT_EMBEDDED_MODEL}."
        )
    config = scope_config_to_provider(provider, config)
    endpoint = resolve_model_endpoint(provider, "", config)
    key = _read_key(provider, hidden=sys.stdin.isatty() and not args.stdin)
    try:
        warning = asyncio.run(register_key(provider, key, config, verify=not args.no_verify))
    except KeyRejectedError as error:
        raise AgentError(str(error), fix="Pass --no-verify to save the key without verifying it.") from None

    print(f"Saved the {provider} key in {keys.get_saved_keys_path()}.\n{warning}".rstrip())
    print(f"Use it with --model {provider}/{endpoint.spec.default_model or 'NAME'}, or set `model` in your config.")


def _prompt_for_provider(config: Config) -> str:
    from agent_ls.providers.catalog.endpoint import get_provider_names

    if not sys.stdin.isatty():
        raise UsageError("The provider is missing.", fix="Example: agent-ls connect anthropic < key.txt")
    names = {str(number): name for number, name in enumerate(get_provider_names(config), 1)}
    print(*(f"{number:>3}  {name}" for number, name in names.items()), sep="\n")
    print("Provider: ", end="", flush=True)
    if not (answer := sys.stdin.readline().strip()):
        raise UsageError("No provider was chosen.", fix="Run `agent-ls connect` again.")
    return names.get(answer, answer)


def _read_key(provider: str, *, hidden: bool) -> str:
    from getpass import getpass

    try:
        return getpass(f"Key for {provider}: ") if hidden else sys.stdin.buffer.read().decode("utf-8-sig", "replace")
    except EOFError:
        return ""


def _list_keys(config: Config, *, as_json: bool) -> None:
    from agent_ls.providers.auth import keys

    saved_keys = keys.read_saved_keys()
    sources = keys.get_all_key_sources(config)
    if as_json:
        rows = [{"provider": name, "source": source, "saved": name in saved_keys} for name, source in sources.items()]
        print(json.dumps(rows))
    else:
        print("\n".join(f"{name:12}  from {source}" for name, source in sources.items()) or "No provider has a key.")


def _remove_key(provider: str | None) -> None:
    from agent_ls.providers.auth import keys

    if not provider:
        raise UsageError("The provider is missing.", fix="Example: agent-ls connect --remove anthropic")
    saved_keys = keys.read_saved_keys()
    remaining_keys = {
        key_name: key for key_name, key in saved_keys.items() if provider not in (key_name, key_name.partition(" ")[0])
    }
    if remaining_keys == saved_keys:
        raise UsageError(
            f"No key is saved for {provider}.", fix="Run `agent-ls connect --list` to see each key's source."
        )
    keys.write_saved_keys(remaining_keys)
    print(f"Removed the {provider} key.")
