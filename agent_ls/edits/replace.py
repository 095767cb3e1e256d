"""The string replacement of the `edit` tool. `old` and `new` are its `old_string` and `new_string` arguments.

It tries an exact substring match, then loose matches of whole lines, then loose substring matches, then elisions.
"""

from collections.abc import Iterable, Iterator
from itertools import accumulate, islice

from agent_ls.edits.diff import Splice
from agent_ls.edits.elision import apply_elided_parts, split_at_ellipses
from agent_ls.edits.errors import MAX_EDITED_BYTES, EditError, ResultTooLargeError
from agent_ls.edits.line_edits import EditBuilder, EditResult, PassageChange, format_loose_match_note, truncate_notes
from agent_ls.edits.match import MAX_LOOSE_MATCHES, LineMatch, LineMatcher, Tolerance, get_unique_match
from agent_ls.edits.match_errors import MAX_LISTED_MATCHES, build_ambiguity_error
from agent_ls.edits.placeholder import reject_placeholders
from agent_ls.edits.text import (
    detect_uniform_line_ending,
    find_occurrences,
    get_indentation,
    split_without_endings,
    to_lf,
    to_line_indexes,
)
from agent_ls.edits.typography import build_typography_table, normalize_typography
from agent_ls.edits.undecodable import REPLACEMENT_CHARACTER, mask_undecodable_bytes

_AMBIGUITY_ADVICE = (
    "Include more of the lines around it, so that it fits only one, or set replace_all to change them all."
)


def replace_text(text: str, old: str, new: str, *, replace_all: bool = False) -> EditResult:
    """Return `text` with the strictest match of `old` replaced by `new`; with `replace_all`, every such match.

    An empty `old` matches only an empty `text`. Raises `EditError` if there is no match, if the match is ambiguous,
    if `new` has a placeholder, or if nothing would change.
    """
    if old == new:
        raise EditError("old_string and new_string are the same, so there is nothing to change.")
    if not old:
        if text:
            raise EditError("old_string is empty, but the file is not. Give the text to replace, or use write.")
        return EditResult(new)
    reject_placeholders(split_without_endings(old), split_without_endings(new))
    result = None
    if to_lf(old) == to_lf(new) or "\n" not in text:
        # The line endings are taken literally if they are the only change, or if the file has none.
        result = _replace_exactly(text, old, new, replace_all, ending="\n")
    if result is None:
        old = to_lf(old)
        new = to_lf(new)
        ending = detect_uniform_line_ending(text) if "\n" in old or "\n" in new else "\n"
        result = _replace_exactly(text, old, new, replace_all, ending) or _replace_loosely(text, old, new, replace_all)
    if result.text == text:
        raise EditError("The file already reads as new_string does, so there is nothing to change.")
    return result


def _replace_exactly(text: str, old: str, new: str, replace_all: bool, ending: str | None) -> EditResult | None:
    """Replace the substring `old`, or return None if it does not occur.

    `ending` is the line ending that LF in `old` and `new` stands for, or None if `text` has mixed endings.
    """
    can_splice_directly = ending is not None and REPLACEMENT_CHARACTER not in old + new
    if ending and can_splice_directly:
        search_text = text
        old = old.replace("\n", ending)
        new = new.replace("\n", ending)
    else:
        search_text = to_lf(text)
    masked_text = mask_undecodable_bytes(search_text) if REPLACEMENT_CHARACTER in old else search_text
    offsets = _find_exact_offsets(masked_text, old, replace_all)
    if not offsets:
        return None
    if len(offsets) * (len(new) - len(old)) > MAX_EDITED_BYTES:
        raise ResultTooLargeError
    notes = [_format_count_note(len(offsets))] if replace_all else []
    if can_splice_directly and "\n" not in old + new:
        return EditResult(text.replace(old, new), tuple(notes))
    splices = [_adjust_indentation(search_text, Splice(offset, offset + len(old), new), notes) for offset in offsets]
    if can_splice_directly:
        return EditResult(_apply_splices(text, splices), truncate_notes(notes))
    return EditResult(_apply_lf_splices(text, search_text, splices), truncate_notes(notes))


