"""Lists the files that a recursive command would reach, so that they can be checked before it runs."""

import fnmatch
import os
import re
import subprocess
from collections import deque
from collections.abc import Callable, Iterator

from msgspec import Struct

from agent_ls.policy.bash_analysis.effects import FileTree
from agent_ls.policy.patterns import translate_name_pattern
from agent_ls.workspace.git import build_git_environment

_GIT_TIMEOUT_SECONDS = 5


class TreeTooLargeError(Exception):
    """Listing a tree exceeded the entry limit, or git timed out."""


class TreeEntry(Struct, frozen=True):
    """A file or directory that a traversal reaches."""

    path: str
    is_link: bool = False
    matches: bool = True
    """Whether it passes the filters. A directory is listed even if it does not, because the command traverses it."""


def iterate_tree_entries(tree: FileTree, max_entries: int) -> Iterator[TreeEntry]:
    """Iterate over `tree`. Raise `TreeTooLargeError` if a disk traversal exceeds `max_entries` or git times out."""
    if not os.path.isdir(tree.root) or tree.max_depth == 0:
        return iter([TreeEntry(tree.root, os.path.islink(tree.root))])
    if tree.source == "disk" or (tree.source == "unignored" and tree.follows_links):
        return _walk_tree(tree, max_entries)
    options = ["--cached", "--others", "--exclude-standard"] if tree.source == "unignored" else []
    relative_paths = _list_git_paths(tree.root, "ls-files", "-z", *options, "--", *tree.git_arguments)
    if relative_paths is None:
        return _walk_tree(tree, max_entries) if tree.source == "unignored" else iter(())
    return _filter_git_paths(tree, relative_paths, max_entries)


def get_git_index_version(directory: str) -> object:
    """Return a cache key that changes whenever the git index of the repository containing `directory` does.

    If the index cannot be read, the key equals no other key.
    """
    while directory != "/" and not os.path.lexists(f"{directory}/.git"):
        directory = os.path.dirname(directory)
    try:
        index_stat = os.stat(f"{directory}/.git/index")
    except OSError:
        return object()
    return index_stat.st_ino, index_stat.st_mtime_ns, index_stat.st_size


def list_changed_file_names(tree: FileTree) -> set[str] | None:
    """Return the base names of the files in the diff that `tree` selects, or None if they cannot be determined."""
    if not tree.git_arguments:
        return None
    subcommand, *selection = tree.git_arguments
    options = ["--name-only", "-z", "--no-renames", "--no-ext-diff", "--no-textconv"]
    if subcommand != "diff":
        options += ["--format=", "-m"]
    paths = _list_git_paths(tree.root, subcommand, *options, *selection)
    return None if paths is None else {os.path.basename(path.strip("\n")) for path in paths}


def _walk_tree(tree: FileTree, max_entries: int) -> Iterator[TreeEntry]:
    """Yield the entries of `tree` from disk, breadth first. Raise `TreeTooLargeError` after `max_entries` names."""
    is_included = _compile_name_filter(tree.included_names, is_inclusion=True)
    is_excluded_directory = _compile_name_filter(tree.excluded_directories)
    is_excluded_file = _compile_name_filter(tree.excluded_files)
    root = os.path.realpath(tree.root)
    if tree.lists_directories and is_included(os.path.basename(tree.root.rstrip("/"))):
        yield TreeEntry(root)
    pending = deque([(root, 1)])
    visited = {root}
    entry_count = 0
    while pending:
        directory, depth = pending.popleft()
        try:
            with os.scandir(directory) as listing:
                for entry in listing:
                    entry_count += 1
                    if entry_count > max_entries:
                        raise TreeTooLargeError
                    name = entry.name
                    is_link = entry.is_symlink()
                    if name[0] == "." and not tree.includes_hidden:
                        continue
                    is_directory = entry.is_dir(follow_symlinks=tree.follows_links)
                    if is_excluded_directory(name) if is_directory else is_excluded_file(name):
                        continue
                    matches = bool(is_included(name)) and (tree.lists_directories or not is_directory)
                    if is_directory or matches:
                        yield TreeEntry(entry.path, is_link, matches)
                    # Git's object files are numerous, and their names are hashes that identify no secret.
                    if not is_directory or depth >= tree.max_depth or entry.path.endswith("/.git/objects"):
                        continue
                    real_path = os.path.realpath(entry.path) if is_link else entry.path
                    if real_path not in visited:
                        visited.add(real_path)
                        pending.append((real_path, depth + 1))
        except OSError:
            continue


def _filter_git_paths(tree: FileTree, relative_paths: list[str], max_entries: int) -> Iterator[TreeEntry]:
    """Yield the `relative_paths` that pass the filters of `tree`.

    A nested repository is traversed on disk, and raises `TreeTooLargeError` if it has more than `max_entries`.
    """
    is_included = _compile_name_filter(tree.included_names, is_inclusion=True)
    is_excluded_directory = _compile_name_filter(tree.excluded_directories)
    is_excluded_file = _compile_name_filter(tree.excluded_files)
    root = os.path.realpath(tree.root)
    for relative_path in relative_paths:
        *parents, name = relative_path.split("/")
        if not name:  # Git lists a nested repository with a trailing slash.
            nested_tree = FileTree(
                f"{root}/{relative_path}", includes_hidden=tree.includes_hidden, included_names=tree.included_names
            )
            yield from _walk_tree(nested_tree, max_entries)
            continue
        is_excluded = is_excluded_file(name) or (tree.excluded_directories and any(map(is_excluded_directory, parents)))
        if (tree.includes_hidden or "/." not in f"/{relative_path}") and is_included(name) and not is_excluded:
            path = os.path.normpath(f"{root}/{relative_path}")
            yield TreeEntry(path, (tree.follows_links or tree.opens_links) and os.path.islink(path))


def _compile_name_filter(patterns: tuple[str, ...], *, is_inclusion: bool = False) -> Callable[[str], object]:
    """Return a predicate for the names that match one of the glob `patterns`.

    Programs differ in how they treat case, character classes and braces. To err on the side of listing more files,
    an ambiguous name matches only if `is_inclusion` is true.
    """
    supported_syntax = r"[^\[\\]*" if is_inclusion else r"[^\[\\{]*"
    supported = [pattern for pattern in patterns if re.fullmatch(supported_syntax, pattern)]
    is_ambiguous = len(supported) < len(patterns) or any(pattern.count("{") > 1 for pattern in supported)
    if is_inclusion and (not patterns or is_ambiguous):
        return lambda name: True
    if not supported:
        return lambda name: False
    alternatives = [fnmatch.translate(pattern) for pattern in supported]
    alternatives += [translate_name_pattern(pattern) + r"\Z" for pattern in supported if "{" in pattern]
    return re.compile("|".join(alternatives), re.IGNORECASE if is_inclusion else 0).match


def _list_git_paths(directory: str, *arguments: str) -> list[str] | None:
    """Run git with `arguments` in `directory` and return the NUL-terminated paths that it prints, or None on failure.

    Raise `TreeTooLargeError` if it times out.
    """
    command = ["git", "-c", "core.fsmonitor=false", "-c", "safe.bareRepository=explicit", "-C", directory, *arguments]
    try:
        result = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env=build_git_environment(),
            timeout=_GIT_TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise TreeTooLargeError from None
    except OSError:
        return None
    return os.fsdecode(result.stdout).split("\0")[:-1] if result.returncode == 0 else None
