"""Resolves the anchors of a patch. An anchor is the text of an `@@` line, which names a line above the hunk."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import pairwise

from agent_ls.edits.errors import EditError
from agent_ls.edits.match import MAX_LOOSE_MATCHES, LineMatcher
from agent_ls.edits.match_errors import NoMatchError, build_ambiguity_error
from agent_ls.edits.text import get_indentation
from agent_ls.edits.typography import normalize_typography
from agent_ls.edits.undecodable import mask_undecodable_bytes

_MAX_PARTIAL_ANCHORS = 200


class AnchorResolver:
    """Finds and caches the lines that anchors name in one text, and the ends of the blocks that those lines open."""

    def __init__(self, matcher: LineMatcher) -> None:
        self._matcher = matcher
        self._indexes_by_anchor: dict[str, list[int]] = {}
        self._block_ends: dict[int, int] = {}
        self._partial_anchor_count = 0

    def resolve_anchors(self, anchors: Sequence[str], cursor: int) -> list[int]:
        """Return the candidate line indexes of the last of `anchors`, which are ordered from outermost to innermost.

        Hunks are usually in file order, so the outermost anchor must be at or after the line index `cursor`, or open
        the block that contains it; if there is no such line, the whole file is used. Each further anchor resolves to
        its first occurrence after the previous one. Raises `EditError` if there are no or too many candidates.
        """
        occurrences = self._find_anchor_lines(anchors[0])
        first = bisect_left(occurrences, cursor)
        if first and self.find_block_end(occurrences[first - 1]) >= cursor:
            first -= 1
        candidates = occurrences[first : first + MAX_LOOSE_MATCHES + 1] or occurrences[: MAX_LOOSE_MATCHES + 1]
        if len(candidates) > MAX_LOOSE_MATCHES:
            raise build_ambiguity_error(candidates, "After `@@`, name a line that occurs once.")
        for outer, inner in pairwise(anchors):
            occurrences = self._find_anchor_lines(inner)
            successors = (bisect_right(occurrences, candidate) for candidate in candidates)
            candidates = sorted({occurrences[index] for index in successors if index < len(occurrences)})
            if not candidates:
                raise NoMatchError(f"The `@@` line {inner[:200]!r} does not come after {outer[:200]!r} in the file.")
        return candidates

    def find_block_end(self, anchor_index: int) -> int:
        """Return the index after the function, class or section that opens at `anchor_index`, else `anchor_index`."""
        if anchor_index not in self._block_ends:
            self._block_ends[anchor_index] = _scan_block(self._matcher.lines, anchor_index)
        return self._block_ends[anchor_index]

    def _find_anchor_lines(self, anchor: str) -> list[int]:
        """Return the indexes of the lines that equal `anchor`, else that contain it. Raises `NoMatchError` if none."""
        if anchor not in self._indexes_by_anchor:
            self._indexes_by_anchor[anchor] = self._matcher.find_equivalent_lines(anchor) or self._find_partial_matches(
                anchor
            )
        if not self._indexes_by_anchor[anchor]:
            raise NoMatchError(f"The `@@` line {anchor[:200]!r}: {self._matcher.build_no_match_error([anchor])}")
        return self._indexes_by_anchor[anchor]

    def _find_partial_matches(self, anchor: str) -> list[int]:
        """Return the indexes of the lines that contain `anchor` as whole words, as `def run():` contains `def run`.

        Each call scans the whole file, so it raises `EditError` after `_MAX_PARTIAL_ANCHORS` calls.
        """
        self._partial_anchor_count += 1
        if self._partial_anchor_count > _MAX_PARTIAL_ANCHORS:
            raise EditError(f"Over {_MAX_PARTIAL_ANCHORS} `@@` lines are only part of a line. Give the whole lines.")
        pattern = re.compile(rf"(?<!\w){re.escape(normalize_typography(anchor))}(?!\w)")
        return [
            index
            for index in dict.fromkeys(self._matcher.find_lines_containing(anchor))
            if pattern.search(normalize_typography(mask_undecodable_bytes(self._matcher.lines[index])))
        ]


def _scan_block(lines: Sequence[str], anchor_index: int) -> int:
    """Compute `find_block_end` from indentation or section headers. A closing bracket or `end` is part of the block."""
    opening_line = lines[anchor_index]
    following_indexes = range(anchor_index + 1, len(lines))
    if opening_line.startswith(("[", "#")):  # A section of an INI, TOML or Markdown file.
        return next((index for index in following_indexes if lines[index].startswith(opening_line[0])), len(lines))
    depth = len(get_indentation(opening_line))
    max_end = anchor_index  # The block is empty until a more deeply indented line is found.
    for index in following_indexes:
        content = lines[index].strip()
        if len(get_indentation(lines[index])) > depth and content:
            max_end = len(lines)
        elif content and not content.startswith(("{", ")")):
            is_closing_line = content.startswith(("}", "]", "</")) or content == "end"
            return min(max_end, index + 1 if is_closing_line else index)
    return max_end
