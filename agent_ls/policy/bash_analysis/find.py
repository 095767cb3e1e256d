"""Handlers for `find` and `xargs`, which pass file names to other commands."""

import os
from itertools import takewhile
from typing import NamedTuple

from msgspec.structs import replace

from agent_ls.policy.bash_analysis import catalog
from agent_ls.policy.bash_analysis.blocklist import block_critical_directories
from agent_ls.policy.bash_analysis.call import UNKNOWN_ARGUMENT_REASON, Call
from agent_ls.policy.bash_analysis.effects import UNKNOWN, UNKNOWN_TEXT, FileTree, Value

_EXEC_ACTIONS = ("-exec", "-execdir", "-ok", "-okdir")
_ACTIONS = ("-print", "-print0", "-delete", *_EXEC_ACTIONS)
_FILE_OUTPUT_PREFIXES = ("-fprint", "-fls")
_UNSELECTIVE_TERMS = {"-delete", "-exec", "-execdir", "-type", "-depth", "-mindepth", "-xdev", "-print"}
"""A removal that has only these terms is treated as removing everything under its starting paths."""
_DEPTH_CHANGES = {"(": 1, ")": -1}


class _Term(NamedTuple):
    """A primary or operator of a `find` expression, such as `-name` or `-o`, with its operands."""

    name: str
    operands: list[Value]


def analyze_find(call: Call) -> None:
    """Record the trees that `find` traverses and the effects of its actions, and predict an output of file names."""
    words = list(call.arguments)
    follows_links = False
    while words and words[0].text in ("-H", "-L", "-P", "-E"):
        follows_links |= words.pop(0).text == "-L"
    expression_start = next(
        (index for index, word in enumerate(words) if word.text.startswith("-") or word.text in ("(", "!")), len(words)
    )
    roots = words[:expression_start]
    terms = _parse_terms(call, words[expression_start:])
    has_unknown_root = any(root.kind == "unknown" for root in roots)
    if has_unknown_root:
        call.mark_writing(UNKNOWN_ARGUMENT_REASON)
    call.record_names_as_arguments(tree for root in roots for tree in root.trees)
    trees = call.record_search(
        roots, replace(_build_tree_template(terms), follows_links=follows_links), reads_content=False
    )
    matched_files = UNKNOWN if has_unknown_root else Value(UNKNOWN_TEXT, "names", trees, call.cwd)
    term_names = {term.name for term in terms}
    for name, operands in terms:
        is_removal = name == "-delete" or (name.startswith("-exec") and operands and operands[0].text == "rm")
        if is_removal and term_names <= _UNSELECTIVE_TERMS:
            block_critical_directories(call, roots or [Value(".")])
        if name == "-delete":
            call.mark_writing("deletes files")
            call.record_accesses([matched_files], "remove")
        elif name in _EXEC_ACTIONS:
            if name != "-exec":
                call.mark_writing(f"runs a command through `{name}`")
            command = [_replace_placeholder(word, "{}", matched_files) for word in operands]
            call.analyze_child(command, inherits_stdin=False)
    if term_names.isdisjoint({"-exec", "-printf", "-ls"}):
        call.set_output_names(trees)


def analyze_xargs(call: Call) -> None:
    """Analyze the command that `xargs` runs, with the arguments that it takes from standard input."""
    parsed = call.parse_arguments(catalog.XARGS_SPEC, "--null")
    items = call.stdin or UNKNOWN
    words = parsed.operands or [Value("echo")]
    if items.kind == "text" and items.text.strip() and not parsed.options:
        # The items count as unknown, because another command may consume the input first. The blocklist uses the text.
        arguments = [Value(text, "unknown", may_split=True) for text in items.text.split()]
        call.analyze_child([*words, *arguments], inherits_stdin=False)
        return
    if items.kind != "names" or not all(value.text in ("\n", "\\n") for value in parsed.get_values("-d --delimiter")):
        items = replace(UNKNOWN, is_downloaded=items.is_downloaded)
    if parsed.has_option("-I -J -i --replace"):
        placeholders = parsed.get_values("-I -J -i --replace")
        placeholder = placeholders[-1].text if placeholders else "{}"
        # xargs strips quotes and whitespace from each line, so the names must be checked in this mode too.
        call.record_names_as_arguments(items.trees)
        words = [_replace_placeholder(word, placeholder, items) for word in words]
        if parsed.has_option("-L -l -n -J --max-args --max-lines"):  # These can disable the replacement.
            words.append(replace(items, may_split=True))
    else:
        words = [*words, replace(items, may_split=True)]
    call.output = call.analyze_child(words, inherits_stdin=False).output.to_partial()


def _replace_placeholder(word: Value, placeholder: str, replacement: Value) -> Value:
    """Return `replacement` if `word` equals `placeholder`, an unknown if it contains it, and otherwise `word`."""
    if word.text == placeholder:
        return replacement
    if placeholder in word.text:
        return Value(word.text.replace(placeholder, UNKNOWN_TEXT), "unknown", is_downloaded=replacement.is_downloaded)
    return word


