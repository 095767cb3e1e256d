"""Glob matching for permission rules, secret patterns and the search tools, on top of wcmatch.

`*` and `?` match within one path segment, including a leading dot. `**` matches any number of segments, `{a,b}` is
an alternation, and a backslash escapes the next character. `[id]` is a character class that also matches its own
text, because web frameworks put brackets in directory names.

wcmatch is imported on first use, to keep it out of start-up.
"""

import re
from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

type PathMatcher = Callable[[str], bool]
type Dialect = Literal["narrow", "wide", "search"]
"""How the ambiguous parts of a pattern are interpreted.

- `narrow`, for allow rules: braces without a comma are literal, `**` inside a name is `*`, and a character class holds
  only word characters, `.` and `-`, so that `[*]` matches any name in brackets.
- `wide`, for patterns that restrict access: whatever `narrow` matches, and also the interpretation of `_widen_pattern`.
- `search`, for the glob and grep tools: `{a}` is `a`, `**` spans directories wherever it is, a class holds any
  character, and an unclosed brace is an error.
"""

MAX_ALTERNATIVES = 256
"""The most patterns that the braces of one pattern may expand to."""
_MAX_BACKTRACKING_STARS = 3
_MAX_AMBIGUOUS_CLASSES = 8

_RULE_CLASS = r"\[[!^]?[\w.-]+\]"
_SEARCH_CLASS = r"\[[!^]?+[^/][^\]/]*\]"
_SIMPLE_BRACE_GROUP = r"\{[^{}/,]*,[^{}/]*\}"
# wcmatch's wildcards never match the segments `.` and `..`, but a deny rule must also match a path that is not
# normalized. Every segment of both the pattern and the path therefore gets a one-character prefix.
_SEGMENT_START = "/_"


class GlobError(ValueError):
    """A pattern is malformed or exceeds a limit. The message names the pattern and says how to correct it."""

    def __init__(self, pattern: str, problem: str) -> None:
        super().__init__(f"The pattern `{pattern}` {problem}")


class _CharacterClass(NamedTuple):
    is_negated: bool
    ranges: list[tuple[str, str]]
    """The first and last character of each range. A single character is a range of one."""

    @classmethod
    def from_token(cls, token: str) -> _CharacterClass:
        is_negated = token[1] in "!^"
        members = token[2:-1] if is_negated else token[1:-1]
        pairs = re.findall(r"\\?(.)(?:-\\?(.))?", members, re.DOTALL)
        return cls(is_negated, [(first, last or first) for first, last in pairs])

    def matches_character(self, character: str) -> bool:
        return any(first <= character <= last for first, last in self.ranges) != self.is_negated


def compile_globs(
    patterns: Iterable[str], dialect: Dialect, *, ignore_case: bool = False, match_descendants: bool = False
) -> PathMatcher:
    """Return a function that tests whether a whole path matches one of `patterns`. Raises `GlobError`.

    With `match_descendants`, a pattern that matches a directory also matches every path under it.
    """
    from wcmatch import glob

    suffix = "/**" if match_descendants else ""
    wcmatch_patterns = dict.fromkeys(
        _convert_pattern(f"/{alternative}{suffix}", dialect, pattern, _SEGMENT_START)
        for pattern in patterns
        for alternative in _list_alternatives(pattern, dialect)
    )
    flags = glob.GLOBSTAR | glob.DOTGLOB | glob.EXTGLOB | glob.FORCEUNIX
    regexes = [regex for pattern in wcmatch_patterns for regex in glob.translate(pattern, flags=flags)[0]]
    if not regexes:
        return lambda path: False
    match_regex = re.compile("|".join(regexes), re.IGNORECASE if ignore_case else 0).match
    # With the trailing slash, `docs/**` also matches `docs` itself.
    return lambda path: match_regex(f"{_SEGMENT_START}{path.replace('/', _SEGMENT_START)}/") is not None


def translate_name_glob(pattern: str) -> str:
    """Return a regular expression for the file names that `pattern` matches in the wide dialect. Raises `GlobError`."""
    from wcmatch import fnmatch

    flags = fnmatch.DOTMATCH | fnmatch.EXTMATCH | fnmatch.FORCEUNIX
    regexes: list[str] = []
    for alternative in _list_alternatives(pattern, "wide"):
        name_pattern = _convert_pattern(alternative, "wide", pattern, "/").replace("/**", "")
        regexes += fnmatch.translate(name_pattern, flags=flags)[0]
    return f"(?:{'|'.join(regexes)})"


def expand_braces(pattern: str) -> list[str]:
    """Return the patterns that the braces in a rule's or secret's `pattern` stand for. Raises `GlobError`."""
    return _list_alternatives(pattern, "narrow")


def _list_alternatives(pattern: str, dialect: Dialect) -> list[str]:
    """Return the patterns without brace groups that together match what `pattern` matches in `dialect`."""
    variants = [_normalize_braces(pattern, dialect)]
    if dialect == "wide":
        variants.append(_normalize_braces(_widen_pattern(pattern), dialect))
    if not any("{" in variant for variant in variants):
        return variants[:1]
    import bracex  # wcmatch's brace expansion.

    alternatives: list[str] = []
    try:
        for variant in dict.fromkeys(variants):
            alternatives += bracex.expand(variant, keep_escapes=True, limit=MAX_ALTERNATIVES, return_empty=True)
    except bracex.ExpansionLimitException, RecursionError:
        problem = f"expands to more than {MAX_ALTERNATIVES} alternatives. Split it into simpler patterns."
        raise GlobError(pattern, problem) from None
    return list(dict.fromkeys(alternatives))


