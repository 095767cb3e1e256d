"""Runs read-only git queries, with optional locks and the repository's fsmonitor program disabled."""

import os
import subprocess
from pathlib import Path

from agent_ls.config.paths import get_user_cache_directory
from agent_ls.errors import AgentError
from agent_ls.ids import create_id

_INHERITED_GIT_PREFIXES = ("GIT_CONFIG_", "GIT_EXEC_PATH")


class GitError(AgentError):
    """git is not installed, or a git command failed."""


def build_git_environment() -> dict[str, str]:
    """Return the environment for git, without the `GIT_` variables by which a hook would select another repository."""
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("GIT_") or name.startswith(_INHERITED_GIT_PREFIXES)
    }
    return environment | {"GIT_OPTIONAL_LOCKS": "0"}


def build_git_command(work_tree: Path | str, *, has_repository: bool) -> list[str]:
    """Return the arguments, up to the subcommand, that run git in `work_tree`.

    If `has_repository` is false, git uses an empty repository in the cache, so that ignore files still apply.
    """
    command = ["git", "-c", "core.fsmonitor=false", "-C", str(work_tree)]
    if has_repository:
        return [*command, "--git-dir=.git", "--work-tree=."]
    empty_repository = get_user_cache_directory() / "empty.git"
    if not (empty_repository / "HEAD").exists():
        for name in ("objects", "refs"):
            (empty_repository / name).mkdir(parents=True, exist_ok=True)
        temporary_path = empty_repository / f"HEAD.{create_id(4)}"
        temporary_path.write_text("ref: refs/heads/main\n")
        temporary_path.replace(empty_repository / "HEAD")
    return [*command, f"--git-dir={empty_repository}", "--work-tree=."]


def run_git(command: list[str], stdin: bytes = b"") -> bytes:
    """Return the stdout of `command`. Raises `GitError` unless its exit code is 0, or 1, which means no match."""
    try:
        process = subprocess.run(command, input=stdin, capture_output=True, env=build_git_environment(), check=False)
    except FileNotFoundError:
        raise GitError("agent-ls needs git, which is not on PATH.", fix="Install git.") from None
    if process.returncode not in (0, 1):
        raise GitError(f"git failed: {process.stderr.decode(errors='replace').strip()}")
    return process.stdout
