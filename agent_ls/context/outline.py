"""Extracts the functions, classes and other definitions from a source file, with tree-sitter."""

from functools import cache, lru_cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from agent_ls.context.grammars import GRAMMARS_BY_SUFFIX, Grammar
from agent_ls.errors import AgentError
from agent_ls.workspace.files import WorkspaceFiles, decode_content

if TYPE_CHECKING:
    from tree_sitter import Language, Node, Query

_MAX_SOURCE_BYTES = 2_000_000
_MAX_NAME_CHARACTERS = 120
_WRAPPER_NODE_TYPES = ("decorated_definition", "export_statement", "template_declaration")
"""The nodes that add a prefix, such as a decorator, to a definition. The symbol's line range includes it."""
_KINDS_WITH_METHODS = ("class", "struct", "impl", "trait", "interface")


class Symbol(NamedTuple):
    """One definition. It occupies the 0-based, half-open range of lines from `start` to `end`."""

    name: str
    kind: str
    start: int
    end: int
    depth: int
    """The number of definitions that enclose it."""

    def __str__(self) -> str:
        line_range = f"{self.start + 1}-{self.end}" if self.end > self.start + 1 else self.end
        return f"{'  ' * self.depth}{self.kind} {self.name} {line_range}"


class _Definition(NamedTuple):
    node: Node
    kind: str
    name_node: Node


def has_grammar(file_name: str) -> bool:
    """Return whether the suffix of `file_name` belongs to a language that can be outlined."""
    return file_name[file_name.rfind(".") :].lower() in GRAMMARS_BY_SUFFIX


def extract_symbols(path: Path, text: str) -> list[Symbol]:
    """Return the definitions in `text` in source order, each after those that enclose it.

    The suffix of `path` selects the language. The list is empty for an unknown language or an oversized text.
    """
    grammar = GRAMMARS_BY_SUFFIX.get(path.suffix.lower())
    return list(_parse_symbols(grammar, text)) if grammar and len(text) <= _MAX_SOURCE_BYTES else []


def extract_file_symbols(files: WorkspaceFiles, path: Path) -> list[Symbol]:
    """Return the definitions in the file `path`, or in its editor buffer. Raise `AgentError` if it is not a file."""
    content = files.read_content(path.resolve(), _MAX_SOURCE_BYTES)
    if content is None or not content.is_file:
        raise AgentError(f"{files.get_display_path(path)} is not a file.")
    return extract_symbols(path, decode_content(content))


@cache
def _load_grammar(grammar: Grammar) -> tuple[Language, Query]:
    """Import the language of `grammar`, and compile its query."""
    from tree_sitter import Language, Query

    language = Language(getattr(import_module(grammar.module), grammar.entry)())
    return language, Query(language, grammar.query)


@lru_cache(maxsize=16)
def _parse_symbols(grammar: Grammar, text: str) -> tuple[Symbol, ...]:
    """Return the named definitions in `text`, in source order and with their nesting depths."""
    source = text.encode(errors="replace")
    symbols: list[Symbol] = []
    enclosing_definitions: list[_Definition] = []
    for node, kind, name_node in _find_definitions(grammar, source):
        while enclosing_definitions and enclosing_definitions[-1].node.end_byte <= node.start_byte:
            enclosing_definitions.pop()
        if kind == "function" and enclosing_definitions and enclosing_definitions[-1].kind in _KINDS_WITH_METHODS:
            kind = "method"
        outer_node = parent if (parent := node.parent) and parent.type in _WRAPPER_NODE_TYPES else node
        start_line, _ = outer_node.start_point
        end_line, end_column = outer_node.end_point
        if end_column > 0:
            end_line += 1
        name_text = source[name_node.start_byte : name_node.end_byte].decode(errors="replace")
        if name := " ".join(name_text.split())[:_MAX_NAME_CHARACTERS]:
            symbols.append(Symbol(name, kind, start_line, end_line, len(enclosing_definitions)))
            enclosing_definitions.append(_Definition(node, kind, name_node))
    return tuple(symbols)


def _find_definitions(grammar: Grammar, source: bytes) -> list[_Definition]:
    """Parse `source`, and return the matches of the query of `grammar`, sorted by position with outer nodes first."""
    from tree_sitter import Parser, QueryCursor

    language, query = _load_grammar(grammar)
    tree = Parser(language).parse(source)
    definitions: dict[int, _Definition] = {}
    # If two patterns match one node, the earlier pattern is the more specific one.
    for _, captures in sorted(QueryCursor(query).matches(tree.root_node), key=lambda match: match[0]):
        name_node = captures.pop("name")[0]
        kind, (node, *_) = captures.popitem()
        definitions.setdefault(node.id, _Definition(node, kind, _unwrap_declarator(name_node)))
    return sorted(definitions.values(), key=lambda definition: (definition.node.start_byte, -definition.node.end_byte))


def _unwrap_declarator(node: Node) -> Node:
    """Return the name in `node` without the pointers and parameters that a C or C++ declarator includes."""
    while node.type.endswith("_declarator") and node.named_child_count:
        node = node.child_by_field_name("declarator") or node.named_children[-1]
    return node
