"""Converts approvals to permission requests, and questions to forms or plain text."""

from collections.abc import Iterator

from agent_ls.acp.tool_calls import ToolCallReporter, build_code_content
from agent_ls.app.facade.workspace import WorkspaceFiles, decode_content
from agent_ls.diffs import parse_diff
from agent_ls.errors import AgentError
from agent_ls.events import Approval, Option, Question
from agent_ls.messages import Json
from agent_ls.text import to_one_line, to_valid_unicode


def build_permission_options(approval: Approval) -> list[Json]:
    """Return the options for `approval`: at most one of each kind, because some clients display only the kind."""
    options = [("once", "Allow", "allow_once")]
    if approval.rules:
        options.append(("always", f"Always allow {to_one_line(', '.join(approval.rules), 200)}", "allow_always"))
    options.append(("deny", "Deny", "reject_once"))
    return [{"optionId": choice, "name": name, "kind": kind} for choice, name, kind in options]


def build_proposal_content(diff: str, files: WorkspaceFiles, tool_calls: ToolCallReporter) -> list[Json]:
    """Return a block with the old and new text of each file in `diff`, or else `diff` as a code block. Blocking."""
    try:
        return list(_iter_diff_blocks(diff, files, tool_calls))
    except AgentError, OSError:
        return [build_code_content(diff)]


def _iter_diff_blocks(diff: str, files: WorkspaceFiles, tool_calls: ToolCallReporter) -> Iterator[Json]:
    """Yield a diff block for each file. Raises `AgentError` for a binary or mode change, or if a file has changed."""
    for file in parse_diff(diff):
        if file.kind == "non_text":
            raise AgentError("A diff block cannot show this change.")
        content = None if file.kind == "added" else files.read_content(files.get_absolute_path(file.path))
        old_text = to_valid_unicode(decode_content(content)) if content else None  # As in the approval's diff.
        yield tool_calls.build_diff_block(file.path, old_text, file.apply_hunks(old_text or ""))


def build_form_schema(question: Question) -> Json:
    """Return the JSON Schema of the elicitation form for `question`."""
    choices = [
        {"const": option.value, "title": _format_option(option.value, option.detail)} for option in question.options
    ]
    fields: Json = {"choice": {"type": "string", "title": "Choose", "oneOf": choices}} if choices else {}
    if question.kind == "question":
        fields["text"] = {"type": "string", "title": "Or type an answer" if choices else "Answer"}
    return {"type": "object", "properties": fields, "required": list(fields) if len(fields) == 1 else []}


def format_question(question: Question) -> str:
    """Return `question` and its options as text, for a client that does not support forms."""
    option_lines = [
        f"{marker} {_format_option(option.value, option.detail)}" for marker, option in _number_options(question)
    ]
    return "\n".join([question.text, "", *option_lines]).strip()


def parse_reply(question: Question, reply: str) -> str | None:
    """Return the option value that `reply` names or numbers, else `reply` if free text is allowed, else None."""
    values_by_reply = {
        name: option.value
        for marker, option in _number_options(question)
        for name in (marker[:-1], option.value.lower())
        if name
    }
    return values_by_reply.get(reply.strip().lower()) or (reply.strip() if question.kind == "question" else "") or None


def _number_options(question: Question) -> list[tuple[str, Option]]:
    """Return each option with its list marker: a number, or `-` if any option's value is itself a number."""
    has_numbers = any(option.value.isdecimal() for option in question.options)
    return [("-" if has_numbers else f"{number}.", option) for number, option in enumerate(question.options, 1)]


def _format_option(value: str, detail: str) -> str:
    return f"{value}: {detail}" if detail else value
