"""Implements the `bash` and `job` tools: authorizes a command, runs it in a checkpoint, and formats its result."""

import asyncio
import contextlib
import functools
import os
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from agent_ls.events import Notice, ToolOutput
from agent_ls.policy import Decision
from agent_ls.shell.command import Command
from agent_ls.shell.reaper import LONG_GRACE_SECONDS
from agent_ls.shell.session import CommandRequest, ShellSession
from agent_ls.tools.base import ToolCallOutput, ToolContext, ToolError

_DEFAULT_TIMEOUT_SECONDS = 120
_MAX_RUNNING_JOBS = 32
_JOB_WAIT_SECONDS = 1.0
"""Long enough for most servers to start listening, or to fail."""
_DIAGNOSIS_BYTES = 400
"""The part of a result that is reserved for the diagnosis of a sandbox failure."""


async def run_command(
    command_line: str, context: ToolContext, *, timeout_seconds: float | None, background: bool, unsandboxed: bool
) -> ToolCallOutput:
    """Authorize and run `command_line`, and return its output and status. With `background`, start it as a job.

    Without `timeout_seconds`, a foreground command has the default timeout and a job has none.
    """
    if not command_line.strip() or "\0" in command_line:
        raise ToolError("`command` is empty or contains a NUL character. Send a command that bash can run.")
    workspace = context.workspace
    shell = context.get_shell()
    decision = await context.policy.evaluate_command(
        command_line, unsandboxed=unsandboxed, get_untracked_reason=workspace.get_untracked_reason
    )
    if decision.writes and not background:
        workspace.start_baseline_scan()
    await context.authorize(decision, command_line)

    notes: list[str] = []
    warn = functools.partial(_report_warning, notes, context)
    await shell.quarantine_job_files(warn)
    if background:
        if sum(not job.task.done() for job in shell.jobs.values()) >= _MAX_RUNNING_JOBS:
            raise ToolError(f"{_MAX_RUNNING_JOBS} jobs are already running, which is the limit. Stop one with `job`.")
        notes += await workspace.prepare_background_job(context.turn_id)
        request = _build_request(command_line, decision, timeout_seconds, context, unsandboxed=unsandboxed)
        output = await _build_job_result(await shell.start_job(request, workspace), context, notes, wait=True)
        return replace(output, touched_paths=decision.command_paths)

    timeout_seconds = timeout_seconds or _DEFAULT_TIMEOUT_SECONDS
    async with contextlib.AsyncExitStack() as checkpoint:
        scope = await checkpoint.enter_async_context(context.record_command(writes=decision.writes))
        command = await shell.run_command(
            _build_request(command_line, decision, timeout_seconds, context, unsandboxed=unsandboxed),
            workspace,
            on_output=lambda delta: context.emit(ToolOutput(id=context.call_id, delta=delta)),
            warn=warn,
            end_checkpoint=checkpoint.aclose,
        )

    if command.had_leftover_processes:
        notes.append("What it left running was ended. Use `background` to keep a server or watcher.")
    if command.timed_out:
        status = f"Timed out after {timeout_seconds:g} s and was ended. Raise `timeout`, or use `background`."
    else:
        status = f"Exit code {command.exit_code}." if command.exit_code else ""
    notes += scope.notes
    output = _build_result(command_line, command, context, status, notes, failed=command.exit_code != 0)
    return replace(
        output, touched_paths=decision.command_paths, exit_code=None if command.timed_out else command.exit_code
    )


async def poll_job(job_id: int, context: ToolContext, *, stop: bool) -> ToolCallOutput:
    """Return the new output and the state of the job `job_id`, after terminating it if `stop` is true."""
    await context.authorize(context.policy.evaluate_tool("job"), f"job {job_id}")
    jobs = context.get_shell().jobs
    if not (job := jobs.get(job_id)):
        hint = f"The jobs are {', '.join(map(str, jobs))}." if jobs else "Start one with `bash` and `background`."
        raise ToolError(f"There is no job {job_id}. {hint}")
    if stop and not job.task.done():
        await job.command.terminate(LONG_GRACE_SECONDS)
        job.task.cancel()
        await asyncio.wait([job.task])
        job.command.exit_code = None
    return await _build_job_result(job_id, context, [], wait=job.command.output.is_empty)


