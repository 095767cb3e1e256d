"""Wraps a Python function as a tool: its signature becomes the schema, and its docstring the description."""

import asyncio
import inspect
import re
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import copy_context
from typing import Any

import msgspec
from pydantic import BaseModel

from agent_ls.app.function_parameters import FunctionParameters
from agent_ls.errors import AgentError, UsageError
from agent_ls.messages import Json
from agent_ls.text import to_one_line
from agent_ls.tools.base import Tool, ToolCallOutput, ToolContext, ToolError


def create_function_tool(
    function: Callable[..., Any], name: str | None = None, description: str | None = None, *, read_only: bool = False
) -> Tool:
    """Return `function` as a tool. Unless it is `read_only`, it needs the permission of an edit and can be undone.

    Raises `UsageError` if the name or the signature cannot be offered to a model.
    """
    tool_name: str = name or getattr(function, "__name__", "")
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", tool_name):
        raise UsageError(f"{tool_name!r} cannot name a tool.", fix="Use at most 64 letters, digits, `_` and `-`.")
    parameters = FunctionParameters(function, tool_name)

    async def run_function(raw_arguments: Json, context: ToolContext) -> ToolCallOutput:
        arguments = parameters.build_arguments(raw_arguments, context.workspace.root)
        decision = context.policy.evaluate_tool(tool_name, has_side_effects=not read_only)
        await context.authorize(decision, to_one_line(f"{tool_name} {raw_arguments}"))
        async with context.record_command(writes=not read_only):
            try:
                result = await _call_function(function, arguments)
            except AgentError:
                raise
            except Exception as error:
                raise ToolError(f"{type(error).__name__}: {error}") from error
        if result is None or isinstance(result, str):
            return ToolCallOutput(result or "(no output)")
        return ToolCallOutput(msgspec.json.encode(result, enc_hook=_encode_custom_value).decode())

    description = description or inspect.getdoc(function) or tool_name
    return Tool(tool_name, description, dict, run_function, lambda arguments, context: read_only, parameters.schema)


def _encode_custom_value(value: object) -> object:
    """Return a JSON-compatible form of a result that msgspec cannot encode."""
    return value.model_dump(mode="json") if isinstance(value, BaseModel) else str(value)


async def _call_function(function: Callable[..., Any], arguments: Json) -> object:
    """Return `function(**arguments)`. A synchronous one runs in a daemon thread, so it blocks no cancel and no exit."""
    if inspect.iscoroutinefunction(function):
        return await function(**arguments)
    future: Future[object] = Future()
    future.set_running_or_notify_cancel()

    def run_in_thread() -> None:
        try:
            future.set_result(function(**arguments))
        except BaseException as error:
            future.set_exception(error if isinstance(error, Exception) else RuntimeError(repr(error)))

    # The function sees the calling program's context variables, as it would with `asyncio.to_thread`.
    threading.Thread(target=copy_context().run, args=(run_in_thread,), daemon=True).start()
    result = await asyncio.wrap_future(future)
    return await result if inspect.isawaitable(result) else result
