"""Finds a common subsequence of two sequences in near linear time.

Myers's algorithm gives the shortest diff, but its cost is quadratic in the edit distance, so it runs in rounds with a
bounded number of edits. If one round is not enough, the input is split at lines that are unique on both sides, as in
patience diff. As in Myers's paper, `x` is an index into `old`, `y` is an index into `new`, and `x - y` is a diagonal.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import compress, count
from typing import NamedTuple

_MAX_EDITS_PER_ROUND = 128
_MIN_EDITS_PER_ROUND = 8


class CommonRun(NamedTuple):
    """`size` consecutive items that are equal in `old` from `old_start` and in `new` from `new_start`."""

    old_start: int
    new_start: int
    size: int


def find_common_runs(old: Sequence[str], new: Sequence[str]) -> Iterator[CommonRun]:
    """Yield the runs of a common subsequence of `old` and `new`, in order. Runs may be empty or adjacent."""
    prefix_size = measure_common_prefix(old, new)
    suffix_size = measure_common_prefix(old[prefix_size:][::-1], new[prefix_size:][::-1])
    old_end = len(old) - suffix_size
    new_end = len(new) - suffix_size
    yield CommonRun(0, 0, prefix_size)
    for run in _find_middle_runs(old[prefix_size:old_end], new[prefix_size:new_end]):
        yield CommonRun(prefix_size + run.old_start, prefix_size + run.new_start, run.size)
    yield CommonRun(old_end, new_end, suffix_size)


def measure_common_prefix(old: Sequence[str], new: Sequence[str], x: int = 0, y: int = 0) -> int:
    """Return the length of the common prefix of `old[x:]` and `new[y:]`.

    This is a galloping search: it compares slices of doubling length, which keeps the inner loop in C.
    """
    max_size = min(len(old) - x, len(new) - y)
    size = 0
    step = 1
    while size < max_size and old[x + size] == new[y + size]:
        step = min(step, max_size - size)
        if old[x + size : x + size + step] == new[y + size : y + size + step]:
            size += step
            step *= 2
        else:
            step //= 2
    return size


def _find_middle_runs(old: Sequence[str], new: Sequence[str]) -> Iterator[CommonRun]:
    """Yield the common runs of two sequences whose common prefix and suffix have been removed."""
    if not old or not new:
        return
    if len(old) + len(new) < _MAX_EDITS_PER_ROUND and set(old).isdisjoint(new):
        return
    runs, x, y = _run_myers_round(old, new, 0, 0, _MAX_EDITS_PER_ROUND)
    if (x, y) == (len(old), len(new)):
        yield from runs
        return
    x = y = 0
    for next_x, next_y in [*_find_unique_common_lines(old, new), (len(old), len(new))]:
        if x < next_x and y < next_y:
            yield from _find_segment_runs(old[x:next_x], new[y:next_y], x, y)
        yield CommonRun(next_x, next_y, 1 if next_x < len(old) else 0)
        x = next_x + 1
        y = next_y + 1


def _find_unique_common_lines(old: Sequence[str], new: Sequence[str]) -> list[tuple[int, int]]:
    """Return the `(x, y)` of the longest common subsequence of the lines that occur exactly once on each side.

    That is the longest increasing subsequence of their `y` values, which patience sorting finds.
    """
    old_counts = Counter(old)
    new_counts = Counter(new)
    new_indexes = dict(zip(new, count()))
    pairs = [(x, new_indexes[line]) for x, line in enumerate(old) if old_counts[line] == 1 == new_counts.get(line)]
    pile_tops: list[int] = []
    pile_indexes = []
    for _, y in pairs:
        pile_index = bisect_left(pile_tops, y)
        pile_tops[pile_index : pile_index + 1] = (y,)
        pile_indexes.append(pile_index)
    subsequence: list[tuple[int, int]] = []
    for pair, pile_index in zip(reversed(pairs), reversed(pile_indexes), strict=True):
        if pile_index == len(pile_tops) - len(subsequence) - 1:
            subsequence.append(pair)
    return subsequence[::-1]


def _find_segment_runs(old: Sequence[str], new: Sequence[str], old_start: int, new_start: int) -> Iterator[CommonRun]:
    """Yield the common runs of a segment between two unique lines, by Myers rounds with a decreasing edit limit.

    `old_start` and `new_start` are the segment's indexes in the enclosing sequences, to which the runs refer.
    """
    if old == new:
        yield CommonRun(old_start, new_start, len(old))
        return
    # A line that occurs on one side only is always an edit. Removing it first saves one of the round's edits.
    is_common = set(old).intersection(new).__contains__
    old_indexes = list(compress(count(old_start), map(is_common, old)))
    new_indexes = list(compress(count(new_start), map(is_common, new)))
    old = list(filter(is_common, old))
    new = list(filter(is_common, new))
    x = y = 0
    max_edits = _MAX_EDITS_PER_ROUND
    while x < len(old) and y < len(new):
        runs, x, y = _run_myers_round(old, new, x, y, max_edits)
        max_edits = max(max_edits // 2, _MIN_EDITS_PER_ROUND)
        for run in runs:
            for offset in range(run.size):
                yield CommonRun(old_indexes[run.old_start + offset], new_indexes[run.new_start + offset], 1)


def _run_myers_round(
    old: Sequence[str], new: Sequence[str], x: int, y: int, max_edits: int
) -> tuple[list[CommonRun], int, int]:
    """Return the runs and the final `x` and `y` of the furthest-reaching path from `(x, y)` within `max_edits`."""
    width = len(old)
    height = len(new)
    first_run_size = measure_common_prefix(old, new, x, y)
    # `frontiers[edit_count][diagonal]` is the furthest x, the size of the run that ends there, and the prior diagonal.
    frontiers = [{x - y: (x + first_run_size, first_run_size, x - y)}]
    while len(frontiers) <= max_edits and frontiers[-1].get(width - height, (-1,))[0] < width:
        frontier: dict[int, tuple[int, int, int]] = {}
        for diagonal, (x, _, _) in frontiers[-1].items():
            if x - diagonal < height and x > frontier.get(diagonal - 1, (-1,))[0]:
                frontier[diagonal - 1] = (x, 0, diagonal)  # An insertion.
            if x < width:
                frontier[diagonal + 1] = (x + 1, 0, diagonal)  # A deletion.
        for diagonal, (x, _, prior_diagonal) in frontier.items():
            if x < width and x - diagonal < height and old[x] == new[x - diagonal]:
                size = measure_common_prefix(old, new, x, x - diagonal)
                frontier[diagonal] = (x + size, size, prior_diagonal)
        frontiers.append(frontier)
    # Select the greatest x + y, and among equals the diagonal closest to that of the end point.
    diagonal = max(frontiers[-1], key=lambda k: (2 * frontiers[-1][k][0] - k, -abs(width - height - k)))
    x = frontiers[-1][diagonal][0]
    y = x - diagonal
    runs = []
    for frontier in reversed(frontiers):
        end, size, prior_diagonal = frontier[diagonal]
        if size:
            runs.append(CommonRun(end - size, end - size - diagonal, size))
        diagonal = prior_diagonal
    return runs[::-1], x, y
