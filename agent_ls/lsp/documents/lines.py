"""A text that is addressed by LSP positions: a line, and a column in the negotiated encoding."""

import copy
import io
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import Self

from lsprotocol.types import Position, Range

from agent_ls.lsp.client_quirks import ClientQuirks

_CODECS = {"utf-8": ("utf-8", 1), "utf-16": ("utf-16-le", 2), "utf-32": ("utf-32-le", 4)}
"""The Python codec and the bytes per code unit of each position encoding."""


class Lines:
    """A text stored as a list of lines, so that a change splits only the lines that it affects.

    pygls's `TextDocument` is not used, because it also splits lines at form feeds.
    """

    def __init__(self, text: str, quirks: ClientQuirks) -> None:
        self.quirks = quirks
        self._codec, self._unit_bytes = _CODECS[quirks.encoding]
        self._ending_characters = "\r\n" if quirks.cr_ends_line else "\n"
        self.rows = self._split_rows(normalize_final_newline(text, quirks))
        """The lines with their line endings. The last row has no ending, and may be empty."""

    def __str__(self) -> str:
        return "".join(self.rows)

    @property
    def line_count(self) -> int:
        """The number of rows, excluding an empty row after the final line ending."""
        return len(self.rows) if self.rows[-1] else max(len(self.rows) - 1, 1)

    def copy(self) -> Self:
        duplicate = copy.copy(self)
        duplicate.rows = self.rows.copy()
        return duplicate

    def replace(self, text_range: Range | None, text: str) -> None:
        """Replace `text_range`, or the whole text if it is None, with `text`."""
        if text_range is None:
            self.rows = self._split_rows(normalize_final_newline(text, self.quirks))
        elif self.quirks.is_neovim:
            self._replace_neovim_range(text_range, text)
        else:
            self._replace_range(text_range, text)

    def _replace_neovim_range(self, text_range: Range, text: str) -> None:
        """Apply a change that Neovim reported, and keep the final newline.

        Neovim reports the same change for a deletion that leaves one empty line as for one that leaves two. This
        assumes one, so that every line that the server addresses exists. A change to the second one adds it.
        """
        rows = self.rows
        ending = "\r\n" if rows[0].endswith("\r\n") else "\n"
        if text_range.start.line == len(rows):
            rows.insert(-1, ending)
        self._replace_range(text_range, text)
        if rows[-1] or len(rows) == 1:
            rows[-1:] = [rows[-1] + ending, ""]
        elif not text and rows == [ending, ending, ""]:
            del rows[0]

    def _replace_range(self, text_range: Range, text: str) -> None:
        rows = self.rows
        (first_row, start), (last_row, end) = sorted(map(self._resolve_position, (text_range.start, text_range.end)))
        previous_row = max(first_row - 1, 0)  # Its trailing CR forms a CRLF with an LF that is inserted after it.
        prefix = "".join(rows[previous_row:first_row]) + rows[first_row][:start]
        new_rows = self._split_rows(prefix + text + rows[last_row][end:])
        rows[previous_row : last_row + 1] = new_rows if last_row == len(rows) - 1 else new_rows[:-1]

    def get_positions(self, offsets: Iterable[int]) -> Iterator[Position]:
        """Yield the position of each of the character `offsets`."""
        row_offsets = [0, *accumulate(map(len, self.rows[:-1]))]
        for offset in offsets:
            row = bisect_right(row_offsets, offset) - 1
            yield Position(row, self._count_code_units(self.rows[row][: offset - row_offsets[row]]))

    def get_text_before(self, position: Position) -> str:
        row, index = self._resolve_position(position)
        return "".join(self.rows[:row]) + self.rows[row][:index]

    def get_range_of_lines(self, start: int, end: int) -> Range:
        """Return the range of the lines `start` to `end` (exclusive), clamped to the text, without the last ending."""
        first_row = min(start, self.line_count - 1)
        last_row = min(end, self.line_count) - 1
        end_column = self._count_code_units(self.rows[last_row].rstrip("\r\n"))
        return Range(Position(first_row, 0), Position(last_row, end_column))

    def _split_rows(self, text: str) -> list[str]:
        rows = io.StringIO(text, newline="" if self.quirks.cr_ends_line else "\n").readlines()
        if not rows or rows[-1][-1] in self._ending_characters:
            rows.append("")
        return rows

    def _resolve_position(self, position: Position) -> tuple[int, int]:
        """Return the row and the character index of `position`, clamped to the end of its line or of the text."""
        if position.line >= len(self.rows):
            return len(self.rows) - 1, len(self.rows[-1])
        content = self.rows[position.line].rstrip(self._ending_characters)
        encoded_prefix = self._encode_text(content)[: position.character * self._unit_bytes]
        return position.line, len(encoded_prefix.decode(self._codec, "ignore"))

    def _count_code_units(self, text: str) -> int:
        return len(self._encode_text(text)) // self._unit_bytes

    def _encode_text(self, text: str) -> bytes:
        return text.encode(self._codec, "replace")  # A lone surrogate counts as one code unit.


def normalize_final_newline(text: str, quirks: ClientQuirks) -> str:
    """Add a missing final newline for Neovim, which omits it from a full text but counts it in incremental changes."""
    if not quirks.is_neovim or text.endswith("\n"):
        return text
    return text + ("\r\n" if 0 < text.count("\n") == text.count("\r\n") else "\n")
