"""Expands words in bash's order: braces, `~`, variables, field splitting, then globs against the file system."""

import fnmatch
import os
import re
from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from agent_ls.policy.bash_analysis.effects import UNKNOWN, UNKNOWN_TEXT, Value
from agent_ls.policy.bash_analysis.syntax import Segment, Substitution, Text, Variable, Word

MAX_WORDS = 5000
_MAX_GLOB_ENTRIES = 50_000
_MAX_GLOB_CHARACTERS = 1000
_MAX_TEXT_CHARACTERS = 20_000
_MAX_TRIMMED_CHARACTERS = 1000
_MIN_CHARACTERS_PER_WORD = 100
"""For the size limit of a brace expansion, a shorter word counts as this long."""
_EXPANSION_CHARACTER = re.compile(r"[*?\[{~]")
# Quoted metacharacters are mapped to a Unicode private use plane, so that one string holds both text and quoting.
_PRIVATE_USE_START = "\U000f0000"
_QUOTE_TABLE = {ord(character): ord(_PRIVATE_USE_START) + ord(character) for character in "*?[]{},~. \t\n"}
_UNQUOTE_TABLE = {quoted: original for original, quoted in _QUOTE_TABLE.items()}
_FIRST_PLACEHOLDER = "\U000f1000"
"""During brace and tilde expansion, each non-literal segment is replaced by one character, counting from this one."""
_WILDCARD = r"[*?]|\[[^\[]*\]"
_REVISION_SUFFIX = r"[~^\d]+|\.\.\.?\w+"
_BRACE_EXPRESSION = r"\{([^{}]*,[^{}]*|-?\w+\.\.-?\w+(?:\.\.-?\d+)?)\}"

SegmentEvaluator = Callable[[Segment], Value]


class UnsupportedExpansionError(Exception):
    """A word exceeds a size limit, or uses a form of expansion that the analysis does not support."""


def expand_word(word: Word, evaluate: SegmentEvaluator, cwd: str) -> list[Value]:
    """Return the arguments that `word` expands to in `cwd`, or raise `UnsupportedExpansionError`."""
    match word.segments:
        case [Text(text=text, quoted=quoted)] if quoted or not _EXPANSION_CHARACTER.search(text):
            return [Value(text)]
        case [Substitution(is_process=True) as substitution]:
            return [evaluate(substitution)]
    values = [evaluate(segment) for segment in word.segments]
    joined = "".join(value.text for value in values)
    if len(joined) > _MAX_TEXT_CHARACTERS or len(values) > MAX_WORDS or max(joined, default="") >= _PRIVATE_USE_START:
        raise UnsupportedExpansionError
    unquoted_flags = [not getattr(segment, "quoted", True) for segment in word.segments]
    combined = _combine_values(values, "")
    template = ""
    replacements: list[str] = []
    for segment, value, is_unquoted in zip(word.segments, values, unquoted_flags, strict=True):
        if isinstance(segment, Text):
            template += segment.text if is_unquoted else segment.text.translate(_QUOTE_TABLE)
        else:
            template += chr(ord(_FIRST_PLACEHOLDER) + len(replacements))
            text = UNKNOWN_TEXT if value.kind in ("count", "revision") and combined.kind == "unknown" else value.text
            replacements.append(text if is_unquoted else text.translate(_QUOTE_TABLE))
    replacement_table = dict(enumerate(replacements, ord(_FIRST_PLACEHOLDER)))
    texts = [_expand_tilde(alternative).translate(replacement_table) for alternative in _expand_braces(template)]
    if not combined.is_known:
        may_split = len(texts) > 1 or any(
            value.may_split or (is_unquoted and (not value.is_known or bool(re.search(r"[\s*?\[]", value.text))))
            for value, is_unquoted in zip(values, unquoted_flags, strict=True)
        )
        return [
            replace(
                combined,
                text=text.translate(_UNQUOTE_TABLE),
                may_split=may_split,
                wildcard_directory=_get_wildcard_directory(text, cwd),
            )
            for text in texts
        ]
    empty_fields = [] if all(unquoted_flags) else [""]  # An empty word remains an argument only if it is quoted.
    fields = [field for text in texts for field in re.findall(r"[^ \t\n]+", text) or empty_fields]
    arguments = []
    for field in fields:
        directory = _get_wildcard_directory(field, cwd)
        arguments += [Value(text, combined.kind, wildcard_directory=directory) for text in _expand_glob(field, cwd)]
        if len(arguments) > MAX_WORDS:
            raise UnsupportedExpansionError
    return arguments