def _parse_terms(call: Call, words: list[Value]) -> list[_Term]:
    """Split the expression `words` into terms. Record in `call` those that are unknown or that take a file."""
    terms: list[_Term] = []
    position = 0
    while position < len(words):
        name = words[position].text
        start = end = position = position + 1
        if name in _EXEC_ACTIONS:
            end = next((index for index in range(start, len(words)) if _is_exec_terminator(words, index)), len(words))
            position = end + 1
            if not all(word.is_known for word in words[start:end]):  # An unknown word could be the terminating `;`.
                call.mark_writing(UNKNOWN_ARGUMENT_REASON)
        elif name in catalog.FIND_TESTS or name in catalog.FIND_FILE_TESTS or name.startswith(_FILE_OUTPUT_PREFIXES):
            end = position = start + 1
        operands = words[start:end]
        if any(word.may_split for word in operands) or not words[start - 1].is_known:
            call.mark_writing(UNKNOWN_ARGUMENT_REASON)
        elif name.startswith(_FILE_OUTPUT_PREFIXES):
            call.mark_writing(f"writes a file through `{name}`")
            call.record_accesses(operands, "overwrite")
        elif name in catalog.FIND_FILE_TESTS:
            call.record_accesses(operands, "list")
        elif end == position == start and name not in catalog.FIND_FLAGS and name != "-delete":
            call.mark_writing(f"uses `{name}`, which is not known to be read-only")
        terms.append(_Term(name, operands))
    return terms


def _is_exec_terminator(words: list[Value], index: int) -> bool:
    """Return whether `words[index]` ends the command of an `-exec`: a `;`, or a `+` after `{}`."""
    return words[index].text == ";" or (words[index].text == "+" and words[index - 1].text == "{}")


def _build_tree_template(terms: list[_Term]) -> FileTree:
    """Return a tree with the filters in `terms` that every file passes before it reaches an action.

    Omitting a filter is safe, because it only adds files to the tree.
    """
    depths = [operands[0] for name, operands in terms if name == "-maxdepth" and operands]
    tree = FileTree("", lists_directories=True)
    if depths and depths[-1].kind == "text" and depths[-1].text.isdecimal():
        tree = replace(tree, max_depth=int(depths[-1].text[:6]))
    if any(term.name == "," for term in terms):
        return tree
    groups = _split_alternatives(terms)
    action_groups = [group for group in groups if any(term.name in _ACTIONS for term in group)] or groups
    conditions = [list(takewhile(lambda term: term.name not in _ACTIONS, group)) for group in action_groups]
    patterns = [_get_name_patterns(condition) for condition in conditions]
    if all(patterns):
        tree = replace(tree, included_names=tuple(pattern for group in patterns for pattern in group))
    if all(("-type", "f", False) in _get_top_level_tests(condition) for condition in conditions):
        tree = replace(tree, lists_links=False, lists_directories=False)
    if len(conditions) == 1:
        tests = _get_top_level_tests(conditions[0])
        excluded_paths = [value for name, value, is_negated in tests if is_negated and name == "-path"]
        names = [
            os.path.basename(path[:-2]) for path in excluded_paths if path.startswith("*/") and path.endswith("/*")
        ]
        tree = replace(tree, excluded_directories=tuple(name for name in names if f"*/{name}/*" in excluded_paths))
    return tree


def _split_alternatives(terms: list[_Term]) -> list[list[_Term]]:
    """Split `terms` at each `-o` outside parentheses."""
    groups: list[list[_Term]] = [[]]
    depth = 0
    for term in terms:
        depth += _DEPTH_CHANGES.get(term.name, 0)
        if depth == 0 and term.name in ("-o", "-or"):
            groups.append([])
        else:
            groups[-1].append(term)
    return groups


def _get_top_level_tests(terms: list[_Term]) -> list[tuple[str, str, bool]]:
    """Return the name, the literal operand and whether it is negated, for each test outside parentheses."""
    tests = []
    depth = 0
    is_negated = False
    for name, operands in terms:
        depth += _DEPTH_CHANGES.get(name, 0)
        if depth == 0 and operands and operands[0].kind == "text":
            tests.append((name, operands[0].text, is_negated))
        is_negated = name in ("!", "-not") and not is_negated
    return tests


def _get_name_patterns(terms: list[_Term]) -> list[str]:
    """Return the patterns of `-name A` or `( -name A -o -name B )` in `terms`, or an empty list if there are none."""
    for name, value, is_negated in _get_top_level_tests(terms):
        if name in ("-name", "-iname") and not is_negated:
            return [value]
    names = [term.name for term in terms]
    if "(" not in names:
        return []
    start = names.index("(")
    if ")" not in names[start:] or (start > 0 and names[start - 1] in ("!", "-not")):
        return []
    inner_terms = terms[start + 1 : names.index(")", start)]
    patterns = [_get_name_patterns(group) for group in _split_alternatives(inner_terms)]
    is_flat = all(term.name != "(" for term in inner_terms)
    return [pattern for group in patterns for pattern in group] if is_flat and all(patterns) else []
