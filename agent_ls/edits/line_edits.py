"""Collects line replacements against the original line indexes of a text, and applies them all at once."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

from agent_ls.edits.indent import create_reindenter
from agent_ls.edits.match import LineMatch, LineMatcher, Tolerance
from agent_ls.edits.restyle import restyle_lines
from agent_ls.edits.text import detect_line_ending, ensure_line_ending, lacks_final_newline, strip_line_ending
from agent_ls.edits.typography import build_typography_table, normalize_typography
from agent_ls.edits.undecodable import UndecodableByteRestorer

_NEARBY_LINES = 30
_MAX_NOTES = 10
_TOLERANCE_DESCRIPTIONS = {
    Tolerance.TRAILING_WHITESPACE: "trailing whitespace",
    Tolerance.TYPOGRAPHY: "the style of quotes, dashes or spaces",
    Tolerance.INDENTATION: "indentation; the new lines were re-indented to suit the file",
}


class EditResult(NamedTuple):
    """The edited text, and notes for the model on how its edit was interpreted."""

    text: str
    notes: tuple[str, ...] = ()


class LineReplacement(NamedTuple):
    """Replaces the lines `start:end` by `lines`. An empty range is an insertion before the line `start`."""

    start: int
    end: int
    lines: list[str]


class PassageChange(NamedTuple):
    """Consecutive lines that the model expects in the file, and its changes to them. No line has its ending."""

    old_lines: list[str]
    replacements: list[LineReplacement]
    """In order, with indexes into `old_lines`. The lines outside them are context."""

    @classmethod
    def from_lines(cls, old_lines: list[str], new_lines: list[str]) -> PassageChange:
        """Return the change that replaces all of `old_lines` by `new_lines`."""
        return cls(old_lines, [LineReplacement(0, len(old_lines), new_lines)] if old_lines != new_lines else [])

    @property
    def added_lines(self) -> list[str]:
        return [line for replacement in self.replacements for line in replacement.lines]

    @property
    def new_lines(self) -> list[str]:
        """The passage after the change, context included."""
        lines = []
        index = 0
        for start, end, added_lines in self.replacements:
            lines += self.old_lines[index:start] + added_lines
            index = end
        return lines + self.old_lines[index:]


class EditBuilder:
    """Collects changes to the text of `matcher`. Line indexes always refer to that original text."""

    def __init__(self, matcher: LineMatcher) -> None:
        self.matcher = matcher
        self.has_final_newline = not lacks_final_newline(matcher.text)
        """Whether the result ends with a line ending. Callers may set it."""
        self.notes: list[str] = []
        self._restorer = UndecodableByteRestorer(matcher.text)
        self._replacements: list[LineReplacement] = []
        self._occupied_slots = bytearray(2 * len(matcher.lines) + 1)

    def can_apply_change(self, change: PassageChange, line_index: int) -> bool:
        """Return whether `change`, with its first old line at `line_index`, overlaps no recorded replacement."""
        return not any(
            1 in self._occupied_slots[_to_slots(line_index + start, line_index + end)]
            for start, end, _ in change.replacements
        )

    def apply_change(self, change: PassageChange, match: LineMatch) -> None:
        """Record `change` at `match`, adapting its new lines to the file's typography, indentation, bytes and endings.

        Adds a note if `match` is not exact. Raises `EditError` if the new lines cannot be adapted.
        """
        lines = self.matcher.lines
        actual_lines = lines[match.start : match.start + len(change.old_lines)]
        typography_table = {}
        if match.tolerance >= Tolerance.TYPOGRAPHY:
            typography_table = build_typography_table("".join(change.old_lines), "".join(actual_lines))

        reindent_line: Callable[[str], str] = str  # The identity function on strings.
        if match.tolerance is Tolerance.INDENTATION:
            reindent_line = create_reindenter(
                change.added_lines,
                expected_lines=list(map(normalize_typography, change.old_lines)),
                actual_lines=list(map(normalize_typography, actual_lines)),
                nearby_lines=lines[max(match.start - _NEARBY_LINES, 0) : match.start + _NEARBY_LINES],
            )

        def adapt_lines(added_lines: list[str], removed_lines: list[str]) -> list[str]:
            added_lines = [reindent_line(line.translate(typography_table)) for line in added_lines]
            return self._restorer.restore_bytes(added_lines, removed_lines)

        for start, end, new_lines in change.replacements:
            restyled_lines = restyle_lines(
                actual_lines[start:end], change.old_lines[start:end], new_lines, self._line_ending, adapt_lines
            )
            self.replace_lines(match.start + start, match.start + end, restyled_lines)
        if match.tolerance is not Tolerance.EXACT:
            self.notes.append(format_loose_match_note(match))

    def replace_lines(self, start: int, end: int, lines: list[str]) -> None:
        """Record that the file's lines `start:end` are replaced verbatim by `lines`, which include their endings."""
        slots = _to_slots(start, end)
        self._occupied_slots[slots] = b"\1" * (slots.stop - slots.start)
        self._replacements.append(LineReplacement(start, end, lines))

    def build_result(self) -> EditResult:
        """Return the text with all recorded replacements applied, and the notes."""
        lines = self.matcher.lines
        missing_ending = ""
        if lacks_final_newline(self.matcher.text):
            missing_ending = ensure_line_ending(lines[-1], self._line_ending)[len(lines[-1]) :]
        replacements = sorted(self._replacements, key=lambda replacement: (replacement.start, replacement.end))
        chunks: list[str] = []
        index = 0
        for start, end, new_lines in [*replacements, LineReplacement(len(lines), len(lines), [])]:
            if index < start:
                chunks.append(lines.join_lines(index, start) + (missing_ending if start == len(lines) else ""))
            chunks += new_lines
            index = end
        if chunks and not self.has_final_newline:
            # An empty last line keeps its ending, because removing the ending would remove the line.
            last_chunk = strip_line_ending(chunks[-1])
            if last_chunk and not last_chunk.endswith("\n"):
                chunks[-1] = last_chunk
        return EditResult("".join(chunks), truncate_notes(self.notes))

    @cached_property
    def _line_ending(self) -> str:
        return detect_line_ending(self.matcher.text)


def format_loose_match_note(match: LineMatch) -> str:
    """Return the note that tells the model how the inexact `match` differed from its text."""
    return f"The match at line {match.start + 1} was loose: it differed in {_TOLERANCE_DESCRIPTIONS[match.tolerance]}."


def truncate_notes(notes: Sequence[str]) -> tuple[str, ...]:
    """Return the first `_MAX_NOTES` of `notes`, followed by a count of the omitted ones if there are any."""
    omitted_count = len(notes) - _MAX_NOTES
    return (*notes[:_MAX_NOTES], f"({omitted_count} more such notes.)") if omitted_count > 0 else tuple(notes)


def _to_slots(start: int, end: int) -> slice:
    """Return the slots that the lines `start:end` occupy.

    Slot `2 * i + 1` is line `i`, and slot `2 * i` is the boundary before it, which an insertion occupies.
    """
    return slice(2 * start + 1, 2 * end) if start < end else slice(2 * start, 2 * start + 1)