def _find_exact_offsets(text: str, old: str, replace_all: bool) -> list[int]:
    """Return the offsets of the non-overlapping occurrences of `old`. Without `replace_all`, several are an error."""
    if replace_all:
        return [end - len(old) for end in accumulate(len(prefix) + len(old) for prefix in text.split(old)[:-1])]
    offsets = list(islice(find_occurrences(text, old), MAX_LISTED_MATCHES + 1))
    if len(offsets) > 1:
        raise build_ambiguity_error(to_line_indexes(text, offsets), _AMBIGUITY_ADVICE)
    return offsets


def _adjust_indentation(text: str, splice: Splice, notes: list[str]) -> Splice:
    """Return `splice`, corrected if it starts inside or directly after a line's indentation.

    Applied literally, a deletion would leave the skipped indentation behind, and added lines would be indented too
    little. In the second case, this appends a note to `notes`.
    """
    start, end, new = splice
    old = text[start:end]
    if not old.partition("\n")[0].strip():
        return splice
    line_start = start
    while line_start and text[line_start - 1] in " \t":
        line_start -= 1
    skipped_indent = text[line_start:start]
    if not skipped_indent or (line_start and text[line_start - 1] != "\n"):
        return splice
    if not new and old.endswith("\n"):
        return Splice(line_start, end, "")
    first_line, *later_lines = new.split("\n")
    later_depths = [len(get_indentation(line)) for line in later_lines if line.strip()]
    if "\n" in old.rstrip() or not later_depths:
        return splice
    first_depth = len(skipped_indent + get_indentation(first_line))
    has_unindented_body = later_depths[0] == first_depth and first_line.rstrip().endswith((":", "{", "(", "["))
    if min(later_depths) >= first_depth and not has_unindented_body:
        return splice
    # If `old` has none of the indentation, the new lines may be intended for an outer block.
    keep_literal = not get_indentation(old)
    if len(notes) < MAX_LISTED_MATCHES:
        line_index = text.count("\n", 0, start)
        warning = f"Line {line_index + 1} is indented. The new lines after it were written as sent; check their depth."
        notes.append(warning if keep_literal else format_loose_match_note(LineMatch(line_index, Tolerance.INDENTATION)))
    if keep_literal:
        return splice
    indented_lines = [skipped_indent + line if line.strip() else line for line in later_lines]
    return Splice(start, end, "\n".join([first_line, *indented_lines]))


def _replace_loosely(text: str, old: str, new: str, replace_all: bool) -> EditResult:
    """Replace a loose match of `old`: as whole lines, else as a substring, else with elisions. Raises `EditError`."""
    variants = list(_iter_line_variants(old, new))
    builder = EditBuilder(LineMatcher(text, variants[0][0]))
    # A single line can also match inside other lines, and those matches have the same rank as whole lines.
    if "\n" not in old and not (old.isascii() and text.isascii()):
        spans = _find_loose_spans(text, old, replace_all)
        if len(spans) > 1:
            return _replace_spans(text, old, new, spans, replace_all)
    for old_lines, new_lines in variants:
        if _apply_at_line_matches(builder, PassageChange.from_lines(old_lines, new_lines), replace_all):
            return builder.build_result()
    if spans := _find_loose_spans(text, old, replace_all):
        return _replace_spans(text, old, new, spans, replace_all)
    change = PassageChange.from_lines(*variants[-1])
    parts = split_at_ellipses(change)
    if len(parts) == 1:
        raise builder.matcher.build_no_match_error(change.old_lines)
    apply_elided_parts(builder, parts)
    return builder.build_result()