def expand_without_splitting(segments: Sequence[Segment], evaluate: SegmentEvaluator) -> Value:
    """Expand `segments` to one value without field splitting or globbing, as in an assignment or `[[ ... ]]`."""
    values = [evaluate(segment) for segment in segments]
    text = "".join(UNKNOWN_TEXT if value.kind in ("count", "revision") else value.text for value in values)
    if len(text) > _MAX_TEXT_CHARACTERS and not all(isinstance(segment, Text) for segment in segments):
        return replace(UNKNOWN, is_downloaded=any(value.is_downloaded for value in values))
    if segments and isinstance(first := segments[0], Text) and not first.quoted and first.text.startswith("~"):
        text = _expand_tilde(text).translate(_UNQUOTE_TABLE)
    return _combine_values(values, text)


def apply_operator(variable: Variable, value: Value) -> Value:
    """Apply the operator of `variable`, as in `${name%pattern}`, to `value`. An unsupported one gives an unknown."""
    operator = variable.operator
    text = value.text
    if not operator or (value.kind == "text" and text and operator in (":-", "-", ":?")):
        return value
    is_supported_trim = operator in ("#", "##", "%", "%%") and "[" not in variable.operand
    if value.kind == "text" and is_supported_trim and len(text) < _MAX_TRIMMED_CHARACTERS:
        trims_prefix = operator[0] == "#"
        lengths = range(len(text) + 1) if len(operator) == 1 else range(len(text), -1, -1)
        for length in lengths:
            index = length if trims_prefix else len(text) - length
            prefix = text[:index]
            suffix = text[index:]
            if fnmatch.fnmatchcase(prefix if trims_prefix else suffix, variable.operand):
                return Value(suffix if trims_prefix else prefix)
        return value
    return replace(UNKNOWN, is_downloaded=value.is_downloaded)


def _combine_values(values: list[Value], text: str) -> Value:
    """Return the concatenation of `values`. Its text is `text`, unless it is a single unknown value or a revision."""
    nonempty = [value for value in values if value.text or not value.is_known]
    if len(nonempty) == 1 and not nonempty[0].is_known:
        return nonempty[0]
    starts_with_revision = nonempty and nonempty[0].kind == "revision"
    if starts_with_revision and all(re.fullmatch(_REVISION_SUFFIX, value.text) for value in nonempty[1:]):
        return Value("".join(value.text for value in nonempty), "revision")
    if not all(value.is_known for value in values):
        return Value(text, "unknown", is_downloaded=any(value.is_downloaded for value in values))
    return Value(text, "number" if any(value.kind == "number" for value in values) else "text")


def _expand_braces(text: str) -> list[str]:
    """Return the words that the `{a,b}` and `{1..3}` expressions in `text` produce."""
    expanded: list[str] = []
    pending = [text]
    while pending:
        text = pending.pop()
        if "{" in text and (match := re.search(_BRACE_EXPRESSION, text)):
            alternatives = match[1].split(",") if "," in match[1] else _expand_sequence(match[1])
            pending += [text[: match.start()] + item + text[match.end() :] for item in reversed(alternatives)]
        elif "," in text.partition("{")[2].rpartition("}")[0]:  # Literal braces inside a list: `{a,{b}}`.
            raise UnsupportedExpansionError
        else:
            expanded.append(text)
        word_count = len(expanded) + len(pending)
        if word_count * max(len(text), _MIN_CHARACTERS_PER_WORD) > MAX_WORDS * _MIN_CHARACTERS_PER_WORD:
            raise UnsupportedExpansionError
    return expanded


