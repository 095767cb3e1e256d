"""Finds what a recursive command would reach: secret files, symlinks out of the workspace and ambiguous file names.

These functions do blocking I/O, but they visit no more entries than the command itself would.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from agent_ls.policy.bash_analysis.effects import FileTree, TreeSearch
from agent_ls.policy.bash_analysis.trees import (
    TreeEntry,
    TreeTooLargeError,
    get_git_index_version,
    iterate_tree_entries,
    list_changed_file_names,
)
from agent_ls.policy.paths import PathGuard, Restriction

_MAX_QUICK_SCAN_ENTRIES = 2_000
"""In a larger tree, the sandbox hides any secret files and the scan is skipped."""
_MAX_SCAN_ENTRIES = 300_000
_MAX_RESTRICTIONS = 1000
_MAX_REMOVED_PATHS = 30
"""A search with this many matches is checked as if it removed its whole directory."""
# A fast prefilter for `_AMBIGUOUS_NAME`.
_SPECIAL_CHARACTER = r"""^-|[\s"'\\]"""
# After word splitting, such a name yields an option or a different path.
_AMBIGUOUS_NAME = r"""^-|\s["'\\]*(?:-\S|/|\.\.|$)|\n|(?:^|/)\.*["'\\]"""


class SearchInspection(NamedTuple):
    """The result of `inspect_search`."""

    restrictions: list[Restriction]
    needs_sandbox: bool = False
    """Whether `restrictions` leaves out files that the sandbox must hide."""


def inspect_search(search: TreeSearch, guard: PathGuard, can_use_sandbox: Callable[[], bool]) -> SearchInspection:
    """Return the restrictions on the files that `search` reaches, except those that the sandbox can hide."""
    tree = search.tree
    # The sandbox hides files in the workspace, but not the objects that git has stored.
    is_hideable = tree.source in ("disk", "unignored") and guard.is_in_workspace(os.path.realpath(tree.root))
    if is_hideable and not tree.follows_links and not tree.opens_links and not search.expands_to_arguments:
        disk_search = replace(search, tree=replace(tree, source="disk"))
        try:
            if not any(_iterate_restrictions(disk_search, guard, _MAX_QUICK_SCAN_ENTRIES)):
                return SearchInspection([])
        except TreeTooLargeError:
            pass
        if can_use_sandbox():
            return SearchInspection([], needs_sandbox=True)
    restrictions: list[Restriction] = []
    try:
        restrictions += islice(_iterate_restrictions(search, guard, _MAX_SCAN_ENTRIES), _MAX_RESTRICTIONS)
    except TreeTooLargeError:
        display_path = guard.format_path(os.path.normpath(tree.root))
        reason = f"`{display_path}` has too many files to check for secrets; search a subdirectory."
        restrictions.append(Restriction("unanalyzable", reason))
    unhideable_restrictions = [
        restriction
        for restriction in restrictions
        if restriction.cause == "ambiguous name" or (restriction.path and not guard.is_in_workspace(restriction.path))
    ]
    if is_hideable and restrictions != unhideable_restrictions and can_use_sandbox():
        return SearchInspection(unhideable_restrictions, needs_sandbox=True)
    return SearchInspection(restrictions)


def find_unrestorable_path(root: str, paths: Iterable[str], searches: Iterable[TreeSearch]) -> str | None:
    """Return the first of `paths` and the matches of `searches` that a checkpoint cannot fully restore, or None."""
    from agent_ls.workspace.snapshot.coverage import contains_untracked_data

    candidates = list(paths)
    for search in searches:
        try:
            matching_paths = (
                entry.path for entry in iterate_tree_entries(search.tree, _MAX_SCAN_ENTRIES) if entry.matches
            )
            removed_paths = list(islice(matching_paths, _MAX_REMOVED_PATHS))
        except TreeTooLargeError:
            return search.tree.root
        candidates += removed_paths if len(removed_paths) < _MAX_REMOVED_PATHS else [search.tree.root]
    return next((path for path in candidates if contains_untracked_data(Path(root), Path(path))), None)


def _iterate_restrictions(search: TreeSearch, guard: PathGuard, max_entries: int) -> Iterator[Restriction]:
    """Yield the restrictions on the files that `search` reaches. Raises an error after `max_entries` entries."""
    tree = search.tree
    if tree.source == "changes":
        yield from _iterate_diff_restrictions(tree, guard)
        return
    reads_content = search.mode != "list"
    top_directory = os.path.realpath(tree.root)
    has_special_character = re.compile(_SPECIAL_CHARACTER).search
    is_ambiguous = re.compile(_AMBIGUOUS_NAME).search
    for entry in iterate_tree_entries(tree, max_entries):
        path = entry.path
        name = path[len(top_directory) + 1 :] if tree.max_depth else guard.format_path(path)
        if search.expands_to_arguments and entry.matches and has_special_character(name) and is_ambiguous(name):
            reason = f"The file name `{guard.format_path(path)}` could be parsed as an option or another path."
            yield Restriction("ambiguous name", reason)
        is_followed_symlink = entry.is_link and _follows_symlink(tree, entry)
        if is_followed_symlink or (reads_content and entry.matches and guard.is_hidden(path)):
            yield from guard.list_restrictions(path, "read" if reads_content else "list")


def _iterate_diff_restrictions(tree: FileTree, guard: PathGuard) -> Iterator[Restriction]:
    """Yield the restrictions on the files that a git diff would show.

    git is asked for the changed files only if the repository tracks a restricted file, which is rare.
    """
    if tracked_paths := _list_restricted_tracked_files(guard, tree.root, get_git_index_version(tree.root)):
        changed_names = list_changed_file_names(tree) if guard.is_in_workspace(os.path.realpath(tree.root)) else None
        for path in tracked_paths:
            if changed_names is None or os.path.basename(path) in changed_names:
                yield from guard.list_restrictions(path, "read")


@lru_cache(maxsize=8)
def _list_restricted_tracked_files(guard: PathGuard, directory: str, index_version: object) -> list[str]:
    """Return the secret or restricted files in the repository at `directory`. `index_version` is only a cache key."""
    tracked_entries = iterate_tree_entries(FileTree(directory, "tracked", git_arguments=(":/",)), _MAX_SCAN_ENTRIES)
    paths = (entry.path for entry in tracked_entries)
    return [path for path in paths if guard.is_restricted(path) or guard.secrets.matches(path)]


def _follows_symlink(tree: FileTree, symlink: TreeEntry) -> bool:
    """Return whether a search of `tree` follows `symlink`.

    A symlink to an executable in `bin` does not count: every virtualenv has one, and its target is not user data.
    """
    is_in_bin = os.path.basename(os.path.dirname(symlink.path)) in ("bin", ".bin")
    is_executable = is_in_bin and os.path.isfile(symlink.path) and os.access(symlink.path, os.X_OK)
    return (tree.follows_links or (tree.opens_links and symlink.matches)) and not is_executable
