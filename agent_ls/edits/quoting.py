"""Quotes and unquotes paths in the C style that git uses in a diff."""

import re

from agent_ls.edits.errors import EditError

QUOTED_PATH_PATTERN = r'"(?:[^"\\]|\\.)*"'


def quote_path(path: str) -> str:
    """Return `path`, quoted if it has a double quote, a backslash, a control character or an undecodable byte."""
    escaped = re.sub(r'["\\\x00-\x1f\x7f\udc80-\udcff]', lambda match: _escape_character(match[0]), path)
    return path if escaped == path else f'"{escaped}"'


def _escape_character(character: str) -> str:
    return "\\" + (character if character in '"\\' else f"{ord(character) & 0xFF:03o}")


def unquote_path(name: str) -> str:
    """Return the path that `name` stands for, quoted or not. Raises `EditError` if a quoted one cannot be encoded."""
    if not re.fullmatch(QUOTED_PATH_PATTERN, name):
        return name
    try:
        escaped = name[1:-1].encode("utf-8", "surrogateescape")
    except UnicodeEncodeError:
        raise EditError(f"{name!a} is not a file name.") from None
    unescaped = re.sub(rb"\\([0-3][0-7]{2}|.)", lambda match: _decode_escape(match[1]), escaped)
    return unescaped.decode("utf-8", "surrogateescape")


def _decode_escape(escape: bytes) -> bytes:
    """Return the byte for `escape`, the three octal digits or the single character after a backslash."""
    if len(escape) == 3:
        return bytes([int(escape, 8)])
    return escape.translate(bytes.maketrans(b"abfnrtv", b"\a\b\f\n\r\t\v"))
