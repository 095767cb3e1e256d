"""Loads the definitions of MCP servers, and expands the `${VARIABLE}` references in them."""

import os
import re
from collections.abc import Mapping

import msgspec

from agent_ls.config import Config
from agent_ls.config.layers import read_optional_text
from agent_ls.config.paths import MCP_FILE, get_user_config_directory
from agent_ls.config.settings import McpSettings
from agent_ls.errors import AgentError, UsageError, format_validation_error
from agent_ls.shell.sandbox.environment import SECRET_NAME_PATTERN

_VARIABLE_PATTERN = r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}"
"""Matches `${NAME}`, `${env:NAME}` and `${NAME:-default}`. Group 1 is the name, and group 2 the default."""


class MalformedMcpSettings(McpSettings, frozen=True):
    """Stands for an entry that failed validation. Its server fails to start with `cause`; the others are unaffected."""

    cause: str = ""


def load_mcp_settings(config: Config) -> dict[str, McpSettings]:
    """Return the settings of every defined server by name. An untrusted project contributes none.

    For the same name, the TOML configuration overrides the project's JSON file, which overrides the user's.
    """
    user_file = get_user_config_directory() / "mcp.json"
    return (
        _parse_json_file(read_optional_text(user_file), str(user_file))
        | _parse_json_file(config.mcp_json, str(config.root / MCP_FILE))
        | config.settings.mcp
    )


def _parse_json_file(text: str, file_name: str) -> dict[str, McpSettings]:
    """Return the servers under `mcpServers` in `text`. Raise `UsageError` if the document as a whole is invalid."""
    if not text.strip():
        return {}
    try:
        document = msgspec.json.decode(text, type=dict[str, object])
        entries = msgspec.convert(document["mcpServers"], dict[str, object])
        return {name: _parse_entry(entry, file_name) for name, entry in entries.items()}
    except (msgspec.MsgspecError, KeyError) as error:
        cause = "it has no `mcpServers`" if isinstance(error, KeyError) else format_validation_error(error)
        example = '{"mcpServers": {"NAME": {"command": "…", "args": []}}}'
        raise UsageError(f"Cannot use {file_name}: {cause}.", fix=f"Write it like {example}.") from None


def _parse_entry(entry: object, file_name: str) -> McpSettings:
    """Convert one JSON `entry`, or return `MalformedMcpSettings`. Keys of other programs are ignored."""
    try:
        fields = msgspec.convert(entry, dict[str, object])
        known_fields = {key: fields[key] for key in McpSettings.__struct_fields__ if fields.get(key) is not None}
        return msgspec.convert({"enabled": not fields.get("disabled")} | known_fields, McpSettings)
    except msgspec.ValidationError as error:
        return MalformedMcpSettings(cause=f"its entry in {file_name} is malformed ({format_validation_error(error)})")


def expand_variables(settings: McpSettings, variables: Mapping[str, str]) -> McpSettings:
    """Return `settings` with `${NAME}` and `${NAME:-default}` replaced by values from `variables`.

    Raise `AgentError` if a variable without a default is missing or empty.
    """

    def get_value(match: re.Match[str]) -> str:
        value: str | None = variables.get(match[1]) or match[2]
        if value is None:
            raise AgentError(
                f"${{{match[1]}}} is not set, or holds a provider's key, which is never passed to a server"
            )
        return value

    def expand_text(text: str) -> str:
        return re.sub(_VARIABLE_PATTERN, get_value, text)

    return McpSettings(
        command=settings.command and expand_text(settings.command),
        args=tuple(map(expand_text, settings.args)),
        env={name: expand_text(value) for name, value in settings.env.items()},
        url=settings.url and expand_text(settings.url),
        headers={name: expand_text(value) for name, value in settings.headers.items()},
    )


def find_secrets(settings: McpSettings) -> list[str]:
    """Return the values of the variables and headers in `settings` whose names indicate a credential.

    An absolute path is omitted: it only locates a credentials file.
    """
    texts = [settings.url or "", *settings.args, *settings.env.values(), *settings.headers.values()]
    referenced_names = [name for text in texts for name, _ in re.findall(_VARIABLE_PATTERN, text)]
    named_values = [(name, os.environ.get(name, "")) for name in referenced_names]
    named_values += [*settings.env.items(), *settings.headers.items()]
    secrets = []
    for name, template in named_values:
        if name.lower() == "authorization" or re.search(SECRET_NAME_PATTERN, name):
            value = re.sub(_VARIABLE_PATTERN, lambda match: os.environ.get(match[1], ""), template)
            if not os.path.isabs(value):
                secrets.append(value.rpartition(" ")[2])  # Strips a scheme such as `Bearer`.
    return secrets
