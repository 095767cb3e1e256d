"""Applies a change to lines while preserving the file's line endings and the bytes of unchanged lines."""

from collections.abc import Callable, Sequence
from itertools import chain, repeat

from agent_ls.edits.align import measure_common_prefix
from agent_ls.edits.diff import compute_hunks
from agent_ls.edits.text import ensure_line_ending, get_line_ending, strip_line_ending

LineAdapter = Callable[[list[str], list[str]], list[str]]
"""Takes added lines and the actual lines that they replace, all without endings, and returns the lines to write."""


def restyle_lines(
    actual_lines: list[str], old_lines: Sequence[str], new_lines: list[str], ending: str, adapt_lines: LineAdapter
) -> list[str]:
    """Return `actual_lines` with the diff from `old_lines` to `new_lines` applied. Every returned line has an ending.

    `old_lines` correspond one to one to `actual_lines` and, like `new_lines`, have no endings. An unchanged line keeps
    its bytes, a changed line keeps its ending, and an inserted line gets `ending`.
    """
    if actual_lines:
        actual_lines = [*actual_lines[:-1], ensure_line_ending(actual_lines[-1], ending)]
    lines: list[str] = []
    index = 0
    for hunk in compute_hunks(old_lines, new_lines):
        lines += actual_lines[index : hunk.old_start]
        replaced_lines = actual_lines[hunk.old_start : hunk.old_end]
        removed = list(map(strip_line_ending, replaced_lines))
        added = adapt_lines(new_lines[hunk.new_start : hunk.new_end], removed)
        endings = list(map(get_line_ending, replaced_lines))
        if added and len(added) != len(removed) and set(endings) - {ending} and _should_align_at_end(removed, added):
            endings = ([ending] * len(added) + endings)[-len(added) :]
        lines += map(ensure_line_ending, added, chain(endings, repeat(ending)), strict=False)
        index = hunk.old_end
    return lines + actual_lines[index:]


def _should_align_at_end(removed_lines: list[str], added_lines: list[str]) -> bool:
    """Return whether the last lines are more similar than the first, so that the endings are paired from the end.

    On a tie, fewer added lines suggest that lines were joined, and a joined line has the last line's ending.
    """
    first_similarity = _measure_similarity(removed_lines[0], added_lines[0])
    last_similarity = _measure_similarity(removed_lines[-1], added_lines[-1])
    if last_similarity == first_similarity:
        return len(added_lines) < len(removed_lines)
    return last_similarity > first_similarity


def _measure_similarity(old_line: str, new_line: str) -> int:
    """Return the length of the lines' common prefix plus that of their common suffix."""
    return measure_common_prefix(old_line, new_line) + measure_common_prefix(old_line[::-1], new_line[::-1])
