"""Formats untrusted text as Markdown code, so that it is displayed literally."""

from agent_ls.lsp.client import to_printable_line
from agent_ls.text import format_code_block, format_inline_code, to_printable

_MAX_CODE_SPAN_LENGTH = 120


def format_printable_block(text: str, language: str = "", *, max_lines: int | None = None) -> str:
    """Return a code block of the first `max_lines` lines of `text`, with control characters replaced."""
    lines = to_printable(text).rstrip("\n").split("\n")
    if max_lines and len(lines) > max_lines:
        lines[max_lines:] = [f"… {len(lines) - max_lines} more lines"]
    return format_code_block("\n".join(lines), language)


def format_printable_span(text: str) -> str:
    """Return `text` as a truncated single-line code span, or "" if it is blank."""
    line = to_printable_line(text, _MAX_CODE_SPAN_LENGTH)
    return format_inline_code(line) if line else ""
