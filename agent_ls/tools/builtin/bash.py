"""The `bash` tool."""

from typing import Annotated

from msgspec import Meta

from agent_ls.tools.base import Tool, ToolArguments, ToolCallOutput, ToolContext, ToolError


class Bash(ToolArguments, frozen=True):
    command: str
    timeout: Annotated[float, Meta(gt=0, description="Seconds; default 120")] | None = None
    background: Annotated[bool, Meta(description="For servers and watchers; see job")] = False
    unsandboxed: Annotated[bool, Meta(description="Only if the sandbox blocked it; asks the user")] = False


async def _run_bash(arguments: Bash, context: ToolContext) -> ToolCallOutput:
    """Run `arguments.command`. A command that only passes a patch to `apply_patch` is handled by that tool instead."""
    if "apply_patch" in arguments.command:
        from agent_ls.edits.patch import extract_patch_from_command, starts_with_apply_patch
        from agent_ls.tools.builtin.apply_patch import apply_patch_text

        if patch_command := extract_patch_from_command(arguments.command):
            directory, patch = patch_command
            return await apply_patch_text(patch, context, directory=directory)
        if starts_with_apply_patch(arguments.command):
            raise ToolError("Nothing was run. Send the patch in a call of its own, and other commands after it.")

    from agent_ls.tools.builtin.shell_commands import run_command

    return await run_command(
        arguments.command,
        context,
        timeout_seconds=arguments.timeout,
        background=arguments.background,
        unsandboxed=arguments.unsandboxed,
    )


def _is_read_only(arguments: Bash, context: ToolContext) -> bool:
    return not arguments.background and context.policy.is_read_only(arguments.command)


TOOL = Tool(
    "bash",
    "Run a command in a fresh bash at the workspace root. No stdin. What it leaves running (`&`) is ended.",
    Bash,
    _run_bash,
    _is_read_only,
    kind="execute",
)
