"""Locates the files that can make git run a program: hooks, config files and pointers to other git directories.

A sandboxed command must not write any of them, because git later uses them outside the sandbox.
"""

import os
import re
from pathlib import Path

_MAX_READ_BYTES = 1 << 16
_PATH_SETTING = r'(?im)^\s*(hookspath|path|fsmonitor)\s*=\s*"?([^"\n]+?)"?\s*$'
# The config lines that `git init`, `git clone` and setting an identity write. None can make git run a program.
_SAFE_CONFIG_LINE = (
    r'\[(core|user|init|extensions|(remote|branch) "[\w./-]+")\]|(repositoryformatversion|filemode|bare'
    r"|logallrefupdates|ignorecase|precomposeunicode|symlinks|objectformat|refstorage|name|email|defaultbranch"
    r"|fetch|remote|merge)\s*=[^\\]*|url\s*=\s*(https://|git@|/)[^\\]*|"
)
_ALWAYS_UNSAFE_NAMES = ("commondir", "config.worktree", "modules", "worktrees", "rebase-merge")


def resolve_git_directories(dot_git: Path) -> list[Path]:
    """Return the real git directory of the `.git` entry `dot_git`, and its common directory if that differs.

    In a worktree or submodule, `.git` is a file that points to the git directory.
    """
    if dot_git.is_dir():
        git_directory = dot_git
    else:
        git_directory = dot_git.parent / _read_file_start(dot_git).removeprefix("gitdir:").strip()
    common_directory = git_directory / _read_file_start(git_directory / "commondir").strip()
    candidates = dict.fromkeys((git_directory, common_directory))
    directories = dict.fromkeys(Path(os.path.realpath(directory)) for directory in candidates)
    return [directory for directory in directories if os.path.exists(directory / "HEAD")]


def list_git_control_paths(dot_git: Path) -> list[str]:
    """Return the git directories of `dot_git`, and the hooks and included config files that they refer to."""
    directories = resolve_git_directories(dot_git)
    paths = list(directories)
    for directory in directories:
        paths += _list_hook_symlinks(directory / "hooks")
        for key, value in re.findall(_PATH_SETTING, _read_file_start(directory / "config")):
            base_directory = directory if key.lower() == "path" else dot_git.parent
            paths.append(base_directory / os.path.expanduser(value))
    return list(map(str, paths))


def list_unsafe_git_paths(dot_git: Path) -> list[Path]:
    """Return the parts of the newly created `.git` entry `dot_git` that could make git run a program."""
    if dot_git.is_symlink() or not dot_git.is_dir():
        return [dot_git]
    paths = [dot_git / name for name in _ALWAYS_UNSAFE_NAMES]
    hooks_directory = dot_git / "hooks"
    if hooks_directory.is_symlink() or _list_hook_names(hooks_directory):
        paths.append(hooks_directory)
    config_file = dot_git / "config"
    if config_file.is_symlink() or not _is_safe_config(_read_file_start(config_file)):
        paths.append(config_file)
    return [path for path in paths if os.path.lexists(path)]


def _is_safe_config(text: str) -> bool:
    """Return whether every line of `text` is known to be safe. Empty or truncated text means a failed read."""
    is_complete = 0 < len(os.fsencode(text)) < _MAX_READ_BYTES
    return is_complete and all(re.fullmatch(_SAFE_CONFIG_LINE, line.strip()) for line in text.split("\n"))


def _list_hook_symlinks(hooks_directory: Path) -> list[Path]:
    paths = [hooks_directory, *(hooks_directory / name for name in _list_hook_names(hooks_directory))]
    return [path for path in paths if path.is_symlink()]


def _list_hook_names(hooks_directory: Path) -> list[str]:
    """Return the names in `hooks_directory` except samples. An unreadable directory counts as containing a hook."""
    try:
        return [name for name in os.listdir(hooks_directory) if not name.endswith(".sample")]
    except FileNotFoundError, NotADirectoryError:
        return []
    except OSError:
        return ["unreadable"]


def _read_file_start(path: Path) -> str:
    """Return up to `_MAX_READ_BYTES` of `path` as text, or an empty string if it is not a readable regular file."""
    if not os.path.isfile(path):  # Opening a named pipe would block indefinitely.
        return ""
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read(_MAX_READ_BYTES)).replace("\0", "?")
    except OSError:
        return ""
