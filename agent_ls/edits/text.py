"""Lossless decoding of files, and line operations for which only LF and CRLF end a line."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from agent_ls.edits.errors import EditError

BOM = "\ufeff"


class BinaryFileError(EditError):
    """A file cannot be decoded as text."""

    def __init__(self) -> None:
        super().__init__("This is a binary file, not text.")


class _Codec(NamedTuple):
    bom: bytes
    name: str
    error_handler: str


_CODECS = {
    "utf-8-sig": _Codec(b"\xef\xbb\xbf", "utf-8", "surrogateescape"),
    "utf-16-le": _Codec(b"\xff\xfe", "utf-16-le", "strict"),
    "utf-16-be": _Codec(b"\xfe\xff", "utf-16-be", "strict"),
    "utf-8": _Codec(b"", "utf-8", "surrogateescape"),
}


class DecodedText(NamedTuple):
    """A file's text without its BOM. Each *undecodable* byte, one that is invalid in UTF-8, is a lone surrogate."""

    text: str
    encoding: str

    def encode(self, text: str) -> bytes:
        """Return `text` in this file's encoding, with its BOM. Raises `EditError` if a surrogate cannot be encoded."""
        codec = _CODECS[self.encoding]
        if codec.bom and not self.text.startswith(BOM):
            text = text.removeprefix(BOM)
        try:
            return codec.bom + text.encode(codec.name, codec.error_handler)
        except UnicodeEncodeError as error:
            code_point = ord(text[error.start])
            raise EditError(
                f"The text holds U+{code_point:04X}, half of a surrogate pair. Send whole characters."
            ) from None


def decode_text(data: bytes) -> DecodedText:
    """Decode `data` according to its BOM, else as UTF-8. Raises `BinaryFileError` for a NUL or invalid UTF-16."""
    encoding, codec = next((encoding, codec) for encoding, codec in _CODECS.items() if data.startswith(codec.bom))
    try:
        text = str(memoryview(data)[len(codec.bom) :], codec.name, codec.error_handler)
    except UnicodeDecodeError:
        raise BinaryFileError from None
    if "\0" in text:
        raise BinaryFileError
    return DecodedText(text, encoding)


def split_lines(text: str) -> list[str]:
    """Return the lines of `text`, with their endings."""
    lines = text.splitlines(keepends=True)
    if len(lines) == text.count("\n") + int(lacks_final_newline(text)):
        return lines
    # `splitlines` also split at a lone CR, a form feed or a similar character.
    *terminated_lines, last_line = text.split("\n")
    return [line + "\n" for line in terminated_lines] + ([last_line] if last_line else [])


def split_without_endings(text: str) -> list[str]:
    """Return the lines of `text`, without their endings."""
    lines = to_lf(text).split("\n")
    if not lines[-1]:
        lines.pop()
    return lines


def detect_line_ending(text: str) -> str:
    """Return the most frequent line ending in `text`: on a tie the first line's, and LF if there is none."""
    if "\r" not in text:
        return "\n"
    crlf_count = text.count("\r\n")
    lf_count = text.count("\n") - crlf_count
    if crlf_count == lf_count:
        return get_line_ending(text[: text.find("\n") + 1]) or "\n"
    return "\r\n" if crlf_count > lf_count else "\n"


def detect_uniform_line_ending(text: str) -> str | None:
    """Return the only line ending in `text`: LF if there is none, and None if LF and CRLF are mixed."""
    crlf_count = text.count("\r\n") if "\r" in text else 0
    if not crlf_count:
        return "\n"
    return "\r\n" if crlf_count == text.count("\n") else None


def to_lf(text: str) -> str:
    """Return `text` with each CRLF replaced by LF. A lone CR is kept."""
    return text.replace("\r\n", "\n") if "\r" in text else text


def get_line_ending(line: str) -> str:
    """Return the LF or CRLF at the end of `line`, or "" if it has none."""
    if line.endswith("\n"):
        return "\r\n" if line.endswith("\r\n") else "\n"
    return ""


def strip_line_ending(line: str) -> str:
    """Return `line` without one final LF or CRLF."""
    return line.removesuffix(get_line_ending(line))


def ensure_line_ending(line: str, ending: str) -> str:
    """Return `line`, with `ending` appended if it has no ending.

    After a final CR, CRLF is appended instead: that CR is content, and an LF would make it part of the ending.
    """
    if line.endswith("\n"):
        return line
    return line + ("\r\n" if line.endswith("\r") else ending)


def lacks_final_newline(text: str) -> bool:
    """Return whether the last line of `text` has no ending. False for an empty text."""
    return bool(text) and not text.endswith("\n")


def get_indentation(line: str) -> str:
    """Return the leading spaces and tabs of `line`."""
    return line[: len(line) - len(line.lstrip(" \t"))]


def find_occurrences(text: str, substring: str, start: int = 0, stop: int | None = None) -> Iterator[int]:
    """Yield the offset in `text` of each occurrence of `substring` within `start:stop`, overlapping ones included."""
    while (start := text.find(substring, start, stop)) >= 0:
        yield start
        start += 1


def to_line_indexes(text: str, offsets: Iterable[int]) -> Iterator[int]:
    """Yield the 0-based index of the line of `text` that contains each of the ascending character `offsets`."""
    line_index = 0
    previous_offset = 0
    for offset in offsets:
        line_index += text.count("\n", previous_offset, offset)
        previous_offset = offset
        yield line_index
