"""Draws a unified diff with line numbers, and with the changed part of a line in bold."""

import re
from itertools import groupby, pairwise
from typing import NamedTuple

from rich.text import Text

from agent_ls.app.facade.edits import measure_common_prefix
from agent_ls.diffs import TRUNCATION_NOTE, is_truncated, parse_diff
from agent_ls.terminal.style import GUTTER, TerminalStyle

_ROLES = {"+": "success", "-": "error", " ": "muted", "file": "bold", "note": "muted"}


class _Row(NamedTuple):
    sign: str
    """A key of `_ROLES`."""
    text: str
    line_number: str = ""


def draw_diff(
    diff: str, style: TerminalStyle, width: int, max_rows: int | None, *, full_lines: bool = False
) -> list[Text]:
    """Return the lines of `diff`. Unless output is expanded, show at most `max_rows` rows.

    A very long row is truncated, unless output is expanded or `full_lines` is true.
    """
    rows = _build_rows(diff)
    visible_rows = rows if style.is_expanded else rows[:max_rows]
    texts = [Text(style.sanitize_text(row.text.removesuffix("\r")), _ROLES[row.sign]) for row in visible_rows]
    _highlight_changed_spans(visible_rows, texts)
    number_width = max((len(row.line_number) for row in visible_rows), default=0)
    lines = []
    for row, text in zip(visible_rows, texts, strict=True):
        margin = Text.assemble(
            GUTTER, (f"{row.line_number:>{number_width}} ", "muted"), (f"{row.sign} ", _ROLES[row.sign])
        )
        text = text if full_lines or style.is_expanded else style.truncate_line(text, 3 * width)
        lines += style.wrap_text(text, width, margin if row.line_number else GUTTER)
    if hidden_count := len(rows) - len(visible_rows):
        lines.append(style.draw_collapsed_count(hidden_count, "more line"))
    return lines


def _highlight_changed_spans(rows: list[_Row], texts: list[Text]) -> None:
    """Apply bold to the span of `texts` that differs, where removed lines are followed by as many added lines."""
    runs = groupby(zip(rows, texts, strict=True), key=lambda pair: pair[0].sign)
    for (sign, old_texts), (next_sign, new_texts) in pairwise((sign, [text for _, text in run]) for sign, run in runs):
        if (sign, next_sign) == ("-", "+") and len(old_texts) == len(new_texts):
            for old, new in zip(old_texts, new_texts, strict=True):
                prefix_length = measure_common_prefix(old.plain, new.plain)
                suffix_length = measure_common_prefix(old.plain[prefix_length:][::-1], new.plain[prefix_length:][::-1])
                for text in (old, new):
                    text.stylize("bold", prefix_length, len(text) - suffix_length)


def _build_rows(diff: str) -> list[_Row]:
    """Return the rows of `diff`. If it has several files, each one's rows follow its name."""
    files = parse_diff(diff)
    rows: list[_Row] = []
    for file in files:
        if len(files) > 1 and file.header_name:  # A name stays quoted, so that it cannot span several rows.
            rows.append(_Row("file", re.sub(r'^("?)[ab]/', r"\1", file.header_name)))
        if file.kind != "added":
            rows += [_Row("note", line) for line in file.header_lines]
        for hunk_index, hunk in enumerate(file.hunks or ()):
            if hunk_index:
                rows.append(_Row("note", "…"))
            for line in hunk:
                text = line.value.removesuffix("\n")
                if line_number := line.target_line_no or line.source_line_no:
                    rows.append(_Row(line.line_type, text, str(line_number)))
                else:
                    rows.append(_Row("note", line.line_type + text))
    if is_truncated(diff):
        rows.append(_Row("note", TRUNCATION_NOTE))
    return rows
