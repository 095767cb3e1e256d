"""A text as a sequence of lines that is split on demand, because most edits of a large file access only a few."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import overload

from agent_ls.edits.text import lacks_final_newline, split_lines

_MIN_LINES_FOR_SLICING = 50
"""Shorter ranges are joined line by line: computing an offset can scan a block, which is slow for many close edits."""


class LazyLines(Sequence[str]):
    """The lines of `text`, with their endings. Blocks of about `block_size` characters are split on first access."""

    def __init__(self, text: str, block_size: int = 32_768) -> None:
        self._text = text
        # The character offset and the line index at which each block starts. The last entries are the totals.
        self._block_offsets = [0]
        self._block_line_indexes = [0]
        while (start := self._block_offsets[-1]) < len(text):
            end = text.find("\n", start + block_size) + 1 or len(text)
            self._block_offsets.append(end)
            self._block_line_indexes.append(self._block_line_indexes[-1] + text.count("\n", start, end))
        if lacks_final_newline(text):
            self._block_line_indexes[-1] += 1
        self._split_blocks: dict[int, list[str]] = {}

    def join_lines(self, start: int, stop: int) -> str:
        """Return the text of the lines `start:stop`. For a long range, only the blocks at its two ends are split."""
        if stop - start < _MIN_LINES_FOR_SLICING:
            return "".join(self[start:stop])
        return self._text[self._compute_offset(start) : self._compute_offset(stop)]

    def _get_block_lines(self, block_index: int) -> list[str]:
        if block_index not in self._split_blocks:
            block = self._text[self._block_offsets[block_index] : self._block_offsets[block_index + 1]]
            self._split_blocks[block_index] = split_lines(block)
        return self._split_blocks[block_index]

    def _locate_line(self, line_index: int) -> tuple[int, int]:
        """Return the index of the block that contains the line `line_index`, and the line's index in that block."""
        block_index = bisect_right(self._block_line_indexes, line_index) - 1
        return block_index, line_index - self._block_line_indexes[block_index]

    def _compute_offset(self, line_index: int) -> int:
        """Return the character offset at which the line `line_index` starts, or the text's length for `len(self)`."""
        block_index, index_in_block = self._locate_line(line_index)
        preceding_lines = self._get_block_lines(block_index)[:index_in_block] if index_in_block else []
        return self._block_offsets[block_index] + sum(map(len, preceding_lines))

    def __len__(self) -> int:
        return self._block_line_indexes[-1]

    def __iter__(self) -> Iterator[str]:
        return chain.from_iterable(map(self._get_block_lines, range(len(self._block_offsets) - 1)))

    @overload
    def __getitem__(self, index: int) -> str: ...

    @overload
    def __getitem__(self, index: slice) -> list[str]: ...

    def __getitem__(self, index: int | slice) -> str | list[str]:
        selection = range(len(self))[index]
        if isinstance(selection, range):
            return [self[line_index] for line_index in selection]
        block_index, index_in_block = self._locate_line(selection)
        return self._get_block_lines(block_index)[index_in_block]
