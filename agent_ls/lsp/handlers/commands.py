"""The `agent-ls.*` commands. Each reports its outcome in a message, and its response is always null."""

from collections.abc import Callable, Coroutine
from functools import partial
from pathlib import Path
from typing import Any

from lsprotocol import types
from pygls.exceptions import JsonRpcInvalidParams

from agent_ls.app.agent import Agent
from agent_ls.errors import AgentError
from agent_ls.events import Answer
from agent_ls.lsp.ask_request import AskRequest, merge_with_builtin_actions
from agent_ls.lsp.capabilities import COMMANDS
from agent_ls.lsp.handlers.params import (
    AnswerParams,
    ApproveParams,
    AskParams,
    DenyParams,
    DiffParams,
    EmptyParams,
    ProjectParams,
    RestoreParams,
    ReviewParams,
    UndoParams,
    parse_params,
)
from agent_ls.lsp.project_registry import ProjectRegistry
from agent_ls.lsp.server import AgentServer
from agent_ls.lsp.ui.hunk_tracker import overlaps_lines
from agent_ls.lsp.ui.progress import ProgressReporter

type _CommandHandler[T] = Callable[[ProjectRegistry, T], Coroutine[Any, Any, None] | None]


def register_handlers(server: AgentServer) -> None:
    """Register the commands, each of which must also be in `capabilities.COMMANDS`."""

    def register_command[T: EmptyParams](name: str, params_type: type[T], handler: _CommandHandler[T]) -> None:
        server.command(name)(partial(_start_command, name, params_type, handler))

    register_command("agent-ls.ask", AskParams, _submit_request)
    register_command("agent-ls.chat", ProjectParams, _open_chat)
    register_command("agent-ls.send", ProjectParams, _send_draft)
    register_command("agent-ls.cancel", EmptyParams, _cancel_commands)
    register_command("agent-ls.approve", ApproveParams, _approve_call)
    register_command("agent-ls.deny", DenyParams, _deny_call)
    register_command("agent-ls.answer", AnswerParams, _answer_question)
    register_command("agent-ls.undo", UndoParams, _undo_turn)
    register_command("agent-ls.redo", UndoParams, _redo_turn)
    register_command("agent-ls.restore", RestoreParams, _restore_checkpoint)
    register_command("agent-ls.keep", ReviewParams, _keep_hunks)
    register_command("agent-ls.revert", ReviewParams, _revert_hunks)
    register_command("agent-ls.diff", DiffParams, _show_diff)
    register_command("agent-ls.trust", ProjectParams, _trust_project)

    async def execute_command(registry: ProjectRegistry, params: types.ExecuteCommandParams) -> None:
        if (command := server.protocol.fm.commands.get(params.command)) is None:
            raise JsonRpcInvalidParams(f"There is no command {params.command}. Use one of: {', '.join(COMMANDS)}.")
        command(registry, *params.arguments or ())

    server.feature(types.WORKSPACE_EXECUTE_COMMAND)(server.bind_registry(execute_command))
    server.feature(types.WINDOW_WORK_DONE_PROGRESS_CANCEL)(server.bind_registry(_cancel_progress))


def _start_command[T: EmptyParams](
    name: str, params_type: type[T], handler: _CommandHandler[T], registry: ProjectRegistry, *arguments: object
) -> None:
    """Parse `arguments` and call `handler`, in a new task if it is a coroutine function.

    This must not wait, because eglot blocks until it has the response, and reports no document changes meanwhile.
    """
    registry.connection.editor.discard_unreported_edits()
    try:
        if coroutine := handler(registry, parse_params(name, arguments, params_type)):
            registry.start_command_task(coroutine)
    except (AgentError, OSError) as error:
        registry.client.show_error(str(error))


async def _cancel_progress(registry: ProjectRegistry, params: types.WorkDoneProgressCancelParams) -> None:
    registry.cancel_commands(params.token)


def _submit_request(registry: ProjectRegistry, params: AskParams, *, is_from_chat: bool = False) -> None:
    """Start a request. Without a plugin, a plain prompt answers the pending question instead, if there is one."""
    connection = registry.connection
    project = registry.select_project(params.uri)
    if params.range:
        registry.documents.record_cursor(params.uri, params.range.start.line)
    is_plain_prompt = not (params.action or params.comment or params.prompt.startswith("/"))
    if is_plain_prompt and connection.questions.pending and not registry.client.has_extension("questions"):
        connection.questions.submit_answer(params.prompt)
        return
    if (path := registry.documents.get_path(params.uri)) and project.chat.is_chat_path(path):
        params.uri = None
    actions = merge_with_builtin_actions(project.config_reloader.reload_actions() if params.action else {})
    request = AskRequest(params, connection, actions, is_from_chat=is_from_chat)
    progress = ProgressReporter(registry.client)
    task = registry.start_command_task(project.submit_request(request, progress), progress.token)
    task.add_done_callback(lambda _: progress.end())


