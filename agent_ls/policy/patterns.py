"""Prepares the path patterns of rules and secrets for matching. `agent_ls.globs` defines their syntax."""

import os
import re

from agent_ls.errors import UsageError
from agent_ls.globs import Dialect, GlobError, compile_globs, translate_name_glob

_UNESCAPED_WILDCARD = r"(?<!\\)[*?\[{]"


def escape_glob(path: str) -> str:
    """Return a pattern for the literal `path`. A leading `~` and whitespace at either end are escaped too."""
    return re.sub(r"[\\*?\[{]|^[~\s]|\s$", r"\\\g<0>", path)


def normalize_unicode(text: str) -> str:
    """Return `text` in NFC.

    macOS opens a file by its composed or its decomposed name, and decomposed names are often copied to other systems.
    """
    if text.isascii():
        return text
    import unicodedata

    return unicodedata.normalize("NFC", text)


def has_wildcard(pattern: str) -> bool:
    return re.search(_UNESCAPED_WILDCARD, pattern) is not None


def validate_pattern(pattern: str, dialect: Dialect) -> None:
    """Raise `UsageError` if `pattern` is malformed or exceeds a limit. Only brackets and braces can cause either."""
    if "[" in pattern or "{" in pattern:
        try:
            compile_globs([pattern], dialect)
        except GlobError as error:
            raise UsageError(str(error)) from None


def translate_name_pattern(pattern: str) -> str:
    """Return a regular expression for the file names that `pattern` matches. Raises `UsageError` if it is invalid."""
    try:
        return translate_name_glob(pattern)
    except GlobError as error:
        raise UsageError(str(error)) from None


def anchor_pattern(pattern: str, root: str) -> str:
    """Return `pattern` made absolute against `root`, with `~` and the symlinks in its literal prefix resolved."""
    segments = os.path.expanduser(pattern).split("/")
    literal_count = next((index for index, segment in enumerate(segments) if has_wildcard(segment)), len(segments))
    prefix = re.sub(r"\\(.)", r"\1", "/".join(segments[:literal_count]))
    if not prefix:
        prefix = "/" if literal_count else "."
    real_prefix = escape_glob(os.path.realpath(os.path.join(root, prefix))).rstrip("/")
    return "/".join([real_prefix, *segments[literal_count:]]).rstrip("/")


def is_under(path: str, directory: str) -> bool:
    """Return whether `path` is `directory` or inside it. Both must be absolute and normalized."""
    return path == directory or path.startswith(directory.rstrip("/") + "/")
