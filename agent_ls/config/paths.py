"""Locates the workspace root, and the directories in which agent-ls stores its own files."""

import hashlib
import os
from pathlib import Path
from typing import Literal

from agent_ls.errors import UsageError

PROJECT_FILE = "agent-ls.toml"
MCP_FILE = ".mcp.json"
PROJECT_CONFIG_FILES = (PROJECT_FILE, MCP_FILE)
"""Either file can start programs, so trust covers both and only the user may change them."""


def _get_user_directory(kind: Literal["config", "data", "cache"]) -> Path:
    """Return agent-ls's directory under `$XDG_<KIND>_HOME`, or under the platform's default if that is not absolute."""
    base_directory = os.environ.get(f"XDG_{kind.upper()}_HOME", "")
    if os.path.isabs(base_directory):
        return Path(base_directory, "agent-ls")
    import platformdirs

    return Path(getattr(platformdirs, f"user_{kind}_dir")("agent-ls", appauthor=False))


def get_user_config_directory() -> Path:
    return _get_user_directory("config")


def get_user_data_directory() -> Path:
    return _get_user_directory("data")


def get_user_cache_directory() -> Path:
    return _get_user_directory("cache")


def get_workspace_id(root: Path) -> str:
    """Return a file name that identifies the workspace at `root`: its name and a hash of its path."""
    return f"{root.name[:40]}-{hashlib.sha256(os.fsencode(root)).hexdigest()[:12]}"


def get_workspace_state_directory(root: Path) -> Path:
    """Return the directory with the sessions, checkpoints and locks of the workspace at `root`."""
    return get_user_data_directory() / "workspaces" / get_workspace_id(root)


def get_saved_rules_file(root: Path) -> Path:
    """Return the file for the "always" approvals of `root`. It is in the user's config, so no project can write it."""
    return get_user_config_directory() / "projects" / f"{get_workspace_id(root)}.toml"


def find_workspace_root(start_directory: Path) -> Path:
    """Return the enclosing git work tree, else the nearest directory with a project file, else `start_directory`.

    Raises `UsageError` if `start_directory` is not a directory.
    """
    start_directory = start_directory.resolve()
    if not start_directory.is_dir():
        raise UsageError(f"{start_directory} is not a directory.", fix="Specify the directory of a project.")
    for marker_name in (".git", PROJECT_FILE):
        for directory in (start_directory, *start_directory.parents):
            if os.path.exists(directory / marker_name):
                return directory
    return start_directory


def write_private_file(path: Path, text: str) -> None:
    """Atomically replace `path` with a file that contains `text` and that only the user can read."""
    path = path.resolve()
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}.{os.getpid()}")
    with open(temporary_path, "w", encoding="utf-8", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(text)
    temporary_path.replace(path)