def _build_request(
    command_line: str, decision: Decision, timeout_seconds: float | None, context: ToolContext, *, unsandboxed: bool
) -> CommandRequest:
    """Return the request for an authorized command, which is also sandboxed if it reads the sandbox's /tmp."""
    sandboxed = decision.sandboxed or (
        not unsandboxed and _reads_sandbox_tmp(command_line, decision, context.get_shell())
    )
    approved_paths = _find_approved_paths(decision, context) if sandboxed else ()
    return CommandRequest(command_line, replace(decision, sandboxed=sandboxed), approved_paths, timeout_seconds)


def _reads_sandbox_tmp(command_line: str, decision: Decision, shell: ShellSession) -> bool:
    """Return whether a read-only command names a file in the sandbox's private /tmp, as in `tail /tmp/log`."""
    if decision.writes or not shell.sandbox or "/tmp/" not in command_line:
        return False
    import glob

    from agent_ls.shell.sandbox.failure_diagnosis import find_tmp_paths

    patterns = (path.removeprefix("/tmp/") for path in find_tmp_paths(command_line))
    matches = (path for pattern in patterns for path in glob.iglob(pattern, root_dir=shell.scratch_directory))
    # A workspace under /tmp has a mount point in the scratch directory, which does not count.
    return any(not shell.config.root.is_relative_to(f"/tmp/{path.split('/')[0]}") for path in matches)


def _find_approved_paths(decision: Decision, context: ToolContext) -> set[str]:
    """Return the real paths of the files that the user has just approved, which the sandbox would otherwise hide."""
    if decision.verdict != "ask":
        return set()
    return {
        os.path.realpath(path)
        for path in map(Path, filter(os.path.isfile, decision.command_paths))
        if context.policy.evaluate_paths("read", [path], write=False).verdict == "ask"
    }


async def _build_job_result(job_id: int, context: ToolContext, notes: list[str], *, wait: bool) -> ToolCallOutput:
    """Return the tool result for the job `job_id`. With `wait`, first give it `_JOB_WAIT_SECONDS` to finish."""
    shell = context.get_shell()
    job = shell.jobs[job_id]
    if wait and not job.task.done():
        await asyncio.wait([job.task], timeout=_JOB_WAIT_SECONDS)
    await shell.quarantine_job_files(functools.partial(_report_warning, notes, context))
    failed = job.command.timed_out or bool(job.command.exit_code)
    status = f"Job {job_id} {_describe_job_state(job.command)}."
    return _build_result(job.command_line, job.command, context, status, notes, failed=failed)


def _describe_job_state(command: Command) -> str:
    if not command.has_finished:
        return "is running"
    if command.timed_out:
        return "timed out and was ended"
    return "was stopped" if command.exit_code is None else f"has ended. Exit code {command.exit_code}"


def _build_result(
    command_line: str, command: Command, context: ToolContext, status: str, notes: Sequence[str], *, failed: bool
) -> ToolCallOutput:
    """Join the unread output of `command`, `status`, a sandbox diagnosis and `notes`, within the result size limit.

    Raises `SandboxError` if the sandbox did not start.
    """
    notes_text = "\n".join(notes).encode()[: context.max_result_bytes // 4].decode(errors="ignore")
    available_bytes = context.max_result_bytes - len(f"\n{notes_text}\n{status}".encode())
    if command.confinement:
        available_bytes -= _DIAGNOSIS_BYTES
    text = command.output.read_new_text(available_bytes).rstrip("\n")
    diagnosis = None
    if command.confinement:
        from agent_ls.shell.sandbox.failure_diagnosis import diagnose_sandbox_failure
        from agent_ls.shell.sandbox.sandbox import SandboxError

        if command.sandbox_failed:
            raise SandboxError(text)
        shell = context.get_shell()
        has_network = shell.config.settings.sandbox.network
        diagnosis = diagnose_sandbox_failure(
            command_line,
            text,
            command.confinement.layout,
            shell.scratch_directory,
            failed=failed,
            has_network=has_network,
        )
    return ToolCallOutput(
        "\n".join(filter(None, [text, status, diagnosis, notes_text])) or "(no output)", failed=failed
    )


def _report_warning(notes: list[str], context: ToolContext, message: str) -> None:
    """Show `message` to the user, and append it to the `notes` for the model."""
    context.emit(Notice(message, "warning"))
    notes.append(message)
