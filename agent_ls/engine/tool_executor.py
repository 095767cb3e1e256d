"""Executes the tool calls of a reply, and gives each call exactly one result."""

import asyncio
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec.structs import replace

from agent_ls.engine.checkpoints.diffs import render_call_diff
from agent_ls.engine.conversation.conversation import Conversation
from agent_ls.engine.hooks import TurnHook
from agent_ls.engine.repeated_failures import MAX_REPEATED_FAILURES, RepeatedFailureDetector
from agent_ls.engine.tool_events import build_finished_event, build_started_event
from agent_ls.errors import AgentError
from agent_ls.events import Notice, ToolFinished, ToolStarted
from agent_ls.messages import ToolCall, ToolResult, ToolStatus
from agent_ls.store.database import StoreError
from agent_ls.text import to_valid_unicode
from agent_ls.tools.base import ToolCallOutput, ToolContext, ToolDeniedError
from agent_ls.tools.registry import ToolRegistry
from agent_ls.workspace import Workspace

_MAX_CONCURRENT_CALLS = 8
_MIN_FAILURES_FOR_HINT = 3


class ToolExecutor:
    """Executes the calls of one agent in one turn. With `include_diffs`, `ToolFinished` events carry a diff."""

    def __init__(
        self,
        tools: ToolRegistry,
        conversation: Conversation,
        workspace: Workspace,
        hooks: TurnHook,
        *,
        include_diffs: bool,
    ) -> None:
        self._tools = tools
        self._conversation = conversation
        self._workspace = workspace
        self._hooks = hooks
        self._include_diffs = include_diffs
        self._semaphore = asyncio.Semaphore(_MAX_CONCURRENT_CALLS)
        self._last_change_count = workspace.change_count
        self._has_final_answer = False
        self._touched_paths: list[Path] = []
        self.repeated_failures = RepeatedFailureDetector()

    async def execute_reply(self, calls: Sequence[ToolCall], create_context: Callable[[ToolCall], ToolContext]) -> bool:
        """Execute `calls`, append their results in order, and return whether one was the model's final answer.

        Adjacent read-only calls run concurrently. Any other call waits for all the calls before it.
        """
        self.repeated_failures.start_reply()
        self._has_final_answer = False
        read_only_calls: list[tuple[ToolCall, ToolContext]] = []
        for call in calls:
            context = create_context(call)
            if self._is_read_only(call, context):
                read_only_calls.append((call, context))
                continue
            await self._execute_concurrently(read_only_calls)
            read_only_calls = []
            self._append_result(call, await self._execute(call, context, read_only=False), context, read_only=False)
        await self._execute_concurrently(read_only_calls)
        return self._has_final_answer

    async def execute_external_call(self, call: ToolCall, context: ToolContext) -> ToolResult:
        """Execute `call` for an external runtime, which keeps its own conversation, so no result is appended."""
        return await self._execute(call, context, read_only=self._is_read_only(call, context))

    def pop_touched_paths(self) -> list[Path]:
        """Return and forget the paths that calls have worked on, so that their instructions can be loaded."""
        paths = self._touched_paths
        self._touched_paths = []
        return paths

    def _is_read_only(self, call: ToolCall, context: ToolContext) -> bool:
        """Return whether `call` changes nothing. That includes an invalid call, which never runs."""
        try:
            tool, arguments = self._tools.resolve_call(call.name, call.parse_arguments() or {})
        except AgentError:
            return True
        return tool.is_read_only(arguments, context)

    async def _execute_concurrently(self, calls: list[tuple[ToolCall, ToolContext]]) -> None:
        """Execute read-only `calls` and append their results in order."""
        if len(calls) == 1:
            call, context = calls[0]
            self._append_result(call, await self._execute(call, context, read_only=True), context, read_only=True)
            return
        tasks = [asyncio.create_task(self._execute(call, context, read_only=True)) for call, context in calls]
        try:
            for (call, context), task in zip(calls, tasks, strict=True):
                self._append_result(call, await asyncio.shield(task), context, read_only=True)
        finally:
            if cancelled_tasks := [task for task in tasks if task.cancel()]:
                await asyncio.wait(cancelled_tasks)

    async def _execute(self, call: ToolCall, context: ToolContext, *, read_only: bool) -> ToolResult:
        """Execute one call between its `ToolStarted` and `ToolFinished` events, and return its result."""
        arguments = call.parse_arguments()
        if arguments is None:
            return _reject_malformed_call(call, context)
        async with self._semaphore:
            started = build_started_event(call, arguments)
            context.emit(started)
            change_count = self._workspace.change_count
            diff = ""
            try:
                output, status = await self._run_tool(started, context, read_only=read_only)
                result = _build_result(call, output, status, context)
                await self._hooks.after_tool_call(started, result, read_only=read_only)
                if self._include_diffs and change_count != self._workspace.change_count:
                    diff = await asyncio.to_thread(render_call_diff, self._workspace, context.turn_id, call.id)
            except BaseException:
                context.emit(ToolFinished(call.id, call.name, "error", "Stopped before it finished.", "stopped"))
                raise
        if result.status == "ok":
            self._touched_paths += map(self._workspace.files.get_absolute_path, started.paths)
        context.emit(build_finished_event(result, diff))
        return result

    async def _run_tool(
        self, call: ToolStarted, context: ToolContext, *, read_only: bool
    ) -> tuple[ToolCallOutput, ToolStatus]:
        """Run the hooks and the tool. A denial or an expected error becomes output for the model."""
        try:
            tool, arguments = self._tools.resolve_call(call.name, call.arguments)
            await self._hooks.before_tool_call(call, read_only=read_only)
            output = await tool.run(arguments, context)
        except ToolDeniedError as denial:
            return ToolCallOutput(str(denial)), "denied"
        except StoreError:
            raise  # No later change could be recorded or undone, so the turn must end.
        except (AgentError, OSError, UnicodeError) as error:
            return ToolCallOutput(str(error)), "error"
        self._touched_paths += map(Path, output.touched_paths)
        if output.is_final_answer and not output.failed:
            self._has_final_answer = True
        return output, "error" if output.failed else "ok"

    def _append_result(self, call: ToolCall, result: ToolResult, context: ToolContext, *, read_only: bool) -> None:
        """Append `result` to the conversation, with a hint if the same call keeps failing."""
        if self._last_change_count != self._workspace.change_count:
            self._last_change_count = self._workspace.change_count
            self.repeated_failures.record_progress()
        if result.status == "ok":
            self.repeated_failures.record_success(call, read_only=read_only)
        elif (count := self.repeated_failures.record_failure(call)) >= _MIN_FAILURES_FOR_HINT:
            hint = (
                f"[This call has failed {count} times. Do something else: the turn stops at {MAX_REPEATED_FAILURES}.]"
            )
            result = replace(result, output=_truncate_middle(f"{result.output}\n{hint}", context.max_result_bytes))
        self._conversation.append(result)