def _iter_line_variants(old: str, new: str) -> Iterator[tuple[list[str], list[str]]]:
    """Yield the lines of `old` and `new`; then, if both start or end with blank lines, the lines without those."""
    old_lines, new_lines = (
        split_without_endings(text) if old.endswith("\n") else text.split("\n") for text in (old, new)
    )
    yield old_lines, new_lines
    leading = trailing = 0
    max_trimmed = min(len(old_lines) - 1, len(new_lines))
    while leading < max_trimmed and not (old_lines[leading] + new_lines[leading]).strip():
        leading += 1
    while leading + trailing < max_trimmed and not (old_lines[-1 - trailing] + new_lines[-1 - trailing]).strip():
        trailing += 1
    if leading or trailing:
        yield old_lines[leading : len(old_lines) - trailing], new_lines[leading : len(new_lines) - trailing]


def _apply_at_line_matches(builder: EditBuilder, change: PassageChange, replace_all: bool) -> bool:
    """Apply `change` at its unique match, or with `replace_all` at each non-overlapping one. Returns False if none."""
    if not any(map(str.strip, change.old_lines)):
        return False  # Whitespace alone would loosely match every blank line.
    matches: Iterable[LineMatch] = builder.matcher.find_matches(change.old_lines)
    if not replace_all:
        unique_match = get_unique_match(iter(matches), _AMBIGUITY_ADVICE)
        matches = [unique_match] if unique_match else []
    applied_count = 0
    previous_end = 0
    for match in matches:
        if match.start >= previous_end:
            builder.apply_change(change, match)
            applied_count += 1
            previous_end = match.start + len(change.old_lines)
    if applied_count and replace_all:
        builder.notes.insert(0, _format_count_note(applied_count))
    return applied_count > 0


def _find_loose_spans(text: str, old: str, replace_all: bool) -> list[tuple[int, int]]:
    """Return the `(start, end)` offsets in `to_lf(text)` that match `old`, ignoring typography and trailing whitespace.

    A span never splits a token. Raises `EditError` if there are too many, or several without `replace_all`.
    """
    *terminated_lines, last_line = normalize_typography(old).split("\n")
    is_multiline = bool(terminated_lines)
    needle = "\n".join([*map(str.rstrip, terminated_lines), last_line])
    masked_text = mask_undecodable_bytes(text) if REPLACEMENT_CHARACTER in old else text
    normalized_text = normalize_typography(to_lf(masked_text))
    if not needle.strip() or max(needle.split("\n"), key=len) not in normalized_text:
        return []
    lines = normalized_text.split("\n") if is_multiline else [normalized_text]
    trimmed_lines = list(map(str.rstrip, lines)) if is_multiline else lines
    haystack = "\n".join(trimmed_lines)
    starts = list(islice(find_occurrences(haystack, needle), MAX_LOOSE_MATCHES + 1))
    if len(starts) > MAX_LOOSE_MATCHES:
        raise build_ambiguity_error(to_line_indexes(haystack, starts), "None is exact. Copy the text exactly.")
    bounds: list[int] = []  # Start and end offsets, alternating.
    for start in starts:
        end = start + len(needle)
        overlaps_previous = replace_all and bounds and start < bounds[-1]
        if not (overlaps_previous or _is_inside_token(haystack, start) or _is_inside_token(haystack, end)):
            bounds += (start, end)
    if not replace_all and len(bounds) > 2:
        raise build_ambiguity_error(to_line_indexes(haystack, bounds[::2]), _AMBIGUITY_ADVICE)
    if is_multiline and bounds:
        # Convert the offsets in `haystack` by adding the whitespace that was trimmed from the preceding lines.
        trimmed_sizes = (len(line) - len(trimmed) for line, trimmed in zip(lines, trimmed_lines, strict=True))
        shifts = [0, *accumulate(trimmed_sizes)]
        line_indexes = to_line_indexes(haystack, bounds)
        bounds = [offset + shifts[line_index] for offset, line_index in zip(bounds, line_indexes, strict=True)]
    return list(zip(bounds[::2], bounds[1::2], strict=True))


