"""Three-way merge by lines: applies a change to a text that has been edited since.

`base` is the common ancestor. *Our* hunks turn it into `target`, and *their* hunks, the user's, turn it into `current`.
The old range of both kinds of hunk therefore indexes `base`.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import product
from typing import NamedTuple

from agent_ls.edits.diff import Hunk, compute_hunks, iter_unchanged_runs
from agent_ls.edits.errors import EditError
from agent_ls.edits.text import (
    detect_line_ending,
    ensure_line_ending,
    get_line_ending,
    lacks_final_newline,
    split_lines,
    split_without_endings,
    strip_line_ending,
)


class MergeConflictError(EditError):
    """Both sides of a merge changed the same lines."""

    def __init__(self, line_ranges: list[tuple[int, int]]) -> None:
        self.line_ranges = line_ranges
        """The conflicting ranges of the current text, as 1-based line numbers with both ends included."""
        ranges = ", ".join(str(first) if first == last else f"{first}-{last}" for first, last in line_ranges)
        super().__init__(f"The same lines have been changed since: {ranges}.")


class _MergePlan(NamedTuple):
    """The result of combining one alignment of `our_hunks` with one of `their_hunks`."""

    replacements: list[Hunk]
    """Our hunks, rebased: the old range indexes `current`, and the new range indexes `target`."""
    conflicts: list[Hunk]
    """Those of their hunks that conflict with one of ours."""
    our_hunks: list[Hunk]
    their_hunks: list[Hunk]


def try_merge_texts(base: str, target: str, current: str) -> str | None:
    """Return `merge_texts(base, target, current)`, or None on a conflict."""
    try:
        return merge_texts(base, target, current)
    except MergeConflictError:
        return None


def merge_texts(base: str, target: str, current: str) -> str:
    """Return `current` with the change from `base` to `target` applied.

    Raises `MergeConflictError` if both changed the same lines. Adjacent changes and line endings do not conflict.
    """
    if current == base:
        return target
    if target in (base, current):
        return current
    planner = _MergePlanner(split_without_endings(base), split_without_endings(target), split_without_endings(current))
    return _render_merged_text(planner.select_plan(), base, target, current)


class _MergePlanner(NamedTuple):
    """Plans the merge of three texts, each given as lines without endings."""

    base: list[str]
    target: list[str]
    current: list[str]

    def select_plan(self) -> _MergePlan:
        """Return a plan without conflicts, or raise `MergeConflictError`.

        Among repeated lines, a hunk can be aligned early or late. The merged lines must not depend on that choice.
        """
        late = _compute_late_hunks(self.base, self.target), _compute_late_hunks(self.base, self.current)
        early = _compute_early_hunks(self.base, self.target), _compute_early_hunks(self.base, self.current)
        alignments = [late] if late == early else [late, early]
        plans_by_alignment = [
            [self._build_plan(*alignment, ours_first=ours_first) for ours_first in (True, False)]
            for alignment in alignments
        ]
        conflicts = [hunk for plans in plans_by_alignment for hunk in plans[0].conflicts]
        clean_plans = [plans for plans in plans_by_alignment if not plans[0].conflicts]
        # Their insertion is harmless if it is inside our hunk in one alignment and adjacent to it in the other.
        if not clean_plans or any(hunk.old_start < hunk.old_end for hunk in conflicts):
            raise self._build_conflict_error((hunk.new_start, hunk.new_end) for hunk in conflicts)
        if len(clean_plans) == 1:
            return clean_plans[0][0]
        late_plans, early_plans = clean_plans
        for late_plan, early_plan in product(late_plans, early_plans):
            if self._apply_plan(late_plan) == self._apply_plan(early_plan):
                return late_plan
        ambiguous_hunks = set(late_plans[0].replacements) ^ set(early_plans[0].replacements)
        raise self._build_conflict_error((hunk.old_start, hunk.old_end) for hunk in ambiguous_hunks)

    def _build_plan(self, our_hunks: list[Hunk], their_hunks: list[Hunk], *, ours_first: bool) -> _MergePlan:
        """Rebase `our_hunks` onto `current`. `ours_first` orders the lines that both sides insert at the same index."""
        replacements = []
        conflicts = []
        their_start = 0
        shift = 0
        for ours in our_hunks:
            while their_start < len(their_hunks) and their_hunks[their_start].old_end < ours.old_start:
                shift = their_hunks[their_start].new_end - their_hunks[their_start].old_end
                their_start += 1
            their_stop = their_start
            while their_stop < len(their_hunks) and their_hunks[their_stop].old_start <= ours.old_end:
                their_stop += 1
            touching_hunks = their_hunks[their_start:their_stop]
            if any(self._is_already_applied(ours, theirs) for theirs in touching_hunks):
                continue
            if conflicting_hunks := [theirs for theirs in touching_hunks if self._is_conflict(ours, theirs)]:
                conflicts += conflicting_hunks
                continue
            start = _rebase_hunk_start(ours, touching_hunks, shift, ours_first=ours_first)
            replacements.append(Hunk(start, start + ours.old_end - ours.old_start, ours.new_start, ours.new_end))
        return _MergePlan(replacements, conflicts, our_hunks, their_hunks)

    def _is_already_applied(self, ours: Hunk, theirs: Hunk) -> bool:
        """Return whether the hunk `theirs` makes the change of `ours`, possibly as part of a larger one."""
        if not theirs.old_start <= ours.old_start <= ours.old_end <= theirs.old_end:
            return False
        our_lines = self.target[ours.new_start : ours.new_end]
        their_lines = self.current[theirs.new_start : theirs.new_end]
        if not _has_word_character(our_lines):
            return our_lines == their_lines
        if ours.old_start == ours.old_end and ours.old_start in (theirs.old_start, theirs.old_end):
            is_prefix = theirs.old_start == ours.old_start and their_lines[: len(our_lines)] == our_lines
            is_suffix = theirs.old_end == ours.old_end and their_lines[-len(our_lines) :] == our_lines
            return is_prefix or is_suffix
        return "\n".join(["", *our_lines, ""]) in "\n".join(["", *their_lines, ""])

    def _is_conflict(self, ours: Hunk, theirs: Hunk) -> bool:
        """Return whether the overlapping or adjacent hunks `ours` and `theirs` cannot both be applied."""
        if ours.old_start < ours.old_end:
            if theirs.old_start < ours.old_end and ours.old_start < theirs.old_end:
                return True
        elif theirs.old_start < ours.old_start < theirs.old_end:
            # Our insertion has a defined index inside their hunk only if that is a deletion or keeps the line count.
            return theirs.new_end - theirs.new_start not in (0, theirs.old_end - theirs.old_start)
        # If their hunk already adds some of our lines, applying ours would duplicate those.
        our_lines = self.target[ours.new_start : ours.new_end]
        their_lines = self.current[theirs.new_start : theirs.new_end]
        return _has_word_character(set(our_lines).intersection(their_lines))

    def _apply_plan(self, plan: _MergePlan) -> list[str]:
        return list(_apply_replacements(plan.replacements, self.current, self.target))

    def _build_conflict_error(self, index_ranges: Iterable[tuple[int, int]]) -> MergeConflictError:
        """Return the error for the `(start, end)` index ranges of `current`. Ranges that touch are joined."""
        last_line_number = max(len(self.current), 1)
        line_ranges: list[tuple[int, int]] = []
        for start, end in sorted(index_ranges):
            first = min(start + 1, last_line_number)
            if line_ranges and first <= line_ranges[-1][1] + 1:
                first, last = line_ranges.pop()
                end = max(end, last)
            line_ranges.append((first, max(end, first)))
        return MergeConflictError(line_ranges)


def _has_word_character(lines: Iterable[str]) -> bool:
    """Return whether any of `lines` has a word character. Blank and bracket-only lines are often equal by chance."""
    return any(re.search(r"\w", line) for line in lines)


def _rebase_hunk_start(ours: Hunk, touching_hunks: list[Hunk], shift: int, *, ours_first: bool) -> int:
    """Return the index in `current` at which the hunk `ours` starts.

    `touching_hunks` are their hunks that overlap or adjoin it, and `shift` is the net line count of their earlier ones.
    """
    start = ours.old_start
    for theirs in touching_hunks:
        if theirs.old_start < start < theirs.old_end:
            return min(theirs.new_start + start - theirs.old_start, theirs.new_end)
        both_insert_here = theirs.old_start == theirs.old_end == start == ours.old_end
        if theirs.old_end <= start and not (both_insert_here and ours_first):
            shift = theirs.new_end - theirs.old_end
    return start + shift


def _compute_late_hunks(old: list[str], new: list[str]) -> list[Hunk]:
    """Return the diff of `old` and `new`, with each insertion and deletion shifted as far down as equal lines allow."""
    reversed_hunks: list[Hunk] = []
    for old_start, old_end, new_start, new_end in reversed(compute_hunks(old, new)):
        max_old_end = reversed_hunks[-1].old_start if reversed_hunks else len(old)
        shift = 0
        if old_start == old_end or new_start == new_end:
            lines, start, end = (new, new_start, new_end) if old_start == old_end else (old, old_start, old_end)
            while old_end + shift < max_old_end and lines[start + shift] == lines[end + shift]:
                shift += 1
        hunk = Hunk(old_start + shift, old_end + shift, new_start + shift, new_end + shift)
        if reversed_hunks and hunk.old_end == max_old_end:
            adjacent = reversed_hunks.pop()
            hunk = hunk._replace(old_end=adjacent.old_end, new_end=adjacent.new_end)
        reversed_hunks.append(hunk)
    return reversed_hunks[::-1]


def _compute_early_hunks(old: list[str], new: list[str]) -> list[Hunk]:
    """Return the diff of `old` and `new`, with each insertion and deletion shifted as far up as equal lines allow."""
    return [
        Hunk(len(old) - old_end, len(old) - old_start, len(new) - new_end, len(new) - new_start)
        for old_start, old_end, new_start, new_end in reversed(_compute_late_hunks(old[::-1], new[::-1]))
    ]


def _apply_replacements(replacements: list[Hunk], current_lines: list[str], target_lines: list[str]) -> Iterator[str]:
    """Yield `current_lines`, with each old range of `replacements` replaced by its new range of `target_lines`."""
    index = 0
    for hunk in replacements:
        yield from current_lines[index : hunk.old_start]
        yield from target_lines[hunk.new_start : hunk.new_end]
        index = hunk.old_end
    yield from current_lines[index:]


def _render_merged_text(plan: _MergePlan, base: str, target: str, current: str) -> str:
    """Return `current` with `plan` applied. Our line endings are used, unless those of `current` were converted."""
    ending = detect_line_ending(next((text for text in (current, target, base) if "\n" in text), ""))
    base_lines = split_lines(base)
    target_lines = split_lines(target)
    current_lines = split_lines(current)
    current_indexes = _map_unchanged_lines(plan.their_hunks, len(base_lines))
    differing_pairs = [
        (base_lines[base_index], current_lines[current_index])
        for base_index, current_index in current_indexes.items()
        if base_lines[base_index] != current_lines[current_index]
    ]
    if _has_same_line_endings(base, current, differing_pairs):
        # The plan ignores endings, so our changes to nothing but a line's ending are applied here.
        for base_index, target_index in _map_unchanged_lines(plan.our_hunks, len(base_lines)).items():
            target_line = target_lines[target_index]
            if base_lines[base_index] != target_line and base_index in current_indexes and get_line_ending(target_line):
                current_lines[current_indexes[base_index]] = target_line
    else:
        target_lines = [ensure_line_ending(strip_line_ending(line), ending) for line in target_lines]
    for lines in (current_lines, target_lines):
        if lines:
            lines[-1] = ensure_line_ending(lines[-1], ending)
    merged_lines = list(_apply_replacements(plan.replacements, current_lines, target_lines))
    if merged_lines and _should_omit_final_newline(plan, base, target, current, len(current_lines)):
        merged_lines[-1] = strip_line_ending(merged_lines[-1]) or merged_lines[-1]
    return "".join(merged_lines)


def _map_unchanged_lines(diff_hunks: list[Hunk], old_line_count: int) -> dict[int, int]:
    """Return the new index, by old index, of each line that `diff_hunks` leave unchanged."""
    new_indexes: dict[int, int] = {}
    for old_start, new_start, size in iter_unchanged_runs(diff_hunks, old_line_count):
        new_indexes.update(zip(range(old_start, old_start + size), range(new_start, new_start + size), strict=True))
    return new_indexes


def _has_same_line_endings(base: str, current: str, differing_pairs: list[tuple[str, str]]) -> bool:
    """Return False if the line endings were converted between `base` and `current`, as an editor may do.

    `differing_pairs` are the `(base, current)` lines that differ only in their ending.
    """
    if any(get_line_ending(base_line) and get_line_ending(current_line) for base_line, current_line in differing_pairs):
        return False
    if "\n" not in base or "\n" not in current:
        return True
    both_have_crlf = all("\r\n" in text for text in (base, current))
    both_have_lf = all(text.count("\n") > text.count("\r\n") for text in (base, current))
    return both_have_crlf or both_have_lf


def _should_omit_final_newline(plan: _MergePlan, base: str, target: str, current: str, current_line_count: int) -> bool:
    """Return whether the merged text has no final newline.

    It follows `current` if only their side wrote the last line, if their side changed the final newline, or if `target`
    is empty and our side does not write the last line. Otherwise it follows `target`.
    """
    theirs_writes_end = any(hunk.new_start < hunk.new_end == current_line_count for hunk in plan.their_hunks[-1:])
    ours_writes_end = any(hunk.old_end == current_line_count for hunk in plan.replacements[-1:])
    theirs_changes_newline = bool(base and current) and lacks_final_newline(base) != lacks_final_newline(current)
    if theirs_changes_newline or (theirs_writes_end and not ours_writes_end) or not (target or ours_writes_end):
        return lacks_final_newline(current)
    return lacks_final_newline(target)
