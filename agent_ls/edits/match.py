"""Finds passages of whole lines in a text, exactly or loosely, for the `edit` tool and both patch formats."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum
from functools import cached_property
from itertools import chain, islice, repeat
from typing import NamedTuple

from agent_ls.edits.errors import EditError
from agent_ls.edits.indent import has_same_nesting
from agent_ls.edits.lazy_lines import LazyLines
from agent_ls.edits.match_errors import NoMatchError, build_ambiguity_error, diagnose_mismatch
from agent_ls.edits.text import find_occurrences, split_lines, strip_line_ending, to_line_indexes
from agent_ls.edits.typography import normalize_typography
from agent_ls.edits.undecodable import REPLACEMENT_CHARACTER, mask_undecodable_bytes

MORE_CONTEXT_ADVICE = "Include more of the lines around it, so that it fits only one."
MAX_LOOSE_MATCHES = 2_000
_MAX_LOOSELY_COMPARED_LINES = 50_000
_MAX_PROBES = 4
_MAX_RARE_LINE_OCCURRENCES = 8
_OTHER_LINE_CODE = "\0"


class Tolerance(IntEnum):
    """The differences that a match ignores, strictest first. Each level includes the previous ones."""

    EXACT = 0
    TRAILING_WHITESPACE = 1
    TYPOGRAPHY = 2
    INDENTATION = 3


class LineMatch(NamedTuple):
    """A passage matches from the line index `start` on, with `tolerance`."""

    start: int
    tolerance: Tolerance


def find_required_tolerance(expected_lines: Sequence[str], actual_lines: Sequence[str]) -> Tolerance | None:
    """Return the strictest tolerance at which the lines match, or None. Only `actual_lines` have line endings."""
    actual = [strip_line_ending(mask_undecodable_bytes(line)) for line in actual_lines]
    expected = list(map(mask_undecodable_bytes, expected_lines))
    if expected == actual:
        return Tolerance.EXACT
    if list(map(str.rstrip, expected)) == list(map(str.rstrip, actual)):
        return Tolerance.TRAILING_WHITESPACE
    expected = [normalize_typography(line).rstrip() for line in expected]
    actual = [normalize_typography(line).rstrip() for line in actual]
    if expected == actual:
        return Tolerance.TYPOGRAPHY
    has_same_content = [line.lstrip(" \t") for line in expected] == [line.lstrip(" \t") for line in actual]
    if has_same_content and has_same_nesting(expected, actual):
        return Tolerance.INDENTATION
    return None


class LineMatcher:
    """Searches `text` for passages: sequences of lines without endings, each of which must be in `search_lines`.

    A passage usually has a rare line, and a substring search for that line leaves few candidates to compare. Otherwise,
    each search line is assigned a one-character code, and the text is encoded as a string with one character per line.
    A search is then `str.find`, which is linear however repetitive the text is, and cheap for each further hunk.
    """

    def __init__(self, text: str, search_lines: Iterable[str]) -> None:
        self.text = text
        self.lines = LazyLines(text)
        self._search_lines = set(search_lines)
        if len(self._search_lines) >= sys.maxunicode:
            raise EditError("The edit has over a million different lines. Split it up.")
        needs_masking = any(REPLACEMENT_CHARACTER in line for line in self._search_lines)
        self._masked_text = mask_undecodable_bytes(text) if needs_masking else text
        self._indexes_by_probe: dict[str, list[int]] = {}

    def match_at(self, passage: Sequence[str], line_index: int) -> LineMatch | None:
        """Return the match of `passage` that starts at `line_index`, or None if it does not match there."""
        if not 0 <= line_index <= len(self.lines) - len(passage):
            return None
        tolerance = find_required_tolerance(passage, self.lines[line_index : line_index + len(passage)])
        return None if tolerance is None else LineMatch(line_index, tolerance)

    def find_matches(self, passage: Sequence[str], start: int = 0, stop: int | None = None) -> Iterator[LineMatch]:
        """Return, in order, the matches of `passage` within the lines `start:stop` that have the strictest tolerance.

        Raises `EditError` if none is exact and there are too many loose candidates to compare.
        """
        candidates = self._find_candidates_by_rare_line(passage, start, stop)
        if candidates is None:
            exact_matches = self.find_exact_matches(passage, start, stop)
            if first_match := next(exact_matches, None):
                return chain([first_match], exact_matches)
            max_candidates = min(MAX_LOOSE_MATCHES, _MAX_LOOSELY_COMPARED_LINES // len(passage) + 2)
            candidates = list(islice(self._find_loose_candidates(passage, start, stop), max_candidates + 1))
            if len(candidates) > max_candidates:
                raise build_ambiguity_error(
                    candidates, "None is exact. Copy the lines exactly, with more of the lines around them."
                )
        matches = [match for line_index in candidates if (match := self.match_at(passage, line_index))]
        strictest_tolerance = min((match.tolerance for match in matches), default=None)
        return (match for match in matches if match.tolerance == strictest_tolerance)

    def find_exact_matches(
        self, passage: Sequence[str], start: int = 0, stop: int | None = None
    ) -> Iterator[LineMatch]:
        """Yield, in order, the matches of `passage` within the lines `start:stop` that differ at most in endings."""
        codes, encoded_text = self._exact_encoding
        encoded_passage = "".join(codes[line + "\r\n"] for line in passage)
        for line_index in find_occurrences(encoded_text, encoded_passage, start, stop):
            yield LineMatch(line_index, Tolerance.EXACT)

    def find_equivalent_lines(self, line: str) -> list[int]:
        """Return the indexes of the lines that equal `line`, ignoring typography and surrounding whitespace."""
        return list(self._find_loose_candidates([line], 0, None))

    def find_lines_containing(self, substring: str) -> Iterator[int]:
        """Yield the line index of each occurrence of `substring`, ignoring typography. An index can repeat."""
        offsets = find_occurrences(self._normalized_text, normalize_typography(substring))
        return to_line_indexes(self._normalized_text, offsets)

    def build_no_match_error(self, passage: Sequence[str]) -> NoMatchError:
        """Return the error for a `passage` without a match, which shows the most similar lines."""
        return diagnose_mismatch(self.text, list(self.lines), passage)

    def _find_candidates_by_rare_line(self, passage: Sequence[str], start: int, stop: int | None) -> list[int] | None:
        """Return the line indexes at which `passage` can start, by a substring search for its longest line, the probe.

        Returns None if the probe is too frequent, or if `_MAX_PROBES` other probes have already scanned the text.
        """
        probe_index = max(range(len(passage)), key=lambda index: len(passage[index].strip()))
        probe = passage[probe_index].strip()
        if probe not in self._indexes_by_probe and len(self._indexes_by_probe) < _MAX_PROBES:
            occurrences = self.find_lines_containing(probe)
            self._indexes_by_probe[probe] = list(islice(occurrences, _MAX_RARE_LINE_OCCURRENCES + 1))
        line_indexes = self._indexes_by_probe.get(probe)
        if line_indexes is None or len(line_indexes) > _MAX_RARE_LINE_OCCURRENCES:
            return None
        max_start = (len(self.lines) if stop is None else stop) - len(passage)
        candidates = (line_index - probe_index for line_index in dict.fromkeys(line_indexes))
        return [candidate for candidate in candidates if start <= candidate <= max_start]

    def _find_loose_candidates(self, passage: Sequence[str], start: int, stop: int | None) -> Iterator[int]:
        """Yield the line indexes at which `passage` occurs, ignoring typography and whitespace around each line."""
        codes, encoded_text = self._loose_encoding
        encoded_passage = "".join(codes[normalize_typography(line).strip()] for line in passage)
        return find_occurrences(encoded_text, encoded_passage, start, stop)

    @cached_property
    def _normalized_text(self) -> str:
        return normalize_typography(self._masked_text)

    @cached_property
    def _exact_encoding(self) -> tuple[dict[str, str], str]:
        """The code of each search line, with any line ending, and the text with one code per line."""
        codes = {}
        for code_point, line in enumerate(self._search_lines, 1):
            codes[line] = codes[line + "\r\n"] = chr(code_point)
            if not line.endswith("\r"):
                codes[line + "\n"] = chr(code_point)
        return codes, "".join(map(codes.get, self._get_lines(self._masked_text), repeat(_OTHER_LINE_CODE)))

    @cached_property
    def _loose_encoding(self) -> tuple[dict[str, str], str]:
        """The code of each normalized and stripped search line, and the text with one code per line."""
        codes = {
            normalize_typography(line).strip(): chr(code_point) for code_point, line in enumerate(self._search_lines, 1)
        }
        stripped_lines = map(str.strip, self._get_lines(self._normalized_text))
        return codes, "".join(map(codes.get, stripped_lines, repeat(_OTHER_LINE_CODE)))

    def _get_lines(self, text: str) -> Sequence[str]:
        """Return the lines of `text`, reusing `self.lines` if it is the original text."""
        return self.lines if text is self.text else split_lines(text)


def get_unique_match(matches: Iterator[LineMatch], advice: str = MORE_CONTEXT_ADVICE) -> LineMatch | None:
    """Return the only one of `matches`, or None if there is none.

    Raises `EditError` with `advice` if there are several, because a wrong guess would edit the wrong code.
    """
    first = next(matches, None)
    second = next(matches, None)
    if first and second:
        raise build_ambiguity_error((match.start for match in chain((first, second), matches)), advice)
    return first
