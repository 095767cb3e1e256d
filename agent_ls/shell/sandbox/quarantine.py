"""Quarantines new protected files: those that git or agent-ls would trust as configuration, or execute.

The sandbox mounts existing protected files read-only. It cannot do that for a path that does not exist without
leaving a mount point in the workspace, so such files are renamed after a command has created them.
"""

import contextlib
import os
import stat
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from agent_ls.config.layers import is_project_trusted
from agent_ls.config.paths import PROJECT_CONFIG_FILES
from agent_ls.errors import UsageError
from agent_ls.policy import git_directories

_CLOCK_TOLERANCE_SECONDS = 2


class ProtectedFileSnapshot(NamedTuple):
    """The `.git` entries and project configuration files that existed at `timestamp`."""

    timestamp: float
    link_targets: dict[Path, str]
    """Maps each path to its target if it is a symlink, and otherwise to ""."""


def create_snapshot(root: Path, candidate_paths: Iterable[Path]) -> ProtectedFileSnapshot:
    """Return a snapshot of the protected files directly in `root`, and of the `.git` entries in `candidate_paths`."""
    paths = {root / name for name in (*PROJECT_CONFIG_FILES, ".git")}
    paths.update(path for path in candidate_paths if path.name == ".git")
    link_targets = {}
    for path in paths:
        with contextlib.suppress(OSError):
            # A mount prevents the replacement of an existing file or directory, but not of a symlink.
            link_targets[path] = os.readlink(path) if stat.S_ISLNK(path.lstat().st_mode) else ""
    return ProtectedFileSnapshot(time.time(), link_targets)


def quarantine_new_files(root: Path, before: ProtectedFileSnapshot, after: ProtectedFileSnapshot) -> list[str]:
    """Rename the unsafe paths that are new or retargeted in `after` to NAME.untrusted, and return a message for each.

    Nothing is deleted or overwritten.
    """
    messages = []
    new_entries = sorted(path for path, target in after.link_targets.items() if before.link_targets.get(path) != target)
    for entry in new_entries:
        for path in _find_unsafe_paths(root, entry, before):
            destination = path.with_name(f"{path.name}.untrusted")
            while os.path.lexists(destination):
                destination = destination.with_name(f"{destination.name}_")
            with contextlib.suppress(FileNotFoundError):
                if not os.access(path.parent, os.W_OK):
                    path.parent.chmod(0o755)
                path.rename(destination)
                messages.append(
                    f"{path.relative_to(root)} appeared while a sandboxed command ran and would be obeyed outside "
                    f"the sandbox, so it was renamed to {destination.name}. The user can review it and rename it back."
                )
    return messages


def _find_unsafe_paths(root: Path, entry: Path, before: ProtectedFileSnapshot) -> list[Path]:
    """Return the paths at or under the new `entry` that must be quarantined.

    What only the user can have created while a job ran is exempt: a configuration file that the user has trusted,
    and a worktree or submodule whose git directory is inside the workspace's read-only one.
    """
    if entry.name in PROJECT_CONFIG_FILES:
        with contextlib.suppress(UsageError):
            if entry.is_file() and is_project_trusted(root):
                return []
        return [entry]
    with contextlib.suppress(OSError):
        change_time = max(entry.lstat().st_ctime, entry.parent.stat().st_ctime)
        if entry.parent != root and change_time < before.timestamp - _CLOCK_TOLERANCE_SECONDS:
            return []  # It predates the snapshot, which missed it because its directory was ignored.
    read_only_directories = (
        git_directories.resolve_git_directories(root / ".git") if root / ".git" in before.link_targets else []
    )
    entry_directories = git_directories.resolve_git_directories(entry)
    if entry_directories and any(entry_directories[0].is_relative_to(parent) for parent in read_only_directories):
        return []
    return git_directories.list_unsafe_git_paths(entry)
