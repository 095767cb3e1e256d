"""The tree-sitter grammar of each supported language, and the query that finds its definitions.

Each pattern of a query has two captures: the whole definition as `@KIND`, and its name as `@name`.
"""

from typing import NamedTuple


class Grammar(NamedTuple):
    """How to outline one language."""

    module: str
    """The Python package that contains the grammar."""
    query: str
    entry: str = "language"
    """The function in `module` that returns the language."""


def _build_patterns(**node_types_by_kind: str) -> str:
    """Return patterns for node types that have a `name` field. Each value is a space-separated list of types."""
    return "".join(
        f"({node_type} name: (_) @name) @{kind.rstrip('_')}\n"
        for kind, node_types in node_types_by_kind.items()
        for node_type in node_types.split()
    )


_PYTHON_QUERY = _build_patterns(function="function_definition", class_="class_definition")
_ECMASCRIPT_QUERY = """
(variable_declarator name: (identifier) @name value: [(arrow_function) (function_expression)]) @function
(variable_declarator name: (identifier) @name value: (class)) @class
(export_statement (lexical_declaration (variable_declarator name: (identifier) @name) @constant))
(assignment_expression left: (member_expression) @name right: [(arrow_function) (function_expression)]) @function
""" + _build_patterns(
    function="function_declaration generator_function_declaration",
    class_="class_declaration",
    method="method_definition",
)
_JAVASCRIPT_QUERY = _ECMASCRIPT_QUERY + "(field_definition property: (_) @name value: (arrow_function)) @method"
_TYPESCRIPT_QUERY = (
    _ECMASCRIPT_QUERY
    + "(public_field_definition name: (_) @name value: (arrow_function)) @method"
    + _build_patterns(
        function="function_signature",
        class_="abstract_class_declaration",
        method="abstract_method_signature method_signature",
        interface="interface_declaration",
        type="type_alias_declaration",
        enum="enum_declaration",
        module="internal_module module",
    )
)
_GO_QUERY = """
(type_spec name: (_) @name type: (struct_type)) @struct
(type_spec name: (_) @name type: (interface_type)) @interface
""" + _build_patterns(
    function="function_declaration", method="method_declaration method_elem", type="type_spec type_alias"
)
_RUST_QUERY = "(impl_item type: (_) @name) @impl" + _build_patterns(
    function="function_item function_signature_item",
    struct="struct_item union_item",
    enum="enum_item",
    trait="trait_item",
    type="type_item",
    module="mod_item",
    macro="macro_definition",
)
_JAVA_QUERY = _build_patterns(
    class_="class_declaration record_declaration",
    interface="interface_declaration annotation_type_declaration",
    enum="enum_declaration",
    method="method_declaration constructor_declaration",
)
_C_QUERY = """
(function_definition declarator: (_) @name) @function
(declaration declarator: [(function_declarator) (pointer_declarator (function_declarator))] @name) @prototype
(struct_specifier name: (_) @name body: (_)) @struct
(union_specifier name: (_) @name body: (_)) @struct
(enum_specifier name: (_) @name body: (_)) @enum
(type_definition declarator: (_) @name) @type
""" + _build_patterns(macro="preproc_function_def")
_CPP_QUERY = (
    _C_QUERY
    + "(class_specifier name: (_) @name body: (_)) @class"
    + "(field_declaration declarator: (function_declarator) @name) @prototype"
    + _build_patterns(module="namespace_definition", type="alias_declaration")
)
_C_SHARP_QUERY = _build_patterns(
    class_="class_declaration record_declaration",
    struct="struct_declaration",
    interface="interface_declaration",
    enum="enum_declaration",
    method="method_declaration constructor_declaration",
    function="local_function_statement",
    module="namespace_declaration",
)
_RUBY_QUERY = _build_patterns(class_="class", module="module", method="method singleton_method")
_PHP_QUERY = _build_patterns(
    function="function_definition",
    class_="class_declaration",
    interface="interface_declaration",
    trait="trait_declaration",
    enum="enum_declaration",
    method="method_declaration",
)
_LUA_QUERY = """
(assignment_statement (variable_list . name: (_) @name) (expression_list . value: (function_definition))) @function
(field name: (identifier) @name value: (function_definition)) @function
""" + _build_patterns(function="function_declaration")

GRAMMARS_BY_SUFFIX = {
    suffix: grammar
    for suffixes, grammar in {
        ".py .pyi": Grammar("tree_sitter_python", _PYTHON_QUERY),
        ".js .jsx .mjs .cjs": Grammar("tree_sitter_javascript", _JAVASCRIPT_QUERY),
        ".ts .mts .cts": Grammar("tree_sitter_typescript", _TYPESCRIPT_QUERY, "language_typescript"),
        ".tsx": Grammar("tree_sitter_typescript", _TYPESCRIPT_QUERY, "language_tsx"),
        ".go": Grammar("tree_sitter_go", _GO_QUERY),
        ".rs": Grammar("tree_sitter_rust", _RUST_QUERY),
        ".java": Grammar("tree_sitter_java", _JAVA_QUERY),
        ".c": Grammar("tree_sitter_c", _C_QUERY),
        ".h .cc .cpp .cxx .hh .hpp .hxx": Grammar("tree_sitter_cpp", _CPP_QUERY),
        ".cs": Grammar("tree_sitter_c_sharp", _C_SHARP_QUERY),
        ".rb .rake": Grammar("tree_sitter_ruby", _RUBY_QUERY),
        ".php": Grammar("tree_sitter_php", _PHP_QUERY, "language_php"),
        ".lua": Grammar("tree_sitter_lua", _LUA_QUERY),
        ".sh .bash": Grammar("tree_sitter_bash", _build_patterns(function="function_definition")),
    }.items()
    for suffix in suffixes.split()
}
