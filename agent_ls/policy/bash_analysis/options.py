"""Parses a command's arguments into options and operands, as `getopt_long` would."""

from collections.abc import Sequence
from functools import cache
from typing import Literal, NamedTuple

from msgspec import Struct

from agent_ls.policy.bash_analysis.effects import UNKNOWN_TEXT, AccessMode, Value

_ROLES_REQUIRING_VALUE = ("valued", "inputs", "outputs")


class OptionSpec(Struct, frozen=True):
    """The command-line syntax of one program. Each list of options is a space-separated string.

    An unlisted option is assumed to be a harmless flag. So if `unsafe` or `outputs` contains a short option, every
    short option that takes a value must be listed. Otherwise its value could hide an unsafe option.
    """

    operands: AccessMode | Literal["text"] = "read"
    """How the operands are accessed, or `text` if they are not paths."""
    valued: str = ""
    """Options that take a value that is not a path."""
    attached: str = ""
    """Options that take a value only if it is in the same word."""
    inputs: str = ""
    """Options that take a file to read."""
    outputs: str = ""
    """Options that take a file to overwrite."""
    unsafe: str = ""
    """Options that write, run a program or name files indirectly."""
    flags: str = ""
    """Harmless flags that would otherwise be parsed as the abbreviation of a longer listed option."""
    script_options: str | None = None
    """The first operand is a pattern or script, unless one of these options supplies it."""
    max_operands: int | None = None
    """Any operand after this many is an output file."""
    stops_at_operand: bool = False
    """Whether option parsing ends at the first operand."""
    has_standard_clusters: bool = True
    """If false, the program parses `-ab` in its own way, and only a separate `-a` is assumed to take a value."""


class Option(NamedTuple):
    """One parsed option."""

    name: str
    role: str
    """The name of the `OptionSpec` field that lists it, or `other`."""
    value: Value | None = None


class ParsedArguments(Struct):
    """The options and operands of a command. Each `names` parameter is a space-separated list of options."""

    options: list[Option] = []
    operands: list[Value] = []
    ambiguous_argument: Value | None = None
    """An argument that could expand to any option at run time."""

    def has_option(self, names: str) -> bool:
        """Return whether any of the options `names` is present."""
        return any(option.name in _split_names(names) for option in self.options)

    def get_values(self, names: str) -> list[Value]:
        """Return the values of the options `names`, in command-line order."""
        return [option.value for option in self.options if option.value and option.name in _split_names(names)]

    def has_only_options(self, names: str) -> bool:
        """Return whether every option that is present is one of `names`."""
        return all(option.name in _split_names(names) for option in self.options)


def parse_options(spec: OptionSpec, words: Sequence[Value], extra_flags: str = "") -> ParsedArguments:
    """Split `words` into options and operands according to `spec`.

    `extra_flags` lists other flags that the caller tests for, so that their abbreviations are recognized too.
    """
    roles = _get_option_roles(spec, extra_flags)
    parsed = ParsedArguments()
    pending = list(reversed(words))
    while pending:
        word = pending.pop()
        text = word.text
        if word.kind == "unknown" and (word.may_split or not _has_unambiguous_prefix(text)):
            parsed.ambiguous_argument = word
        if text == "--" and word.is_known:
            break
        if not text.startswith("-") or text == "-":
            parsed.operands.append(word)
            if spec.stops_at_operand:
                break
        elif text.startswith("--"):
            parsed.options.append(_parse_long_option(word, roles, pending))
        elif len(text) > 2 and not spec.has_standard_clusters:
            parsed.options += [Option(f"-{letter}", roles.get(f"-{letter}", "other")) for letter in text[1:]]
        else:
            parsed.options += _parse_short_options(word, roles, pending)
    parsed.operands += reversed(pending)
    if value := next((option.value for option in parsed.options if option.value and option.value.may_split), None):
        parsed.ambiguous_argument = value
    return parsed


def _has_unambiguous_prefix(text: str) -> bool:
    """Return whether the known prefix of the partly unknown `text` identifies it as an operand or as `--name=`."""
    prefix = text.partition(UNKNOWN_TEXT)[0]
    return bool(prefix) and prefix != text and (prefix[0] != "-" or (prefix.startswith("--") and "=" in prefix))


def _parse_long_option(word: Value, roles: dict[str, str], pending: list[Value]) -> Option:
    """Parse `--name` or `--name=value`. A value in a separate word is popped from `pending`."""
    name, equals, text = word.text.partition("=")
    value = Value(text, word.kind) if equals else None
    if name in roles:
        takes_next_word = not equals and pending and roles[name] in _ROLES_REQUIRING_VALUE
        return Option(name, roles[name], pending.pop() if takes_next_word else value)
    # This is an abbreviation or an unlisted flag. Assume the most dangerous role, and do not consume the next word.
    full_name = next((candidate for candidate in roles if candidate.startswith(name)), None)
    if full_name is None:
        return Option(name, "other", value)
    may_take_next_word = roles[full_name] in _ROLES_REQUIRING_VALUE and not equals
    return Option(full_name, "unsafe" if may_take_next_word else roles[full_name], value)


def _parse_short_options(word: Value, roles: dict[str, str], pending: list[Value]) -> list[Option]:
    """Parse a cluster such as `-abc`. A value in a separate word is popped from `pending`."""
    options: list[Option] = []
    for value_start, letter in enumerate(word.text[1:], 2):
        name = f"-{letter}"
        role = roles.get(name, "other")
        if role in _ROLES_REQUIRING_VALUE or role == "attached":
            value = None
            if attached_text := word.text[value_start:]:
                value = Value(attached_text, word.kind)
            elif pending and role != "attached":
                value = pending.pop()
            return [*options, Option(name, role, value)]
        options.append(Option(name, role))
    return options


@cache
def _split_names(names: str) -> frozenset[str]:
    return frozenset(names.split())


@cache
def _get_option_roles(spec: OptionSpec, extra_flags: str) -> dict[str, str]:
    """Map each option to its role, most dangerous first, because an abbreviation resolves to the first match."""
    roles: dict[str, str] = {}
    for role in ("unsafe", "outputs", "inputs", "valued", "attached", "flags"):
        roles |= {name: role for name in getattr(spec, role).split() if name not in roles}
    return roles | {name: "flags" for name in extra_flags.split() if name not in roles}
