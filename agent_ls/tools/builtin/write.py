"""The `write` tool: creates a file, or replaces all of its content."""

import os
from pathlib import Path

from agent_ls.edits.errors import EditError
from agent_ls.tools.base import Tool, ToolArguments, ToolCallOutput, ToolContext
from agent_ls.tools.file_changes import change_files, prefix_edit_errors, restore_secrets
from agent_ls.tools.read_tracker import ReadStatus, get_read_status
from agent_ls.workspace.changes.staging import StagingArea

_ERRORS_BY_READ_STATUS: dict[ReadStatus, str] = {
    "unread": "The file exists and you have not read it.",
    "partial": "You have read only a part of the file.",
    "outdated": "The file has changed since you read it.",
}


class WriteArguments(ToolArguments, frozen=True):
    path: str
    content: str


async def _write_file(arguments: WriteArguments, context: ToolContext) -> ToolCallOutput:
    """Write `content` to `path`. A non-empty file is replaced only if the model has read all of its current text."""
    from agent_ls.edits.rewrite import rewrite_text

    files = context.workspace.files
    path = files.get_absolute_path(arguments.path)
    name = files.get_display_path(path)
    real_path = Path(os.path.realpath(path))

    def stage_changes(staging: StagingArea) -> list[str]:
        with prefix_edit_errors(name):
            if not staging.path_exists(path):
                staging.create_file(real_path, rewrite_text(None, restore_secrets(arguments.content, "", context)))
                return [f"Created {name}."]
            old_text = staging.read_text(path)
            if (
                old_text
                and (status := get_read_status(context.read_fingerprints, files.get_display_path(real_path), old_text))
                != "complete"
            ):
                cause = _ERRORS_BY_READ_STATUS[status]
                raise EditError(f"{cause} Read all of it first, or change a part of it instead.")
            staging.update_file(path, rewrite_text(old_text, restore_secrets(arguments.content, old_text, context)))
            return [f"Wrote {name}."]

    return await change_files("write", [path], stage_changes, context)


TOOL = Tool(
    name="write",
    description="Create a file, or replace all of one that you have read.",
    arguments_type=WriteArguments,
    run=_write_file,
    kind="edit",
)
