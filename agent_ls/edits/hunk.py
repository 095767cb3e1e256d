"""Parses the hunks of a patch, whose syntax is the same in V4A and in a unified diff."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from agent_ls.edits.errors import EditError
from agent_ls.edits.line_edits import LineReplacement, PassageChange
from agent_ls.edits.text import BOM

_NUMBERED_HEADER = r"@@+ *-(\d{1,15})(?:,(\d{1,15}))? +\+\d{1,15}(?:,(\d{1,15}))? *(?:@@+(.*))?"


class HunkHeader(NamedTuple):
    """A parsed `@@` line."""

    text: str = ""
    """The anchor, or the section heading that follows the numbers."""
    line_number: int | None = None
    """The 1-based first line of the old range. For an empty range, it is the line before the insertion."""
    line_counts: tuple[int, int] | None = None
    """The declared numbers of old and new lines. They are hints only: the body determines the change."""


class PatchHunk(NamedTuple):
    """One hunk of a patch: its change, and the information that locates it in the file."""

    change: PassageChange
    anchors: tuple[str, ...]
    """The texts of the `@@` lines without numbers, outermost first."""
    header: HunkHeader
    """The first `@@` line with numbers, or an empty header."""
    is_at_end: bool
    """Whether the hunk must match at the end of the file."""
    has_final_newline: bool | None
    """True if the hunk adds the file's final newline, False if it removes it, and None otherwise."""
    line_endings: tuple[list[str], list[str]] | None
    """The endings of the old lines and of the added lines, if the patch's endings are significant."""


def parse_hunk_header(line: str) -> HunkHeader:
    """Parse an `@@` line, which has either line ranges and an optional heading, or an anchor, or neither."""
    line = line.strip()
    if match := re.fullmatch(_NUMBERED_HEADER, line):
        line_number, old_count, new_count, heading = match.groups()
        return HunkHeader((heading or "").strip(), int(line_number), (int(old_count or 1), int(new_count or 1)))
    text = line[2:].removesuffix("@@").strip()
    # Models write placeholders for the ranges, such as `@@ ... @@` and `@@ -X,Y +X,Y @@`.
    if not text.strip(" .,+-@\u2026") or (line.endswith("@@") and re.fullmatch(r"-\S+(?: \+\S+)?", text)):
        return HunkHeader()
    return HunkHeader(text)


def count_hunk_lines(body: Sequence[str]) -> tuple[int, int]:
    """Return the numbers of old and of new lines that the hunk `body` contains."""
    prefixes = [line[:1] for line in body if not _is_no_newline_marker(line)]
    return len(prefixes) - prefixes.count("+"), len(prefixes) - prefixes.count("-")


def parse_hunk(
    headers: Sequence[HunkHeader], body: list[str], *, is_at_end: bool = False, keep_endings: bool = False
) -> PatchHunk:
    """Parse the lines `body`, which follow the `@@` lines `headers`. Raises `EditError` if the hunk is empty.

    With `keep_endings`, the line endings in `body` are those of the file, not an artifact of the patch's transport.
    """
    numbered_header = next((header for header in headers if header.line_number is not None), HunkHeader())
    anchors = tuple(header.text for header in headers if header.line_number is None and header.text)
    if count_hunk_lines(body) != numbered_header.line_counts:
        while body and not body[-1].strip("\r"):
            body = body[:-1]  # An empty line that separates hunks.

    old_lines: list[str] = []
    replacements: list[LineReplacement] = []
    old_endings: list[str] = []
    added_endings: list[str] = []
    unterminated_prefixes = set()
    for line, next_line in zip(body, [*body[1:], ""], strict=False):
        if _is_no_newline_marker(line):
            continue
        ending = "\r\n" if line.endswith("\r") else "\n"
        prefix = line[:1]
        if _is_no_newline_marker(next_line):
            unterminated_prefixes.add(prefix if prefix in ("+", "-") else " ")
            ending = ""
        elif prefix == "+":
            unterminated_prefixes.discard("+")
        text = line.removesuffix("\r") if ending else line
        if prefix in ("+", "-") and not (replacements and replacements[-1].end == len(old_lines)):
            replacements.append(LineReplacement(len(old_lines), len(old_lines), []))
        if prefix == "+":
            replacements[-1].lines.append(text[1:])
            added_endings.append(ending)
        else:
            # A line without a prefix is read as context that lacks its space. If that is wrong, the hunk cannot match.
            old_lines.append(text[1:] if prefix in (" ", "-") else text)
            old_endings.append(ending)
            if prefix == "-":
                replacements[-1] = replacements[-1]._replace(end=len(old_lines))
    if old_lines and old_lines[0].startswith(BOM):
        # The output of diff has the BOM in the first line, whereas a decoded text has none.
        old_lines[0] = old_lines[0].removeprefix(BOM)
        if replacements and replacements[0].lines:
            replacements[0].lines[0] = replacements[0].lines[0].removeprefix(BOM)
    if not old_lines and not replacements:
        raise EditError("The patch has an @@ line with no hunk after it.")

    has_final_newline = None
    if unterminated_prefixes == {"-"}:
        has_final_newline = True
    elif unterminated_prefixes == {"+"}:
        has_final_newline = False
    return PatchHunk(
        change=PassageChange(old_lines, replacements),
        anchors=anchors,
        header=numbered_header,
        is_at_end=is_at_end or bool(unterminated_prefixes),
        has_final_newline=has_final_newline,
        line_endings=(old_endings, added_endings) if keep_endings else None,
    )


def _is_no_newline_marker(line: str) -> bool:
    """Return whether `line` is the "No newline at end of file" marker, whose wording depends on diff's locale."""
    return line.startswith("\\ ")
