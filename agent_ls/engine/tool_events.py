"""Builds the `ToolStarted` and `ToolFinished` events of a call, both for a live turn and for a replay."""

from agent_ls.diffs import count_changed_lines, truncate_diff
from agent_ls.errors import AgentError
from agent_ls.events import ToolFinished, ToolStarted
from agent_ls.messages import Json, ToolCall, ToolResult
from agent_ls.text import to_one_line, to_valid_unicode
from agent_ls.tools.registry import get_tool_kind

_TITLE_ARGUMENTS = ("command", "pattern", "path", "url", "question", "agent", "prompt", "name", "id")
_MAX_DIFF_CHARACTERS = 200_000
_MAX_SUMMARY_CHARACTERS = 80


def build_started_event(call: ToolCall, arguments: Json) -> ToolStarted:
    """Return the event for `call`, with a one-line title and the paths that its parsed `arguments` name."""
    kind = get_tool_kind(call.name)
    path = arguments.get("path")
    patch = arguments.get("patch")
    if call.name == "apply_patch" and isinstance(patch, str):
        paths = _get_patch_paths(patch)
        title = ", ".join(paths)
    else:
        paths = (path,) if isinstance(path, str) and kind != "other" else ()
        title = " ".join(str(arguments[key]) for key in _TITLE_ARGUMENTS if arguments.get(key) is not None)
    return ToolStarted(call.id, call.name, arguments, to_valid_unicode(to_one_line(title)), kind, paths)


def _get_patch_paths(patch: str) -> tuple[str, ...]:
    """Return the paths that `patch` changes. It uses the tool's own parser, because the gates rely on the result."""
    from agent_ls.edits.patch import parse_patch

    try:
        sections = parse_patch(patch)
    except AgentError:
        return ()
    return tuple(dict.fromkeys(name for section in sections for name in (section.path, section.move_to) if name))


def build_finished_event(result: ToolResult, diff: str = "") -> ToolFinished:
    """Return the event for `result`. `diff` is what the call changed, and is truncated if it is very long."""
    summary = _summarize_result(result, diff)
    diff = truncate_diff(diff, _MAX_DIFF_CHARACTERS)
    return ToolFinished(
        result.call_id, result.name, result.status, result.output, summary, to_valid_unicode(diff) or None
    )


def _summarize_result(result: ToolResult, diff: str) -> str:
    """Return a few words on the outcome, such as `exit 1`, `+3 -1` or `42 lines`."""
    if result.status == "denied":
        return "denied"
    if result.status == "error":
        return f"exit {result.exit_code}" if result.exit_code else to_one_line(result.output, _MAX_SUMMARY_CHARACTERS)
    if diff:
        return "+{} -{}".format(*count_changed_lines(diff))
    line_count = result.output.rstrip("\n").count("\n") + 1
    if line_count > 1:
        return f"{line_count:,} lines"
    return "1 line" if result.name == "read" else to_one_line(result.output, _MAX_SUMMARY_CHARACTERS)
