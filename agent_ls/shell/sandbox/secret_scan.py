"""Finds possibly secret files that the workspace's index lacks: in ignored directories, or in a very large tree."""

import itertools
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

_MAX_DIRECTORIES = 10_000
_MAX_ENTRIES_PER_DIRECTORY = 5000
_MIN_CACHEABLE_AGE_NS = 2_000_000_000
"""A directory that changed more recently than this could change again without getting a new ctime."""
_SKIPPED_DIRECTORY_NAMES = frozenset(
    {".git", "node_modules", "site-packages", "__pycache__", ".venv", ".tox", "target"}
)


class _DirectoryListing(NamedTuple):
    """The relevant entries of one directory."""

    ctime_ns: int | None
    """None if the listing must not be reused."""
    matches: list[Path]
    subdirectories: list[str]


class DirectoryScanner:
    """Searches directory trees for file names that satisfy `predicate`. An unchanged directory costs one `stat`."""

    def __init__(self, predicate: Callable[[str], bool]) -> None:
        self._predicate = predicate
        self._listings: dict[str, _DirectoryListing] = {}

    def find_matches(self, root_directories: list[str]) -> list[Path]:
        """Return the matching paths under `root_directories`, from at most `_MAX_DIRECTORIES` directories.

        The search is breadth-first, because secrets are usually near the top of a tree.
        """
        queue = [path for path in root_directories if os.path.basename(path) not in _SKIPPED_DIRECTORY_NAMES]
        listings = {}
        for directory in itertools.islice(queue, _MAX_DIRECTORIES):
            try:
                listings[directory] = self._list_directory(directory)
            except OSError:
                continue
            queue += listings[directory].subdirectories
        self._listings = listings
        return [path for listing in listings.values() for path in listing.matches]

    def _list_directory(self, directory: str) -> _DirectoryListing:
        """Return the listing of `directory`, from the previous search if its ctime is unchanged."""
        ctime_ns = os.stat(directory).st_ctime_ns
        if (cached_listing := self._listings.get(directory)) and cached_listing.ctime_ns == ctime_ns:
            return cached_listing
        is_cacheable = time.time_ns() - ctime_ns > _MIN_CACHEABLE_AGE_NS
        with os.scandir(directory) as iterator:
            entries = list(itertools.islice(iterator, _MAX_ENTRIES_PER_DIRECTORY))
        matches = [Path(entry) for entry in entries if self._predicate(entry.name)]
        subdirectories = sorted(
            entry.path
            for entry in entries
            if entry.is_dir(follow_symlinks=False) and entry.name not in _SKIPPED_DIRECTORY_NAMES
        )
        return _DirectoryListing(ctime_ns if is_cacheable else None, matches, subdirectories)
