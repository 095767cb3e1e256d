"""`textDocument/codeAction`, through which an editor without a plugin sends requests, approves and reviews."""

from collections.abc import Iterator

import msgspec
from lsprotocol import types

from agent_ls.lsp.ask_request import MAX_DIAGNOSTICS, merge_with_builtin_actions
from agent_ls.lsp.client import Client, build_command, to_printable_line
from agent_ls.lsp.connection import Connection
from agent_ls.lsp.documents.comment_requests import find_comment_requests
from agent_ls.lsp.documents.store import Document
from agent_ls.lsp.handlers.params import Diagnostic, Range
from agent_ls.lsp.project_registry import ProjectRegistry
from agent_ls.lsp.server import AgentServer
from agent_ls.lsp.ui.diagnostics import DIAGNOSTIC_SOURCE
from agent_ls.lsp.ui.hunk_tracker import overlaps_lines
from agent_ls.lsp.ui.review import build_review_commands

_MAX_SUBJECT_LENGTH = 60
_MAX_COMMENT_LENGTH = 200
_MAX_COMMENT_SEARCH_LINES = 2000

_Action = types.Command | types.CodeAction


def register_handlers(server: AgentServer) -> None:
    server.feature(types.TEXT_DOCUMENT_CODE_ACTION)(server.bind_registry(_get_code_actions))


async def _get_code_actions(registry: ProjectRegistry, params: types.CodeActionParams) -> list[_Action]:
    uri = params.text_document.uri
    selection = _convert_range(params.range)
    registry.documents.record_cursor(uri, selection.start.line)
    document = registry.documents.by_uri.get(uri)
    project = registry.find_project(document.path) if document else None
    is_chat = bool(document and project and project.chat.is_chat_path(document.path))
    diagnostics = [item for item in params.context.diagnostics if item.source != DIAGNOSTIC_SOURCE][:MAX_DIAGNOSTICS]
    ask_fields: dict[str, object] = {
        "uri": uri,
        "range": msgspec.to_builtins(selection),
        "diagnostics": [
            msgspec.to_builtins(Diagnostic(_convert_range(item.range), item.message)) for item in diagnostics
        ],
    }
    can_fix = document and diagnostics and not is_chat
    quick_fixes = [_build_quick_fix(registry.client, diagnostics, ask_fields)] if can_fix else []
    if params.context.only:
        return quick_fixes if types.CodeActionKind.QuickFix in params.context.only else []

    actions: list[_Action] = []
    if project and is_chat and project.chat.get_draft().strip():
        actions.append(build_command("Send", "send", uri=uri))
    if document and not is_chat:
        actions += _build_comment_commands(document, selection, ask_fields)
    actions += _build_answer_commands(registry.connection)
    if document:
        hunks = await registry.get_hunks_to_display(document)
        selected_hunks = [hunk for hunk in hunks if overlaps_lines(hunk, selection.line_range)]
        actions += build_review_commands(uri, selected_hunks, hunks)
    if registry.is_busy:
        actions.append(build_command("Cancel the agent's turn", "cancel"))
    actions += quick_fixes
    # For an automatic request without a selection, these actions would show the light bulb icon on every line.
    is_automatic = params.context.trigger_kind == types.CodeActionTriggerKind.Automatic
    is_explicit = selection.start != selection.end or not is_automatic
    if is_explicit and not is_chat and (document or registry.documents.get_non_file_lines(uri)):
        for name, action in merge_with_builtin_actions(project.config_reloader.actions if project else {}).items():
            actions.append(build_command(f"Agent: {action.title or name}", "ask", action=name, **ask_fields))
        if not registry.client.has_extension("events"):
            actions.append(build_command("Agent: Open the chat", "chat", uri=uri))
    return actions


def _build_comment_commands(
    document: Document, selection: Range, ask_fields: dict[str, object]
) -> Iterator[types.Command]:
    """Yield a command for each `agent:` comment in `selection` or on the line above, where it is after Enter."""
    line_range = range(selection.line_range.start - 1, selection.line_range.stop)[:_MAX_COMMENT_SEARCH_LINES]
    for comment in find_comment_requests(document.lines.rows, line_range):
        position = {"line": comment.start, "character": 0}
        fields = ask_fields | {
            "prompt": comment.request,
            "range": {"start": position, "end": position},
            "comment": True,
        }
        yield build_command(f"Agent: {to_printable_line(comment.request, _MAX_COMMENT_LENGTH)}", "ask", **fields)


def _build_answer_commands(connection: Connection) -> Iterator[types.Command]:
    """Yield the commands that answer the oldest pending approval and the oldest pending question."""
    for approval in connection.approvals.pending[:1]:
        subject = to_printable_line(f"{approval.tool} {approval.subject}", _MAX_SUBJECT_LENGTH)
        yield build_command(f"Show what awaits approval: {subject}", "diff")
        yield build_command(f"Approve: {subject}", "approve", id=approval.id)
        yield build_command(f"Deny: {subject}", "deny", id=approval.id)
        if rules := ", ".join(approval.rules):
            yield build_command(f"Allow {rules} for this session", "approve", id=approval.id, choice="session")
            yield build_command(f"Always allow {rules}", "approve", id=approval.id, choice="always")
    for question in connection.questions.pending[:1]:
        if question.kind == "question":
            for option in question.options:
                yield build_command(f"Answer: {option.value}", "answer", id=question.id, answer=option.value)
            subject = to_printable_line(question.text, _MAX_SUBJECT_LENGTH)
            yield build_command(f"Dismiss: {subject}", "answer", id=question.id)


def _build_quick_fix(client: Client, diagnostics: list[types.Diagnostic], ask_fields: dict[str, object]) -> _Action:
    if len(diagnostics) == 1:
        subject = to_printable_line(diagnostics[0].message, _MAX_SUBJECT_LENGTH)
    else:
        subject = f"these {len(diagnostics)} diagnostics"
    command = build_command(f"Fix with agent: {subject}", "ask", action="fix", **ask_fields)
    if not client.supports_action_literals:
        return command
    return types.CodeAction(command.title, kind=types.CodeActionKind.QuickFix, diagnostics=diagnostics, command=command)


def _convert_range(lsp_range: types.Range) -> Range:
    return msgspec.convert(lsp_range, Range, from_attributes=True)
