"""Locates each hunk of a patch in a text, and applies it."""

from collections.abc import Iterator, Sequence
from itertools import islice

from agent_ls.edits.anchors import AnchorResolver
from agent_ls.edits.elision import apply_elided_parts, split_at_ellipses
from agent_ls.edits.errors import EditError
from agent_ls.edits.hunk import PatchHunk
from agent_ls.edits.line_edits import EditBuilder, EditResult, LineReplacement, PassageChange, truncate_notes
from agent_ls.edits.match import LineMatch, LineMatcher, Tolerance, get_unique_match
from agent_ls.edits.match_errors import NoMatchError, build_ambiguity_error
from agent_ls.edits.placeholder import reject_placeholders
from agent_ls.edits.text import ensure_line_ending, get_line_ending

_AMBIGUOUS_HUNK_ADVICE = "Add context lines, or an `@@` line that names the enclosing function or section."
_AMBIGUOUS_ANCHOR_ADVICE = "The `@@` line occurs more than once. Put another above it, such as the class."
_MAX_PASSES = 10


def apply_hunks(text: str, hunks: Sequence[PatchHunk]) -> EditResult:
    """Return `text` with all `hunks` applied. Raises `EditError` if one cannot be applied.

    Hunks are matched against the original text. If one does not match and expects a line that an earlier hunk added,
    a new pass starts with that hunk, on the result so far. Line numbers are valid only in the first pass.
    """
    notes: list[str] = []
    applied_count = 0
    for _ in range(_MAX_PASSES):
        pass_start = applied_count
        applier = _HunkApplier(text, hunks[pass_start:], use_line_numbers=pass_start == 0)
        try:
            for hunk in hunks[pass_start:]:
                applier.apply_hunk(hunk)
                applied_count += 1
        except EditError as error:
            applied_hunks = hunks[pass_start:applied_count]
            added_lines = {line for hunk in applied_hunks for line in hunk.change.added_lines if line.strip()}
            if not isinstance(error, NoMatchError) or added_lines.isdisjoint(hunks[applied_count].change.old_lines):
                if len(hunks) == 1:
                    raise
                raise EditError(f"Hunk {applied_count + 1} of {len(hunks)}: {error}") from None
        text, pass_notes = applier.builder.build_result()
        notes += pass_notes
        if applied_count == len(hunks):
            return EditResult(text, truncate_notes(notes) if pass_start else pass_notes)
    raise EditError("Too many hunks change what earlier ones wrote. Describe the file as it is now, each line once.")