async def _open_chat(registry: ProjectRegistry, params: ProjectParams) -> None:
    await registry.select_project(params.uri).chat.show(focus=True)


def _send_draft(registry: ProjectRegistry, params: ProjectParams) -> None:
    draft = registry.select_project(params.uri).chat.take_draft()
    _submit_request(registry, AskParams(draft), is_from_chat=True)


def _cancel_commands(registry: ProjectRegistry, _: EmptyParams) -> None:
    if not registry.cancel_commands():
        registry.client.show_message("Nothing is running.")


def _approve_call(registry: ProjectRegistry, params: ApproveParams) -> None:
    registry.connection.approvals.submit_answer(Answer(params.choice, rules=params.rules), params.id)


def _deny_call(registry: ProjectRegistry, params: DenyParams) -> None:
    registry.connection.approvals.submit_answer(Answer("deny", params.reason), params.id)


def _answer_question(registry: ProjectRegistry, params: AnswerParams) -> None:
    registry.connection.questions.submit_answer(params.answer, params.id)


def _trust_project(registry: ProjectRegistry, params: ProjectParams) -> None:
    registry.client.show_message(registry.select_project(params.uri).grant_trust())


async def _undo_turn(registry: ProjectRegistry, params: UndoParams) -> None:
    async with registry.select_project(params.uri).acquire_idle_agent() as agent:
        _show_result(registry, await agent.undo(force=params.force))


async def _redo_turn(registry: ProjectRegistry, params: UndoParams) -> None:
    async with registry.select_project(params.uri).acquire_idle_agent() as agent:
        _show_result(registry, await agent.redo(force=params.force))


async def _restore_checkpoint(registry: ProjectRegistry, params: RestoreParams) -> None:
    async with registry.select_project(params.uri).acquire_idle_agent() as agent:
        _show_result(registry, await agent.restore(params.turn, params.scope, force=params.force))


async def _keep_hunks(registry: ProjectRegistry, params: ReviewParams) -> None:
    async with registry.select_project(params.uri).acquire_review_agent() as agent:
        kept_hunks = await agent.keep(await _select_hunk_ids(registry, agent, params))
        _show_result(registry, f"Kept {len(kept_hunks)} {'changes' if len(kept_hunks) > 1 else 'change'}.")


async def _revert_hunks(registry: ProjectRegistry, params: ReviewParams) -> None:
    async with registry.select_project(params.uri).acquire_review_agent() as agent:
        has_filter = params.hunks is not None or params.range is not None or params.turn is not None
        is_whole_file = not has_filter and _get_file_path(registry, params) is not None
        is_whole_project = not has_filter and params.all and not is_whole_file
        result = await agent.revert(None if is_whole_project else await _select_hunk_ids(registry, agent, params))
        # Reverting a hunk can expose an earlier hunk that it had overwritten.
        while is_whole_file and (hunk_ids := await _select_hunk_ids(registry, agent, params)):
            result = await agent.revert(hunk_ids)
        _show_result(registry, result)


async def _show_diff(registry: ProjectRegistry, params: DiffParams) -> None:
    """Show the diff of `params.turn`, or else of the pending approval, or else of the last turn that changed files."""
    approvals = registry.connection.approvals
    if approvals.pending and params.turn is None:
        approvals.show_details(approvals.pending[0])
        return
    async with registry.select_project(params.uri).acquire_review_agent() as agent:
        turn = params.turn
        if turn is None:
            applied = [item for item in await agent.checkpoints() if item.state in ("applied", "conversation undone")]
            turn = max((checkpoint.turn for checkpoint in applied if checkpoint.files), default=None)
        diff = "" if turn is None else await agent.diff(turn)
    if diff:
        registry.client.show_text("changes.diff", diff)
    else:
        registry.client.show_message("No changes.")


async def _select_hunk_ids(registry: ProjectRegistry, agent: Agent, params: ReviewParams) -> list[str]:
    """Return the ids of the hunks that `params` selects. By default, these are the latest turn's hunks."""
    if params.hunks is not None:
        return params.hunks
    hunks = await agent.hunks()
    if params.turn is None and (path := _get_file_path(registry, params)):
        hunks = [hunk for hunk in hunks if hunk.path == agent.workspace.files.get_display_path(path)]
        return [hunk.id for hunk in hunks if params.range is None or overlaps_lines(hunk, params.range.line_range)]
    turn = max((hunk.turn for hunk in hunks), default=None) if params.turn is None else params.turn
    return [hunk.id for hunk in hunks if params.all or hunk.turn == turn]


def _get_file_path(registry: ProjectRegistry, params: ReviewParams) -> Path | None:
    """Return the path of `params.uri`. None if that is unset, a directory, or not an open document or a file URI."""
    path = registry.documents.get_path(params.uri)
    return path if path and not path.is_dir() else None


def _show_result(registry: ProjectRegistry, result: object) -> None:
    registry.client.show_message(str(result).replace("\n", " "))
