"""Draws tool calls and the plan."""

from collections.abc import Sequence

from rich.text import Text

from agent_ls.app.transcript import ToolCallView
from agent_ls.events import Approval, Todo
from agent_ls.terminal.diffs import draw_diff
from agent_ls.terminal.style import GUTTER, TerminalStyle
from agent_ls.text import to_one_line

_MAX_OUTPUT_LINES = 5
_MAX_DIFF_ROWS = 24
_MAX_PROPOSAL_ROWS = 400
_MAX_RECENT_CHILDREN = 4
_MAX_PLAIN_LINE_WIDTH = 2000
_STATUS_ROLES = {"running": "accent", "ok": "success", "error": "error", "denied": "warning"}
_TODO_ROLES = {"pending": "none", "in_progress": "title", "completed": "muted"}
_LABELS = {"apply_patch": "Patch", "todo_write": "Plan", "webfetch": "Fetch", "ls": "List"}


def _shows_output(call: ToolCallView) -> bool:
    return call.status in ("error", "denied") or call.kind == "execute" or call.name == "question"


def fits_one_line(call: ToolCallView) -> bool:
    return not (call.diff or call.children or (_shows_output(call) and call.output.strip()))


def draw_tool_call(call: ToolCallView, style: TerminalStyle, width: int) -> list[Text]:
    """Return the header of `call`, its subagent's calls, and its diff or output."""
    lines = _draw_header(call, style, width)
    children = call.children if style.is_expanded else _select_visible_children(call.children)
    if hidden_count := len(call.children) - len(children):
        lines.append(style.draw_collapsed_count(hidden_count, "earlier call"))
    for child in children:
        draw_child = draw_tool_call if style.is_expanded or child.diff else _draw_header
        lines += [Text.assemble(GUTTER, line) for line in draw_child(child, style, width - len(GUTTER))]
    if call.diff:
        return lines + draw_diff(call.diff, style, width, _MAX_DIFF_ROWS)
    return lines + (_draw_output(call, style, width) if _shows_output(call) or style.is_expanded else [])


def _select_visible_children(children: list[ToolCallView]) -> list[ToolCallView]:
    """Return the most recent `children`, and the earlier ones that changed files."""
    return [child for child in children[:-_MAX_RECENT_CHILDREN] if child.diff] + children[-_MAX_RECENT_CHILDREN:]


def _draw_header(call: ToolCallView, style: TerminalStyle, width: int) -> list[Text]:
    symbol = Text.assemble((getattr(style.symbols, call.status), _STATUS_ROLES[call.status]), " ")
    subject = Text.assemble(
        (_format_tool_name(call.name, style), "bold"), style.sanitize_text(f" {call.title}".rstrip())
    )
    summary = Text(style.sanitize_text(to_one_line(call.summary, 40)), "muted")
    if call.diff:
        summary = Text(summary.plain)
        summary.highlight_regex(r"\+\d+", "success")
        summary.highlight_regex(r"-\d+", "error")
    if not (style.is_expanded or style.is_plain):
        subject = style.truncate_line(
            subject, max(width - symbol.cell_len - (summary.cell_len + 3 if summary else 0), 12)
        )
    return style.wrap_text(style.join_with_dots([subject, summary]), width, symbol)


def _format_tool_name(name: str, style: TerminalStyle) -> str:
    if name.startswith("mcp__"):
        return style.sanitize_text(name.removeprefix("mcp__").replace("__", ":", 1))
    return _LABELS.get(name) or style.sanitize_text(to_one_line(name).capitalize())


def _draw_output(call: ToolCallView, style: TerminalStyle, width: int) -> list[Text]:
    """Return the output of `call`. When collapsed, show the last lines for a command, else the first lines."""
    rows = call.output.strip("\n").split("\n") if call.output.strip() else []
    shows_tail = call.kind == "execute" and call.status != "denied"
    hidden_count = 0 if style.is_expanded or len(rows) <= _MAX_OUTPUT_LINES + 1 else len(rows) - _MAX_OUTPUT_LINES
    bar = Text.assemble(GUTTER, (f"{style.symbols.bar} ", "muted"))
    lines = []
    for row in rows[hidden_count:] if shows_tail else rows[: len(rows) - hidden_count]:
        text = Text(style.sanitize_text(row.removesuffix("\r")), "muted")
        if not style.is_expanded:
            text = style.truncate_line(
                text, _MAX_PLAIN_LINE_WIDTH if style.is_plain else (width - bar.cell_len) * (1 if shows_tail else 3)
            )
        lines += style.wrap_text(text, width, bar, bar)
    if hidden_count and call.status != "running":
        count_line = style.draw_collapsed_count(hidden_count, "earlier line" if shows_tail else "more line")
        lines.insert(0 if shows_tail else len(lines), count_line)
    return lines


def draw_proposal(approval: Approval, style: TerminalStyle, width: int) -> list[Text]:
    """Return the subject and diff of `approval`. Neither the command nor a line of the diff is truncated."""
    subject = Text.assemble(
        (_format_tool_name(approval.tool, style), "bold"), " ", style.sanitize_text(approval.subject)
    )
    lines = style.draw_with_symbol(style.symbols.approval, "warning", subject, width)
    max_rows = None if style.is_plain else _MAX_PROPOSAL_ROWS
    return lines + draw_diff(approval.diff or "", style, width, max_rows, full_lines=True)


def draw_plan(todos: Sequence[Todo], style: TerminalStyle, width: int) -> list[Text]:
    lines = [Text.assemble(GUTTER, style.join_with_dots([Text("Plan", "bold"), format_plan_progress(todos)]))]
    for todo in todos:
        symbol = getattr(style.symbols, todo.status)
        prefix = Text.assemble(
            GUTTER, (symbol, "success" if todo.status == "completed" else _TODO_ROLES[todo.status]), " "
        )
        lines += style.wrap_text(Text(style.sanitize_text(todo.content), _TODO_ROLES[todo.status]), width, prefix)
    return lines


def format_plan_progress(todos: Sequence[Todo]) -> str:
    return f"{sum(todo.status == 'completed' for todo in todos)}/{len(todos)} done"
