"""Lists directories and finds files by glob. Results omit what git ignores, and include buffers not yet on disk."""

import contextlib
import os
import time
from pathlib import Path
from typing import NamedTuple

from agent_ls.errors import AgentError
from agent_ls.globs import GlobError, PathMatcher, compile_globs
from agent_ls.workspace.files import WorkspaceFiles
from agent_ls.workspace.git import GitError, build_git_command, run_git
from agent_ls.workspace.search.ignore import EntryFilter, IgnoreRules, walk_breadth_first

_WALK_TIMEOUT_SECONDS = 5


class GlobResult(NamedTuple):
    """The result of `find_files`."""

    paths: list[str]
    """The absolute paths, sorted."""
    is_complete: bool
    """False if the walk timed out, so that deeper directories may be missing."""


def compile_search_glob(pattern: str) -> PathMatcher:
    """Return a function that tests a relative path against `pattern`. Raises `AgentError` if `pattern` is invalid.

    As in `.gitignore`, a pattern without a slash matches a name at any depth.
    """
    glob = pattern.removeprefix("./").lstrip("/")
    # Matching only the name is faster, but `**` can span directories even without a slash.
    matches_name_only = "/" not in pattern and "**" not in pattern
    if "/" not in pattern and not matches_name_only:
        glob = f"**/{glob}"
    try:
        matcher = compile_globs([glob], "search")
    except GlobError as error:
        raise AgentError(str(error)) from None
    if matches_name_only:
        return lambda path: matcher(path.rpartition("/")[2])
    return matcher


def load_ignore_rules(root: Path, directory: Path) -> IgnoreRules | None:
    """Return the ignore rules that apply under `directory`, in the workspace at `root`.

    Return None if `directory` is itself ignored: a caller that names it explicitly expects to see its content.
    """
    ignore_rules = IgnoreRules(str(root if directory.is_relative_to(root) else directory))
    return None if ignore_rules.is_path_ignored(str(directory)) else ignore_rules


def _create_entry_filter(files: WorkspaceFiles, directory: Path, include_file: PathMatcher) -> EntryFilter:
    """Return a filter that skips ignored entries under `directory`, and files for which `include_file` is false."""
    ignore_rules = load_ignore_rules(files.root, directory)

    def select_skipped_paths(entries: list[os.DirEntry[str]]) -> set[str]:
        excluded_paths = {
            entry.path for entry in entries if not entry.is_dir(follow_symlinks=False) and not include_file(entry.path)
        }
        if ignore_rules is None:
            return excluded_paths
        remaining_paths = (entry.path for entry in entries if entry.path not in excluded_paths)
        return excluded_paths | ignore_rules.find_ignored_paths(remaining_paths)

    return select_skipped_paths


def _list_new_buffers(files: WorkspaceFiles, directory: Path) -> list[Path]:
    """Return the paths under `directory` that are open in the editor but do not exist on disk."""
    return [path for path in files.get_buffer_texts() if path.is_relative_to(directory) and not os.path.lexists(path)]


def list_directory_names(files: WorkspaceFiles, directory: Path) -> list[str]:
    """Return the sorted names in `directory`, with a slash after each subdirectory."""
    entries = next(walk_breadth_first(str(directory), _create_entry_filter(files, directory, lambda path: True)))
    names = [f"{entry.name}/" if os.path.isdir(entry) else entry.name for entry in entries]
    return sorted(names + [path.name for path in _list_new_buffers(files, directory) if path.parent == directory])


def find_files(files: WorkspaceFiles, directory: Path, pattern: str) -> GlobResult:
    """Return the files whose path relative to `directory` matches the glob `pattern`. Raises `AgentError`."""
    matches_pattern = compile_search_glob(pattern)
    prefix_length = len(str(directory).rstrip("/")) + 1
    deadline = time.monotonic() + _WALK_TIMEOUT_SECONDS

    def include_file(path: str) -> bool:
        return matches_pattern(path[prefix_length:])

    paths = [str(path) for path in _list_new_buffers(files, directory) if include_file(str(path))]
    for entries in walk_breadth_first(str(directory), _create_entry_filter(files, directory, include_file)):
        paths += [entry.path for entry in entries if not entry.is_dir(follow_symlinks=False)]
        if time.monotonic() > deadline:
            return GlobResult(sorted(paths), False)
    return GlobResult(sorted(paths), True)


def list_project_files(files: WorkspaceFiles) -> list[str]:
    """Return the relative paths of the workspace's files.

    In a repository it uses git's index for speed, so the result may include a file that has been deleted.
    """
    root = files.root
    if os.path.lexists(root / ".git"):
        arguments = ["ls-files", "-z", "--cached", "--others", "--exclude-standard"]
        with contextlib.suppress(GitError):
            names = os.fsdecode(run_git([*build_git_command(root, has_repository=True), *arguments])).split("\0")[:-1]
            return list(
                dict.fromkeys(names + [files.get_display_path(path) for path in _list_new_buffers(files, root)])
            )
    prefix_length = len(str(root).rstrip("/")) + 1
    return [path[prefix_length:] for path in find_files(files, root, "*").paths]
