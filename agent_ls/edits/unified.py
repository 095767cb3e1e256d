"""Parses unified diffs from git, from diff, and from models, whose line counts are unreliable."""

import re
from collections.abc import Iterator
from itertools import pairwise

from agent_ls.edits.errors import EditError
from agent_ls.edits.file_patch import FilePatch, mark_empty_lines_as_added
from agent_ls.edits.hunk import HunkHeader, count_hunk_lines, parse_hunk, parse_hunk_header
from agent_ls.edits.quoting import QUOTED_PATH_PATTERN, unquote_path

_GIT_HEADER_PREFIX = "diff --git "
_DEV_NULL = "/dev/null"
_CHANGE_PREFIXES = ("+", "-")
_FENCES = ("```", "~~~")
_BACKUP_SUFFIXES = (".orig", ".bak", ".old", "~")
_EXTENDED_HEADER = (
    r"((?:old|new|new file|deleted file) mode|(?:rename|copy) (?:from|to)|index|(?:dis)?similarity index) (.*)"
)
_FILE_SEPARATOR_PREFIXES = ("diff ", "index ", "Index: ", "=====", "Only in ")
_SYMLINK_MODE = "120000"
_SUBMODULE_MODE = "160000"


def is_unified_diff_start(lines: list[str], index: int) -> bool:
    """Return whether a file header starts at `lines[index]`: a `diff --git` line, or a `---` and a `+++` line."""
    return lines[index].startswith(_GIT_HEADER_PREFIX) or _is_path_pair(lines, index)


def parse_unified_diff(lines: list[str], start: int) -> list[FilePatch]:
    """Parse the diff whose first file header is at `lines[start]`. Raises `EditError` if it is malformed or truncated.

    `lines` are the whole input split at LF, so the last one is "" if the input ends with a newline.
    """
    terminators = _find_wrapper_terminators(lines[:start])
    if terminators and not any(_is_terminator(line, terminators) for line in lines[start:]):
        raise EditError("The fence or heredoc around the patch is not closed, so it may have been cut off.")
    return [
        _parse_file_diff(lines[first:stop], terminators, ends_mid_line=stop == len(lines) and lines[-1] != "")
        for first, stop in pairwise([*_find_file_starts(lines, start), len(lines)])
    ]


def _find_wrapper_terminators(preamble: list[str]) -> tuple[str, ...]:
    """Return the strings that close the code fence and the heredoc that the lines `preamble` leave open, if any."""
    fences = [line[:3] for line in preamble if line.startswith(_FENCES)]
    open_fences = fences[-1:] if len(fences) % 2 else []
    heredoc_delimiters = re.findall(r"""(?m)<<-? *['"]?(\w+)['"]?\s*$""", "\n".join(preamble[-2:]))
    return (*open_fences, *heredoc_delimiters)


def _is_terminator(line: str, terminators: tuple[str, ...]) -> bool:
    return line.rstrip() in terminators or (line.startswith(_FENCES) and line[:3] in terminators)


def _is_path_pair(lines: list[str], index: int) -> bool:
    """Return whether `lines[index]` is a `---` line that is followed by a `+++` line."""
    return lines[index].startswith("--- ") and index + 1 < len(lines) and lines[index + 1].startswith("+++ ")


def _ends_with_path_pair(lines: list[str]) -> bool:
    return _is_path_pair(lines, max(len(lines) - 2, 0))


def _find_file_starts(lines: list[str], start: int) -> Iterator[int]:
    """Yield the index of the first line of each file header, from the index `start` on."""
    hunk_start = None
    is_in_git_header = False
    for index in range(start, len(lines)):
        if lines[index].startswith(_GIT_HEADER_PREFIX):
            yield index
            hunk_start = None
            is_in_git_header = True
        elif lines[index].startswith("@@"):
            hunk_start = index
            is_in_git_header = False
        elif _is_path_pair(lines, index) and (hunk_start is None or _is_next_file_header(lines, hunk_start, index)):
            if not is_in_git_header:
                yield index
            hunk_start = None
            is_in_git_header = False


def _is_next_file_header(lines: list[str], hunk_start: int, index: int) -> bool:
    """Return whether `--- x` and `+++ y` at `index` are a file header that ends the hunk at `hunk_start`.

    They could also be the hunk's removed line `-- x` and added line `++ y`.
    """
    old_path = _parse_path_line(lines[index])
    new_path = _parse_path_line(lines[index + 1])
    if _DEV_NULL in (old_path, new_path) or (old_path.startswith("a/") and new_path.startswith("b/")):
        return True
    if not "".join(lines[index + 2 : index + 3]).startswith("@@"):
        return False
    if old_path == new_path:
        return True
    return count_hunk_lines(lines[hunk_start + 1 : index + 2]) != parse_hunk_header(lines[hunk_start]).line_counts


