"""Detects a uniform indentation shift between expected and actual lines, and applies it to added lines."""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

from agent_ls.edits.errors import EditError
from agent_ls.edits.text import get_indentation

_TAB_SIZES = (4, 2, 8, 3)
"""The tab sizes to try, in order of preference."""


class _IndentShift(NamedTuple):
    """The actual lines are indented `columns` more than the expected lines, if a tab is `tab_size` columns wide."""

    columns: int
    tab_size: int


_DEFAULT_SHIFT = _IndentShift(columns=0, tab_size=4)


def has_same_nesting(expected_lines: Sequence[str], actual_lines: Sequence[str]) -> bool:
    """Return whether, for some tab size, the indentation of all non-blank lines differs by the same amount."""
    return bool(_find_uniform_shifts(_pair_indents(expected_lines, actual_lines)))


def create_reindenter(
    added_lines: Sequence[str], expected_lines: Sequence[str], actual_lines: Sequence[str], nearby_lines: Sequence[str]
) -> Callable[[str], str]:
    """Return a function that converts one of `added_lines` from the indentation of `expected_lines` to the file's.

    `actual_lines` are the file's counterparts of `expected_lines`, and `nearby_lines` indicate its indentation step.
    Both functions raise `EditError` if the shift cannot be applied safely.
    """
    indent_pairs = _pair_indents(expected_lines, actual_lines)
    file_uses_tabs = any("\t" in actual_indent for _, actual_indent in indent_pairs)
    space_indented_lines = [*expected_lines, *added_lines] if file_uses_tabs else nearby_lines
    shift = _select_shift(_find_uniform_shifts(indent_pairs), space_indented_lines, file_uses_tabs=file_uses_tabs)
    actual_by_expected = dict(reversed(indent_pairs))
    depths = [len(get_indentation(line)) for line in added_lines if line.strip()]
    if abs(shift.columns) == 1 and depths and all((depths[0] - len(indent)) % 2 for indent in actual_by_expected):
        # Most likely the context lines of a patch lack their leading space, and the added lines need no shift.
        raise EditError("The old lines are indented one column off, but the new ones are not. Copy the lines exactly.")
    base_indent = min(actual_by_expected, key=len)

    def reindent_line(line: str) -> str:
        indent = get_indentation(line)
        if not line.strip():
            return line
        if indent in actual_by_expected:
            return actual_by_expected[indent] + line[len(indent) :]
        if file_uses_tabs and "\t" in base_indent and indent.startswith(base_indent):
            return actual_by_expected[base_indent] + line[len(base_indent) :]  # Spaces after tabs are alignment.
        width = len(indent.expandtabs(shift.tab_size)) + shift.columns
        if width < 0:
            raise EditError("The old lines are indented deeper than in the file. Copy their indentation exactly.")
        tab_count, space_count = divmod(width, shift.tab_size) if file_uses_tabs else (0, width)
        return "\t" * tab_count + " " * space_count + line[len(indent) :]

    return reindent_line


def _pair_indents(expected_lines: Sequence[str], actual_lines: Sequence[str]) -> list[tuple[str, str]]:
    """Return the distinct `(expected, actual)` indentations of the non-blank lines, in order."""
    pairs = (
        (get_indentation(expected), get_indentation(actual))
        for expected, actual in zip(expected_lines, actual_lines, strict=True)
        if expected.strip()
    )
    return list(dict.fromkeys(pairs))


def _find_uniform_shifts(indent_pairs: list[tuple[str, str]]) -> list[_IndentShift]:
    """Return a shift for each tab size at which all `indent_pairs` differ by the same number of columns."""
    shifts = []
    for tab_size in _TAB_SIZES:
        differences = {
            len(actual.expandtabs(tab_size)) - len(expected.expandtabs(tab_size)) for expected, actual in indent_pairs
        }
        if len(differences) == 1:
            shifts.append(_IndentShift(differences.pop(), tab_size))
    return shifts


def _select_shift(
    shifts: list[_IndentShift], space_indented_lines: Sequence[str], *, file_uses_tabs: bool
) -> _IndentShift:
    """Return the most likely of `shifts`.

    Lines of a single depth are consistent with every tab size, so the most frequent indentation step in
    `space_indented_lines` is taken as the tab size.
    """
    if file_uses_tabs and _DEFAULT_SHIFT in shifts:
        return _DEFAULT_SHIFT
    indents = (get_indentation(line) for line in space_indented_lines if line.strip())
    depths = [len(indent) for indent in indents if "\t" not in indent]
    steps = (abs(next_depth - depth) for depth, next_depth in pairwise(depths))
    step_counts = Counter(step for step in steps if 2 <= step <= 4)
    return min(shifts, key=lambda shift: (-step_counts[shift.tab_size], shift.columns != 0))
