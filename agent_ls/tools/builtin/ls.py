"""The `ls` tool: lists a directory, or outlines the definitions in a file or directory."""

import asyncio
from pathlib import Path

from agent_ls.tools.base import Tool, ToolArguments, ToolCallOutput, ToolContext, ToolError, is_always_read_only
from agent_ls.tools.output_limits import authorize_read_path, truncate_lines

_MAX_NAMES = 500
_MAX_REPO_MAP_CHARACTERS = 16_000
_REPO_MAP_TIMEOUT_SECONDS = 10


class LsArguments(ToolArguments, frozen=True):
    path: str = "."
    symbols: bool = False


async def _list_path(arguments: LsArguments, context: ToolContext) -> ToolCallOutput:
    """List the directory `path`. With `symbols`, list the definitions in that file or directory instead."""
    path = await authorize_read_path("ls", arguments.path, context)
    if arguments.symbols:
        await authorize_read_path("read", arguments.path, context)  # An outline reveals part of the content.
        format_outline = _format_directory_outline if path.is_dir() else _format_file_outline
        return ToolCallOutput(await asyncio.to_thread(format_outline, path, context))
    if not path.is_dir():
        raise ToolError(f"{arguments.path} is a file. Use read.")
    return ToolCallOutput(await asyncio.to_thread(format_directory_listing, path, context))


def format_directory_listing(directory: Path, context: ToolContext) -> str:
    """Return the names in `directory`, one per line, truncated to fit in a result. The caller authorizes the read."""
    from agent_ls.workspace.search.listing import list_directory_names

    names = list_directory_names(context.workspace.files, directory)
    lines = truncate_lines(names[:_MAX_NAMES], context)
    if len(lines) < len(names):
        lines.append(f"[{len(lines)} of {len(names):,} names. Use glob with a pattern for the rest.]")
    return "\n".join(lines) or "(empty folder)"


def _format_file_outline(path: Path, context: ToolContext) -> str:
    """Return the definitions in the file `path`. Raise `ToolError` if its language has no grammar."""
    from agent_ls.context.outline import extract_file_symbols, has_grammar

    if not has_grammar(path.name):
        raise ToolError(f"There is no outline for files like {path.name}. Use read or grep.")
    symbols = extract_file_symbols(context.workspace.files, path)
    lines = truncate_lines(map(str, symbols), context)
    if len(lines) < len(symbols):
        lines.append(f"[{len(lines):,} of {len(symbols):,} definitions. Use grep for the rest.]")
    return "\n".join(lines) or "(no definitions)"


def _format_directory_outline(directory: Path, context: ToolContext) -> str:
    """Return the repo map of `directory`, or its names if it contains no definitions."""
    from agent_ls.context.repo_map import build_repo_map

    max_characters = min(_MAX_REPO_MAP_CHARACTERS, context.max_result_bytes)
    repo_map = build_repo_map(
        context.workspace.files,
        directory,
        max_characters,
        context.policy.is_hidden,
        timeout_seconds=_REPO_MAP_TIMEOUT_SECONDS,
    )
    return (
        repo_map
        or f"[No definitions were found, so these are the names.]\n{format_directory_listing(directory, context)}"
    )


TOOL = Tool(
    name="ls",
    description="List a folder, or with symbols outline code.",
    arguments_type=LsArguments,
    run=_list_path,
    is_read_only=is_always_read_only,
    kind="search",
)