def _parse_path_line(line: str) -> str:
    """Return the unquoted path of a `---` or `+++` line, without its timestamp."""
    if re.search(r"\t(?:1970-01-01|1969-12-31) [\d:]{6}00(?:\.0+)? [-+]\d{4}$", line):
        return _DEV_NULL  # `diff -N` marks a missing file with the Unix epoch as its timestamp.
    name = line[4:].partition("\t")[0].strip()
    return unquote_path(re.sub(r" \d{4}-\d\d-\d\d \d\d:\d\d:\d\d\S*(?: [-+]\d{4})?$", "", name).rstrip())


def _parse_file_diff(lines: list[str], terminators: tuple[str, ...], *, ends_mid_line: bool) -> FilePatch:
    """Parse the header and hunks of one file. `ends_mid_line` means that `lines` end the input without a newline."""
    first_hunk_index = next((index for index, line in enumerate(lines) if line.startswith("@@")), len(lines))
    header_end = next((index + 2 for index in range(first_hunk_index) if _is_path_pair(lines, index)), first_hunk_index)
    file_patch = _parse_file_header(lines[:header_end])
    body = lines[header_end:]
    keep_endings = any(line.endswith("\r") for line in body)

    hunks = []
    headers: list[HunkHeader] = []
    boundaries = sorted({0, len(body), *(index for index, line in enumerate(body) if line.startswith("@@"))})
    for start, stop in pairwise(boundaries):
        if body[start].startswith("@@"):
            headers.append(parse_hunk_header(body[start]))
            start += 1
        line_counts = headers[-1].line_counts if headers else None
        is_last_hunk = stop == len(body)
        hunk_body = _strip_trailing_text(body[start:stop], line_counts, terminators, is_last_hunk=is_last_hunk)
        if ends_mid_line and start + len(hunk_body) == len(body) and _is_truncated_hunk(hunk_body, line_counts):
            raise EditError("The patch stops in the middle of a hunk, so it may have been cut off. Send all of it.")
        if any(hunk_body) or (headers and (is_last_hunk or line_counts)):
            if file_patch.kind == "add":
                hunk_body = mark_empty_lines_as_added(hunk_body)
            hunks.append(parse_hunk(headers, hunk_body, keep_endings=keep_endings))
            headers = []
    return file_patch._replace(hunks=hunks).validate()


def _is_truncated_hunk(body: list[str], line_counts: tuple[int, int] | None) -> bool:
    """Return whether `body` ends with a changed line and has fewer new lines than `line_counts` declares."""
    if not line_counts or not body:
        return False
    return body[-1].startswith(_CHANGE_PREFIXES) and count_hunk_lines(body)[1] < line_counts[1]


def _strip_trailing_text(
    body: list[str], line_counts: tuple[int, int] | None, terminators: tuple[str, ...], *, is_last_hunk: bool
) -> list[str]:
    """Return the hunk `body` without the wrapper terminator, mail signature or prose that follows it.

    An ambiguous line is kept, so that at worst the hunk fails to match.
    """
    if terminator_indexes := [index for index, line in enumerate(body) if _is_terminator(line, terminators)]:
        last_change = _find_last_change(body[: terminator_indexes[-1]])
        return body[: next(index for index in terminator_indexes if index > last_change)]
    if not is_last_hunk:
        return body
    if "-- " in body and count_hunk_lines(body[: body.index("-- ")]) == line_counts:
        signature_index = body.index("-- ")
        if re.match(r"\d+\.\d", "".join(body[signature_index + 1 : signature_index + 2])):
            return body[:signature_index]  # `git format-patch` signs with its version number.
    if body and not body[-1]:
        body = body[:-1]  # The empty string after the final newline is not a line.
    for index in range(_find_last_change(body) + 1, len(body)):
        line = body[index]
        if line.strip() and not line.startswith((" ", "\t", "\\")):
            is_separated = index == 0 or not body[index - 1] or line.startswith(_FILE_SEPARATOR_PREFIXES + _FENCES)
            return body[:index] if is_separated or count_hunk_lines(body[:index]) == line_counts else body
    return body


def _find_last_change(body: list[str]) -> int:
    """Return the index of the last added or removed line in `body`, or -1 if there is none."""
    return max((index for index, line in enumerate(body) if line.startswith(_CHANGE_PREFIXES)), default=-1)


