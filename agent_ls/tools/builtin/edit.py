"""The `edit` tool: replaces a string in one file."""

from agent_ls.tools.base import Tool, ToolArguments, ToolCallOutput, ToolContext
from agent_ls.tools.file_changes import change_files, prefix_edit_errors, restore_secrets
from agent_ls.workspace.changes.staging import StagingArea


class EditArguments(ToolArguments, frozen=True):
    path: str
    old_string: str
    new_string: str
    replace_all: bool = False


async def _edit_file(arguments: EditArguments, context: ToolContext) -> ToolCallOutput:
    """Replace `old_string` with `new_string`. If `old_string` is empty and the file does not exist, create it."""
    from agent_ls.edits.replace import replace_text

    path = context.workspace.files.get_absolute_path(arguments.path)
    name = context.workspace.files.get_display_path(path)

    def stage_changes(staging: StagingArea) -> list[str]:
        with prefix_edit_errors(name):
            if not arguments.old_string and not staging.path_exists(path):
                staging.create_file(path, restore_secrets(arguments.new_string, "", context))
                return [f"Created {name}."]
            text = staging.read_text(path)
            old_string = context.redactor.redact_secrets(arguments.old_string)
            new_string = context.redactor.redact_secrets(arguments.new_string)
            edited = replace_text(
                context.redactor.redact_secrets(text), old_string, new_string, replace_all=arguments.replace_all
            )
            staging.update_file(path, restore_secrets(edited.text, text + arguments.new_string, context))
            return [f"Edited {name}.", *edited.notes]

    return await change_files("edit", [path], stage_changes, context)


TOOL = Tool(
    name="edit",
    description="Replace old_string, which must occur once unless replace_all is set.",
    arguments_type=EditArguments,
    run=_edit_file,
    kind="edit",
)
