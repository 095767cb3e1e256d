"""The name of the workspace's git branch, for a status line."""

import contextlib
from pathlib import Path

from agent_ls.workspace.git import GitError, build_git_command, run_git


def get_git_branch(root: Path) -> str:
    """Return the current branch of the repository at `root`, `detached`, or an empty string if there is none."""
    if (root / ".git").exists():
        with contextlib.suppress(GitError):
            name = run_git([*build_git_command(root, has_repository=True), "branch", "--show-current"])
            return name.decode(errors="replace").strip() or "detached"
    return ""
