"""The limits of what checkpoints track. A path is tracked if the baseline stores its content."""

import os
from pathlib import Path
from typing import NamedTuple

from agent_ls.workspace.disk import MAX_FILE_BYTES, lstat
from agent_ls.workspace.search.ignore import IgnoreRules, walk_breadth_first

MAX_INDEX_ENTRIES = 200_000
MAX_TRACKED_BYTES = 2_000_000_000


class IndexSearchResult(NamedTuple):
    """The result of searching the file index by name."""

    matches: list[Path]
    ignored_directories: list[str]
    """The directories whose contents are not indexed, and so were not searched."""


def contains_untracked_data(root: Path, path: Path) -> bool:
    """Return whether deleting or overwriting `path` could lose data that checkpoints of `root` do not track."""
    if not os.path.lexists(path):
        return False
    path = Path(os.path.normpath(Path(os.path.realpath(path.parent), path.name)))
    ignore_matcher = IgnoreRules(str(root))
    if not path.is_relative_to(root) or ignore_matcher.is_path_ignored(str(path)):
        return True
    if path.is_symlink() or not path.is_dir():
        return _is_too_large(path)
    entry_count = 0
    for entries in walk_breadth_first(str(path), lambda _: set()):
        entry_count += len(entries)
        if entry_count > MAX_INDEX_ENTRIES or ignore_matcher.find_ignored_paths(entry.path for entry in entries):
            return True
        if any(_is_too_large(entry.path) for entry in entries):
            return True
    return False


def _is_too_large(path: Path | str) -> bool:
    """Return whether `path` exceeds `MAX_FILE_BYTES`. False if another process has deleted it since it was listed."""
    status = lstat(path)
    return status is not None and status.st_size > MAX_FILE_BYTES
