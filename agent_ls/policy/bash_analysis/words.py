"""Splits the text of one command into words and redirects, following bash's quoting rules.

tree-sitter's tokenization is unreliable: it splits at a backslash-newline, misses backticks in `${...}` and in
here-documents, and parses `[ a > b ]` as a comparison. It is therefore used only for the boundaries of commands and
of `$(...)`.
"""

import os
import re
from typing import Protocol

from agent_ls.policy.bash_analysis.syntax import (
    Arithmetic,
    Command,
    ComplexExpansion,
    Node,
    Redirect,
    Segment,
    Substitution,
    Text,
    Variable,
    Word,
)

_WHITESPACE = re.compile(rb"(?:[ \t]|\\\n)*")
_REDIRECT = re.compile(rb"(\d*)(<<<|<<|<&|<>|<(?!\()|>>|>&|>\||>(?!\())|(&>>?)")
_UNQUOTED_TEXT = re.compile(rb"[^ \t\n;&|<>()'\"\\$`]+")
_QUOTED_TEXT = re.compile(rb'[^"\\$`]+')
_VARIABLE = re.compile(rb"\$(?:([A-Za-z_]\w*|[\d?#@*!$-])|\{(#?)(\w+|[?#@*])(\[[\d@]\])?([-+#%/:^,][^}]*)?\})")
_LITERAL_OPERATION = rb"""(:?[-+]|:\?|##?|%%?|//?|\^\^?|,,?)([^$`'"\\{(\n]*)|(:)( ?-?\d+(?::-?\d+)?)"""


class UnsupportedSyntaxError(Exception):
    """The text is invalid bash, or uses syntax that the analysis does not support."""


class CommandBoundaryError(Exception):
    """A range that tree-sitter parsed as one command actually ends at the newline or comment at `position`."""

    def __init__(self, position: int) -> None:
        self.position = position


class StructureParser(Protocol):
    """The statement parser, which `WordScanner` calls for commands nested in a word."""

    source: bytes
    heredocs: dict[int, Word]
    """Here-document bodies by the offset of their placeholder `<`. The scanner removes each one that it uses."""

    def parse_expansion(self, position: int) -> tuple[tuple[Node, ...], int]:
        """Return the commands inside the expansion at `position` and its end offset."""

    def parse_fragment(self, text: bytes) -> Node:
        """Parse `text` as a separate script."""


