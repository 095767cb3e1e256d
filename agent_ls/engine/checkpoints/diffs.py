"""Recorded changes as net changes per file, as whole texts and as unified diffs."""

import stat
from collections.abc import Sequence

from msgspec import Struct

from agent_ls.diffs import count_changed_lines
from agent_ls.edits.errors import EditError
from agent_ls.store.checkpoints import ChangeRecord, Version, list_changed_files
from agent_ls.text import to_valid_unicode
from agent_ls.workspace import Workspace
from agent_ls.workspace.changes.revert import group_records_by_path
from agent_ls.workspace.changes.review import compute_net_changes, format_change_diff
from agent_ls.workspace.files import decode_content


class FileChange(Struct, frozen=True):
    """The text of a file before the agent's first change and after its last. A binary file's texts are empty."""

    path: str
    old: str | None
    """None if the file did not exist."""
    new: str | None
    """None if the file was deleted."""
    added: int
    removed: int
    binary: bool = False


def list_net_file_changes(workspace: Workspace, turn_id: int) -> list[ChangeRecord]:
    """Return one record per file, from its first state in the turn to its last. Unchanged files are omitted."""
    groups = group_records_by_path(workspace.checkpoints.get_turn_records(turn_id))
    records = (
        ChangeRecord(path, get_file_version(group[0].before), get_file_version(group[-1].after))
        for path, group in sorted(groups.items())
    )
    return [record for record in records if record.before != record.after]


def get_file_version(version: Version | None) -> Version | None:
    """Return `version`, or None if it is a directory."""
    return None if version is None or stat.S_ISDIR(version.mode) else version


def render_diff(workspace: Workspace, records: Sequence[ChangeRecord]) -> str:
    """Return `records` as a unified diff. Edits that the user made between two records are not part of it."""
    return "".join(
        format_change_diff(record.path, workspace.committer.load_change(record))
        for record in compute_net_changes(records)
    )


def render_call_diff(workspace: Workspace, turn_id: int, call_id: str) -> str:
    return render_diff(workspace, workspace.checkpoints.get_call_records(turn_id, call_id))


def list_file_changes(workspace: Workspace, records: Sequence[ChangeRecord]) -> list[FileChange]:
    """Return a `FileChange` for each file in `records`. Its line counts include only the agent's changes."""
    merged_records = compute_net_changes(records)
    groups = group_records_by_path(merged_records)
    return [_build_file_change(workspace, name, groups[name]) for name in list_changed_files(merged_records)]


def _build_file_change(workspace: Workspace, name: str, records: list[ChangeRecord]) -> FileChange:
    changes = [workspace.committer.load_change(record) for record in records]
    contents = [None if item is None or item.is_directory else item for item in (changes[0].before, changes[-1].after)]
    try:
        old_text, new_text = (to_valid_unicode(decode_content(content)) if content else None for content in contents)
    except EditError:
        old_text, new_text = ("" if content else None for content in contents)
        return FileChange(name, old_text, new_text, 0, 0, binary=True)
    added_count, removed_count = count_changed_lines("".join(format_change_diff(name, change) for change in changes))
    return FileChange(name, old_text, new_text, added_count, removed_count)