class _HunkApplier:
    """One pass of `apply_hunks`: locates hunks in an unchanging text, and collects their changes in `builder`."""

    def __init__(self, text: str, hunks: Sequence[PatchHunk], *, use_line_numbers: bool) -> None:
        search_lines = (line for hunk in hunks for line in (*hunk.change.old_lines, *hunk.anchors, hunk.header.text))
        self._matcher = LineMatcher(text, search_lines)
        self._lines = self._matcher.lines
        self._use_line_numbers = use_line_numbers
        self._cursor = 0
        """The line index after the previous replacement. It excludes trailing context, which hunks may share."""
        self._anchor_resolver = AnchorResolver(self._matcher)
        self.builder = EditBuilder(self._matcher)

    def apply_hunk(self, hunk: PatchHunk) -> None:
        """Locate `hunk` as it is, else without its blank outer context, else with elisions, and record its change."""
        change = hunk.change
        reject_placeholders(change.old_lines, change.new_lines)
        if change.old_lines:
            match = self._locate_change(hunk, change)
        else:
            match = LineMatch(self._find_insertion_index(hunk), Tolerance.EXACT)
        if match is None and (trimmed_change := _trim_blank_context(change)) != change:
            change = trimmed_change
            match = self._locate_change(hunk._replace(header=hunk.header._replace(line_number=None)), change)
        if match is None:
            self._apply_elided_hunk(hunk)
        else:
            self._apply_change(hunk, change, match)
        if hunk.has_final_newline is not None:
            self.builder.has_final_newline = hunk.has_final_newline

    def _apply_change(self, hunk: PatchHunk, change: PassageChange, match: LineMatch) -> None:
        """Record `change` at `match`. The hunk's line endings are used if its old lines match byte for byte."""
        if change.old_lines and not self.builder.can_apply_change(change, match.start):
            raise _build_overlap_error(match.start)
        self._cursor = match.start + (change.replacements[-1].end if change.replacements else len(change.old_lines))
        actual_endings = map(get_line_ending, self._lines[match.start : match.start + len(change.old_lines)])
        if hunk.line_endings and match.tolerance is Tolerance.EXACT and hunk.line_endings[0] == list(actual_endings):
            added_endings = iter(hunk.line_endings[1])
            for start, end, added_lines in change.replacements:
                lines = [ensure_line_ending(line, next(added_endings) or "\n") for line in added_lines]
                self.builder.replace_lines(match.start + start, match.start + end, lines)
        else:
            self.builder.apply_change(change, match)

    def _apply_elided_hunk(self, hunk: PatchHunk) -> None:
        """Apply an unmatched `hunk` by reading its `...` lines as elisions, or raise the reason for the mismatch."""
        parts = split_at_ellipses(hunk.change)
        if len(parts) > 1 and not hunk.is_at_end:
            start = min(self._resolve_anchors(hunk)) if hunk.anchors else self._cursor
            self._cursor = apply_elided_parts(self.builder, parts, start)
            return
        match = next(self._matcher.find_matches(hunk.change.old_lines), None)
        if match is None:
            raise self._matcher.build_no_match_error(hunk.change.old_lines)
        if not self.builder.can_apply_change(hunk.change, match.start):
            raise _build_overlap_error(match.start)
        expected_location = "at the end of the file" if hunk.is_at_end else "after the `@@` line"
        raise NoMatchError(f"The text is at line {match.start + 1}, not {expected_location} as the patch says.")

    def _resolve_anchors(self, hunk: PatchHunk) -> list[int]:
        return self._anchor_resolver.resolve_anchors(hunk.anchors, self._cursor)

    def _find_insertion_index(self, hunk: PatchHunk) -> int:
        """Return the line index for a `hunk` without old lines: after its anchor or line number, else at the end."""
        line_number = hunk.header.line_number
        line_counts = hunk.header.line_counts
        if hunk.is_at_end or not self._lines:
            index = len(self._lines)
        elif hunk.anchors:
            anchor_indexes = self._resolve_anchors(hunk)
            if len(anchor_indexes) > 1:
                raise build_ambiguity_error(anchor_indexes, _AMBIGUOUS_HUNK_ADVICE)
            index = anchor_indexes[0] + 1
        elif line_number is None:
            index = len(self._lines)
        elif self._use_line_numbers and line_counts and line_counts[0] == 0 and line_number <= len(self._lines):
            index = line_number
        else:
            raise EditError("The added lines have no context, and their line number gives no place. Add context lines.")
        if 0 < index < len(self._lines) and not self.builder.can_apply_change(hunk.change, index):
            raise _build_overlap_error(index)
        return index

    def _locate_change(self, hunk: PatchHunk, change: PassageChange) -> LineMatch | None:
        """Return the match of `change`, or None. Raises `EditError` if it is ambiguous.

        In order of precedence, the location comes from the end-of-file marker, the line number, the anchors or the
        heading of `hunk`, a unique match after the cursor, or a unique match in the whole file.
        """
        old_lines = change.old_lines
        if hunk.is_at_end:
            return self._match_at_end(old_lines)
        if hunk.header.line_number is not None and self._use_line_numbers:
            match = self._matcher.match_at(old_lines, hunk.header.line_number - 1)
            if match and self.builder.can_apply_change(change, match.start):
                return self._confirm_match(change, match)
        if hunk.anchors:
            return self._match_after_anchors(self._resolve_anchors(hunk), change)
        if hunk.header.text and len(list(islice(self._matcher.find_matches(old_lines, self._cursor), 2))) > 1:
            # diff often truncates the heading after the numbers, so it is used only to resolve an ambiguity.
            heading_indexes = [match.start for match in islice(self._matcher.find_matches([hunk.header.text]), 2)]
            if len(heading_indexes) == 1 and (match := self._match_after_anchors(heading_indexes, change)):
                return match
        if match := get_unique_match(self._matcher.find_matches(old_lines, self._cursor), _AMBIGUOUS_HUNK_ADVICE):
            return self._confirm_match(change, match)
        matches = self._filter_applicable_matches(change, self._matcher.find_matches(old_lines))
        return get_unique_match(matches, _AMBIGUOUS_HUNK_ADVICE)

    def _match_at_end(self, old_lines: list[str]) -> LineMatch | None:
        """Match `old_lines` at the end of the file, else directly before its trailing blank lines."""
        end = len(self._lines)
        if match := self._matcher.match_at(old_lines, end - len(old_lines)):
            return match
        while end and not self._lines[end - 1].strip():
            end -= 1
        return self._matcher.match_at(old_lines, end - len(old_lines))

    def _filter_applicable_matches(self, change: PassageChange, matches: Iterator[LineMatch]) -> Iterator[LineMatch]:
        """Yield the `matches` at which `change` overlaps no earlier change."""
        return (match for match in matches if self.builder.can_apply_change(change, match.start))

    def _confirm_match(self, change: PassageChange, match: LineMatch, start: int = 0) -> LineMatch:
        """Return `match`, unless it differs in indentation while an exact match exists from the line index `start` on.

        In that case the patch could mean either, so this raises `EditError`.
        """
        if match.tolerance is Tolerance.INDENTATION:
            exact_matches = self._matcher.find_exact_matches(change.old_lines, start)
            if exact_match := next(self._filter_applicable_matches(change, exact_matches), None):
                raise build_ambiguity_error(
                    sorted((match.start, exact_match.start)), "Copy the indentation exactly, and add context lines."
                )
        return match

    def _match_after_anchors(self, anchor_indexes: list[int], change: PassageChange) -> LineMatch | None:
        """Return the first match of `change` after one of the lines `anchor_indexes`, preferably in that line's block.

        Raises `EditError` if different anchor lines lead to different matches.
        """
        # Context often repeats the anchor line, so a match needs only one of its lines inside the range.
        margin = len(change.old_lines) - 1
        block_matches = (
            self._find_first_match(change, index - margin, self._anchor_resolver.find_block_end(index) + margin)
            for index in anchor_indexes
        )
        if match := get_unique_match(iter(dict.fromkeys(filter(None, block_matches))), _AMBIGUOUS_ANCHOR_ADVICE):
            return match
        match = self._find_first_match(change, anchor_indexes[0] - margin, None)
        if match is None:
            return None
        later_anchor = next((index for index in anchor_indexes if index - margin > match.start), None)
        if later_anchor and (later_match := self._find_first_match(change, later_anchor - margin, None)):
            raise build_ambiguity_error((match.start, later_match.start), _AMBIGUOUS_ANCHOR_ADVICE)
        return match

    def _find_first_match(self, change: PassageChange, start: int, stop: int | None) -> LineMatch | None:
        """Return the first applicable match within the lines `start:stop`, preferably one after the cursor."""
        for search_start in dict.fromkeys((max(start, self._cursor), max(start, 0))):
            matches = self._matcher.find_matches(change.old_lines, search_start, stop)
            if match := next(self._filter_applicable_matches(change, matches), None):
                return self._confirm_match(change, match, search_start)
        return None


def _build_overlap_error(line_index: int) -> NoMatchError:
    return NoMatchError(
        f"An earlier hunk changes the same place, near line {line_index + 1}. Make one hunk of the two."
    )


def _trim_blank_context(change: PassageChange) -> PassageChange:
    """Return `change` without leading and trailing blank context lines, which models add where the file has none."""
    nonblank_indexes = [index for index, line in enumerate(change.old_lines) if line.strip()]
    if not nonblank_indexes or not change.replacements:
        return change
    first = min(nonblank_indexes[0], change.replacements[0].start)
    stop = max(nonblank_indexes[-1] + 1, change.replacements[-1].end)
    replacements = [LineReplacement(start - first, end - first, lines) for start, end, lines in change.replacements]
    return PassageChange(change.old_lines[first:stop], replacements)
