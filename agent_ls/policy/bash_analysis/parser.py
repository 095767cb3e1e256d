"""Parses a bash line into `syntax` nodes, using tree-sitter for the statement structure.

Every byte must belong to a word, a keyword, a comment or whitespace. If one does not, bash may parse the line
differently than tree-sitter did, and `Script.is_exact` is false.
"""

import os
import re
from functools import cache, lru_cache
from itertools import islice

import tree_sitter
import tree_sitter_bash

from agent_ls.policy.bash_analysis import syntax
from agent_ls.policy.bash_analysis.syntax import Branch, Command, Node, Pipeline, Script, Sequence, Text, Word
from agent_ls.policy.bash_analysis.words import CommandBoundaryError, UnsupportedSyntaxError, WordScanner

MAX_SOURCE_BYTES = 20_000
"""Excludes here-documents. tree-sitter takes quadratic time on some input."""
_MAX_REPAIR_ATTEMPTS = 50
_SIMPLE_COMMAND_TYPES = {
    "command",
    "variable_assignment",
    "variable_assignments",
    "declaration_command",
    "unset_command",
}
_SUBSTITUTION_TYPES = {"command_substitution", "process_substitution"}
_KEYWORDS = {"!", "{", "}", "[[", "case", "coproc", "do", "done", "elif", "else", "esac", "fi", "for", "function"}
_KEYWORDS |= {"if", "select", "then", "until", "while"}
_WORD_SEPARATORS = b" \t\n;&|()<>"
_HEREDOC_OPERATOR = rb"""<<(-?)[ \t]*(?:'([^'\n]+)'|"([^"\\\n]+)"|\\([\w.-]+)|([\w.-]+))(?=[ \t\n;&|<>)])"""
_REST_OF_LINE = (
    rb"""(?:[^'"\\\n`(#]|\\.|'[^']*'|"(?:[^"\\`(]|\\.|\([^\n()]*\))*+"|\([^\n()]*\)|(?<=[ \t])#[^\n]*|#)*+\n"""
)
_UNKNOWN_STATUS = Command((Word(":", (Text(":", quoted=False),)),))
"""A placeholder command without effects, which the interpreter assumes may succeed or fail."""


@cache
def _get_parser() -> tree_sitter.Parser:
    return tree_sitter.Parser(tree_sitter.Language(tree_sitter_bash.language()))


@lru_cache(maxsize=64)
def parse_line(line: str) -> Script:
    """Parse `line`. Invalid, unsupported or oversized input gives a script whose `is_exact` is false."""
    try:
        return _parse_source(line.encode(errors="replace"))
    except RecursionError:
        return Script(Sequence(), is_exact=False)


def _parse_source(source: bytes) -> Script:
    """Parse `source`, including its here-documents and the complete commands before any syntax error."""
    source, heredocs, is_exact = _extract_heredocs(source)
    if len(source) > MAX_SOURCE_BYTES:
        source = source[:MAX_SOURCE_BYTES]
        is_exact = False
    script = _build_script(source, heredocs)
    if script.is_exact or not (prefix_end := _find_valid_prefix_end(source)):
        return Script(script.body, is_exact and script.is_exact)
    # Bash runs the prefix before it reaches the error, but tree-sitter may include the prefix in its error node.
    prefix = _build_script(source[:prefix_end], heredocs)
    remainder = _build_script(source[prefix_end:].rjust(len(source)), heredocs)  # The padding preserves the offsets.
    return Script(Sequence((prefix.body, remainder.body)), is_exact=False)


def _find_valid_prefix_end(source: bytes) -> int:
    """Return the offset at which the complete lines before a syntax error end, or 0 if there is no error."""
    prefix_end = 0
    if b"\n" in source and _get_parser().parse(source).root_node.has_error:
        for newline in islice(re.finditer(rb"(?<!\\)\n", source), _MAX_REPAIR_ATTEMPTS):
            if not _get_parser().parse(source[prefix_end : newline.end()]).root_node.has_error:
                prefix_end = newline.end()
    return prefix_end


