"""Diffs from git apply byte for byte, and git applies the generated diffs byte for byte."""

import os
import random
import subprocess

import pytest

from agent_ls.edits.diff import format_unified_diff
from agent_ls.edits.patch import parse_patch

LINES = ["a", "b", "  c", "", " ", "-- x", "++ y", "@@", "```", "...", "\\ z", "caf\udce9", "p\rq", "*** End Patch"]
PATH_TEMPLATES = ["f{}", "a/f {}", "b/é{}", 'q"{}', "t\t{}"]


def run_git(root, *arguments, input=None):
    env = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_SYSTEM": os.devnull}
    return subprocess.run(["git", *arguments], cwd=root, env=env, input=input, capture_output=True, check=True).stdout


def encode_text(text):
    return text.encode("utf-8", "surrogateescape")


def generate_trees(endings):
    """Return two `{path: text}` trees with added, deleted, renamed and edited files whose lines use `endings`."""
    rng = random.Random(7)

    def generate_lines(max_count):
        return [rng.choice(LINES) + rng.choice(endings) for _ in range(rng.randint(0, max_count))]

    def join_lines(lines):
        return "".join(lines).rstrip("\r\n") if rng.random() < 0.2 else "".join(lines)

    old_tree = {}
    new_tree = {}
    for number in range(250):
        name = rng.choice(PATH_TEMPLATES).format(number)
        lines = generate_lines(40)
        if number % 10 != 0:
            old_tree[name] = join_lines(lines)
        for _ in range(rng.randint(1, 4)):
            index = rng.randint(0, len(lines))
            lines[index : index + rng.randint(0, 2)] = generate_lines(2)
        if number % 10 != 1:
            new_tree[f"{name} moved" if number % 10 == 2 else name] = join_lines(lines)
    return old_tree, new_tree


def write_tree(root, tree):
    for name, text in tree.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_bytes(encode_text(text))


@pytest.mark.parametrize(
    ("endings", "context_option"), [(["\n"], "-U3"), (["\n"], "-U0"), (["\r\n"], "-U3"), (["\n", "\r\n"], "-U9")]
)
def test_diffs_from_git_apply_exactly(project, endings, context_option):
    tree, new_tree = generate_trees(endings)
    run_git(project, "init")
    write_tree(project, tree)
    run_git(project, "add", ".")
    base = run_git(project, "write-tree").decode().strip()
    run_git(project, "rm", "-rf", ".")
    write_tree(project, new_tree)
    run_git(project, "add", ".")
    diff = run_git(project, "diff", "--cached", "--find-renames", context_option, base).decode(
        "utf-8", "surrogateescape"
    )

    for file_patch in parse_patch(diff):
        text = file_patch.apply("" if file_patch.kind == "add" else tree.pop(file_patch.path)).text
        if file_patch.kind != "delete":
            tree[file_patch.move_to or file_patch.path] = text
    assert tree == new_tree


def test_git_applies_generated_diffs(project):
    old_tree, new_tree = generate_trees(["\n", "\r\n"])
    write_tree(project, old_tree)
    pairs = [(name, next((new for new in (name, name + " moved") if new in new_tree), None)) for name in old_tree]
    pairs += [(None, name) for name in new_tree if name.removesuffix(" moved") not in old_tree]
    diff = "".join(format_unified_diff(old, new, old_tree.get(old, ""), new_tree.get(new, "")) for old, new in pairs)

    run_git(project, "apply", input=encode_text(diff))
    files = {path.relative_to(project).as_posix(): path.read_bytes() for path in project.rglob("*") if path.is_file()}
    assert files == {name: encode_text(text) for name, text in new_tree.items()}
