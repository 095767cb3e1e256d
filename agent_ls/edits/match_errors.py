"""Builds the errors that the model reads when its text has no match, or several."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain, compress, count, islice

from agent_ls.edits.align import measure_common_prefix
from agent_ls.edits.errors import EditError
from agent_ls.edits.placeholder import is_ellipsis
from agent_ls.edits.text import find_occurrences, get_indentation, strip_line_ending
from agent_ls.edits.typography import normalize_typography
from agent_ls.edits.undecodable import mask_undecodable_bytes

MAX_LISTED_MATCHES = 8
_MAX_EXCERPT_LINES = 24
_MAX_EXCERPT_COLUMNS = 300
_MAX_COMPARED_LINES = 200
_MAX_OCCURRENCES_PER_TERM = 25
_MAX_SEARCH_TERMS = 6
_TRUNCATION_MARKER = "[\u2026]"


class NoMatchError(EditError):
    """The expected text does not match at a usable location. A caller may retry with another interpretation."""


def build_ambiguity_error(line_indexes: Iterable[int], advice: str) -> EditError:
    """Return the error for a text that matches at each of the 0-based `line_indexes`. It ends with `advice`."""
    first_indexes = list(islice(line_indexes, MAX_LISTED_MATCHES + 1))
    line_numbers = [str(index + 1) for index in dict.fromkeys(first_indexes[:MAX_LISTED_MATCHES])]
    match_count = f"more than {MAX_LISTED_MATCHES}" if len(first_indexes) > MAX_LISTED_MATCHES else len(first_indexes)
    label = "lines" if len(line_numbers) > 1 else "line"
    return EditError(f"The text fits {match_count} places ({label} {', '.join(line_numbers)}). {advice}")


def diagnose_mismatch(text: str, lines: list[str], passage: Sequence[str]) -> NoMatchError:
    """Return the error for a `passage` that is not in `text`, with likely causes and the most similar of `lines`.

    `lines` are the lines of `text`, with their endings.
    """
    if not lines:
        return NoMatchError("The text was not found: the file is empty.")
    message = "The text was not found."
    if any(passage) and all(re.match(r" *\d+\t", line) for line in passage if line):
        message += " Leave out the line numbers and the tab after each: they are not in the file."
        passage = [line.partition("\t")[2] for line in passage]
    if any(map(is_ellipsis, passage)):
        message += " A `...` line keeps lines only if the new text has it too, indented alike."
    if len(lines) == 1 and len(passage) > 1 and "\r" in strip_line_ending(text):
        message += " The file's lines end in a lone CR: send \\r between them."
    message += _describe_normalization_mismatch(text, passage)
    closest = _find_closest_by_lines(lines, passage) or _find_closest_by_words(text, passage)
    if closest is None:
        return NoMatchError(f"{message} Nothing in the file is like it; read the file again.")
    start, column = closest
    mismatch_index = min(max(_find_first_difference(lines, passage, start), 0), len(lines) - 1)
    if not column and 0 <= mismatch_index - start < len(passage):
        column = measure_common_prefix(mask_undecodable_bytes(lines[mismatch_index]), passage[mismatch_index - start])
    excerpt_start = max(start - 1, mismatch_index - _MAX_EXCERPT_LINES // 2, 0)
    excerpt_stop = min(
        max(start + len(passage) + 1, mismatch_index + 1), excerpt_start + _MAX_EXCERPT_LINES, len(lines)
    )
    excerpt = "\n".join(
        f"{index + 1}\t{_truncate_line(lines[index], column if index == mismatch_index else 0)}"
        for index in range(excerpt_start, excerpt_stop)
    )
    return NoMatchError(
        f"{message} These are the closest lines; line {mismatch_index + 1} differs. Copy them exactly:\n{excerpt}"
    )


def _describe_normalization_mismatch(text: str, passage: Sequence[str]) -> str:
    """Return a hint if `passage` and `text` have a letter in different Unicode forms (NFC and NFD), else "".

    Both forms look the same, so the excerpt would show no difference.
    """
    expected_text = "\n".join(passage[:_MAX_COMPARED_LINES])
    letters = dict.fromkeys(re.findall(r"[^\0-\x7f]", unicodedata.normalize("NFC", expected_text)))
    for composed in islice(letters, _MAX_SEARCH_TERMS):
        decomposed = unicodedata.normalize("NFD", composed)
        expected, actual = (composed, decomposed) if composed in expected_text else (decomposed, composed)
        if expected not in text and actual in text:
            code_points = " ".join(f"U+{ord(character):04X}" for character in actual)
            return f" The file spells {expected} as {actual} ({code_points})."
    return ""


def _normalize_line(line: str) -> str:
    return normalize_typography(mask_undecodable_bytes(line)).strip()


def _find_closest_by_lines(lines: list[str], passage: Sequence[str]) -> tuple[int, int] | None:
    """Return the line index, possibly negative, at which `passage` aligns best with `lines`, and column 0; or None.

    Each occurrence of a passage line votes for the start that it implies. Long and rare lines have more weight.
    """
    passage_indexes: dict[str, int] = {}
    for index, line in enumerate(passage[:_MAX_COMPARED_LINES]):
        if re.search(r"\w", line):
            passage_indexes.setdefault(line.strip(), index)
    occurrences = defaultdict(list)
    for index in compress(count(), map(passage_indexes.__contains__, map(str.strip, lines))):
        occurrences[lines[index].strip()].append(index)
    votes: dict[int, float] = defaultdict(float)
    for line, line_indexes in occurrences.items():
        for index in line_indexes[:_MAX_OCCURRENCES_PER_TERM]:
            votes[index - passage_indexes[line]] += len(line) / len(line_indexes)
    # If only very frequent lines were found, a word from one of the missing lines locates the passage better.
    has_only_frequent_lines = len(occurrences) < len(passage_indexes) and all(
        len(line_indexes) > _MAX_OCCURRENCES_PER_TERM for line_indexes in occurrences.values()
    )
    return None if not votes or has_only_frequent_lines else (max(votes, key=votes.__getitem__), 0)


def _find_closest_by_words(text: str, passage: Sequence[str]) -> tuple[int, int] | None:
    """Search `text` for the longest words of `passage`, and select the hit whose line is the most similar.

    Similarity is the Jaccard index of character bigrams. Returns the line index, possibly negative, at which `passage`
    would start, and the column of the hit; or None if there is no hit.
    """
    passage_indexes: dict[str, int] = {}
    for index, line in enumerate(passage[:_MAX_COMPARED_LINES]):
        for word in re.findall(r"\w{1,40}", line[:_MAX_EXCERPT_COLUMNS]):
            passage_indexes.setdefault(word, index)
    words = sorted(passage_indexes, key=len, reverse=True)[:_MAX_SEARCH_TERMS]
    terms = [(word, passage_indexes[word]) for word in words]
    if words and len(longest_word := words[0]) > 5:
        # The prefix or the suffix of a word still matches if the word has a typo.
        terms += [(affix, passage_indexes[longest_word]) for affix in (longest_word[:3], longest_word[-3:])]
    best_hit = None
    best_score = 0.0
    for term, passage_index in terms:
        expected_line = passage[passage_index][:_MAX_EXCERPT_COLUMNS]
        expected_bigrams = _collect_bigrams(expected_line)
        for offset in islice(find_occurrences(text, term), _MAX_OCCURRENCES_PER_TERM):
            left_part = text[max(offset - len(expected_line), 0) : offset].rpartition("\n")[2]
            right_part = text[offset : offset + _MAX_EXCERPT_COLUMNS].partition("\n")[0]
            actual_bigrams = _collect_bigrams(left_part + right_part)
            score = len(expected_bigrams & actual_bigrams) / len(expected_bigrams | actual_bigrams)
            if score > best_score:
                best_hit = (offset, passage_index)
                best_score = score
    if best_hit is None:
        return None
    offset, passage_index = best_hit
    return text.count("\n", 0, offset) - passage_index, offset - text.rfind("\n", 0, offset) - 1


def _collect_bigrams(line: str) -> set[str]:
    """Return the pairs of adjacent characters in the stripped `line`, padded with a space at each end."""
    line = f" {line.strip()} "
    return {line[offset : offset + 2] for offset in range(len(line) - 1)}


def _find_first_difference(lines: list[str], passage: Sequence[str], start: int) -> int:
    """Return the index of the first of `lines` whose content, else indentation, differs from `passage` at `start`.

    If none differs, returns the index of the passage's last line, or 0 if `start` is negative.
    """
    first_index = max(start, 0)
    aligned = list(zip(count(first_index), lines[first_index : start + len(passage)], passage[max(-start, 0) :]))
    content_differences = (
        index
        for index, actual, expected in aligned
        if actual.rstrip() != expected and _normalize_line(actual) != _normalize_line(expected)
    )
    indentation_differences = (
        index
        for index, actual, expected in aligned
        if expected.strip() and get_indentation(actual) != get_indentation(expected)
    )
    return next(chain(content_differences, indentation_differences), start + len(passage) - 1 if start >= 0 else 0)


def _truncate_line(line: str, column: int) -> str:
    """Return up to `_MAX_EXCERPT_COLUMNS` characters of `line` around `column`, with a marker at each truncated end."""
    line = strip_line_ending(line)
    start = max(min(column - _MAX_EXCERPT_COLUMNS // 2, len(line) - _MAX_EXCERPT_COLUMNS), 0)
    stop = start + _MAX_EXCERPT_COLUMNS
    prefix = _TRUNCATION_MARKER if start > 0 else ""
    suffix = _TRUNCATION_MARKER if stop < len(line) else ""
    return prefix + mask_undecodable_bytes(line[start:stop]) + suffix
