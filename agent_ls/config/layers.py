"""Merges options, environment variables and files into one `Settings`, and limits what an untrusted project sets."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, get_args

import msgspec

from agent_ls.config.paths import (
    MCP_FILE,
    PROJECT_FILE,
    find_workspace_root,
    get_saved_rules_file,
    get_user_config_directory,
)
from agent_ls.config.settings import ApiFormatName, Behavior, Posture, Settings, Theme, Thinking
from agent_ls.config.toml_files import describe_validation_error, read_utf8_file
from agent_ls.config.trust import has_trust_record, matches_trust_record
from agent_ls.errors import UsageError
from agent_ls.messages import Json

OPTIONS_SOURCE = "the options"
"""The name, in `Config.sources`, of the layer with the command-line flags or the client's options."""
_TABLE_KEYS = ("permissions", "sandbox", "checkpoints", "providers", "actions", "agents", "mcp", "webfetch")
_STRING_OR_LIST_KEYS = ("instructions", "checks", "plugins")
_CASE_INSENSITIVE_KEYS = ("posture", "thinking", "behavior", "theme")
_ENUM_TYPES = {"posture": Posture, "thinking": Thinking, "behavior": Behavior, "theme": Theme, "wire": ApiFormatName}


class Config(msgspec.Struct, frozen=True):
    """The merged settings of a workspace, with their sources and the project's trust state."""

    root: Path
    start_directory: Path
    """The user's working directory: `root`, or a directory under it."""
    settings: Settings
    trusted: bool
    project_config_text: str
    """The text that trust applies to: the project's config file and `.mcp.json`, as they were read."""
    ignored_settings: tuple[str, ...]
    """The keys and files that are ignored because the project is untrusted."""
    sources: dict[str, str]
    """For each key that is set, the name of the highest layer that sets it."""
    mcp_json: str = ""
    """The text of a trusted project's `.mcp.json`."""

    @property
    def trust_warning(self) -> str | None:
        """The message of `trust_error`, or None."""
        return str(error) if (error := self.trust_error) else None

    @property
    def trust_error(self) -> UsageError | None:
        """An error that lists the settings ignored because the project is untrusted, or None if there are none."""
        if not self.ignored_settings:
            return None
        if has_trust_record(self.root):
            trust_state = "The project's config changed since you trusted it"
        else:
            trust_state = "This project is untrusted"
        cause = f"{trust_state}, so these are ignored: {', '.join(self.ignored_settings)}."
        return UsageError(cause, fix="Run `agent-ls trust` to use them.")


class _ProjectFiles(NamedTuple):
    """The text of a project's config files. It is empty for a missing file."""

    toml: str
    mcp_json: str

    @property
    def combined_text(self) -> str:
        """Both files as the one text that the user trusts."""
        return f"{self.toml}\n# {MCP_FILE}\n{self.mcp_json}" if self.mcp_json else self.toml


def load_config(
    start_directory: Path,
    overrides: Mapping[str, Any] | None = None,
    *,
    defaults: Mapping[str, Any] | None = None,
    trust: bool = False,
    file: Path | None = None,
) -> Config:
    """Return the configuration of the workspace that contains `start_directory`. Raises `UsageError` if it is invalid.

    The layers are, from lowest to highest: the frontend's `defaults`, the user's config, the saved rules, the project's
    config, `file`, environment variables, and `overrides` (flags or client options). If `trust` is true, the project is
    trusted for this call.
    """
    root = find_workspace_root(start_directory)
    project_files = _read_project_files(root)
    project_layer = _parse_config_file(project_files.toml, root / PROJECT_FILE)
    is_trusted = trust or matches_trust_record(root, project_files.combined_text)
    ignored_settings: list[str] = []
    if not is_trusted:
        project_layer, ignored_settings = _filter_untrusted_layer(project_layer)
        if any((directory / ".env").is_file() for directory in (start_directory, root)):
            ignored_settings.append(".env")
        if project_files.mcp_json:
            ignored_settings.append(MCP_FILE)
    if file and not file.is_file():
        raise UsageError(f"The config file {file} does not exist.", fix="Check the path given to --config.")

    layers = [
        ("default", dict(defaults or {})),
        _load_file_layer(get_user_config_directory() / "config.toml"),
        _load_file_layer(get_saved_rules_file(root)),
        (str(root / PROJECT_FILE), project_layer),
    ]
    if file:
        layers.append(_load_file_layer(file))
    layers += _load_environment_layers()
    layers.append((OPTIONS_SOURCE, {key: value for key, value in (overrides or {}).items() if value is not None}))

    merged: Json = {}
    sources: dict[str, str] = {}
    for source, layer in layers:
        if layer:
            layer |= {key: [layer[key]] for key in _STRING_OR_LIST_KEYS if isinstance(layer.get(key), str)}
            validate_settings(layer, source)
            merged = _merge_layers(merged, layer)
            sources |= dict.fromkeys(layer, source)
    return Config(
        root,
        start_directory.resolve(),
        validate_settings(merged, "the settings"),
        is_trusted,
        project_files.combined_text,
        tuple(ignored_settings),
        sources,
        project_files.mcp_json if is_trusted else "",
    )


