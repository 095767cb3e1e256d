"""Sets or removes one key in the user's config file, preserving its comments and layout."""

import contextlib
import copy
from collections.abc import Iterator, MutableMapping
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from agent_ls.config.layers import validate_settings
from agent_ls.config.paths import get_user_config_directory, write_private_file
from agent_ls.errors import UsageError


def get_user_config_file() -> Path:
    return get_user_config_directory() / "config.toml"


def set_user_value(key: str, value: object) -> None:
    """Set the dotted TOML `key` to `value`. Raises `UsageError`, with the file unchanged, if either is invalid."""
    with _edit_toml_file(get_user_config_file()) as document:
        _assign_value(document, key, value)


def unset_user_value(key: str) -> bool:
    """Remove the dotted TOML `key`, and return whether it was set."""
    with _edit_toml_file(get_user_config_file()) as document:
        return _remove_key(document, split_key(key))


def parse_setting_value(key: str, text: str) -> object:
    """Return the command-line argument `text` as a value for `key`. Raises `UsageError` if it cannot be one.

    The result is the first valid one of: `text` parsed as TOML, `text` itself, and a list that contains `text`.
    """
    candidates: list[object] = [text, [text]]
    with contextlib.suppress(TOMLKitError):
        candidates.insert(0, tomlkit.parse(f"value = {text}").unwrap()["value"])
    with _edit_toml_file(get_user_config_file()) as document:
        current_settings = document.unwrap()
    errors = []
    for candidate in candidates:
        try:
            _assign_value(copy.deepcopy(current_settings), key, candidate)
        except UsageError as error:
            errors.append(error)
        else:
            return candidate
    raise errors[0]


def split_key(key: str) -> list[str]:
    """Return the unquoted parts of the dotted TOML `key`. Raises `UsageError` if it is malformed."""
    try:
        value: Any = tomlkit.parse(f"{key} = 0").unwrap()
    except TOMLKitError:
        value = {}
    key_parts = []
    while isinstance(value, dict) and len(value) == 1:
        ((part, value),) = value.items()
        key_parts.append(part)
    if value != 0:
        raise UsageError(f"{key!r} is not a valid key.", fix="Write a dotted key such as `model` or `sandbox.network`.")
    return key_parts


def _assign_value(document: Any, key: str, value: object) -> None:
    """Set `key` to `value` in `document`. Raises `UsageError` if that makes the top-level entry of `key` invalid.

    Other entries are not validated, so that a file with two errors can be repaired one key at a time.
    """
    key_parts = split_key(key)
    table = document
    for part in key_parts[:-1]:
        if not isinstance(table.get(part), MutableMapping):
            table[part] = {}
        table = table[part]
    table[key_parts[-1]] = value
    top_level_key = key_parts[0]
    validate_settings({top_level_key: tomlkit.parse(tomlkit.dumps(document)).unwrap()[top_level_key]}, key)


def _remove_key(table: Any, key_parts: list[str]) -> bool:
    """Remove the key `key_parts` from `table`, and return whether it was set.

    A table that becomes empty is removed too: an empty `[mcp.NAME]` would still declare a server.
    """
    key, *nested_parts = key_parts
    if not isinstance(table, MutableMapping) or key not in table:
        return False
    if not nested_parts:
        del table[key]
        return True
    was_set = _remove_key(table[key], nested_parts)
    if was_set and not table.get(key, True):
        del table[key]
    return was_set


@contextlib.contextmanager
def _edit_toml_file(file: Path) -> Iterator[Any]:
    """Yield the TOML document in `file`, and save it on exit if it changed. Raises `UsageError`."""
    try:
        old_text = file.read_bytes().decode("utf-8-sig") if file.exists() else ""
        document = tomlkit.parse(old_text.replace("\r\n", "\n"))
        yield document
        new_text = tomlkit.dumps(document).replace("\n", "\r\n" if "\r\n" in old_text else "\n")
        if new_text != old_text:
            write_private_file(file, new_text)
    except OSError as error:
        raise UsageError(f"Cannot change {file}: {error.strerror}.", fix="Check its permissions.") from None
    except (UnicodeError, TOMLKitError) as error:
        raise UsageError(
            f"Cannot change {file}, because it is not valid TOML in UTF-8: {error}.", fix="Correct it first."
        ) from None
