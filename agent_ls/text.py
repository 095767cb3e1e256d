"""Prepares untrusted text for a provider, a terminal or a Markdown document."""

import re
from collections.abc import Sequence

_CONTROL_CHARACTERS = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"


def to_valid_unicode(text: str) -> str:
    """Replace lone surrogates, which stand for undecodable bytes, with U+FFFD. Providers and terminals reject them."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def to_printable(text: str) -> str:
    """Replace control and bidirectional characters with U+FFFD, so that `text` cannot control a terminal."""
    return re.sub(_CONTROL_CHARACTERS, "\ufffd", to_valid_unicode(text).replace("\r\n", "\n"))


def to_one_line(text: str, max_length: int = 160) -> str:
    """Collapse each run of whitespace into one space, and truncate the result to `max_length` characters."""
    return truncate_text(" ".join(text[: max_length * 8].split()), max_length)


def truncate_text(text: str, max_length: int) -> str:
    """Return `text`, or its start and an ellipsis if it has more than `max_length` characters."""
    return text if len(text) <= max_length else f"{text[: max_length - 1]}…"


def format_name_list(names: Sequence[str], max_count: int) -> str:
    """Join the first `max_count` of `names` with commas, and add how many more there are."""
    listing = ", ".join(names[:max_count])
    return f"{listing} and {len(names) - max_count} more" if len(names) > max_count else listing


def format_code_block(text: str, language: str = "") -> str:
    """Return `text` as a fenced Markdown code block, whose fence is longer than any run of backticks in it."""
    fence = _build_backtick_run(text, min_length=3)
    return f"{fence}{language}\n{text.rstrip('\n')}\n{fence}"


def format_inline_code(line: str) -> str:
    """Return the single line `line` as a Markdown code span."""
    delimiter = _build_backtick_run(line, min_length=1)
    padding = " " if "`" in line else ""
    return f"{delimiter}{padding}{line}{padding}{delimiter}"


def _build_backtick_run(text: str, *, min_length: int) -> str:
    """Return the shortest run of at least `min_length` backticks that is longer than every run in `text`."""
    return "`" * max([min_length, *(len(run) + 1 for run in re.findall("`+", text))])
