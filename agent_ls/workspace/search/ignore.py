"""Determines which paths git ignores. It runs git, so every ignore file applies exactly as it does for the user."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from agent_ls.config.paths import get_user_cache_directory, get_user_config_directory, get_user_data_directory
from agent_ls.workspace.disk import lstat
from agent_ls.workspace.git import GitError, build_git_command, run_git

type EntryFilter = Callable[[list[os.DirEntry[str]]], set[str]]
"""Takes the directory entries at one depth, and returns the paths among them to skip."""


class _Repository:
    """The ignore rules of one git repository, or of a plain directory with `.gitignore` files."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._has_git_directory = os.path.lexists(f"{root}/.git")
        self._tracked_ignored_paths: set[str] | None = None
        self._watched_files: list[str] = []
        """The paths of `info/exclude` and of the index, in that order."""
        self._watched_file_versions: list[object] = []

    def _run_git(self, *arguments: str, stdin: bytes = b"") -> bytes:
        if not os.access(self._root, os.X_OK):  # The directory was removed or became inaccessible.
            return b""
        try:
            return run_git([*build_git_command(self._root, has_repository=self._has_git_directory), *arguments], stdin)
        except GitError:
            if not self._has_git_directory:
                raise
        self._has_git_directory = False  # A repository with a corrupt `.git` is treated as a plain directory.
        return self._run_git(*arguments, stdin=stdin)

    def find_ignored_paths(self, paths: list[str]) -> set[str]:
        """Return those of the absolute `paths` that match an ignore rule and are not tracked."""
        # The "./" prefix keeps git from parsing a leading colon as pathspec magic.
        stdin = os.fsencode("".join(f".{path[len(self._root) :]}\0" for path in paths))
        output = self._run_git("check-ignore", "--no-index", "--stdin", "-z", stdin=stdin)
        ignored_paths = {self._root + name[1:] for name in os.fsdecode(output).split("\0")[:-1]}
        return ignored_paths - self._get_tracked_ignored_paths() if ignored_paths else ignored_paths

    def _get_tracked_ignored_paths(self) -> set[str]:
        """Return the files that are tracked although they match an ignore rule, and their parent directories."""
        if self._tracked_ignored_paths is None:
            self._tracked_ignored_paths = set()
            output = b""
            if self._has_git_directory:
                output = self._run_git("ls-files", "-z", "--cached", "--ignored", "--exclude-standard")
            for name in os.fsdecode(output).split("\0"):
                while name:
                    self._tracked_ignored_paths.add(f"{self._root}/{name}")
                    name = name.rpartition("/")[0]
        return self._tracked_ignored_paths

    def poll_rule_changes(self) -> bool:
        """Return whether `info/exclude`, or the set of tracked but ignored files, changed since the last call."""
        if not self._has_git_directory:
            return False
        if not self._watched_files:
            output = self._run_git("rev-parse", "--git-path", "info/exclude", "--git-path", "index")
            self._watched_files = [os.path.join(self._root, name) for name in os.fsdecode(output).split("\n")[:2]]
        old_versions = self._watched_file_versions
        new_versions = self._watched_file_versions = [_get_file_version(path) for path in self._watched_files]
        if not old_versions or old_versions == new_versions:
            return False
        old_tracked_paths = self._tracked_ignored_paths
        self._tracked_ignored_paths = None
        if old_versions[0] != new_versions[0]:
            return True
        return old_tracked_paths is not None and old_tracked_paths != self._get_tracked_ignored_paths()


def _get_file_version(path: str) -> object:
    """Return the modification time and the size of `path`, or None if it does not exist."""
    status = lstat(path)
    return status and (status.st_mtime_ns, status.st_size)


class IgnoreRules:
    """Tests absolute paths under `root` against git's ignore rules. Each nested repository has its own rules."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._repositories_by_directory: dict[str, _Repository] = {}
        # An XDG variable may put these inside the workspace. They are ignored, so that undo cannot revert the store.
        self._state_directories = {
            os.path.realpath(path)
            for path in (get_user_config_directory(), get_user_data_directory(), get_user_cache_directory())
        }

    def _get_repository(self, directory: str) -> _Repository:
        """Return the innermost repository that contains `directory`."""
        if directory not in self._repositories_by_directory:
            if len(directory) <= len(self._root) or os.path.lexists(f"{directory}/.git"):
                repository = _Repository(directory)
            else:
                repository = self._get_repository(directory.rpartition("/")[0])
            self._repositories_by_directory[directory] = repository
        return self._repositories_by_directory[directory]

    def find_ignored_paths(self, paths: Iterable[str]) -> set[str]:
        """Return those of `paths` that git ignores, that are named `.git`, or that are agent-ls's own directories."""
        ignored_paths = set()
        paths_by_repository: dict[_Repository, list[str]] = defaultdict(list)
        for path in paths:
            directory, _, name = path.rpartition("/")
            if name == ".git" or path in self._state_directories:
                ignored_paths.add(path)
            else:
                paths_by_repository[self._get_repository(directory or "/")].append(path)
        for repository, repository_paths in paths_by_repository.items():
            ignored_paths |= repository.find_ignored_paths(repository_paths)
        return ignored_paths

    def is_path_ignored(self, path: str) -> bool:
        """Return whether `path` or one of its parent directories is ignored."""
        path_and_parents = []
        while len(path) > len(self._root):
            path_and_parents.append(path)
            path = path.rpartition("/")[0]
        return bool(self.find_ignored_paths(path_and_parents))

    def poll_rule_changes(self) -> bool:
        """Return whether any `info/exclude`, or set of tracked but ignored files, changed since the last call."""
        # Every repository must be polled, so that each one updates its state.
        results = [repository.poll_rule_changes() for repository in set(self._repositories_by_directory.values())]
        return any(results)


def walk_breadth_first(root: str, select_skipped_paths: EntryFilter) -> Iterator[list[os.DirEntry[str]]]:
    """Yield the entries under `root` breadth first, as one list for each depth. Symlinks are not followed.

    The paths that `select_skipped_paths` returns are neither yielded nor entered. Unreadable directories are skipped.
    """
    directories = [root]
    while directories:
        entries: list[os.DirEntry[str]] = []
        for directory in directories:
            try:
                with os.scandir(directory) as children:
                    entries += children
            except OSError:
                continue
        skipped_paths = select_skipped_paths(entries)
        entries = [entry for entry in entries if entry.path not in skipped_paths]
        yield entries
        directories = [entry.path for entry in entries if entry.is_dir(follow_symlinks=False)]