def _is_inside_token(text: str, offset: int) -> bool:
    """Return whether `offset` is between two word characters, or between two spaces or tabs."""
    pair = text[max(offset - 1, 0) : offset + 1]
    return len(pair) == 2 and (pair.replace("_", "a").isalnum() or not pair.strip(" \t"))


def _replace_spans(text: str, old: str, new: str, spans: list[tuple[int, int]], replace_all: bool) -> EditResult:
    """Replace `spans`, the result of `_find_loose_spans` for `old`, by `new`, with a loose-match note for each."""
    lf_text = to_lf(text)
    splices = []
    notes = [_format_count_note(len(spans))] if replace_all else []
    line_indexes = to_line_indexes(lf_text, (start for start, _ in spans))
    for (start, end), line_index in zip(spans, line_indexes, strict=True):
        actual = lf_text[start:end]
        # A line that is the same in `old` and `new` keeps its form in the file.
        actual_by_expected = dict(zip(old.split("\n"), actual.split("\n"), strict=True))
        typography_table = build_typography_table(old, actual)
        new_lines = [actual_by_expected.get(line, line.translate(typography_table)) for line in new.split("\n")]
        splices.append(Splice(start, end, "\n".join(new_lines)))
        differs_in_typography = mask_undecodable_bytes(actual).split() != old.split() or "\n" not in old
        tolerance = Tolerance.TYPOGRAPHY if differs_in_typography else Tolerance.TRAILING_WHITESPACE
        notes.append(format_loose_match_note(LineMatch(line_index, tolerance)))
    return EditResult(_apply_lf_splices(text, lf_text, splices), truncate_notes(notes))


def _apply_lf_splices(text: str, lf_text: str, splices: list[Splice]) -> str:
    """Apply `splices`, whose offsets refer to `lf_text`, to `text`, keeping its line endings and undecodable bytes."""
    # A group is the start and end offset of whole lines, and the splices in them with offsets relative to that start.
    groups: list[tuple[int, int, list[Splice]]] = []
    for splice in splices:
        if groups and splice.start < groups[-1][1]:
            start, end, group_splices = groups.pop()
        else:
            start = lf_text.rfind("\n", 0, splice.start) + 1
            end = 0
            group_splices = []
        group_splices.append(Splice(splice.start - start, splice.end - start, splice.text))
        ends_at_line_boundary = splice.text.endswith("\n") or (not splice.text and splice.start == start)
        last_affected_offset = splice.end - 1 if ends_at_line_boundary else splice.end
        if last_affected_offset >= end:
            end = lf_text.find("\n", last_affected_offset) + 1 or len(lf_text)
        groups.append((start, end, group_splices))

    builder = EditBuilder(LineMatcher(text, ()))
    line_indexes = to_line_indexes(lf_text, (start for start, _, _ in groups))
    for (start, end, group_splices), line_index in zip(groups, line_indexes, strict=True):
        old = lf_text[start:end]
        new = _apply_splices(old, group_splices)
        if end == len(lf_text):
            builder.has_final_newline = new.endswith("\n") or not new
        if REPLACEMENT_CHARACTER in new:
            old = mask_undecodable_bytes(old)
            new = mask_undecodable_bytes(new)
        change = PassageChange.from_lines(split_without_endings(old), split_without_endings(new))
        builder.apply_change(change, LineMatch(line_index, Tolerance.EXACT))
    return builder.build_result().text


def _apply_splices(text: str, splices: list[Splice]) -> str:
    """Return `text` with the ordered, non-overlapping `splices` applied."""
    chunks: list[str] = []
    offset = 0
    for start, end, new in splices:
        chunks += (text[offset:start], new)
        offset = end
    return "".join([*chunks, text[offset:]])


def _format_count_note(match_count: int) -> str:
    return "Replaced 1 place." if match_count == 1 else f"Replaced {match_count} places."
