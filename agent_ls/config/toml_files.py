"""Reads TOML files, such as a workflow or a plugin's manifest, and describes their validation errors."""

import re
from pathlib import Path

import msgspec

from agent_ls.errors import UsageError, format_validation_error
from agent_ls.messages import Json
from agent_ls.text import truncate_text

_MAX_VALUE_CHARACTERS = 80


def read_utf8_file(path: Path) -> str:
    """Return the text of the UTF-8 file `path`, without a byte order mark. Raises `UsageError` if it is unreadable."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text.", fix="Save it as UTF-8.") from None
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.", fix="Check the path and its permissions.") from None


def read_toml[T](path: Path, struct_type: type[T], documentation_page: str) -> T:
    """Return the TOML file `path` as a `struct_type`. Raises a `UsageError` that refers to `documentation_page`."""
    try:
        document = msgspec.toml.decode(read_utf8_file(path))
        return msgspec.convert(document, struct_type)
    except msgspec.ValidationError as error:
        problem = describe_validation_error(_insert_entry_name(str(error), document, struct_type), document)
        fix = f"See {documentation_page} for the keys."
        raise UsageError(f"Invalid value in {path}: {problem}.", fix=fix) from None
    except msgspec.DecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}.", fix="Correct that line.") from None


def describe_validation_error(message: str, document: Json) -> str:
    """Return msgspec's validation `message` about `document` for the user, with the invalid value if it is a scalar."""
    description = format_validation_error(message).replace("Object contains unknown field", "there is no key")
    # A path through a list or a mapping has brackets and does not match. That keeps out headers, arguments and
    # environment variables, which may be secret.
    path_match = re.search(r" - at `\$\.([\w.]+)`$", message)
    if not path_match:
        return description
    value: object = document
    for key in path_match[1].split("."):
        value = value.get(key) if isinstance(value, dict) else None
    if isinstance(value, str | int | float) and f"value {value!r}" not in description:
        return f"{description}, which is set to {truncate_text(repr(value), _MAX_VALUE_CHARACTERS)}"
    return description


def _insert_entry_name(message: str, document: Json, struct_type: type) -> str:
    """Return msgspec's `message` with a placeholder such as `nodes[...]` replaced by the invalid entry's name."""
    if placeholder := re.search(r"`\$\.(\w+)\[\.\.\.\]", message):
        table_key = placeholder[1]
        for name, entry in document[table_key].items():
            try:
                msgspec.convert({table_key: {name: entry}}, struct_type)
            except msgspec.ValidationError:
                return message.replace(placeholder[0], f"`$.{table_key}.{name}")
    return message
