"""The `grep` tool: searches file contents by regular expression."""

import os
from pathlib import Path

from agent_ls.tools.base import Tool, ToolArguments, ToolCallOutput, ToolContext, is_always_read_only
from agent_ls.tools.output_limits import authorize_read_path, truncate_lines

_MAX_MATCHES = 100
_MAX_LINE_CHARACTERS = 300


class GrepArguments(ToolArguments, frozen=True):
    pattern: str
    path: str = "."
    glob: str = ""
    ignore_case: bool = False


async def _search_files(arguments: GrepArguments, context: ToolContext) -> ToolCallOutput:
    """List the lines under `path` that match `pattern`. `glob` selects files, or excludes them with `!`."""
    from agent_ls.workspace.search.listing import compile_search_glob
    from agent_ls.workspace.search.text_search import search_text

    files = context.workspace.files
    target = await authorize_read_path("grep", arguments.path, context)
    is_negated = arguments.glob.startswith("!")
    matches_glob = compile_search_glob(arguments.glob.removeprefix("!") or "*")
    # If the target is restricted, the user has just approved it, and that approval covers the files inside it.
    is_approved = context.policy.is_hidden(target)

    def should_include(name: str) -> bool:
        path = Path(name)
        if path == target:
            return True
        is_match = bool(matches_glob(os.path.relpath(name, target)) or matches_glob(files.get_display_path(path)))
        return is_match != is_negated and (is_approved or not context.policy.is_hidden(path))

    matches = await search_text(
        files,
        target,
        arguments.pattern,
        ignore_case=arguments.ignore_case,
        include_file=should_include,
        max_matches=_MAX_MATCHES,
    )
    match_lines = (
        f"{files.get_display_path(Path(path))}:{line_number}:{_truncate_line(text)}"
        for path, line_number, text in matches[:_MAX_MATCHES]
    )
    lines = truncate_lines(match_lines, context)
    if len(lines) < len(matches):
        lines.append(f"[The first {len(lines)} matches. Narrow the pattern, path or glob for the rest.]")
    return ToolCallOutput("\n".join(lines) or "No matches.")


def _truncate_line(line: str) -> str:
    return line if len(line) <= _MAX_LINE_CHARACTERS else f"{line[:_MAX_LINE_CHARACTERS]}…"


TOOL = Tool(
    name="grep",
    description="Search file contents by regex (ripgrep syntax, one line).",
    arguments_type=GrepArguments,
    run=_search_files,
    is_read_only=is_always_read_only,
    kind="search",
)