def create_default_config(start_directory: Path) -> Config:
    """Return the default settings without reading a config file, for operations such as undo that must always work."""
    return Config(find_workspace_root(start_directory), start_directory.resolve(), Settings(), False, "", (), {})


def is_project_trusted(root: Path) -> bool:
    """Return whether the user has trusted the config files of the project at `root` as they are now on disk."""
    return matches_trust_record(root, _read_project_files(root).combined_text)


def _read_project_files(root: Path) -> _ProjectFiles:
    return _ProjectFiles(read_optional_text(root / PROJECT_FILE), read_optional_text(root / MCP_FILE))


def read_optional_text(path: Path) -> str:
    """Return the text of `path`, or an empty string if it is not a file. Raises `UsageError` if it is unreadable."""
    return read_utf8_file(path) if path.is_file() else ""


def _parse_config_file(text: str, path: Path) -> Json:
    """Parse `text`, which is the content of `path`. Raises `UsageError` if it is not TOML."""
    if not text:
        return {}
    import tomllib

    try:
        layer = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}.", fix="Correct that line.") from None
    plugins = layer.get("plugins")
    if isinstance(plugins, str):
        plugins = [plugins]
    if isinstance(plugins, list):
        # The layers' lists are concatenated, so a relative path must be resolved while its file is known.
        layer["plugins"] = [
            str(path.parent / os.path.expanduser(plugin)) if isinstance(plugin, str) else plugin for plugin in plugins
        ]
    return layer


def _load_file_layer(path: Path) -> tuple[str, Json]:
    return str(path), _parse_config_file(read_optional_text(path), path)


def _load_environment_layers() -> list[tuple[str, Json]]:
    """Return one layer, with its source name, for each `AGENT_LS_<KEY>` variable that is set."""
    layers: list[tuple[str, Json]] = []
    for key in Settings.__struct_fields__:
        variable = f"AGENT_LS_{key.upper()}"
        if key not in _TABLE_KEYS and (value := os.environ.get(variable, "").strip()):
            layers.append((variable, {key: value.replace(",", " ").split() if key == "tools" else value}))
    return layers


def _filter_untrusted_layer(layer: Json) -> tuple[Json, list[str]]:
    """Return a layer with only the ask and deny rules of `layer`, and the keys that were removed."""
    permissions = layer.get("permissions", {})
    if not isinstance(permissions, dict):
        return {"permissions": permissions}, []  # Validation reports the wrong type.
    restrictive_rules = {key: value for key, value in permissions.items() if key in ("ask", "deny")}
    removed_keys = [key for key in layer if key != "permissions"]
    removed_keys += [f"permissions.{key}" for key in permissions if key not in restrictive_rules]
    filtered_layer = {"permissions": restrictive_rules} if restrictive_rules else {}
    return filtered_layer, removed_keys


def _merge_layers(lower: Json, higher: Json, *, is_nested: bool = False) -> Json:
    """Return `lower` overridden by `higher`.

    Lists inside tables are concatenated, so that no layer can remove another's deny rule. So are `instructions` and
    `plugins`.
    """
    merged = dict(lower)
    for key, value in higher.items():
        if key in ("mcp", "agents", "actions") and not is_nested:
            # An entry is replaced as a whole, so that lists such as a server's arguments are not concatenated.
            merged[key] = merged.get(key, {}) | value
        elif isinstance(value, dict) and isinstance(merged.get(key), dict):
            merged[key] = _merge_layers(merged[key], value, is_nested=True)
        elif (is_nested or key in ("instructions", "plugins")) and isinstance(value, list | tuple):
            merged[key] = [*merged.get(key, ()), *value]
        else:
            merged[key] = value
    return merged


def validate_settings(layer: Json, source: str) -> Settings:
    """Return `layer` as `Settings`. Raises a `UsageError` that names `source` if a key or a value is invalid."""
    layer = layer | {key: layer[key].lower() for key in _CASE_INSENSITIVE_KEYS if isinstance(layer.get(key), str)}
    try:
        return msgspec.convert(layer, Settings, strict=False)
    except msgspec.ValidationError as error:
        raise _build_setting_error(str(error), layer, source) from None


def _build_setting_error(message: str, layer: Json, source: str) -> UsageError:
    """Return the error for msgspec's validation `message` about `layer`, which came from `source`."""
    cause = f"Invalid setting in {source}: {describe_validation_error(message, layer)}."
    key_match = re.search(r"(\w+)`$", message)
    if key_match and key_match[1] in _ENUM_TYPES and "Object contains unknown field" not in message:
        return UsageError(cause, fix=f"Use one of: {', '.join(get_args(_ENUM_TYPES[key_match[1]]))}.")
    return UsageError(cause, fix="See docs/configuration.md for the keys.")
