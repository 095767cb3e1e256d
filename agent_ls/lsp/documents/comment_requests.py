"""Parses requests that are written as comments, such as `# agent: make this async`."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from agent_ls.app.facade.edits import get_line_ending, strip_line_ending

_BLOCK_DELIMITERS = {
    "{{!--": "--}}",
    "<%--": "--%>",
    "<!--": "-->",
    "--[[": "]]",
    "{{/*": "*/}}",
    "{/*": "*/}",
    "{{!": "}}",
    "<%#": "%>",
    "/**": "*/",
    "/*": "*/",
    "(*": "*)",
    "{-": "-}",
    "{#": "#}",
    "<#": "#>",
    "#=": "=#",
    "#|": "|#",
    "@*": "*@",
    '"""': '"""',
    "'''": "'''",
}
"""The closing delimiter for each opening delimiter. An opener precedes any other that is a suffix of it."""
_LINE_COMMENT_PATTERN = r"(?:^|(?<=\s))(?:#+|//[/!]?|--+|;+|%+)$"
_WHOLE_LINE_COMMENT_PATTERN = r"""(?i)\s*(?:["'!*\\]|::|\.\.|\.\\"|@?rem|dnl|\*>)"""
"""Comment leaders that are also operators or quotes, and are therefore recognized only at the start of a line."""
_MAX_BLOCK_LINES = 20


class CommentRequest(NamedTuple):
    """An `agent:` comment on the zero-based lines from `start` to `end`, exclusive."""

    request: str
    start: int
    end: int
    remaining_text: str
    """The text of those lines without the comment."""


def find_comment_requests(lines: Sequence[str], line_range: range) -> Iterator[CommentRequest]:
    """Yield the non-empty `agent:` comments that start in `line_range`, which may extend beyond `lines`."""
    for index in line_range:
        marker = re.search("(?i)agent:", lines[index]) if 0 <= index < len(lines) else None
        if marker and (comment := _parse_comment(lines, index, marker.start())) and comment.request:
            yield comment


def _parse_comment(lines: Sequence[str], index: int, marker_column: int) -> CommentRequest | None:
    """Return the comment whose `agent:` marker is at `marker_column` of `lines[index]`, or None if it is in code."""
    line = lines[index]
    prefix = line[:marker_column].rstrip()
    request = line[marker_column + len("agent:") :]
    if opener := next((opener for opener in _BLOCK_DELIMITERS if prefix.endswith(opener)), None):
        block_lines = [request, *lines[index + 1 : index + _MAX_BLOCK_LINES]]
        for line_count, block_line in enumerate(block_lines, 1):
            content, closer, suffix = block_line.partition(_BLOCK_DELIMITERS[opener])
            if closer:
                request = " ".join(
                    part.strip().removeprefix("* ") for part in (*block_lines[: line_count - 1], content)
                )
                code = _join_code(prefix.removesuffix(opener), suffix)
                return CommentRequest(request.strip(" *"), index, index + line_count, code)
        return None
    if re.fullmatch(_WHOLE_LINE_COMMENT_PATTERN, prefix) and line[marker_column - 1].isspace():
        if prefix.endswith("*") and "*/" in request:  # The last line of a block comment must keep its delimiter.
            request, closer, suffix = request.partition("*/")
            return CommentRequest(request.strip(), index, index + 1, prefix[:-1] + closer + suffix)
        return CommentRequest(request.strip(), index, index + 1, "")
    if leader := re.search(_LINE_COMMENT_PATTERN, prefix):
        return CommentRequest(
            request.strip(), index, index + 1, _join_code(prefix[: leader.start()], get_line_ending(line))
        )
    return None


def _join_code(prefix: str, suffix: str) -> str:
    """Join the code before and after a comment. Return "" if both are blank, which removes the line."""
    if strip_line_ending(suffix).strip():
        return prefix + suffix.lstrip()
    return prefix.rstrip() + get_line_ending(suffix) if prefix.strip() else ""