def _parse_file_header(lines: list[str]) -> FilePatch:
    """Return the header `lines` as a patch without hunks. Raises `EditError` for an unsupported kind of change."""
    fields = {match[1]: match[2].strip() for line in lines if (match := re.fullmatch(_EXTENDED_HEADER, line))}
    if "copy from" in fields:
        raise EditError("A patch cannot copy a file. Add the copy with all its lines, or make it with a command.")
    old_path, new_path = _resolve_paths(lines, fields)
    is_deletion = new_path == _DEV_NULL or "deleted file mode" in fields
    mode = fields.get("new mode") or fields.get("new file mode")
    if not is_deletion and any(line.startswith(("GIT binary patch", "Binary files ")) for line in lines):
        raise EditError(f"{new_path} is a binary file, which a patch cannot change.")
    # An unchanged mode is the last word of the `index` line.
    if not is_deletion and (mode or fields.get("index", "")[-7:]).strip() in (_SYMLINK_MODE, _SUBMODULE_MODE):
        raise EditError(f"{new_path} is a symbolic link or a submodule, which a patch cannot change.")
    if not _ends_with_path_pair(lines) and any(line.startswith("+") for line in lines):
        raise EditError(f"The changes to {new_path} need `---`, `+++` and `@@` lines before them.")
    executable = None if mode is None else mode.endswith("755")
    if old_path == new_path == _DEV_NULL:
        raise EditError("A file header in the patch has no valid path.")
    if is_deletion:
        return FilePatch("delete", old_path)
    if old_path == _DEV_NULL or "new file mode" in fields:
        return FilePatch("add", new_path, executable=executable)
    return FilePatch("update", old_path, move_to=new_path, executable=executable)


def _resolve_paths(lines: list[str], fields: dict[str, str]) -> tuple[str, str]:
    """Return the old and new path of the header `lines`, whose git extended headers are `fields`.

    Raises `EditError` if the paths are missing or contradict each other.
    """
    git_paths = _parse_git_paths(lines[0]) if lines[0].startswith(_GIT_HEADER_PREFIX) else None
    paths = (_parse_path_line(lines[-2]), _parse_path_line(lines[-1])) if _ends_with_path_pair(lines) else git_paths
    rename_paths = None
    if "rename from" in fields and "rename to" in fields:
        rename_paths = unquote_path(fields["rename from"]), unquote_path(fields["rename to"])
    for path, git_path in zip(paths or (), rename_paths or git_paths or (), strict=False):
        if path != _DEV_NULL and not (path.endswith(git_path) or git_path.endswith(path)):
            raise EditError(f"The header names both {git_path} and {path}. Give each file its own `diff --git` line.")
    if rename_paths:
        return rename_paths
    if paths is None:
        raise EditError(f"The file names in {lines[0][:200]!r} are not clear. Add `---` and `+++` lines.")
    return _strip_path_prefixes(*paths, git_paths)


def _strip_path_prefixes(old_path: str, new_path: str, git_paths: tuple[str, str] | None) -> tuple[str, str]:
    """Return the paths without `a/` and `b/`, or without the prefixes that `git_paths` show, or a backup suffix.

    Raises `EditError` if two different paths have no prefixes, because that need not mean a rename.
    """
    prefixes = ("a/", "b/")
    if git_paths:
        old_git_path, new_git_path = git_paths
        if old_git_path == new_git_path:
            prefixes = ("", "")
        elif old_git_path[1:2] == "/" and old_git_path[1:] == new_git_path[1:]:
            prefixes = (old_git_path[:2], new_git_path[:2])
    has_prefixes = all(
        path == _DEV_NULL or path.startswith(prefix)
        for path, prefix in zip((old_path, new_path), prefixes, strict=True)
    )
    if has_prefixes:
        old_path = old_path.removeprefix(prefixes[0])
        new_path = new_path.removeprefix(prefixes[1])
    elif old_path == f"a/{new_path}":
        old_path = new_path
    elif new_path == f"b/{old_path}":
        new_path = old_path
    if old_path.removeprefix(new_path) in _BACKUP_SUFFIXES and not git_paths:
        return new_path, new_path
    if old_path != new_path and not has_prefixes and _DEV_NULL not in (old_path, new_path):
        raise EditError(
            f"The header names two files, {old_path} and {new_path}. "
            "Name one twice, or use `rename from` and `rename to`."
        )
    return old_path, new_path


def _parse_git_paths(line: str) -> tuple[str, str] | None:
    """Return the two paths of a `diff --git` line, with their prefixes, or None if they cannot be separated."""
    paths = line.removeprefix(_GIT_HEADER_PREFIX).strip()
    if match := re.fullmatch(rf"({QUOTED_PATH_PATTERN}|\S+) ({QUOTED_PATH_PATTERN}|\S+)", paths):
        return unquote_path(match[1]), unquote_path(match[2])
    # Unquoted paths with spaces can be separated only if they are equal apart from their prefixes.
    middle = len(paths) // 2
    old_path = paths[:middle]
    new_path = paths[middle + 1 :]
    return (old_path, new_path) if old_path and old_path[1:] == new_path[1:] else None
