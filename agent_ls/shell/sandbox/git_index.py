"""Keeps `git diff` working in the sandbox when a tracked file is hidden, by making git skip that file."""

import os
import shutil
import subprocess
from pathlib import Path

from agent_ls.ids import create_id
from agent_ls.policy.git_directories import resolve_git_directories
from agent_ls.policy.patterns import is_under
from agent_ls.shell.sandbox.layout import Layout
from agent_ls.workspace.git import build_git_command, build_git_environment


class GitIndexCopy:
    """A copy of the workspace's git index in which the hidden files have the skip-worktree bit."""

    def __init__(self, root: Path, copy_directory: Path) -> None:
        self._root = root
        self._copy_path = copy_directory / f"index-{create_id()}"
        self._cache_key: object = None
        self._replacement: dict[str, str] = {}

    def prepare_replacement(self, layout: Layout) -> dict[str, str]:
        """Update the copy for `layout`, and return `{index path: copy path}`, or {} if no tracked file is hidden."""
        hidden_paths = sorted(
            path for path, access in layout.items() if access == "hide" and is_under(path, str(self._root))
        )
        git_directories = resolve_git_directories(self._root / ".git") if hidden_paths else []
        if not git_directories or not (index_path := git_directories[0] / "index").is_file():
            return {}
        index_stat = index_path.stat()
        cache_key = (hidden_paths, index_stat.st_ino, index_stat.st_mtime_ns, index_stat.st_size)
        if cache_key != self._cache_key:
            self._cache_key = cache_key
            is_written = self._write_copy(index_path, hidden_paths)
            self._replacement = {str(index_path): str(self._copy_path)} if is_written else {}
        return self._replacement

    def delete(self) -> None:
        self._copy_path.unlink(missing_ok=True)

    def _write_copy(self, index_path: Path, hidden_paths: list[str]) -> bool:
        """Write a new copy of `index_path`. Return False if none of `hidden_paths` is tracked, or git fails."""
        self.delete()
        tracked_paths = self._run_git(index_path, "--literal-pathspecs", "ls-files", "-z", "--", *hidden_paths).stdout
        if not tracked_paths:
            return False
        shutil.copy2(index_path, self._copy_path)
        result = self._run_git(self._copy_path, "update-index", "--skip-worktree", "-z", "--stdin", stdin=tracked_paths)
        return result.returncode == 0

    def _run_git(self, index_path: Path, *arguments: str, stdin: bytes = b"") -> subprocess.CompletedProcess[bytes]:
        """Run git on the index at `index_path`, with hooks and split indexes disabled."""
        options = ["-c", f"core.hooksPath={os.devnull}", "-c", "core.splitIndex=false"]
        command = [*build_git_command(self._root, has_repository=True), *options, *arguments]
        environment = build_git_environment() | {"GIT_INDEX_FILE": str(index_path)}
        return subprocess.run(command, input=stdin, capture_output=True, env=environment, check=False)