def _build_script(source: bytes, heredocs: dict[int, Word]) -> Script:
    """Convert `source` to a script. Wherever tree-sitter missed the end of a command, insert a `;` and retry."""
    for _ in range(_MAX_REPAIR_ATTEMPTS):
        builder = _SyntaxBuilder(source, heredocs)
        try:
            body = builder.build_block(builder.root, 0, len(source))
        except CommandBoundaryError as error:
            line_end = source.find(b"\n", error.position) + 1 or len(source)
            source = source[: error.position] + b";".ljust(line_end - error.position) + source[line_end:]
        else:
            return Script(body, builder.is_exact and not builder.heredocs)
    return Script(Sequence(), is_exact=False)


def _extract_heredocs(source: bytes) -> tuple[bytes, dict[int, Word], bool]:
    """Replace each here-document in `source` with a placeholder input redirect.

    Return the new source, the bodies by the offset of their placeholder, and whether all were parsed exactly.
    tree-sitter cannot do this: unlike bash, it ends a here-document at any line that starts with the delimiter.
    """
    heredocs: dict[int, Word] = {}
    is_exact = True
    position = 0
    for _ in range(_MAX_REPAIR_ATTEMPTS):
        if not 0 <= (position := source.find(b"<<", position)) < MAX_SOURCE_BYTES:
            break
        operator = re.compile(_HEREDOC_OPERATOR).match(source, position)
        rest_of_line = operator and re.compile(_REST_OF_LINE, re.DOTALL).match(source, operator.end())
        if not operator or not rest_of_line or not _is_heredoc_start(source[: rest_of_line.end()], position):
            position += 3 if source.startswith(b"<<<", position) else 2
            continue
        dash, single_quoted, double_quoted, backslash_quoted, unquoted = operator.groups()
        delimiter = re.escape(single_quoted or double_quoted or backslash_quoted or unquoted)
        terminator = re.compile(rb"^%s%s(?:\n|\Z)|\Z" % (rb"\t*" if dash else b"", delimiter), re.MULTILINE)
        body_end, heredoc_end = next(terminator.finditer(source, rest_of_line.end())).span()
        body = source[rest_of_line.end() : body_end]
        heredocs[position] = Word("", (Text(os.fsdecode(body), quoted=True),))
        if unquoted and re.search(rb"[$`\\]", body):
            heredocs[position], is_body_exact = _parse_unquoted_heredoc(body, delimiter)
            is_exact &= is_body_exact
        source = source[:position] + b"<".ljust(len(operator[0]), b"_") + rest_of_line[0] + source[heredoc_end:]
    return source, heredocs, is_exact


def _is_heredoc_start(source: bytes, position: int) -> bool:
    """Return whether the `<<` at `position` is a redirection operator.

    It is tested as a file redirect, which tree-sitter recognizes without the body of the here-document.
    """
    test_source = source[:position] + b"<_" + source[position + 2 :]
    node = _get_parser().parse(test_source).root_node.descendant_for_byte_range(position, position + 1)
    return node is not None and node.type == "<" and node.parent is not None and node.parent.type == "file_redirect"


def _parse_unquoted_heredoc(body: bytes, delimiter: bytes) -> tuple[Word, bool]:
    """Return a `body` that bash expands as a word, and whether it was parsed exactly. `delimiter` is regex-escaped."""
    if len(body) > MAX_SOURCE_BYTES and (b"$(" in body or b"${" in body):
        return Word("", ()), False
    # The body is parsed as a double-quoted string. Its quotes are literal outside substitutions, so they become spaces.
    masked_body = re.sub(rb'\$\([^\n]*\)|(")', lambda match: b" " if match[1] else match[0], body)
    builder = _SyntaxBuilder(b'"' + masked_body + b'"', {})
    try:
        word = WordScanner(builder, 1, len(body) + 1).scan_as_quoted()
    except UnsupportedSyntaxError, CommandBoundaryError:
        return Word("", ()), False
    # Bash removes line continuations first, which can move the end of the here-document.
    joined_body = body.replace(b"\\\n", b"")
    may_end_elsewhere = body.endswith(b"\\\n") or re.search(rb"(?m)^\t*%s$" % delimiter, joined_body)
    return word, builder.is_exact and not may_end_elsewhere


