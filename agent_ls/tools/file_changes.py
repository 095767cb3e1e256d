"""The steps by which `edit`, `write` and `apply_patch` all change files: stage, authorize, commit and report."""

import asyncio
import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from agent_ls.edits.errors import EditError
from agent_ls.errors import AgentError
from agent_ls.tools.base import ToolCallOutput, ToolContext, ToolError
from agent_ls.tools.diagnostics import DiagnosticsByPath
from agent_ls.tools.read_tracker import build_full_read_entry, get_read_status
from agent_ls.workspace.changes.staging import StagingArea
from agent_ls.workspace.files import Change, decode_content


@contextlib.contextmanager
def prefix_edit_errors(file_name: str) -> Iterator[None]:
    """Convert an `EditError` raised in the block to a `ToolError` whose message starts with `file_name`."""
    try:
        yield
    except EditError as error:
        raise ToolError(f"{file_name}: {error}") from None


def restore_secrets(text: str, original_text: str, context: ToolContext) -> str:
    """Return `text` with each redaction placeholder replaced by its secret from `original_text`.

    The model edits the redacted text, so writing its version unchanged would destroy the secrets. Raise `EditError`
    if a placeholder stands for a secret that `original_text` does not contain.
    """
    restored_text = context.redactor.restore_secrets(text, original_text)
    if restored_text is None:
        raise EditError(
            "The new text contains a redaction placeholder whose secret is not in this file. "
            "Remove the placeholder and ask the user to insert the secret."
        )
    return restored_text


async def change_files(
    tool_name: str, paths: Sequence[Path], stage_changes: Callable[[StagingArea], list[str]], context: ToolContext
) -> ToolCallOutput:
    """Authorize writing to `paths`, commit what `stage_changes` stages, and return the report for the model.

    `stage_changes` returns the lines of the report. It may be called several times: for the diff in an approval
    request, for the commit, and again if a file changes concurrently.
    """
    workspace = context.workspace
    report_lines: list[str] = []
    real_paths = [os.path.realpath(path) for path in paths]

    def plan_changes() -> list[Change]:
        staging = StagingArea(workspace.files)
        report_lines[:] = stage_changes(staging)
        if real_paths != [os.path.realpath(path) for path in paths]:
            raise AgentError(f"A symlink in the path of {subject} changed after the call was authorized. Try again.")
        return staging.build_changes()

    subject = ", ".join(dict.fromkeys(map(workspace.files.get_display_path, paths)))
    decision = context.policy.evaluate_paths(tool_name, paths, write=True)
    errors_before: DiagnosticsByPath = {}
    try:
        preview = await asyncio.to_thread(plan_changes) if decision.verdict == "ask" else []
        await context.authorize(decision, subject, lambda: _render_changes(preview, context))
        if context.diagnostics_tracker:
            existing_paths = [Path(path) for path in real_paths if os.path.exists(path)]
            errors_before = await context.diagnostics_tracker.fetch_diagnostics(existing_paths)
        changes = await workspace.commit_changes(
            context.turn_id, plan_changes, input_paths=real_paths, call_id=context.checkpoint_call_id
        )
    except ToolError:
        # The error may quote the file, so returning it requires the permission to read.
        await context.authorize(context.policy.evaluate_paths("read", paths, write=False), subject)
        raise
    if not changes:
        return ToolCallOutput(f"No change: {subject} already had this content.")
    if context.diagnostics_tracker and (
        new_errors := await context.diagnostics_tracker.record_new_errors(errors_before, changes)
    ):
        report_lines += ["New errors in the editor:", *new_errors]
    read_entries = await workspace.files.run_file_operation(
        real_paths, lambda: _build_read_entries(tool_name, changes, context)
    )
    return ToolCallOutput("\n".join(report_lines), read_fingerprints=read_entries)


def _render_changes(changes: Sequence[Change], context: ToolContext) -> str:
    """Return `changes` as one unified diff."""
    from agent_ls.workspace.changes.review import format_change_diff

    return "".join(
        format_change_diff(context.workspace.files.get_display_path(change.path), change) for change in changes
    )


def _build_read_entries(tool_name: str, changes: Sequence[Change], context: ToolContext) -> dict[str, str]:
    """Return `read_tracker` entries for the changed files that the model wrote completely or had read completely."""
    entries: dict[str, str] = {}
    for change in changes:
        name = context.workspace.files.get_display_path(change.path)
        if change.after and change.after.is_file:
            with contextlib.suppress(AgentError):
                before = None if tool_name == "write" else change.before
                if before is None or (
                    context.read_fingerprints
                    and get_read_status(context.read_fingerprints, name, decode_content(before)) == "complete"
                ):
                    entries |= build_full_read_entry(name, decode_content(change.after))
    return entries
