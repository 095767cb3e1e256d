"""Authorizes, reports and checkpoints an external agent's tool calls in the same way as the built-in engine's."""

import asyncio
import contextlib
import json
import os
import re
from collections.abc import AsyncIterator, Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from msgspec.structs import replace

from agent_ls.cancellation import run_uninterrupted
from agent_ls.engine.agent_definitions import AgentDefinition
from agent_ls.engine.session import Session
from agent_ls.engine.tool_executor import ToolExecutor
from agent_ls.ids import create_id
from agent_ls.messages import Json, ToolCall, ToolResult, ToolSpec
from agent_ls.providers.base import ModelCapabilities
from agent_ls.tools.base import Tool, ToolCallOutput, ToolContext, ToolDeniedError, ToolError
from agent_ls.workflows.runtimes.change_recorder import ChangeRecorder

if TYPE_CHECKING:
    from agent_ls.engine.turn import Turn

# This is more lenient than any patch parser, so that no path that the external agent accepts can skip authorization.
_PATCH_PATH_PATTERN = r"(?m)^[^\S\n]*\*\*\* (?:(?:Add|Update|Delete) File|Move to):(.+)$"
_UNFINISHED_CALL_OUTPUT = ToolCallOutput("The call did not finish.", failed=True)


class ToolGate:
    """Handles the tool calls of one step.

    Exit its `async with` block only after the agent's process has ended, so that all of its writes are checkpointed.
    """

    def __init__(self, session: Session, turn: Turn, agent: AgentDefinition, extra_tools: Sequence[Tool]) -> None:
        self._session = session
        self._turn = turn
        self.policy = session.policy.copy_as_read_only("This step") if agent.read_only else session.policy
        self._tools = turn.tools.select_tools(agent.tools).include_tools(extra_tools)
        self._specs = {spec.name: spec for spec in self._tools.build_offered_specs(ModelCapabilities())}
        self._change_recorder = ChangeRecorder(session.workspace, turn.id)
        self._output_futures: dict[str, asyncio.Future[ToolCallOutput]] = {}
        """The output of each authorized call by its id, which `finish_call` sets."""
        self._call_tasks: dict[str, asyncio.Task[ToolResult]] = {}
        self.call_count = 0

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        for task in self._call_tasks.values():
            task.cancel()
        for result in await run_uninterrupted(asyncio.gather(*self._call_tasks.values(), return_exceptions=True)):
            if isinstance(result, Exception):
                raise result

    def is_tool_enabled(self, tool_name: str) -> bool:
        """Return whether both the user's settings and the step's agent enable the agent-ls tool `tool_name`."""
        return ("edit" if tool_name == "apply_patch" else tool_name) in self._specs

    def get_specs(self, tool_names: Collection[str]) -> list[ToolSpec]:
        """Return the specs of the enabled tools among `tool_names`."""
        return [spec for name, spec in self._specs.items() if name in tool_names]

    def create_tool_context(self, call: ToolCall) -> ToolContext:
        return replace(self._turn.state.create_tool_context(call), policy=self.policy)

    async def execute_tool(self, tool_name: str, arguments: Json) -> ToolResult:
        """Execute an agent-ls tool on behalf of the external agent."""
        if tool_name == "bash":
            # `bash` would wait for the workspace lock anyway, but would tell the user that another task holds it.
            await self._change_recorder.idle.wait()
        return await self._start_call(f"call_{create_id()}", tool_name, arguments)

    async def authorize_call(
        self, call_id: str, tool_name: str, arguments: Json, working_directory: Path | None = None
    ) -> str | None:
        """Authorize a call that the external agent will execute itself. Return the denial reason, or None if allowed.

        `tool_name` and `arguments` are those of the equivalent agent-ls call. An allowed call counts as running until
        `finish_call`.
        """
        loop = asyncio.get_running_loop()
        authorized: asyncio.Future[None] = loop.create_future()
        base_directory = working_directory or self._session.config.root

        async def wait_for_output(_: Json, context: ToolContext) -> ToolCallOutput:
            async with self._authorize_and_record(tool_name, arguments, base_directory, context):
                self._output_futures[call_id] = loop.create_future()
                authorized.set_result(None)
                return await self._output_futures[call_id]

        proxy_tool = Tool(tool_name, "", dict, wait_for_output, schema={})
        task = self._start_call(call_id, tool_name, arguments, [proxy_tool])
        futures: list[asyncio.Future[Any]] = [authorized, task]
        await asyncio.wait(futures, return_when=asyncio.FIRST_COMPLETED)
        return None if authorized.done() else task.result().output

    def is_call_authorized(self, call_id: str) -> bool:
        return call_id in self._output_futures

    async def finish_call(self, call_id: str, output: ToolCallOutput = _UNFINISHED_CALL_OUTPUT) -> None:
        """If `call_id` is authorized and running, end it with `output` and wait until its changes are recorded."""
        if (future := self._output_futures.get(call_id)) and not future.done():
            future.set_result(output)
            await asyncio.shield(self._call_tasks[call_id])

    def _start_call(
        self, call_id: str, tool_name: str, arguments: Json, override_tools: Sequence[Tool] = ()
    ) -> asyncio.Task[ToolResult]:
        session = self._session
        call = session.history.call_ids.register_call(ToolCall(call_id, tool_name, json.dumps(arguments)))
        executor = ToolExecutor(
            self._tools.include_tools(override_tools),
            session.history.conversation,
            session.workspace,
            self._turn.hooks,
            include_diffs=session.frontend.needs_diffs,
        )
        self.call_count += 1
        task = asyncio.create_task(executor.execute_external_call(call, self.create_tool_context(call)))
        self._call_tasks[call_id] = task
        return task

    @contextlib.asynccontextmanager
    async def _authorize_and_record(
        self, tool_name: str, arguments: Json, base_directory: Path, context: ToolContext
    ) -> AsyncIterator[None]:
        """Raise `ToolError` unless the call is allowed. If it can write, record the changes made during the block."""
        if not self.is_tool_enabled(tool_name):
            raise ToolDeniedError(f"Denied: {tool_name} is not among the tools of this step.")
        paths: list[Path] = []
        if tool_name == "bash":
            command = str(arguments["command"])
            decision = await self.policy.evaluate_command(
                command, get_untracked_reason=context.workspace.get_untracked_reason
            )
            await context.authorize(decision, command)
        else:
            paths = _extract_paths(tool_name, arguments, base_directory)
            decision = self.policy.evaluate_paths(tool_name, paths, write=tool_name != "read")
            await context.authorize(decision, ", ".join(map(context.workspace.files.get_display_path, paths)))
        if decision.writes:
            async with self._change_recorder.record_call(context.checkpoint_call_id, paths):
                yield
        else:
            yield


def _extract_paths(tool_name: str, arguments: Json, base_directory: Path) -> list[Path]:
    """Return the absolute paths that a file tool's call accesses. Raise `ToolError` if it has none or a bad one."""
    if tool_name == "apply_patch":
        raw_paths = [path.strip() for path in re.findall(_PATCH_PATH_PATTERN, str(arguments.get("patch")))]
    else:
        raw_paths = [arguments["path"]]
    if not raw_paths or not all(isinstance(path, str) and "\0" not in path for path in raw_paths):
        raise ToolError("The call names no valid path.")
    return [Path(os.path.normpath(base_directory / path)) for path in raw_paths]