class _SyntaxBuilder:
    """Converts tree-sitter nodes to `syntax` nodes, and clears `is_exact` wherever bash may parse differently.

    Implements `StructureParser`.
    """

    def __init__(self, source: bytes, heredocs: dict[int, Word]) -> None:
        self.source = source
        self.heredocs = dict(heredocs)
        self.root = _get_parser().parse(source[: MAX_SOURCE_BYTES + 2]).root_node
        self.is_exact = True

    def parse_expansion(self, position: int) -> tuple[tuple[Node, ...], int]:
        """Return the commands inside the expansion at `position` and its end offset.

        Raise `UnsupportedSyntaxError` if tree-sitter found no valid expansion there.
        """
        token = self.root.descendant_for_byte_range(position, position + 1)
        node = token.parent if token else None
        if not node or self.source[node.start_byte : position].strip() or node.start_byte > position:
            raise UnsupportedSyntaxError
        if node.type in _SUBSTITUTION_TYPES and not self.source.startswith(b"$((", position):
            self._check_assumption(self.source[node.end_byte - 1] == ord(")") and not node.children[-1].is_missing)
            return (self.build_block(node, node.start_byte, node.end_byte),), node.end_byte
        if node.type not in ("expansion", "arithmetic_expansion") or node.has_error:
            raise UnsupportedSyntaxError
        return tuple(self._find_substitutions(node, position + 2)), node.end_byte

    def parse_fragment(self, text: bytes) -> Node:
        """Parse `text` as a separate script, such as the unescaped body of a backtick substitution."""
        script = _parse_source(text)
        self._check_assumption(script.is_exact)
        return script.body

    def build_block(self, node: tree_sitter.Node, start: int, end: int) -> Sequence:
        """Convert the statements in `node`, which must cover the bytes from `start` to `end`."""
        return self._build_sequence(self._get_children(node, start, end))

    def _check_assumption(self, condition: object) -> None:
        """Mark the result as inexact unless `condition` is true."""
        self.is_exact &= bool(condition)

    def _find_substitutions(self, node: tree_sitter.Node, start: int) -> list[Node]:
        """Return the bodies of the substitutions from `start` to the end of a `node` that is not otherwise parsed."""
        bodies: list[Node] = []
        text = self.source[start : node.end_byte]
        while match := re.compile(rb"[$<>]\((?!\()|`").search(self.source, start, node.end_byte):
            try:
                nested_bodies, start = self.parse_expansion(match.start())
                bodies += nested_bodies
            except UnsupportedSyntaxError:
                start = match.end()
                self.is_exact = False
        self._check_assumption(b"\\" not in text or b"\n" not in text)
        return bodies

    def _get_children(self, node: tree_sitter.Node, start: int, end: int) -> list[tree_sitter.Node]:
        """Return the children of `node` except comments. Check that the rest of `start` to `end` is whitespace."""
        children: list[tree_sitter.Node] = []
        for child in node.children:
            separator = self.source[start : child.start_byte].replace(b"\\\n", b"")
            self._check_assumption(not separator.strip(b" \t\n") and not child.is_missing)
            if child.type in _KEYWORDS or child.type == "in":
                self._check_assumption(self._is_whole_word(child.start_byte, child.end_byte))
            if child.type == "comment":
                self._check_assumption(separator or start == 0 or (children and not children[-1].is_named))
            else:
                children.append(child)
            start = child.end_byte
        self._check_assumption(not self.source[start:end].replace(b"\\\n", b"").strip(b" \t\n"))
        return children

    def _is_whole_word(self, start: int, end: int) -> bool:
        """Return whether separators surround `start` to `end`. For bash, `[[x` and `done"x"` contain no keyword."""
        before = self.source[:start].replace(b"\\\n", b"")
        after = self.source[end:].replace(b"\\\n", b"")
        return before[-1:] in _WORD_SEPARATORS and after[:1] in _WORD_SEPARATORS

    def _build_sequence(self, children: list[tree_sitter.Node]) -> Sequence:
        """Convert the statements in `children`. One that is followed by `&` becomes a background pipeline."""
        steps: list[Node] = []
        for previous, child in zip([None, *children], children, strict=False):
            if child.is_named:
                if previous and previous.is_named:
                    separator = self.source[previous.end_byte : child.start_byte].replace(b"\\\n", b"")
                    self._check_assumption(b"\n" in separator)
                steps.append(self._build_statement(child, child.end_byte))
            elif child.type == "&" and steps:
                steps[-1] = Pipeline((steps[-1],), background=True)
        return Sequence(tuple(steps))

    def _build_statement(self, node: tree_sitter.Node, end: int) -> Node:
        """Convert the statement `node` and its redirects up to `end`.

        `end` may be past the node, because tree-sitter attaches the last command's redirects to the whole list.
        """
        start = node.start_byte
        if node.type == "redirected_statement" and (body := node.child_by_field_name("body")):
            self._check_assumption(body.start_byte == start)
            return self._build_statement(body, end)
        is_bracket_test = node.type == "test_command" and not self.source.startswith(b"[[", start)
        is_bare_redirect = node.type in ("redirected_statement", "file_redirect")
        if node.type in _SIMPLE_COMMAND_TYPES or is_bracket_test or is_bare_redirect:
            return self._build_command(node, start, end)
        if node.type in ("list", "pipeline", "negated_command"):
            return self._build_operator_expression(node, end)
        compound = self._build_compound(node)
        if end == node.end_byte:
            return compound
        suffix = self._scan_words(node.end_byte, end)
        self._check_assumption(not suffix.words)
        return syntax.Redirected(compound, suffix.redirects)

    def _scan_words(self, start: int, end: int, connectives: bytes | None = None) -> Command:
        """Return the words and redirects from `start` to `end`, skipping matches of the regex `connectives`."""
        try:
            return WordScanner(self, start, end).scan_command(re.compile(connectives) if connectives else None)
        except UnsupportedSyntaxError:
            self.is_exact = False
        # Fall back to splitting at whitespace, so that the blocklist and deny rules still apply to literal words.
        texts = [os.fsdecode(word) for word in self.source[start:end].split()]
        return Command(tuple(Word(text, (Text(text.strip("'\""), quoted=False),)) for text in texts))

    def _build_command(self, node: tree_sitter.Node, start: int, end: int) -> Node:
        """Convert a simple command. If it cannot be scanned exactly, prepend the commands nested in it."""
        was_exact = self.is_exact
        self.is_exact = True
        command = self._scan_words(start, end)
        nested_commands = [] if self.is_exact else self._find_substitutions(node, start)
        nested_commands += [self._build_compound(child) for child in node.children if child.type == "subshell"]
        self._check_assumption(was_exact)
        if len(command.words) > 1 and command.words[0].source == "time" and command.words[1].source in _KEYWORDS:
            command = Command(command.words[1:], command.redirects)
        while command.words and command.words[0].source.replace("\\\n", "") in _KEYWORDS:
            command = Command(command.words[1:], command.redirects)
            self.is_exact = False
        return Sequence((*nested_commands, command)) if nested_commands else command

    def _build_operator_expression(self, node: tree_sitter.Node, end: int) -> Node:
        """Convert a pipeline, a `!` negation, or an `&&` or `||` list. Its last operand extends to `end`."""
        children = self._get_children(node, node.start_byte, node.end_byte)
        operands = [
            self._build_statement(child, end if child is children[-1] else child.end_byte)
            for child in children
            if child.is_named
        ]
        if node.type == "pipeline":
            return Pipeline(tuple(operands))
        if node.type == "negated_command" or len(operands) != 2:
            self._check_assumption(len(operands) == 1)
            return Sequence((*operands, _UNKNOWN_STATUS))
        left, right = operands
        return Branch(left, right, None) if children[1].type == "&&" else Branch(left, None, right)

    def _build_compound(self, node: tree_sitter.Node) -> Node:
        """Convert a compound command or a function definition. Any other node type makes the result inexact."""
        if node.type == "test_command":
            return self._build_test(node.start_byte, node.end_byte)
        if node.type == "c_style_for_statement" or self.source.startswith(b"((", node.start_byte):
            return self._build_arithmetic(node)
        children = self._get_children(node, node.start_byte, node.end_byte)
        if node.type in ("compound_statement", "do_group", "else_clause"):
            return self._build_sequence(children)
        if node.type == "subshell":
            return Pipeline((self._build_sequence(children),))
        if node.type == "while_statement":
            return syntax.While(Sequence((self._build_sequence(children[:-1]), self._build_compound(children[-1]))))
        if node.type == "if_statement":
            return self._build_if(children)
        if node.type == "for_statement" and children[0].type == "for" and children[1].type == "variable_name":
            return self._build_for(node, children)
        if node.type == "case_statement":
            return self._build_case(children)
        if node.type == "function_definition" and (body := node.child_by_field_name("body")):
            name = next(child for child in children if child.is_named)
            return syntax.Function(os.fsdecode(name.text or b""), self._build_statement(body, node.end_byte))
        self.is_exact = False
        return self._build_sequence([child for child in children if child.child_count or not child.is_named])

    def _build_test(self, start: int, end: int) -> Node:
        """Convert the `[[ ... ]]` from `start` to `end`."""
        expression = self._scan_words(start + 2, end - 2, rb"&&|\|\|?|[()\n]|[<>](?!\()")
        self._check_assumption(self.source.endswith(b"]]", start, end) and not expression.redirects)
        self._check_assumption(self._is_whole_word(start, start + 2) and self._is_whole_word(end - 2, end))
        self._check_assumption(all(word.source != "]]" for word in expression.words))
        return syntax.Test(expression.words)

    def _build_arithmetic(self, node: tree_sitter.Node) -> Node:
        """Convert `(( ... ))` or `for (( ... ))`. The arithmetic becomes a `ComplexExpansion`."""
        body = node.child_by_field_name("body")
        header_end = node.children[-1].start_byte if body else node.end_byte
        header = os.fsdecode(self.source[node.start_byte : header_end])
        self._check_assumption(not re.search(r"[`\n]|[$<>]\(", header))
        arithmetic = Command((*_UNKNOWN_STATUS.words, Word(header, (syntax.ComplexExpansion(header, ()),))))
        if not body:
            return arithmetic
        return Sequence((arithmetic, syntax.While(Sequence((self._build_compound(body),)))))

    def _build_if(self, children: list[tree_sitter.Node]) -> Node:
        """Convert the `children` of an `if` statement. Each `elif` becomes a nested branch."""
        types = [child.type for child in children]
        then_index = types.index("then") if "then" in types else 0
        else_index = next((i for i, name in enumerate(types) if name in ("elif_clause", "else_clause")), len(types))
        otherwise: Node = _UNKNOWN_STATUS
        if else_index < len(types) and types[else_index] == "elif_clause":
            clause = children[else_index]
            clause_children = self._get_children(clause, clause.start_byte, clause.end_byte)
            otherwise = self._build_if(clause_children + children[else_index + 1 :])
        elif else_index < len(types):
            otherwise = self._build_sequence(children[else_index:])
        condition = self._build_sequence(children[:then_index])
        return Branch(condition, self._build_sequence(children[then_index:else_index]), otherwise)

    def _build_for(self, node: tree_sitter.Node, children: list[tree_sitter.Node]) -> Node:
        """Convert a `for` loop. Without a word list, it iterates over `"$@"`."""
        words: tuple[Word, ...] = (Word("$@", (syntax.Variable("@", quoted=True),)),)
        if values := node.children_by_field_name("value"):
            word_list = self._scan_words(values[0].start_byte, values[-1].end_byte)
            self._check_assumption(not word_list.redirects)
            words = word_list.words
        self._check_assumption(all(child in values or not child.is_named for child in children[2:-1]))
        return syntax.For(os.fsdecode(children[1].text or b""), words, self._build_compound(children[-1]))

    def _build_case(self, children: list[tree_sitter.Node]) -> Node:
        """Convert the `children` of a `case` statement to a sequence of branches, any of which may run."""
        subject = self._scan_words(children[1].start_byte, children[1].end_byte)
        steps: list[Node] = [syntax.Test(subject.words)]
        for item in (child for child in children[2:] if child.is_named):
            item_children = self._get_children(item, item.start_byte, item.end_byte)
            body_index = next((index for index, child in enumerate(item_children) if child.type == ")"), None)
            if item.type != "case_item" or body_index is None:
                self.is_exact = False
                continue
            patterns = self._scan_words(item.start_byte, item_children[body_index].start_byte, rb"[(|]")
            self._check_assumption(not patterns.redirects)
            steps.append(Branch(syntax.Test(patterns.words), self._build_sequence(item_children[body_index:]), None))
        return Sequence(tuple(steps))