def _normalize_braces(pattern: str, dialect: Dialect) -> str:
    """Return `pattern` with every unescaped brace belonging to an alternation.

    This disables the rest of the shell's brace syntax, such as `{1..3}` and `${name}`. In the `search` dialect, `{a}`
    becomes `a`, each `**` becomes a whole segment, and an unclosed brace raises `GlobError`.
    """
    is_search = dialect == "search"
    token_regex = rf"\\.|{_SEARCH_CLASS}|\*\*/?|." if is_search else r"\\.|."
    tokens: list[str] = re.findall(token_regex, pattern, re.DOTALL)
    open_indexes: list[int] = []
    indexes_with_comma: set[int] = set()
    for index, token in enumerate(tokens):
        if token == "{":
            open_indexes.append(index)
            tokens[index] = r"\{"  # It stays literal unless it is closed.
        elif token == "," and open_indexes:
            indexes_with_comma.add(open_indexes[-1])
        elif token == "}" and open_indexes:
            open_index = open_indexes.pop()
            if open_index in indexes_with_comma:
                tokens[open_index] = "{"
            elif is_search:
                tokens[open_index] = tokens[index] = ""
            else:
                tokens[index] = r"\}"
        elif token in ("}", "$", "\\"):
            tokens[index] = f"\\{token}"
        elif token.startswith("**"):
            starts_segment = index == 0 or tokens[index - 1].endswith("/")
            tokens[index] = _rewrite_search_globstar(token, starts_segment=starts_segment)
        elif token.startswith("["):
            tokens[index] = re.sub(r"(\\.)|[{},$]", lambda match: match[1] or f"\\{match[0]}", token)
    if is_search and open_indexes:
        raise GlobError(pattern, r"has an unclosed brace. Close it, or write `\{` for a literal brace.")
    return "".join(tokens)


def _rewrite_search_globstar(token: str, *, starts_segment: bool) -> str:
    """Rewrite `**` or `**/` with `**` as a whole segment, so that `src/**.py` also matches in subdirectories."""
    if token == "**/":
        return token if starts_segment else "{,*/**/}"
    return "**/*" if starts_segment else "{*,*/**/*}"


def _widen_pattern(pattern: str) -> str:
    """Return the second interpretation of a pattern that restricts access.

    In it, a brace group that contains a slash or another group is literal text, every comma in any other group is a
    separator, and a character class such as `[!a]` also matches a slash.
    """

    def widen_token(match: re.Match[str]) -> str:
        token = match[0]
        if token in ("{", "}", "\\"):
            return f"\\{token}"
        if token.startswith("{"):
            return f"{{{','.join(map(_widen_pattern, token[1:-1].split(',')))}}}"
        if token.startswith("[") and _CharacterClass.from_token(token).matches_character("/"):
            return f"{{{token},/}}"
        return token

    return re.sub(rf"\\.|{_SIMPLE_BRACE_GROUP}|{_RULE_CLASS}|[{{}}\\]", widen_token, pattern, flags=re.DOTALL)


def _convert_pattern(alternative: str, dialect: Dialect, pattern: str, separator: str) -> str:
    """Return the brace-free `alternative` of `pattern` in wcmatch's syntax, with `separator` for each slash."""
    from wcmatch.glob import escape

    class_regex = _SEARCH_CLASS if dialect == "search" else _RULE_CLASS
    tokens = re.findall(rf"\\.|/\*\*(?=/|\Z)|\*+|{class_regex}|.", alternative, re.DOTALL)
    _check_backtracking(tokens, pattern)
    parts = []
    for token in tokens:
        if token in ("/**", "?"):
            parts.append(token)
        elif token in ("/", r"\/"):
            parts.append(separator)
        elif token.startswith("*"):
            parts.append("*")
        elif _is_class_token(token):
            literal_text = re.sub(r"\\(.)", r"\1", token)
            parts.append(f"@({_convert_class(token, pattern)}|{escape(literal_text, unix=True)})")
        else:
            parts.append(escape(token[-1], unix=True))
    return "".join(parts)


def _is_class_token(token: str) -> bool:
    return token.startswith("[") and len(token) > 1


def _convert_class(token: str, pattern: str) -> str:
    """Return the character class `token` of `pattern` in wcmatch's syntax. Raises `GlobError` for a reversed range."""
    character_class = _CharacterClass.from_token(token)
    members = "!" if character_class.is_negated else ""
    for first, last in character_class.ranges:
        if first > last:
            raise GlobError(pattern, rf"has the reversed range {first}-{last}. Write `\[` for a literal bracket.")
        members += f"\\{first}" if first == last else f"\\{first}-\\{last}"
    return f"[{members}]"


def _check_backtracking(tokens: list[str], pattern: str) -> None:
    """Raise `GlobError` if one segment of `pattern`, given as `tokens`, could make matching very slow.

    wcmatch prevents backtracking between wildcards only if the text between them has a fixed length. A class does not,
    because it also matches its own text.
    """
    star_count = ambiguous_class_count = 0
    follows_star = False
    for token in tokens:
        if token.startswith("/"):
            star_count = ambiguous_class_count = 0
            follows_star = False
        elif token.startswith("*"):
            follows_star = True
        elif _is_class_token(token):
            if follows_star:
                star_count += 1
            if _CharacterClass.from_token(token).matches_character("["):
                ambiguous_class_count += 1
            follows_star = False
        if star_count > _MAX_BACKTRACKING_STARS:
            problem = f"has a character class after more than {_MAX_BACKTRACKING_STARS} `*` in one name. Use fewer."
            raise GlobError(pattern, problem)
        if ambiguous_class_count > _MAX_AMBIGUOUS_CLASSES:
            problem = f"has more than {_MAX_AMBIGUOUS_CLASSES} character classes that match `[` in one name. Use fewer."
            raise GlobError(pattern, problem)
