"""Formats file changes as one patch for `git apply`, including modes, symlinks and binary files, without secrets."""

import base64
import hashlib
import stat
import zlib
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate

from agent_ls.edits import diff
from agent_ls.edits.quoting import quote_path
from agent_ls.edits.text import split_lines
from agent_ls.workspace.disk import FileContent

type _Redactor = Callable[[str], str]

_BINARY_LINE_BYTES = 52
_MAX_INSERT_BYTES = 127
_MAX_COPY_BYTES = 0xFFFF
_COPY_OPCODE = b"\xbf"
"""The delta instruction that is followed by a 4-byte offset and a 2-byte size."""


def format_git_patch(changes: Iterable[tuple[str, FileContent | None, FileContent | None]], redact: _Redactor) -> bytes:
    """Return a patch for `changes`, each a tuple (path, before, after). A content of None means a missing file."""
    sections = []
    for path, before, after in changes:
        if before and after and before.is_file != after.is_file:  # Git needs a deletion and a creation for this.
            sections.append(_format_file_section(path, before, None, redact))
            sections.append(_format_file_section(path, None, after, redact))
        else:
            sections.append(_format_file_section(path, before, after, redact))
    return _encode_text("".join(sections))


def _format_file_section(path: str, before: FileContent | None, after: FileContent | None, redact: _Redactor) -> str:
    """Return the part of the patch for one file, or "" if neither its data nor its git mode changed."""
    old_text = _decode_content(before)
    new_text = _decode_content(after)
    mode_lines = _format_mode_lines(before, after)
    header = f"diff --git {quote_path(f'a/{path}')} {quote_path(f'b/{path}')}\n{mode_lines}"
    if old_text == new_text:
        return header if mode_lines else ""
    if "\0" not in old_text and "\0" not in new_text:
        unified_diff = diff.format_unified_diff(path if before else None, path if after else None, old_text, new_text)
        body = unified_diff[unified_diff.index("\n--- ") + 1 :]
        if redact(body) == body or redact(old_text) == old_text:
            return header + redact(body)
    # A text patch must quote old lines exactly, including their secrets. A binary delta refers to them by offset.
    delta, new_data = _build_delta(old_text, new_text, redact)
    old_blob_id = _compute_blob_id(before.data if before else None)
    new_blob_id = _compute_blob_id(new_data if after else None)
    # Git rejects a delta whose result is empty.
    hunk = _format_binary_hunk("delta", delta) if new_data else _format_binary_hunk("literal", b"")
    return f"{header}index {old_blob_id}..{new_blob_id}\nGIT binary patch\n{hunk}"


def _format_mode_lines(before: FileContent | None, after: FileContent | None) -> str:
    old_mode = before and _get_git_mode(before)
    new_mode = after and _get_git_mode(after)
    if old_mode and new_mode:
        return f"old mode {old_mode}\nnew mode {new_mode}\n" if old_mode != new_mode else ""
    return f"new file mode {new_mode}\n" if new_mode else f"deleted file mode {old_mode}\n"


def _get_git_mode(content: FileContent) -> str:
    if not content.is_file:
        return "120000"
    return "100755" if content.mode & stat.S_IXUSR else "100644"


def _build_delta(old_text: str, new_text: str, redact: _Redactor) -> tuple[bytes, bytes]:
    """Return a git delta that copies the unchanged lines and inserts the others redacted, and the data it produces."""
    old_lines = split_lines(old_text)
    new_lines = split_lines(new_text)
    old_data = _encode_text(old_text)
    line_offsets = [0, *accumulate(len(_encode_text(line)) for line in old_lines)]
    instructions = bytearray()
    new_data = bytearray()
    old_line_index = 0
    end_of_file_hunk = diff.Hunk(len(old_lines), len(old_lines), 0, 0)
    for hunk in (*diff.compute_hunks(old_lines, new_lines), end_of_file_hunk):
        copy_start = line_offsets[old_line_index]
        copy_end = line_offsets[hunk.old_start]
        for offset in range(copy_start, copy_end, _MAX_COPY_BYTES):
            size = min(_MAX_COPY_BYTES, copy_end - offset)
            instructions += _COPY_OPCODE + offset.to_bytes(4, "little") + size.to_bytes(2, "little")
        inserted_data = _encode_text(redact("".join(new_lines[hunk.new_start : hunk.new_end])))
        for chunk in _split_into_chunks(inserted_data, _MAX_INSERT_BYTES):
            instructions += bytes([len(chunk)]) + chunk
        new_data += old_data[copy_start:copy_end] + inserted_data
        old_line_index = hunk.old_end
    return _encode_varint(len(old_data)) + _encode_varint(len(new_data)) + instructions, bytes(new_data)


def _encode_varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _encode_varint(number >> 7)


def _format_binary_hunk(kind: str, data: bytes) -> str:
    """Return `data` deflated and in base 85. Each line starts with its byte count: A-Z for 1-26, a-z for 27-52."""
    lines = (
        chr(len(chunk) + (64 if len(chunk) <= 26 else 70)) + base64.b85encode(chunk, pad=True).decode() + "\n"
        for chunk in _split_into_chunks(zlib.compress(data, 1), _BINARY_LINE_BYTES)
    )
    return f"{kind} {len(data)}\n{''.join(lines)}\n"


def _split_into_chunks(data: bytes, chunk_size: int) -> Iterator[bytes]:
    return (data[start : start + chunk_size] for start in range(0, len(data), chunk_size))


def _compute_blob_id(data: bytes | None) -> str:
    """Return git's object id for `data`, or the null id if it is None."""
    if data is None:
        return "0" * 40
    return hashlib.sha1(b"blob %d\0" % len(data) + data, usedforsecurity=False).hexdigest()


def _decode_content(content: FileContent | None) -> str:
    return content.data.decode("utf-8", "surrogateescape") if content else ""


def _encode_text(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")