class WordScanner:
    """Tokenizes `parser.source` from `start` to `end`. Raises `UnsupportedSyntaxError` if it cannot do so exactly."""

    def __init__(self, parser: StructureParser, start: int, end: int) -> None:
        self._parser = parser
        self._source = parser.source
        self._position = start
        self._end = end

    def scan_command(self, connectives: re.Pattern[bytes] | None = None) -> Command:
        """Return the words and redirects in the range, skipping matches of `connectives`.

        Raise `CommandBoundaryError` if the command ends before the range does.
        """
        words = []
        redirects = []
        while self._consume_match(_WHITESPACE) and self._position < self._end:
            start = self._position
            if connectives and self._consume_match(connectives):
                continue
            if self._source[start] in b"\n#":
                raise CommandBoundaryError(start)
            if not (match := self._consume_match(_REDIRECT)):
                words.append(self._scan_word())
                continue
            self._consume_match(_WHITESPACE)
            descriptor = (match[1] or b"").decode()
            operator = (match[2] or match[3]).decode()
            target = self._scan_word()
            if operator == "<<":
                raise UnsupportedSyntaxError
            heredoc = self._parser.heredocs.pop(match.end() - 1, None)
            redirects.append(Redirect("<<<" if heredoc else operator, heredoc or target, descriptor))
        return Command(tuple(words), tuple(redirects))

    def scan_as_quoted(self) -> Word:
        """Return the whole range as one word, as if it were between double quotes."""
        segments: list[Segment] = []
        while self._position < self._end:
            segments += self._scan_quoted_segments()
        return Word("", tuple(segments))

    def _consume_match(self, pattern: re.Pattern[bytes]) -> re.Match[bytes] | None:
        """Match `pattern` at the current position, and advance past it if it matches."""
        if match := pattern.match(self._source, self._position, self._end):
            self._position = match.end()
        return match

    def _consume_group(self, pattern: bytes) -> bytes:
        """Advance past `pattern` and return its first group. Raise `UnsupportedSyntaxError` if it does not match."""
        if not (match := self._consume_match(re.compile(pattern, re.DOTALL))):
            raise UnsupportedSyntaxError
        return match[1]

    def _peek_bytes(self, length: int = 1) -> bytes:
        return self._source[self._position : min(self._position + length, self._end)]

    def _scan_word(self) -> Word:
        """Consume one word, up to the next unquoted separator."""
        start = self._position
        segments: list[Segment] = []
        while self._position < self._end:
            lookahead = self._peek_bytes(2)
            if match := self._consume_match(_UNQUOTED_TEXT):
                segments.append(Text(os.fsdecode(match[0]), quoted=False))
            elif lookahead[:1] == b"'":
                segments.append(Text(os.fsdecode(self._consume_group(rb"'([^']*)'")), quoted=True))
            elif lookahead[:1] == b'"':
                self._position += 1
                segments += self._scan_quoted_segments() or [Text("", quoted=True)]
                if self._position > self._end:
                    raise UnsupportedSyntaxError
            elif lookahead[:1] == b"\\":
                if (escaped := self._consume_group(rb"\\(.)")) != b"\n":
                    segments.append(Text(os.fsdecode(escaped), quoted=True))
            elif lookahead == b"$'":
                segments.append(_decode_ansi_c_string(self._consume_group(rb"\$'((?:[^'\\]|\\.)*)'")))
            elif lookahead == b'$"':
                self._position += 1
            elif lookahead[:1] in b"$`" or lookahead in (b"<(", b">("):
                segments.append(self._scan_expansion(quoted=False))
            else:
                break
        if not segments:
            raise UnsupportedSyntaxError
        return Word(os.fsdecode(self._source[start : self._position]), tuple(segments))

    def _scan_quoted_segments(self) -> list[Segment]:
        """Consume through the closing double quote. If there is none, the position ends one past the range."""
        segments: list[Segment] = []
        while (character := self._peek_bytes()) not in (b"", b'"'):
            if match := self._consume_match(_QUOTED_TEXT):
                segments.append(Text(os.fsdecode(match[0]), quoted=True))
            elif character != b"\\":
                segments.append(self._scan_expansion(quoted=True))
            elif (escaped := self._consume_group(rb"\\(.)")) != b"\n":
                segments.append(Text(os.fsdecode(escaped if escaped in b'$`"\\' else b"\\" + escaped), quoted=True))
        self._position += 1
        return segments

    def _scan_expansion(self, *, quoted: bool) -> Segment:
        """Consume an expansion that starts with `$`, a backtick, `<(` or `>(`. A lone `$` is literal text."""
        start = self._position
        lookahead = self._peek_bytes(3)
        if lookahead[:1] == b"`":
            escapes = rb'\\([$`\\"])' if quoted else rb"\\([$`\\])"
            body = re.sub(escapes, rb"\1", self._consume_group(rb"`((?:[^`\\]|\\.)*)`"))
            return Substitution(self._parser.parse_fragment(body), quoted)
        if variable := self._scan_variable(quoted):
            return variable
        if lookahead[1:] == b"\\\n":  # Bash joins the lines first, so this may be the start of any expansion.
            raise UnsupportedSyntaxError
        if lookahead[1:2] not in (b"(", b"{", b"["):
            self._position += 1
            return Text("$", quoted=True)
        bodies, self._position = self._parser.parse_expansion(start)
        if self._position > self._end:
            raise UnsupportedSyntaxError
        text = os.fsdecode(self._source[start : self._position])
        if lookahead == b"$((":
            return ComplexExpansion(text, bodies) if bodies else Arithmetic(text[3:-2])
        if lookahead[1:2] == b"(":
            return Substitution(bodies[0], quoted, is_process=lookahead[:1] != b"$")
        return ComplexExpansion(text, bodies)

    def _scan_variable(self, quoted: bool) -> Variable | None:
        """Consume an expansion that `Variable` can represent. Return None, without advancing, for any other text."""
        if not (match := _VARIABLE.match(self._source, self._position, self._end)):
            return None
        unbraced_name, length_prefix, braced_name, subscript, operation = match.groups()
        operator = b""
        operand = b""
        if length_prefix:
            operator = b"length"
        elif subscript:
            operator = b"index"
        if operation:
            if operator or not (operation_match := re.fullmatch(_LITERAL_OPERATION, operation)):
                return None
            operator = operation_match[1] or operation_match[3]
            operand = operation_match[2] or operation_match[4] or b""
        self._position = match.end()
        if self._peek_bytes(2) == b"\\\n" and unbraced_name:  # The name may continue on the next line.
            raise UnsupportedSyntaxError
        return Variable((unbraced_name or braced_name).decode(), quoted, operator.decode(), os.fsdecode(operand))


def _decode_ansi_c_string(body: bytes) -> Segment:
    """Decode the `body` of `$'...'`. If it has an unsupported escape, return a variable whose value is unknown."""
    if re.fullmatch(rb"(?:[^\\]|\\[abfnrtv'\"\\]|\\x[0-7][1-9a-fA-F]|\\x[1-7]0|\\[01][1-7][0-7])*", body, re.DOTALL):
        return Text(os.fsdecode(body.decode("unicode_escape").encode("latin-1")), quoted=True)
    return Variable("$'", quoted=True, operator="index")
