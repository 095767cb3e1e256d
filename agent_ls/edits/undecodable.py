"""Preserves bytes that are invalid in UTF-8. The model receives each one masked as U+FFFD, and sends that back."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import cycle

from agent_ls.edits.errors import EditError
from agent_ls.edits.text import split_without_endings
from agent_ls.text import to_valid_unicode

REPLACEMENT_CHARACTER = "\ufffd"
_UNDECODABLE_OR_MASK = "[\udc80-\udcff\ufffd]"
_VALID_NON_ASCII = "[^\0-\x7f\ud800-\udfff]"
_WORD = "[\\w\udc80-\udcff\ufffd]+"

type _MaskIndex = dict[str, set[str]]
"""The original strings, by their masked form."""


def has_undecodable_bytes(text: str) -> bool:
    """Return whether `text` has a lone surrogate, which is how a decoded text represents an undecodable byte."""
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError:
            return True
    return False


def mask_undecodable_bytes(text: str) -> str:
    """Return `text` as the model receives it, with U+FFFD for each undecodable byte. Offsets are preserved."""
    return to_valid_unicode(text) if has_undecodable_bytes(text) else text


def reject_mixed_encodings(old_text: str, new_text: str) -> None:
    """Raise `EditError` if `new_text`, which has undecodable bytes, adds the file's first non-ASCII UTF-8 character.

    No single encoding would decode such a file correctly.
    """
    if not re.search(_VALID_NON_ASCII, old_text) and (match := re.search(_VALID_NON_ASCII, new_text)):
        raise EditError(
            f"The file is not UTF-8, so {match[0]!r} cannot be written in it. Use ASCII or an escape sequence, "
            "or ask the user about converting the file."
        )


class UndecodableByteRestorer:
    """Replaces each U+FFFD in new lines by the undecodable byte of the file `text` that it masks."""

    def __init__(self, text: str) -> None:
        self._text = text

    def restore_bytes(self, added_lines: list[str], removed_lines: list[str]) -> list[str]:
        """Return `added_lines`, which replace `removed_lines`, unmasked. Raises `EditError` if a byte is ambiguous."""
        if not any(REPLACEMENT_CHARACTER in line for line in added_lines) or not self._has_undecodable_bytes:
            return added_lines
        removed_lines_by_mask = _build_mask_index(removed_lines)
        removed_words_by_mask = _build_mask_index(re.findall(_WORD, "\n".join(removed_lines)))
        restored_lines = []
        for line, fallback in zip(added_lines, _restore_by_position(added_lines, removed_lines), strict=True):
            if REPLACEMENT_CHARACTER in line:
                original = _get_unique_original(removed_lines_by_mask, line)
                line = original or self._restore_by_word(line, fallback, removed_words_by_mask)
            restored_lines.append(line)
        return restored_lines

    def _restore_by_word(self, line: str, fallback_line: str | None, removed_words_by_mask: _MaskIndex) -> str:
        """Unmask each word of `line` from the removed words, else the file's lines or words, else `fallback_line`."""
        original_line = _get_unique_original(self._file_lines_by_mask, line)

        def restore_word(match: re.Match[str]) -> str:
            word = match[0]
            if REPLACEMENT_CHARACTER not in word:
                return word
            span = slice(*match.span())
            if original_word := (
                _get_unique_original(removed_words_by_mask, word)
                or (original_line or "")[span]
                or _get_unique_original(self._file_words_by_mask, word)
                or (fallback_line or "")[span]
            ):
                return original_word
            raise EditError(
                f"The new text has U+FFFD in {mask_undecodable_bytes(word)[:80]!r}. It stands for bytes that are not "
                "UTF-8, and it is not clear which. Leave that part of the file out of the edit."
            )

        return re.sub(_WORD, restore_word, line)

    @cached_property
    def _has_undecodable_bytes(self) -> bool:
        return has_undecodable_bytes(self._text)

    @cached_property
    def _file_lines_by_mask(self) -> _MaskIndex:
        return _build_mask_index(split_without_endings(self._text))

    @cached_property
    def _file_words_by_mask(self) -> _MaskIndex:
        return _build_mask_index(re.findall(_WORD, "\n".join(set().union(*self._file_lines_by_mask.values()))))


def _restore_by_position(added_lines: list[str], removed_lines: list[str]) -> Sequence[str | None]:
    """Return `added_lines` with their masks replaced, in order, by the undecodable bytes of `removed_lines`.

    Returns None for every line, unless there are as many bytes as masks or all the bytes are equal.
    """
    added_text = "\n".join(added_lines)
    removed_bytes = re.findall(_UNDECODABLE_OR_MASK, "\n".join(removed_lines))
    mask_count = len(re.findall(_UNDECODABLE_OR_MASK, added_text))
    if len(removed_bytes) != mask_count and len(set(removed_bytes)) != 1:
        return [None] * len(added_lines)
    byte_cycle = cycle(removed_bytes)
    return re.sub(_UNDECODABLE_OR_MASK, lambda _: next(byte_cycle), added_text).split("\n")


def _build_mask_index(originals: Iterable[str]) -> _MaskIndex:
    """Group those of `originals` whose masked form contains U+FFFD by that form."""
    index = defaultdict(set)
    for original in set(originals):
        if not original.isascii() and REPLACEMENT_CHARACTER in (masked := mask_undecodable_bytes(original)):
            index[masked].add(original)
    return index


def _get_unique_original(index: _MaskIndex, text: str) -> str | None:
    """Return the string in `index` that has the same masked form as `text`, or None unless there is exactly one."""
    originals = index.get(mask_undecodable_bytes(text), ())
    return next(iter(originals)) if len(originals) == 1 else None
