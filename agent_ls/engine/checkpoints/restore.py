"""Commits the changes of an undo, redo, restore or revert, and describes the result."""

from collections.abc import Callable, Sequence

from msgspec import Struct

from agent_ls.events import EventSink, ReviewChanged
from agent_ls.text import format_name_list, to_valid_unicode
from agent_ls.workspace import Workspace
from agent_ls.workspace.files import Change

_MAX_LISTED_FILES = 20


class RestoreResult(Struct, frozen=True):
    """What an undo, redo, restore or revert did."""

    summary: str
    changed: list[str]
    unsaved: list[str]
    """The changed files whose new text is only in the editor."""
    not_covered: list[str] = []
    """Descriptions of the changes that could not be restored."""

    def __str__(self) -> str:
        lines = [f"{self.summary}: {format_name_list(self.changed, _MAX_LISTED_FILES) or 'no file changed'}."]
        if self.unsaved:
            lines.append(f"Unsaved in the editor: {', '.join(self.unsaved)}.")
        if self.not_covered:
            lines.append(f"Not covered: {'; '.join(self.not_covered)}.")
        return to_valid_unicode("\n".join(lines))


async def commit_restore(
    workspace: Workspace,
    turn_id: int | None,
    plan_changes: Callable[[], Sequence[Change]],
    finish: Callable[[int], None],
    emit: EventSink,
) -> tuple[list[str], list[str]]:
    """Commit the result of `plan_changes`. Return the changed files, and those of them that remain unsaved.

    `finish` receives the change set's id inside the commit's transaction. A buffer that had no unsaved edits is saved
    if the editor can, so that the disk does not keep the reverted text.
    """
    files = workspace.files
    clean_buffers = {path for path in files.get_buffer_texts() if not files.is_dirty(path)}
    changes = await workspace.commit_changes(turn_id, plan_changes, finish)
    edited_buffers = sorted({change.path for change in changes if change.in_buffer})
    if files.editor and files.editor.can_save:
        await workspace.save_buffers(path for path in edited_buffers if path in clean_buffers)
    changed_names = workspace.list_display_paths(changes)
    emit(ReviewChanged(tuple(changed_names)))
    return changed_names, [files.get_display_path(path) for path in edited_buffers if files.is_dirty(path)]


def build_reread_note(what_happened: str) -> str:
    """Return the note that tells the model that files changed without its conversation changing."""
    return to_valid_unicode(f"[{what_happened}. Read them again before you rely on them.]")
