"""Formats a turn's net file changes: as a patch for git, or as a diff for a model."""

import os
from collections.abc import Callable
from pathlib import Path

from agent_ls.engine.checkpoints.diffs import list_net_file_changes
from agent_ls.store.checkpoints import ChangeRecord
from agent_ls.workspace import Workspace

_MAX_DIFF_CHARACTERS = 40_000
_MAX_LISTED_PATHS = 200


def build_patch(workspace: Workspace, records: list[ChangeRecord], redact: Callable[[str], str]) -> bytes:
    """Return `records` as a git patch. Files outside the workspace are omitted, because git cannot apply those."""
    if not records:
        return b""
    from agent_ls.workflows.reports.patch import format_git_patch

    changes = (
        (record.path, workspace.committer.load_change(record)) for record in records if not os.path.isabs(record.path)
    )
    return format_git_patch(((path, change.before, change.after) for path, change in changes), redact)


def format_diff_for_model(workspace: Workspace, turn_id: int, is_hidden: Callable[[Path], bool]) -> str:
    """Return the turn's diff. Hidden files, and those that exceed `_MAX_DIFF_CHARACTERS`, are listed by path only."""
    from agent_ls.workspace.changes.review import format_change_diff

    diffs: list[str] = []
    omitted_paths: list[str] = []
    remaining_characters = _MAX_DIFF_CHARACTERS
    for record in list_net_file_changes(workspace, turn_id):
        is_skipped = len(omitted_paths) > _MAX_LISTED_PATHS or is_hidden(workspace.root / record.path)
        diff = "" if is_skipped else format_change_diff(record.path, workspace.committer.load_change(record))
        if diff and len(diff) <= remaining_characters:
            diffs.append(diff)
            remaining_characters -= len(diff)
        else:
            omitted_paths.append(record.path)
    if omitted_paths:
        unlisted_count = len(omitted_paths) - _MAX_LISTED_PATHS
        suffix = f" and {unlisted_count:,} more" if unlisted_count > 0 else ""
        diffs.append(f"Also changed: {', '.join(omitted_paths[:_MAX_LISTED_PATHS])}{suffix}\n")
    return "".join(diffs)