def _expand_sequence(body: str) -> list[str]:
    """Return the items of the brace sequence `body`, such as `1..9..2` or `a..e`. An invalid one stays literal."""
    first, last, *increment = body.split("..")
    if re.fullmatch(r"-?\d{1,9}", first) and re.fullmatch(r"-?\d{1,9}", last):
        is_padded = any(re.match(r"-?0\d", bound) for bound in (first, last))
        width = max(len(first), len(last)) if is_padded else 0
        start = int(first)
        stop = int(last)
        format_spec = f"0{width}d"
    elif len(first) == len(last) == 1 and (first + last).isalpha():
        if first.islower() != last.islower():  # The range contains a backtick and a backslash.
            raise UnsupportedExpansionError
        start = ord(first)
        stop = ord(last)
        format_spec = "c"
    else:
        return [f"{{{body}}}".translate(_QUOTE_TABLE)]
    step_size = (abs(int(increment[0][:9])) or 1) if increment else 1
    direction = 1 if start <= stop else -1
    numbers = range(start, stop + direction, step_size * direction)
    return [format(number, format_spec) for number in numbers[: MAX_WORDS + 1]]


def _expand_tilde(text: str) -> str:
    """Replace a leading `~` or `~user` in `text` with the home directory, marked as quoted."""
    if not text.startswith("~"):
        return text
    prefix, slash, rest = text.partition("/")
    if re.fullmatch(r"~[+-]?\d*", prefix) and prefix != "~":  # A reference to the directory stack.
        raise UnsupportedExpansionError
    return os.path.expanduser(prefix).translate(_QUOTE_TABLE) + slash + rest


def _get_wildcard_directory(field: str, cwd: str) -> str:
    """Return the directory if `field` ends in a match-all glob such as `*` or `.*`, and otherwise an empty string."""
    directory, name = os.path.split(field.rstrip("/"))
    if re.fullmatch(r"\*+|\.\*|\.\[[!^]\.\]\*", name):
        return os.path.join(cwd, directory.translate(_UNQUOTE_TABLE))
    return ""


def _expand_glob(field: str, cwd: str) -> list[str]:
    """Return the paths that `field` may match in `cwd`, and its literal text if it may match none."""
    literal = field.translate(_UNQUOTE_TABLE)
    if not re.search(_WILDCARD, field):
        return [literal]
    if len(field) > _MAX_GLOB_CHARACTERS:
        raise UnsupportedExpansionError
    paths = [""]
    remaining_entries = _MAX_GLOB_ENTRIES
    components = field.split("/")
    for index, component in enumerate(components):
        slash = "/" if index < len(components) - 1 else ""
        if not re.search(_WILDCARD, component):
            paths = [path + component.translate(_UNQUOTE_TABLE) + slash for path in paths]
            continue
        is_match = _compile_glob_component(component)
        matches = []
        for path in paths:
            names = list(_list_directory(os.path.join(cwd, path)))
            remaining_entries -= len(names) + 1
            if remaining_entries < 0:
                raise UnsupportedExpansionError
            matches += [path + name + slash for name in sorted(names) if is_match(name)]
        paths = matches
    paths = [path for path in paths if os.path.lexists(os.path.join(cwd, path))]
    # Bracket expressions are over-approximated, so bash may find no match and pass the literal text.
    return paths if paths and "[" not in field else list(dict.fromkeys([*paths, literal]))


def _list_directory(directory: str) -> Iterator[str]:
    """Yield the names in `directory` that a glob can match, or nothing if it cannot be listed."""
    try:
        yield from os.listdir(directory)
        yield ".."  # Before bash 5.2, `.*` matches it.
    except OSError, ValueError:
        return


def _compile_glob_component(component: str) -> Callable[[str], bool]:
    """Return a predicate for the file names that one path `component` of a glob may match.

    Character classes and ranges depend on the locale, so only a literal list and `[0-9]` are matched exactly.
    Any other bracket expression is treated as `*`.
    """
    if not re.fullmatch(r"(?:[^\[]|\[[!^]?[\w.]+\]|\[0-9\])*", component):
        component = re.sub(r"\[.*\]", "*", component)
    pattern = ""
    for character in component.replace("[^", "[!"):
        original = character.translate(_UNQUOTE_TABLE)
        pattern += character if original == character else f"[{original}]"
    regex = re.compile(fnmatch.translate(pattern))
    includes_hidden = component.translate(_UNQUOTE_TABLE).startswith(".")
    return lambda name: (includes_hidden or not name.startswith(".")) and regex.match(name) is not None
