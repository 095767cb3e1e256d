"""Parses the input of the `apply_patch` tool, a V4A patch or a unified diff, and finds a patch in a shell command."""

import re

from agent_ls.edits.errors import EditError
from agent_ls.edits.file_patch import FilePatch
from agent_ls.edits.text import BOM
from agent_ls.edits.unified import is_unified_diff_start, parse_unified_diff
from agent_ls.edits.v4a import is_v4a_start, parse_v4a_patch

__all__ = ["FilePatch", "extract_patch_from_command", "parse_patch", "starts_with_apply_patch"]

# A shell word that is subject to no expansion.
_LITERAL_WORD = r"""(?:[\w./@%+=:,-]|\\[^\n]|'[^']*'|"(?:[^"\\$`]|\\.)*+")++"""
_APPLY_PATCH_CALL = rf"\s*(?:cd[ \t]+(?!-)({_LITERAL_WORD})[ \t]*&&\s*)?apply_?patch"
# Group 1 is the `-` of `<<-`. One of groups 2 to 4 is the delimiter.
_HEREDOC_START = r"""[ \t]*<<(-?)[ \t]*(?:'([^'\n]+)'|"([^"\n]+)"|\\?([\w-]+))[ \t]*\r?\n"""


def parse_patch(patch: str) -> list[FilePatch]:
    """Return the file patches in `patch`, in order. A path can occur more than once.

    Prose, a code fence or a heredoc around the patch is ignored. Raises `EditError` if the patch is malformed.
    """
    lines = patch.removeprefix(BOM).split("\n")
    start = next(
        (index for index, line in enumerate(lines) if is_v4a_start(line) or is_unified_diff_start(lines, index)), None
    )
    if start is None:
        raise EditError(
            "This is not a patch. Send `*** Begin Patch` ... `*** End Patch`, or a unified diff with `--- a/PATH` and "
            "`+++ b/PATH` lines."
        )
    if lines[start].endswith("\r"):
        # The headers end in CRLF too, so that is the patch's line ending, not the files'.
        lines = [line.removesuffix("\r") for line in lines]
    if any(line.startswith("@@") for line in lines[:start]):
        raise EditError("The patch has a hunk before its first file header. Name the file above it.")
    is_v4a = is_v4a_start(lines[start])
    if not is_v4a and any(line.startswith("***") and is_v4a_start(line) for line in lines):
        raise EditError("The patch mixes a unified diff with `***` headers. Use one format.")
    file_patches = parse_v4a_patch(lines[start:]) if is_v4a else parse_unified_diff(lines, start)
    if not file_patches:
        raise EditError("The patch names no file, so there is nothing to change.")
    return file_patches


def extract_patch_from_command(command: str) -> tuple[str | None, str] | None:
    """Return `(directory, patch)` if `command` is only `[cd DIRECTORY &&] apply_patch` and its input, else None.

    The input is a heredoc or one literal word. `directory` is None without `cd`.
    """
    if "apply_patch" not in command and "applypatch" not in command:
        return None
    call = re.match(_APPLY_PATCH_CALL, command, re.DOTALL)
    if call is None:
        return None
    directory = _unquote_word(call[1]) if call[1] else None
    remainder = command[call.end() :]
    if argument := re.fullmatch(rf"[ \t]+({_LITERAL_WORD})\s*", remainder, re.DOTALL):
        return directory, _unquote_word(argument[1])
    heredoc = re.match(_HEREDOC_START, remainder)
    if heredoc is None:
        return None
    body = remainder[heredoc.end() :]
    if heredoc[1]:
        body = re.sub(r"(?m)^\t+", "", body)
    delimiter = heredoc[2] or heredoc[3] or heredoc[4]
    terminator = re.search(rf"(?m)^{re.escape(delimiter)}\r?$", body)
    if terminator is None or body[terminator.end() :].strip():
        return None
    return directory, body[: terminator.start()]


def starts_with_apply_patch(command: str) -> bool:
    """Return whether `command` starts with `[cd DIRECTORY &&] apply_patch` and contains a V4A patch."""
    return "*** Begin Patch" in command and re.match(_APPLY_PATCH_CALL, command, re.DOTALL) is not None


def _unquote_word(word: str) -> str:
    """Return the value of the literal shell `word`, with its quotes and backslash escapes removed."""

    def unquote_segment(segment: re.Match[str]) -> str:
        single_quoted, double_quoted, escaped_character = segment.groups()
        if double_quoted is not None:
            return re.sub(r'\\(?:(["\\$`])|\n)', lambda escape: escape[1] or "", double_quoted)
        return single_quoted or escaped_character or ""

    return re.sub(r"""'([^']*)'|"((?:[^"\\]|\\.)*+)"|\\(.)""", unquote_segment, word, flags=re.DOTALL)
