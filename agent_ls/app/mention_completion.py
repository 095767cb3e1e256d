"""Fuzzy completion of `@` mentions."""

import asyncio
import heapq
import os
import re
import time
from pathlib import Path
from typing import NamedTuple
from weakref import WeakKeyDictionary

from agent_ls.engine.attachments import DIFF_MENTION
from agent_ls.engine.session import Session
from agent_ls.events import Option
from agent_ls.workspace.files import WorkspaceFiles
from agent_ls.workspace.search.listing import list_directory_names, list_project_files

_MAX_ITEMS = 50
_MAX_CANDIDATES = 2 * _MAX_ITEMS
"""More than are shown, because hidden and deleted files are filtered out afterwards."""
_MAX_LISTING_AGE_SECONDS = 10


class _SearchResult(NamedTuple):
    listing_time: float
    query: str
    matches: list[str]


_last_search = WeakKeyDictionary[WorkspaceFiles, _SearchResult]()
"""Per workspace. The next keystroke of a mention only filters these matches."""


async def complete_mention(session: Session, query: str) -> list[Option]:
    """Return the mentions, each with its `@`, that match `query`, which is the text after the `@`."""
    query = query.removeprefix('"')
    if not query.isprintable():
        return []
    options = await asyncio.to_thread(_complete_path, session, query)
    if DIFF_MENTION.startswith(query.lower()) and os.path.lexists(session.config.root / ".git"):
        options.insert(0, Option(f"@{DIFF_MENTION}", "Uncommitted changes"))
    return options[:_MAX_ITEMS]


def _complete_path(session: Session, query: str) -> list[Option]:
    """Return the existing paths that match `query` and that the policy does not hide."""
    files = session.workspace.files
    start_directory = session.config.start_directory
    typed_directory = query[: query.rfind("/") + 1]
    typed_name = query[len(typed_directory) :]
    if query.startswith(("/", "~/", "./", "../")):
        directory = files.get_absolute_path(typed_directory) if query[0] == "~" else start_directory / typed_directory
        candidates = [
            (typed_directory + name, directory / name) for name in _list_entries(files, directory, typed_name)
        ]
    else:
        names = _search_paths(files, query, files.get_display_path(start_directory) + "/")
        if typed_directory:  # A direct listing also reaches into ignored directories and submodules.
            base = start_directory if os.path.isdir(start_directory / typed_directory) else files.root
            entries = _list_entries(files, base / typed_directory, typed_name)
            names = [
                files.get_display_path(base / typed_directory / name) + _get_trailing_slash(name) for name in entries
            ] + names
        candidates = [
            (_format_mention_path(files.root, start_directory, name), files.root / name)
            for name in dict.fromkeys(names)
        ]
    return [
        Option(f'@"{name}"' if " " in name else f"@{name}", "folder" if name.endswith("/") else "")
        for name, path in candidates[:_MAX_CANDIDATES]
        if name != query or not name.endswith("/")
        if name.isprintable() and (os.path.exists(path) or files.get_buffer_text(path) is not None)
        if not session.policy.is_hidden(path)
    ]


def _list_entries(files: WorkspaceFiles, directory: Path, prefix: str) -> list[str]:
    """Return the names in `directory` that start with `prefix`, ignoring case."""
    names = list_directory_names(files, Path(os.path.realpath(directory))) if os.path.isdir(directory) else []
    return [name for name in names if name.lower().startswith(prefix.lower())][:_MAX_ITEMS]


def _search_paths(files: WorkspaceFiles, query: str, preferred_prefix: str) -> list[str]:
    """Return the best paths that contain the letters of `query` in order.

    Ties go to open files, and then to paths that start with `preferred_prefix`.
    """
    query = query.lower()
    previous = _last_search.get(files)
    extends_previous = previous and query.startswith(previous.query) and query != previous.query
    if not (previous and extends_previous) or time.monotonic() - previous.listing_time > _MAX_LISTING_AGE_SECONDS:
        previous = _SearchResult(time.monotonic(), "", _add_parent_directories(list_project_files(files)))
    # Each possessive class stops at the next letter of the query, so the expression never backtracks.
    match_subsequence = re.compile("".join(f"[^{letter}]*+{letter}" for letter in map(re.escape, query))).match
    matches = [name for name in previous.matches if match_subsequence(name.lower())]
    _last_search[files] = _SearchResult(previous.listing_time, query, matches)
    open_names = set(map(files.get_display_path, files.editor.list_open_paths())) if files.editor else set()

    def get_distance(path: str) -> int:
        base_name = path[path.rfind("/", 0, -1) + 1 :]
        if query in base_name:
            return 0 if base_name.startswith(query) else 1
        if query in path:
            return 2
        return 3 if match_subsequence(base_name) else 4

    def get_rank(name: str) -> tuple[int, bool, bool, int, str]:
        path = name.lower()
        # Without a query, shallow paths come first, and a dot file counts as one level deeper.
        size = len(path) if query else path.count("/", 0, -1) + path.startswith(".")
        return get_distance(path), name not in open_names, not name.startswith(preferred_prefix), size, path

    return heapq.nsmallest(_MAX_CANDIDATES, matches, key=get_rank)


def _add_parent_directories(names: list[str]) -> list[str]:
    """Return `names` followed by all of their ancestor directories, each with a trailing slash."""
    directories = {name.rpartition("/")[0] for name in names}
    for directory in list(directories):
        while directory := directory.rpartition("/")[0]:
            directories.add(directory)
    return names + [f"{directory}/" for directory in directories if directory]


def _format_mention_path(root: Path, start_directory: Path, name: str) -> str:
    """Return the path by which a mention reaches `name`, given that it is resolved against `start_directory` first."""
    if start_directory != root and (
        (root / name).is_relative_to(start_directory) or os.path.lexists(start_directory / name)
    ):
        name = os.path.relpath(root / name, start_directory) + _get_trailing_slash(name)
    return f"./{name}" if name == DIFF_MENTION else name


def _get_trailing_slash(name: str) -> str:
    return "/" if name.endswith("/") else ""
