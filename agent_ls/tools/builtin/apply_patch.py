"""The `apply_patch` tool: adds, updates, moves and deletes several files atomically."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from agent_ls.tools.base import Tool, ToolArguments, ToolCallOutput, ToolContext
from agent_ls.tools.file_changes import change_files, prefix_edit_errors, restore_secrets
from agent_ls.workspace.changes.staging import StagingArea

if TYPE_CHECKING:
    from agent_ls.edits.patch import FilePatch

_DESCRIPTION = """Change files, all or nothing. Give about 3 lines of context.
*** Begin Patch
*** Update File: path
*** Move to: optional new path
@@ optional enclosing line
 context
-old
+new
*** Add File: path
+line
*** Delete File: path
*** End Patch"""


class PatchArguments(ToolArguments, frozen=True):
    patch: str


async def apply_patch_text(patch: str, context: ToolContext, *, directory: str | None = None) -> ToolCallOutput:
    """Apply all of `patch` or none of it. Its paths are relative to `directory`, by default the workspace root."""
    from agent_ls.edits.patch import parse_patch

    def resolve_path(name: str) -> Path:
        return context.workspace.files.get_absolute_path(os.path.join(directory or "", name))

    sections = [
        (section, resolve_path(section.path), resolve_path(section.move_to or section.path))
        for section in parse_patch(patch)
    ]

    def stage_changes(staging: StagingArea) -> list[str]:
        return [line for section in sections for line in _stage_section(staging, *section, context)]

    paths = list(dict.fromkeys(path for _, source, target in sections for path in (source, target)))
    output = await change_files("apply_patch", paths, stage_changes, context)
    return replace(output, touched_paths=tuple(map(str, paths)))


def _stage_section(
    staging: StagingArea, section: FilePatch, source: Path, target: Path, context: ToolContext
) -> list[str]:
    """Stage one file's `section` of a patch and return its report lines. `target` is `source` unless the file moves."""
    notes: tuple[str, ...] = ()
    with prefix_edit_errors(section.path):
        if section.kind == "delete":
            if section.edits_text and not source.is_symlink():
                # The result is unused: this only verifies that the removed lines match the file.
                section.apply(context.redactor.redact_secrets(staging.read_text(source)))
            staging.delete_file(source)
            return [f"Deleted {section.path}."]
        if section.kind == "add":
            staging.create_file(target, restore_secrets(section.apply("").text, "", context))
        else:
            if section.edits_text:
                old_text = staging.read_text(source)
                new_text, notes = section.apply(context.redactor.redact_secrets(old_text))
                staging.update_file(source, restore_secrets(new_text, old_text, context))
            staging.move_file(source, target)
        if section.executable is not None:
            staging.set_executable(target, section.executable)
    if section.kind == "add":
        verb = "Added"
    elif section.move_to:
        verb = "Moved"
    else:
        verb = "Updated"
    destination = f" to {section.move_to}" if section.move_to else ""
    return [f"{verb} {section.path}{destination}.", *notes]


async def _run_apply_patch(arguments: PatchArguments, context: ToolContext) -> ToolCallOutput:
    return await apply_patch_text(arguments.patch, context)


TOOL = Tool(
    name="apply_patch", description=_DESCRIPTION, arguments_type=PatchArguments, run=_run_apply_patch, kind="edit"
)
