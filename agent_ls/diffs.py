"""Reads the diffs that `format_change_diff` generates. A model's patch needs the tolerant parser in `edits.patch`."""

import re
from typing import TYPE_CHECKING, Literal, NamedTuple

from agent_ls.edits.quoting import unquote_path
from agent_ls.errors import AgentError

if TYPE_CHECKING:
    from unidiff.patch import Hunk

TRUNCATION_NOTE = "\\ The rest of this diff is left out."
_GIT_HEADER_PREFIX = "diff --git "

type ChangeKind = Literal["added", "deleted", "modified", "non_text"]

_KINDS_BY_HEADER: dict[tuple[str, ...], ChangeKind] = {
    (): "modified",
    ("new file mode 100644",): "added",
    ("deleted file mode 100644",): "deleted",
}


class FileDiff(NamedTuple):
    """The part of a diff that describes one file."""

    kind: ChangeKind
    """`non_text` is a change that hunks cannot express: a binary file or a mode change."""
    header_name: str
    """The name as the header has it, such as `b/x.py`. It may be quoted, and is empty for a binary file."""
    header_lines: tuple[str, ...]
    """The header without the `diff --git`, `---` and `+++` lines."""
    hunks: list[Hunk] | None
    """None if there are no `---` and `+++` lines, as for an empty file."""

    @property
    def path(self) -> str:
        return unquote_path(self.header_name)[2:]

    def apply_hunks(self, old_text: str) -> str:
        """Return the file's new text. Raises `AgentError` unless every hunk matches `old_text` at its line number."""
        old_lines = re.findall(r"[^\n]*\n|[^\n]+", old_text)
        new_lines: list[str] = []
        end = 0
        for hunk in self.hunks or ():
            removed_lines = _get_hunk_side(hunk, "-")
            start = hunk.source_start - 1 if removed_lines else hunk.source_start
            new_lines += old_lines[end:start] + _get_hunk_side(hunk, "+")
            end = start + len(removed_lines)
            if old_lines[start:end] != removed_lines:
                raise AgentError(f"The diff of {self.path} does not match the file at line {start + 1}.")
        return "".join(new_lines + old_lines[end:])


def truncate_diff(diff: str, max_characters: int) -> str:
    """Return `diff`, or if it is longer than `max_characters`, the lines that fit followed by `TRUNCATION_NOTE`."""
    if len(diff) <= max_characters:
        return diff
    return diff[: diff.rfind("\n", 0, max_characters) + 1] + TRUNCATION_NOTE + "\n"


def is_truncated(diff: str) -> bool:
    return diff.endswith(f"\n{TRUNCATION_NOTE}\n")


def count_changed_lines(diff: str) -> tuple[int, int]:
    """Return the numbers of added and removed lines in `diff`."""
    hunks = [hunk for file in parse_diff(diff, counts_only=True) for hunk in file.hunks or ()]
    return sum(hunk.added for hunk in hunks), sum(hunk.removed for hunk in hunks)


def parse_diff(diff: str, *, counts_only: bool = False) -> list[FileDiff]:
    """Return the files in `diff`, which may be truncated. With `counts_only`, which is faster, hunks have no lines."""
    truncated = is_truncated(diff)
    if truncated:
        diff = diff.removesuffix(f"{TRUNCATION_NOTE}\n")
    # unidiff drops our "Binary file" lines, and rejects a `diff --git` line if the name contains " b/". So it is
    # given one file at a time, from the `---` line on. No line of a hunk can match here: each starts with a sign.
    sections = re.split(r"\n(?=diff --git |Binary file )", diff.removesuffix("\n")) if diff else []
    if truncated:
        sections[-1] = _recount_last_hunk(sections[-1])
    return [_parse_section(section, counts_only) for section in sections]


def _parse_section(section: str, counts_only: bool) -> FileDiff:
    """Parse the diff of one file. `section` lacks its final newline."""
    from unidiff.errors import UnidiffParseError
    from unidiff.patch import PatchSet

    if not section.startswith(_GIT_HEADER_PREFIX):
        return FileDiff("non_text", "", tuple(section.split("\n")), None)
    header, separator, body = section.partition("\n--- ")
    names, *header_lines = header.removeprefix(_GIT_HEADER_PREFIX).split("\n")
    try:
        files = PatchSet(f"--- {body}\n" if separator else "", metadata_only=counts_only)
    except UnidiffParseError:  # The name of a binary file is not quoted, so it can contain lines that look like a diff.
        return FileDiff("non_text", "", tuple(section.split("\n")), None)
    kind = _KINDS_BY_HEADER.get(tuple(header_lines), "non_text")
    middle = len(names) // 2  # A rename is a deletion and an addition, so the two names have the same length.
    header_name = names[:middle] if kind == "deleted" else names[middle + 1 :]
    return FileDiff(kind, header_name, tuple(header_lines), files[0] if files else None)


def _recount_last_hunk(section: str) -> str:
    """Return `section` with its last `@@` line counting only the lines that remain. unidiff rejects a short hunk."""
    head, separator, last_hunk = section.rpartition("\n@@ ")
    ranges = re.match(r"(-\d+)\S* (\+\d+)\S* @@", last_hunk)
    if not (separator and ranges):
        return section
    body = last_hunk[ranges.end() :]
    old_count, new_count = (body.count("\n ") + body.count(f"\n{sign}") for sign in "-+")
    return f"{head}\n@@ {ranges[1]},{old_count} {ranges[2]},{new_count} @@{body}"


def _get_hunk_side(hunk: Hunk, sign: str) -> list[str]:
    """Return the lines of `hunk` before the change if `sign` is `-`, or after it if `sign` is `+`."""
    lines: list[str] = []
    is_included = False
    for line in hunk:
        if line.line_type == "\\" and is_included:  # "\ No newline at end of file" refers to the previous line.
            lines[-1] = lines[-1].removesuffix("\n")
        is_included = line.line_type in (" ", sign)
        if is_included:
            lines.append(line.value)
    return lines
