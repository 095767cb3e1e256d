"""Builds the `mcp__SERVER__TOOL` names by which the model and permission rules refer to MCP tools."""

import hashlib
import re

_MAX_NAME_CHARACTERS = 64
_MAX_SERVER_NAME_CHARACTERS = 30
_HASH_CHARACTERS = 6


def build_server_prefix(server_name: str) -> str:
    """Return the prefix `mcp__SERVER__` of the tool names of `server_name`.

    `SERVER` never contains a double underscore, so a rule for `mcp__a__*` cannot match a server named `a__b`.
    """
    sanitized_name = re.sub(r"_+", "_", _sanitize_name(server_name)).strip("_")
    return f"mcp__{_disambiguate_name(server_name, sanitized_name, _MAX_SERVER_NAME_CHARACTERS)}__"


def build_qualified_name(server_name: str, tool_name: str) -> str:
    """Return the name of a server's tool in a form that every provider accepts.

    It does not depend on the other tools, so a saved permission rule keeps its meaning when they change.
    """
    prefix = build_server_prefix(server_name)
    return prefix + _disambiguate_name(tool_name, _sanitize_name(tool_name), _MAX_NAME_CHARACTERS - len(prefix))


def _sanitize_name(name: str) -> str:
    """Replace each character that a provider may reject in a tool name with an underscore."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)


def _disambiguate_name(name: str, sanitized_name: str, max_characters: int) -> str:
    """Return `name` if it is valid and fits `max_characters`, else a prefix of `sanitized_name` and a hash."""
    if name == sanitized_name and 0 < len(name) <= max_characters:
        return name
    suffix = "-" + hashlib.sha256(name.encode(errors="replace")).hexdigest()[:_HASH_CHARACTERS]
    return sanitized_name[: max_characters - len(suffix)] + suffix
