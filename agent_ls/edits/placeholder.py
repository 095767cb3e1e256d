"""Detects placeholders such as "# ... rest unchanged", which a model writes instead of lines that it means to keep."""

import re
from collections.abc import Sequence

from agent_ls.edits.diff import compute_hunks
from agent_ls.edits.errors import EditError

_MAX_PLACEHOLDER_CHARACTERS = 159
_MAX_PLACEHOLDER_WORDS = 12
_MIN_ELIDED_LINES = 3
_COMMENT_START = r"(?:#+|//+|\{?/\*+|<!--|--|;+|%+|\(\*|\*|[\[(<])"
_ELLIPSIS = r"(?:\.{3,}|\u2026)"
_QUALIFIER = (
    r"(?:(?:keep|the|all|your) )*(?:rest|remainder|remaining|existing|previous|original|other|unchanged|same)\b"
)
_CODE_NOUN = (
    r"\b(?:code|file|contents?|lines|functions?|methods?|class(?:es)?|implementation|imports|tests|logic|module|"
    r"script|component|config(?:uration)?|definitions|body|styles|sections?|document|everything)"
)
_UNCHANGED = r"\b(?:unchanged|untouched|omitted|as before|as above|as is|the same|for brevity|not shown|no changes)"


def reject_placeholders(
    old_lines: Sequence[str], new_lines: Sequence[str], *, include_bare_ellipsis: bool = False
) -> None:
    """Raise `EditError` if `new_lines` drop some of `old_lines` and add a placeholder that stands for them.

    With `include_bare_ellipsis`, a line of only `...` is a placeholder too, unless it is the body of a Python stub.
    """
    added_lines = set(new_lines).difference(old_lines)
    candidates = {line.strip() for line in added_lines if len(line) <= _MAX_PLACEHOLDER_CHARACTERS}
    comments = set(filter(_is_placeholder_comment, candidates))
    ellipses = {
        line for line in candidates if _is_commented_ellipsis(line) or (include_bare_ellipsis and is_ellipsis(line))
    }
    if not comments and not ellipses:
        return
    old_lines = list(filter(None, map(str.strip, old_lines)))
    new_lines = list(filter(None, map(str.strip, new_lines)))
    comments.difference_update(old_lines)
    for old_start, old_end, new_start, new_end in compute_hunks(old_lines, new_lines):
        elided_count = (old_end - old_start) - (new_end - new_start - 1)
        for index in range(new_start, new_end):
            line = new_lines[index]
            if line in comments and (old_end > old_start or len(new_lines) <= len(old_lines)):
                raise _build_placeholder_error(line)
            if line in ellipses and elided_count >= _MIN_ELIDED_LINES and index in (new_start, new_end - 1):
                is_stub_body = index > 0 and new_lines[index - 1].endswith((":", '"""', "'''"))
                is_code = is_ellipsis(line) and (is_stub_body or new_end - new_start > 1)
                if not is_code:
                    raise _build_placeholder_error(line)


def _build_placeholder_error(line: str) -> EditError:
    return EditError(
        f"The line {line!r} looks like a placeholder, and the lines it stands for would be lost. "
        "Write them out in full, or edit only the part that changes."
    )


def is_ellipsis(line: str) -> bool:
    """Return whether `line` is only `...` or U+2026, ignoring surrounding whitespace."""
    return line.strip() in ("...", "\u2026")


def _is_commented_ellipsis(line: str) -> bool:
    """Return whether the stripped `line` is a comment with nothing but an ellipsis, such as `// ...`."""
    return ("..." in line or "\u2026" in line) and bool(re.fullmatch(rf"{_COMMENT_START} ?{_ELLIPSIS}[ */>}}-]*", line))


def _is_placeholder_comment(line: str) -> bool:
    """Return whether the stripped `line` is a short comment which says that code is omitted or unchanged."""
    line = line.lower()
    # An ellipsis without a following space is the spread operator, as in `...rest`.
    if not line or line[0].isalnum() or not re.match(rf"{_COMMENT_START}|{_ELLIPSIS} ", line):
        return False
    words = re.findall(r"\w+", line)
    if re.search(r'[="]', line) or len(words) > _MAX_PLACEHOLDER_WORDS:
        return False
    phrase = " ".join(words)
    if re.fullmatch(rf"(?:the )?rest of (?:the |your )?{_CODE_NOUN}|.*omitted for brevity", phrase):
        return True
    if re.fullmatch(rf"{_QUALIFIER}.*{_CODE_NOUN}(?: \w+){{0,2}} (?:{_UNCHANGED}|here)", phrase):
        return True
    if re.fullmatch(rf"(?:(?:the )?rest|everything else)(?: is| stays| remains)? {_UNCHANGED}", phrase):
        return True
    if not re.search(_ELLIPSIS, line):
        return False
    if re.fullmatch(rf"{_QUALIFIER}.*{_CODE_NOUN}(?: \w+)?|.*{_UNCHANGED}", phrase):
        return True
    return bool(
        re.match(rf"{_COMMENT_START}? ?{_ELLIPSIS}.*{_ELLIPSIS}|{_COMMENT_START}? ?{_ELLIPSIS} rest of", line)
        and re.match(_QUALIFIER, phrase)
    )
