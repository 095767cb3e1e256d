"""Finds API keys in variables, `.env` files and `keys.json`, and saves them. No error message contains a key."""

import io
import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from agent_ls.config import Config
from agent_ls.config.paths import get_user_config_directory, write_private_file
from agent_ls.errors import UsageError
from agent_ls.providers.catalog.endpoint import ModelEndpoint, get_provider_names, get_provider_spec
from agent_ls.providers.catalog.specs import PROVIDERS

GENERIC_KEY_VARIABLE = "AGENT_LS_API_KEY"
_SAVED_KEY_SOURCE = "`agent-ls connect`"

command_keys: set[str] = set()
"""The keys that a `key_command` has printed in this process. They are redacted like the others."""


class ApiKey(NamedTuple):
    value: str
    source: str
    """Where the key came from, for display."""


def find_key(
    provider: str, config: Config, *, saved_name: str | None = None, include_generic: bool = True
) -> ApiKey | None:
    """Return the key of `provider` from the environment, else from `.env`, else from the saved keys.

    `AGENT_LS_API_KEY` is checked after the provider's variables, if `include_generic` is true. `saved_name` is the
    entry in the saved keys, by default `provider`.
    """
    variables = list(get_provider_spec(provider, config).key_variables)
    if include_generic:
        variables.append(GENERIC_KEY_VARIABLE)
    for variable in variables:
        if value := os.environ.get(variable, "").strip():
            return ApiKey(value, variable)
    dotenv_values = read_dotenv(config, variables)
    for variable in variables:
        if variable in dotenv_values:
            return ApiKey(dotenv_values[variable], f"{variable} in .env")
    saved_key = read_saved_keys().get(saved_name or provider)
    return ApiKey(saved_key, _SAVED_KEY_SOURCE) if saved_key else None


def get_key_sources(config: Config) -> dict[str, str]:
    """Return the source of the key for each provider that has one, without running any `key_command`."""
    configured_provider = (config.settings.model or "").partition("/")[0]
    sources = {}
    for provider in get_provider_names(config):
        provider_settings = config.settings.providers.get(provider)
        if provider_settings and provider_settings.key_command:
            sources[provider] = "key_command"
        elif key := find_key(provider, config, include_generic=provider == configured_provider):
            sources[provider] = key.source
    return sources


def get_all_key_sources(config: Config) -> dict[str, str]:
    """Return `get_key_sources`, plus the saved keys that it omits, such as those for a `custom` base URL."""
    return dict.fromkeys(read_saved_keys(), _SAVED_KEY_SOURCE) | get_key_sources(config)


def get_saved_key_name(endpoint: ModelEndpoint) -> str:
    """Return the name under which the key for `endpoint` is saved. `custom` has a separate key for each origin."""
    return f"custom {endpoint.origin}" if endpoint.provider == "custom" else endpoint.provider


def get_key_variables(config: Config) -> frozenset[str]:
    """Return the name of every environment variable that may contain a provider's key."""
    specs = [*PROVIDERS.values(), *(get_provider_spec(name, config) for name in get_provider_names(config))]
    return frozenset({GENERIC_KEY_VARIABLE, "ZAI_TOKEN"}.union(*(spec.key_variables for spec in specs)))


def collect_key_values(config: Config) -> frozenset[str]:
    """Return every key and secret header value that is available without running a command, for redaction."""
    variables = get_key_variables(config)
    values = {os.environ.get(name, "").strip() for name in variables}
    headers = [header for provider in config.settings.providers.values() for header in provider.headers.items()]
    values.update(value.rpartition(" ")[2] for name, value in headers if _is_secret_header(name))
    # An unreadable file is reported when a provider needs a key from it.
    for path in _list_dotenv_files(config):
        with suppress(UsageError):
            values.update(value for name, value in _parse_dotenv(path).items() if name in variables)
    with suppress(UsageError):
        values.update(read_saved_keys().values())
    return frozenset(values - {""})


def _is_secret_header(name: str) -> bool:
    return any(word in name.lower() for word in ("auth", "key", "token", "secret", "cookie"))


def read_dotenv(config: Config, requested_names: Sequence[str] = ()) -> dict[str, str]:
    """Return the variables in the workspace root's `.env`, overridden by those in the current directory's.

    An untrusted project has none. Raises `UsageError` if a file is unreadable, or if a malformed line mentions one
    of `requested_names`.
    """
    variables: dict[str, str] = {}
    for path in _list_dotenv_files(config):
        variables |= _parse_dotenv(path, requested_names)
    return variables


def _list_dotenv_files(config: Config) -> list[Path]:
    directories = dict.fromkeys((config.root, config.start_directory)) if config.trusted else ()
    return [path for directory in directories if (path := directory / ".env").is_file()]


def _parse_dotenv(path: Path, requested_names: Sequence[str] = ()) -> dict[str, str]:
    """Return the non-empty variables in `path`, each also under its upper-case name. See `read_dotenv` for errors."""
    from dotenv.parser import parse_stream  # Unlike `dotenv_values`, it does not log or expand variables.

    from agent_ls.edits.text import BinaryFileError, decode_text

    try:
        lines = list(parse_stream(io.StringIO(decode_text(path.read_bytes()).text, newline=None)))
    except BinaryFileError:
        raise UsageError(f"{path} is not a text file.", fix="Save it as UTF-8.") from None
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.", fix="Check its permissions.") from None
    values = {line.key: value for line in lines if line.key and (value := (line.value or "").strip())}
    values = {name.upper(): value for name, value in values.items()} | values
    malformed_text = " ".join(line.original.string.upper() for line in lines if line.error)
    malformed_words = set(re.findall(r"\w+", malformed_text))
    for name in requested_names:
        if name.upper() in malformed_words and name not in values:
            raise UsageError(
                f"Cannot read {name} in {path}.", fix=f"Write it as {name}=VALUE, and check the quotes near it."
            )
    return values


def get_saved_keys_path() -> Path:
    """Return the path of the file in which `agent-ls connect` saves keys."""
    return get_user_config_directory() / "keys.json"


def read_saved_keys() -> dict[str, str]:
    """Return the saved keys by name. Raises `UsageError` if their file is unreadable or malformed."""
    path = get_saved_keys_path()
    try:
        keys = json.loads(path.read_bytes())
    except FileNotFoundError:
        return {}
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.", fix="Check its permissions.") from None
    except ValueError:
        keys = None
    if not isinstance(keys, dict) or not all(isinstance(key, str) for key in keys.values()):
        raise UsageError(f"{path} is damaged.", fix="Delete it and run `agent-ls connect` again.")
    return keys


def write_saved_keys(keys: dict[str, str]) -> None:
    """Replace the saved keys with `keys`, in a file that only the user can read. Raises `UsageError` on failure."""
    try:
        write_private_file(get_saved_keys_path(), json.dumps(keys, indent=2) + "\n")
    except OSError as error:
        raise UsageError(
            f"Cannot write {get_saved_keys_path()}: {error.strerror}.", fix="Check the directory's permissions."
        ) from None
