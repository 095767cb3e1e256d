"""Applies changes that contain ellipsis lines (`...`), each of which stands for any number of unchanged lines."""

from bisect import bisect_left
from itertools import islice, pairwise

from agent_ls.edits.errors import EditError
from agent_ls.edits.line_edits import EditBuilder, LineReplacement, PassageChange
from agent_ls.edits.match import MAX_LOOSE_MATCHES, MORE_CONTEXT_ADVICE, LineMatch, find_required_tolerance
from agent_ls.edits.match_errors import build_ambiguity_error
from agent_ls.edits.placeholder import is_ellipsis
from agent_ls.edits.text import get_indentation


def split_at_ellipses(change: PassageChange) -> list[PassageChange]:
    """Split `change` at the ellipsis lines that both its old and its new text have. Those lines are dropped."""
    old_lines = change.old_lines
    replacements = [part for replacement in change.replacements for part in _split_replacement(old_lines, replacement)]
    replaced_indexes = {index for start, end, _ in replacements for index in range(start, end)}
    separators = [index for index in _find_ellipses(old_lines) if index not in replaced_indexes]
    part_starts = [0, *(index + 1 for index in separators)]
    part_ends = [*separators, len(old_lines)]
    parts = [PassageChange(old_lines[start:end], []) for start, end in zip(part_starts, part_ends, strict=True)]
    for start, end, lines in replacements:
        part_index = bisect_left(separators, start)
        part_start = part_starts[part_index]
        parts[part_index].replacements.append(LineReplacement(start - part_start, end - part_start, lines))
    return parts


def _split_replacement(old_lines: list[str], replacement: LineReplacement) -> list[LineReplacement]:
    """Split `replacement` at its ellipsis lines if the removed and added ones agree in number and indentation.

    A re-indented ellipsis would require changing the elided lines, so it is not a separator.
    """
    start, end, new_lines = replacement
    old_indexes = [start + index for index in _find_ellipses(old_lines[start:end])]
    new_indexes = _find_ellipses(new_lines)
    old_indents = [get_indentation(old_lines[index]) for index in old_indexes]
    new_indents = [get_indentation(new_lines[index]) for index in new_indexes]
    if old_indents != new_indents:
        return [replacement]
    old_bounds = pairwise([start - 1, *old_indexes, end])
    new_bounds = pairwise([-1, *new_indexes, len(new_lines)])
    parts = [
        LineReplacement(old_before + 1, old_after, new_lines[new_before + 1 : new_after])
        for (old_before, old_after), (new_before, new_after) in zip(old_bounds, new_bounds, strict=True)
    ]
    return [part for part in parts if old_lines[part.start : part.end] != part.lines]


def _find_ellipses(lines: list[str]) -> list[int]:
    return [index for index, line in enumerate(lines) if is_ellipsis(line)]


def apply_elided_parts(builder: EditBuilder, parts: list[PassageChange], start: int = 0) -> int:
    """Apply `parts`, which must match in order, at any distance, from the line index `start` on.

    Returns the index after the last part. Raises `EditError` if a part does not match or has an ambiguous position.
    """
    if any(part.replacements and not any(map(str.strip, part.old_lines)) for part in parts):
        raise EditError("New lines beside `...` have no certain place. Include a real line next to them.")
    parts = [part for part in parts if any(map(str.strip, part.old_lines))]
    if not parts:
        raise EditError("Include real lines of the file around `...`.")
    matcher = builder.matcher
    earliest_matches: list[tuple[PassageChange, LineMatch]] = []
    for part in parts:
        match = next(matcher.find_matches(part.old_lines, start), None)
        if match is None:
            raise matcher.build_no_match_error(part.old_lines)
        earliest_matches.append((part, match))
        start = match.start + len(part.old_lines)

    # A part can lie anywhere from its earliest match up to the latest match of the next part. If it replaces lines,
    # it must match only once in that range.
    stop = len(matcher.lines)
    for part, earliest in reversed(earliest_matches):
        matches = matcher.find_matches(part.old_lines, earliest.start, stop)
        candidates = [match.start for match in islice(matches, MAX_LOOSE_MATCHES + 1)]
        if len(candidates) > (1 if part.replacements else MAX_LOOSE_MATCHES):
            raise build_ambiguity_error(candidates, MORE_CONTEXT_ADVICE)
        stop = candidates[-1]

    expected_lines = [line for part in parts for line in part.old_lines]
    actual_lines: list[str] = []
    for part, match in earliest_matches:
        actual_lines += matcher.lines[match.start : match.start + len(part.old_lines)]
    if find_required_tolerance(expected_lines, actual_lines) is None:
        raise EditError("The lines around `...` are nested differently in the file. Copy them exactly.")
    if not all(builder.can_apply_change(part, match.start) for part, match in earliest_matches):
        raise EditError("An earlier hunk changes the same lines. Make one hunk of the two.")
    for part, match in earliest_matches:
        builder.apply_change(part, match)
    _, first_match = earliest_matches[0]
    builder.notes.append(f"From line {first_match.start + 1} on, `...` was taken to stand for lines that stay.")
    return start
