"""The `glob` tool: finds files by name."""

import asyncio
import os
import re
from pathlib import Path

from agent_ls.tools.base import Tool, ToolArguments, ToolCallOutput, ToolContext, ToolError, is_always_read_only
from agent_ls.tools.output_limits import authorize_read_path, truncate_lines

_MAX_PATHS = 200


class GlobArguments(ToolArguments, frozen=True):
    pattern: str
    path: str = "."


async def _find_paths(arguments: GlobArguments, context: ToolContext) -> ToolCallOutput:
    """List the files under `path` that match `pattern`, with a hint if the list is incomplete."""
    from agent_ls.workspace.search.listing import find_files

    start_path, pattern = _split_literal_prefix(arguments.path, arguments.pattern)
    directory = await authorize_read_path("glob", start_path, context)
    if not directory.is_dir():
        raise ToolError(f"{start_path} is a file. Pass a directory as path.")
    files = context.workspace.files
    result = await asyncio.to_thread(find_files, files, directory, pattern)
    lines = truncate_lines((files.get_display_path(Path(path)) for path in result.paths[:_MAX_PATHS]), context)
    if len(lines) < len(result.paths):
        lines.append(f"[{len(lines)} of {len(result.paths):,} files. Narrow the pattern or path for the rest.]")
    if not result.is_complete:
        lines.append("[The tree is too large to search whole. Give a deeper path for the rest.]")
    return ToolCallOutput("\n".join(lines) or "No files match.")


def _split_literal_prefix(path: str, pattern: str) -> tuple[str, str]:
    """Move the leading wildcard-free directories of `pattern` to the end of `path`, and return the new pair.

    The search is then faster, and the policy evaluates the directory that is really searched.
    """
    match = re.match(r"[^*?\[{\\]*/", pattern)
    prefix = match[0] if match else ""
    if prefix:
        pattern = "/" + pattern.removeprefix(prefix)
    if path == ".":
        return prefix or ".", pattern
    return os.path.join(path, prefix), pattern


TOOL = Tool(
    name="glob",
    description="Find files by name, e.g. *.py or src/**/*.{ts,tsx}.",
    arguments_type=GlobArguments,
    run=_find_paths,
    is_read_only=is_always_read_only,
    kind="search",
)
