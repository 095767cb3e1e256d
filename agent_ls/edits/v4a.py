"""Parses the V4A patch format: `*** Begin Patch`, a section for each file, and `*** End Patch`."""

import re
from collections.abc import Iterator

from agent_ls.edits.errors import EditError
from agent_ls.edits.file_patch import FilePatch, PatchKind, mark_empty_lines_as_added
from agent_ls.edits.hunk import HunkHeader, PatchHunk, parse_hunk, parse_hunk_header

_BEGIN_PATCH = "*** Begin Patch"
_END_PATCH = "*** End Patch"
_END_OF_FILE = "*** End of File"
_MOVE_TO = "*** Move to:"
_KINDS_BY_LABEL: dict[str, PatchKind] = {
    "*** Add File": "add",
    "*** Update File": "update",
    "*** Delete File": "delete",
}


def is_v4a_start(line: str) -> bool:
    """Return whether `line` is `*** Begin Patch` or a V4A file header."""
    return _is_marker(line, _BEGIN_PATCH) or _parse_file_header(line) is not None


def parse_v4a_patch(lines: list[str]) -> list[FilePatch]:
    """Parse the patch that starts at the first of `lines`. Raises `EditError` if it is malformed or truncated."""
    return [_parse_section(kind, path, body) for kind, path, body in _split_sections(lines)]


def _is_marker(line: str, marker: str) -> bool:
    """Return whether `line` is `marker`, ignoring surrounding whitespace and a trailing ` ***`."""
    return marker in line and line.strip().removesuffix(" ***") == marker


def _parse_file_header(line: str) -> tuple[PatchKind, str] | None:
    """Return the kind and the path if `line` is a header such as `*** Add File: PATH`, else None."""
    label, colon, path = line.strip().partition(":")
    return (_KINDS_BY_LABEL[label], path.strip()) if colon and label in _KINDS_BY_LABEL else None


def _split_sections(lines: list[str]) -> list[tuple[PatchKind, str, list[str]]]:
    """Return the kind, path and body lines of each file section. Raises `EditError` if the patch is not terminated."""
    last_end_index = max((index for index, line in enumerate(lines) if _is_marker(line, _END_PATCH)), default=-1)
    sections: list[tuple[PatchKind, str, list[str]]] = []
    body: list[str] | None = None
    is_in_patch = False
    for index, line in enumerate(lines):
        if "***" not in line and body is not None:
            body.append(line)
            continue
        # In an update, a marker with a leading space may be a context line, because a file can contain patches.
        may_be_context = bool(body) and sections[-1][0] == "update" and line.startswith(" ")
        header = _parse_file_header(line)
        if _is_marker(line, _END_PATCH) and (index == last_end_index or not may_be_context):
            body = None
            is_in_patch = False
        elif header and (
            not may_be_context or line.startswith("  ") or _is_section_body_start(header[0], lines, index + 1)
        ):
            body = []
            is_in_patch = True
            sections.append((*header, body))
        elif body is not None:
            body.append(line)
        elif _is_marker(line, _BEGIN_PATCH):
            is_in_patch = True
        elif line.startswith(("@@", "*** ", "diff --git ")) or (is_in_patch and line.strip()):
            raise _build_unexpected_line_error(line)
    if is_in_patch:
        raise EditError(f"The patch has no `{_END_PATCH}` line, so it may have been cut off. Send all of it.")
    return sections


def _is_section_body_start(kind: PatchKind, lines: list[str], index: int) -> bool:
    """Return whether `lines[index]` exists and is what usually follows the header of a section of `kind`."""
    prefixes = {"add": ("+",), "update": ("@@", _MOVE_TO), "delete": ("*** ",)}[kind]
    return index < len(lines) and lines[index].startswith(prefixes)


def _parse_section(kind: PatchKind, path: str, body: list[str]) -> FilePatch:
    """Parse `body`, the lines after a file header: an optional `*** Move to:` line and the hunks."""
    move_to = None
    if kind == "update":
        body = body[next((index for index, line in enumerate(body) if line.strip("\r")), len(body)) :]
        if body and body[0].strip().startswith(_MOVE_TO):
            move_to = body[0].strip().removeprefix(_MOVE_TO).strip()
            body = body[1:]
    if re.match(r"--- .*\n\+\+\+ .*\n@@", "\n".join(body[:3])):
        body = body[2:]  # A redundant unified diff header.
    if kind == "add":
        body = [line for line in body if not _is_marker(line, _END_OF_FILE) or line.startswith("+")]
        body = mark_empty_lines_as_added(body)
    return FilePatch(kind, path, list(_parse_hunks(body, keep_endings=kind == "add")), move_to).validate()


def _parse_hunks(lines: list[str], *, keep_endings: bool) -> Iterator[PatchHunk]:
    """Yield the hunks in `lines`. Consecutive `@@` lines belong to one hunk. `keep_endings` is as in `parse_hunk`."""
    headers: list[HunkHeader] = []
    body: list[str] = []
    for line in lines:
        is_end_of_file = _is_marker(line, _END_OF_FILE)
        if is_end_of_file or line.startswith("@@"):
            if any(body):
                yield parse_hunk(headers, body, is_at_end=is_end_of_file, keep_endings=keep_endings)
                headers = []
            body = []
            if not is_end_of_file:
                headers.append(parse_hunk_header(line))
        elif line.startswith("*** "):
            raise _build_unexpected_line_error(line)
        else:
            body.append(line)
    if any(body) or any(header.text for header in headers):
        yield parse_hunk(headers, body, keep_endings=keep_endings)


def _build_unexpected_line_error(line: str) -> EditError:
    return EditError(
        f"The line {line.strip()[:200]!r} does not belong there. Between `{_BEGIN_PATCH}` and `{_END_PATCH}`, each "
        "file starts with `*** Add File: PATH`, `*** Update File: PATH` or `*** Delete File: PATH`."
    )
