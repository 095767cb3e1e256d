"""Computes the difference between two texts: as line ranges, as a unified diff, and as character splices."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from agent_ls.edits.align import CommonRun, find_common_runs, measure_common_prefix
from agent_ls.edits.quoting import quote_path
from agent_ls.edits.text import split_lines

_CONTEXT_LINES = 3


class Hunk(NamedTuple):
    """A changed range of lines: `old[old_start:old_end]` is replaced by `new[new_start:new_end]`."""

    old_start: int
    old_end: int
    new_start: int
    new_end: int


class Splice(NamedTuple):
    """A changed range of characters: `old[start:end]` is replaced by `text`."""

    start: int
    end: int
    text: str


def compute_hunks(old: Sequence[str], new: Sequence[str]) -> list[Hunk]:
    """Return the ranges in which the lines `old` and `new` differ, in order, with a common line between any two."""
    diff_hunks = []
    old_index = new_index = 0
    for run in find_common_runs(list(old), list(new)):
        if run.size:
            if old_index < run.old_start or new_index < run.new_start:
                diff_hunks.append(Hunk(old_index, run.old_start, new_index, run.new_start))
            old_index = run.old_start + run.size
            new_index = run.new_start + run.size
    if old_index < len(old) or new_index < len(new):
        diff_hunks.append(Hunk(old_index, len(old), new_index, len(new)))
    return diff_hunks


def iter_unchanged_runs(diff_hunks: Sequence[Hunk], old_line_count: int) -> Iterator[CommonRun]:
    """Yield the possibly empty runs of lines before, between and after `diff_hunks`."""
    old_index = new_index = 0
    for hunk in diff_hunks:
        yield CommonRun(old_index, new_index, hunk.old_start - old_index)
        old_index = hunk.old_end
        new_index = hunk.new_end
    yield CommonRun(old_index, new_index, old_line_count - old_index)


def format_unified_diff(old_path: str | None, new_path: str | None, old_text: str, new_text: str) -> str:
    """Return a unified diff that `git apply` accepts, or "" if neither the text nor the path differs.

    `old_path` is None for a created file, and `new_path` is None for a deleted one.
    """
    old_lines = split_lines(old_text)
    new_lines = split_lines(new_text)
    groups = _group_nearby_hunks(compute_hunks(old_lines, new_lines))
    if not groups and old_path == new_path:
        return ""
    old_name = quote_path(f"a/{old_path or new_path}")
    new_name = quote_path(f"b/{new_path or old_path}")
    output = [f"diff --git {old_name} {new_name}\n"]
    if old_path is None:
        output.append("new file mode 100644\n")
        old_name = "/dev/null"
    elif new_path is None:
        output.append("deleted file mode 100644\n")
        new_name = "/dev/null"
    elif old_path != new_path:
        output.append(f"rename from {quote_path(old_path)}\nrename to {quote_path(new_path)}\n")
    if groups:
        for marker, name in (("---", old_name), ("+++", new_name)):
            terminator = "\t" if " " in name else ""  # A tab marks the end of a name that contains spaces.
            output.append(f"{marker} {name}{terminator}\n")
    for group in groups:
        output += _format_hunk_group(group, old_lines, new_lines)
    return "".join(line if line.endswith("\n") else line + "\n\\ No newline at end of file\n" for line in output)


def _group_nearby_hunks(diff_hunks: list[Hunk]) -> list[list[Hunk]]:
    """Group consecutive hunks whose context lines would touch or overlap."""
    groups: list[list[Hunk]] = []
    for hunk in diff_hunks:
        if groups and hunk.old_start - groups[-1][-1].old_end <= 2 * _CONTEXT_LINES:
            groups[-1].append(hunk)
        else:
            groups.append([hunk])
    return groups


def _format_hunk_group(group: list[Hunk], old_lines: list[str], new_lines: list[str]) -> list[str]:
    """Return the `@@` line of `group`, followed by its context, removed and added lines."""
    first = group[0]
    last = group[-1]
    leading_count = min(_CONTEXT_LINES, first.old_start)
    trailing_count = min(_CONTEXT_LINES, len(old_lines) - last.old_end)
    old_index = first.old_start - leading_count
    old_range = _format_range(old_index, last.old_end + trailing_count)
    new_range = _format_range(first.new_start - leading_count, last.new_end + trailing_count)
    output = [f"@@ -{old_range} +{new_range} @@\n"]
    for hunk in group:
        output += [" " + line for line in old_lines[old_index : hunk.old_start]]
        output += ["-" + line for line in old_lines[hunk.old_start : hunk.old_end]]
        output += ["+" + line for line in new_lines[hunk.new_start : hunk.new_end]]
        old_index = hunk.old_end
    return output + [" " + line for line in old_lines[old_index : old_index + trailing_count]]


def _format_range(start: int, end: int) -> str:
    """Format line indexes as an `@@` line's 1-based `LINE[,COUNT]`. An empty range names the line before it."""
    line_count = end - start
    if line_count == 0:
        return f"{start},0"
    return str(start + 1) if line_count == 1 else f"{start + 1},{line_count}"


def compute_splices(old_text: str, new_text: str) -> list[Splice]:
    """Return the splices that turn `old_text` into `new_text`. They are ordered, never touch and split no CRLF."""
    old_lines = split_lines(old_text)
    new_lines = split_lines(new_text)
    text_splices: list[Splice] = []
    offset = old_index = 0
    for hunk in compute_hunks(old_lines, new_lines):
        offset += sum(map(len, old_lines[old_index : hunk.old_start]))
        removed = old_lines[hunk.old_start : hunk.old_end]
        added = new_lines[hunk.new_start : hunk.new_end]
        if len(removed) != len(added):
            removed = ["".join(removed)]
            added = ["".join(added)]
        for old_part, new_part in zip(removed, added, strict=True):
            if old_part != new_part:
                splice = _build_minimal_splice(offset, old_part, new_part)
                if text_splices and text_splices[-1].end == splice.start:
                    adjacent = text_splices.pop()
                    splice = Splice(adjacent.start, splice.end, adjacent.text + splice.text)
                text_splices.append(splice)
            offset += len(old_part)
        old_index = hunk.old_end
    return text_splices


def _build_minimal_splice(offset: int, old: str, new: str) -> Splice:
    """Return the splice that replaces `old` at `offset` by `new`, less their common prefix and suffix.

    A CRLF is never split.
    """
    prefix_size = measure_common_prefix(old, new)
    if prefix_size and "\r\n" in (side[prefix_size - 1 : prefix_size + 1] for side in (old, new)):
        prefix_size -= 1
    suffix_size = measure_common_prefix(old[prefix_size:][::-1], new[prefix_size:][::-1])
    if suffix_size and "\r\n" in (side[: len(side) - suffix_size + 1][-2:] for side in (old, new)):
        suffix_size -= 1
    return Splice(offset + prefix_size, offset + len(old) - suffix_size, new[prefix_size : len(new) - suffix_size])
