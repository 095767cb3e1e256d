"""The shared edit cases, applied to an in-memory `{path: bytes}` tree."""

import base64

import pytest

from agent_ls.edits.errors import EditError
from agent_ls.edits.patch import parse_patch
from agent_ls.edits.replace import replace_text
from agent_ls.edits.rewrite import rewrite_text
from agent_ls.edits.text import decode_text
from tests.support.shared import load_shared_cases

# These cases depend on which files exist, which `agent_ls.edits` does not check.
FILE_EXISTENCE_CASE_PREFIXES = (
    "overwrite.",
    "atomic.delete-and-add",
    *(f"codex.0{n:02}" for n in (7, 9, 10, 11, 12, 15)),
)
CASES = [
    case
    for name in ("edits.jsonl", "codex-apply-patch.jsonl")
    for case in load_shared_cases(name)
    if not (case.id or "").startswith(FILE_EXISTENCE_CASE_PREFIXES)
]


def build_tree(files):
    return {
        path: content.encode() if isinstance(content, str) else base64.b64decode(content["base64"])
        for path, content in files.items()
        if content is not None
    }


def apply_tool_call(tree, tool, arguments):
    """Return `tree` after a call of `tool`: `apply_patch`, `write` or `edit`."""
    if tool == "apply_patch":
        for patch in parse_patch(arguments["patch"]):
            decoded = decode_text(b"" if patch.kind == "add" else tree.pop(patch.path))
            text = patch.apply(decoded.text).text
            if patch.kind != "delete":
                tree[patch.move_to or patch.path] = decoded.encode(text)
        return tree
    decoded = decode_text(tree.get(arguments["path"], b""))
    if tool == "write":
        text = rewrite_text(decoded.text if arguments["path"] in tree else None, arguments["content"])
    else:
        text = replace_text(
            decoded.text,
            arguments["old_string"],
            arguments["new_string"],
            replace_all=arguments.get("replace_all", False),
        ).text
    return tree | {arguments["path"]: decoded.encode(text)}


@pytest.mark.parametrize("case", CASES)
def test_shared_case_has_expected_outcome(case):
    tree = build_tree(case["files"])
    if case["expect"].get("refused"):
        with pytest.raises(EditError):
            apply_tool_call(tree, case["tool"], case["args"])
    else:
        assert apply_tool_call(tree, case["tool"], case["args"]) == build_tree(case["expect"]["files"])
