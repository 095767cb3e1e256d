r"""Tracks how much of a file's current text the model has read.

Each `ToolResult` stores its entries in the field `seen`. An entry maps a key to the fingerprint of the file's text.
The key is `NAME` for a complete read, and `NAME\0FIRST_LINE LAST_LINE LINE_COUNT` for a range of lines.
"""

import zlib
from collections.abc import Mapping
from typing import Literal

type ReadStatus = Literal["complete", "partial", "outdated", "unread"]


def _compute_fingerprint(text: str) -> str:
    """Return a checksum of `text` without CRs and the final newline, so that a buffer matches its saved file."""
    data = text.encode(errors="surrogatepass")
    if b"\r" in data:
        data = data.translate(None, b"\r")
    data = data.removesuffix(b"\n")
    return f"{len(data):x}-{zlib.crc32(data):x}"


def build_full_read_entry(name: str, text: str) -> dict[str, str]:
    """Return the entry which records that the model knows all of `text`, the content of the file `name`."""
    return {name: _compute_fingerprint(text)}


def build_range_read_entry(name: str, text: str, first_line: int, last_line: int, line_count: int) -> dict[str, str]:
    """Return the entry which records that the model has read lines `first_line` to `last_line` (1-based, inclusive)."""
    if first_line == 1 and last_line == line_count:
        return build_full_read_entry(name, text)
    return {f"{name}\0{first_line} {last_line} {line_count}": _compute_fingerprint(text)}


def get_read_status(entries: Mapping[str, str], name: str, text: str) -> ReadStatus:
    """Return how much of `text`, the current content of the file `name`, the read `entries` cover.

    The status is `outdated` if the model has read only other versions of the file.
    """
    file_entries = {key: fingerprint for key, fingerprint in entries.items() if key.partition("\0")[0] == name}
    if not file_entries:
        return "unread"
    current_fingerprint = _compute_fingerprint(text)
    if file_entries.pop(name, None) == current_fingerprint:
        return "complete"
    line_ranges = sorted(
        [int(number) for number in key.partition("\0")[2].split()]
        for key, fingerprint in file_entries.items()
        if fingerprint == current_fingerprint
    )
    last_covered_line = 0
    for first_line, last_line, line_count in line_ranges:
        if first_line <= last_covered_line + 1:
            last_covered_line = max(last_covered_line, last_line)
        if last_covered_line == line_count:
            return "complete"
    return "partial" if line_ranges else "outdated"