def _reject_malformed_call(call: ToolCall, context: ToolContext) -> ToolResult:
    """Warn about a call whose arguments are truncated or not a JSON object, and return its error result."""
    reason = "was cut off by the output limit" if call.cut_off else "had arguments that are not a JSON object"
    advice = "Send it again in smaller parts." if call.cut_off else "Send it again as valid JSON."
    context.emit(Notice(f"The model's {call.name} call {reason}, so it did not run.", "warning"))
    return _build_result(call, ToolCallOutput(f"This call {reason}, so it did not run. {advice}"), "error", context)


def _build_result(call: ToolCall, output: ToolCallOutput, status: ToolStatus, context: ToolContext) -> ToolResult:
    """Return `output` as a result message, with secrets redacted and the size limit applied."""
    text = _truncate_middle(to_valid_unicode(context.redactor.redact_secrets(output.text)), context.max_result_bytes)
    return ToolResult(
        call.id, call.name, text, status, output.images, output.read_fingerprints, output.exit_code or None
    )


def _truncate_middle(text: str, max_bytes: int) -> str:
    """Cut the middle out of `text` if it exceeds `max_bytes`. Tools page their output, but a long error may not fit."""
    data = text.encode()
    if len(data) <= max_bytes:
        return text
    half_bytes = max_bytes // 2 - 30
    head = data[:half_bytes].decode(errors="ignore")
    tail = data[-half_bytes:].decode(errors="ignore")
    return f"{head}\n[… {len(data) - 2 * half_bytes:,} bytes cut …]\n{tail}"
