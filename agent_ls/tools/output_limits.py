"""Limits on what a reading tool returns: which paths it may read, and how much text fits in its result."""

import os
from collections.abc import Iterable
from pathlib import Path

from agent_ls.tools.base import ToolContext, ToolError

_RESERVED_HINT_BYTES = 300
_RESERVED_HINT_CHARACTERS = 200
_MAX_UTF8_CHARACTER_BYTES = 4
_MAX_COMPARED_NAMES = 5000


async def authorize_read_path(tool_name: str, name: str, context: ToolContext) -> Path:
    """Authorize `tool_name` to read the path `name`, and return its real path.

    Raise `ToolError` if it exists neither on disk nor as an editor buffer.
    """
    files = context.workspace.files
    path = files.get_absolute_path(name)
    real_path = Path(os.path.realpath(path))
    # The real path is evaluated too, because a symlink could change between this resolution and the policy's.
    paths = list(dict.fromkeys([path, real_path]))
    await context.authorize(context.policy.evaluate_paths(tool_name, paths, write=False), name)
    # In the other cases, reading the file polls the editor for it.
    if files.polled_editor and (tool_name == "grep" or not os.path.lexists(real_path)):
        await files.polled_editor.poll_buffers(real_path)
    if not os.path.lexists(real_path) and files.get_buffer_text(real_path) is None:
        raise ToolError(f"{name} does not exist. {_suggest_similar_paths(real_path, context)}")
    return real_path


def _suggest_similar_paths(path: Path, context: ToolContext) -> str:
    """Return advice on the missing `path`: the similar names in its directory, if that is in the workspace."""
    import difflib

    names = os.listdir(path.parent) if path.parent.is_dir() and path.is_relative_to(context.workspace.root) else []
    similar_names = difflib.get_close_matches(path.name, names[:_MAX_COMPARED_NAMES], n=3, cutoff=0.7)
    if not similar_names:
        return "Use glob to find it."
    suggestions = (context.workspace.files.get_display_path(path.with_name(name)) for name in similar_names)
    return f"Did you mean {', '.join(suggestions)}?"


def truncate_lines(lines: Iterable[str], context: ToolContext) -> list[str]:
    """Return the leading `lines` that fit in a result together with a final hint. No line is split."""
    included_lines = []
    remaining_bytes = context.max_result_bytes - _RESERVED_HINT_BYTES
    for line in lines:
        remaining_bytes -= (len(line) if line.isascii() else len(line.encode(errors="surrogatepass"))) + 1
        if remaining_bytes < 0:
            break
        included_lines.append(line)
    return included_lines


def get_max_line_characters(context: ToolContext) -> int:
    """Return the length to which a single overlong line is cut, so that it fits in a result together with a hint."""
    return context.max_result_bytes // _MAX_UTF8_CHARACTER_BYTES - _RESERVED_HINT_CHARACTERS
