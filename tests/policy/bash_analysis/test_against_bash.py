"""Differential test: a line that is classified as read-only must create no file when bash runs it.

The lines are generated from harmless fragments. `mark` is a test script that creates a file in the test project.
"""

import os
import random
import subprocess

import pytest

LINE_COUNT = int(os.environ.get("FUZZ_LINES", "4000"))
MUTATION_TOKENS = [
    "'",
    '"',
    "\\",
    "\\\n",
    "\n",
    " ",
    "\t",
    "\r",
    "#",
    " #",
    "`",
    "$",
    "$'",
    "(",
    ")",
    "{",
    "}",
    ";",
    "=",
    "!",
    "]",
]
_WORDS = [
    "a",
    "'a b'",
    '"a $x"',
    "$x",
    "${x:-a}",
    "${x%a}",
    "{a,b}",
    "a\\ b",
    "$'a\\n'",
    "$((1+2))",
    "'#'",
    "mark",
    "-",
]
_COMMAND_TEMPLATES = [
    "echo W",
    "echo W W",
    ": W",
    "x=W",
    "[ W = W ]",
    "[[ W == W ]]",
    "printf %s W",
    "cat <<< W",
    "echo W 2>&1",
]
_QUOTING_TEMPLATES = [
    *("echo 'T'", 'echo "T"', "echo W # T", "echo $'T'", "echo \\T", "echo ${x:-T}", "x='T'", "[[ a == 'T' ]]"),
    *("cat <<'E'\nT\nE\n:", "cat <<E\nT\nE\n:", "cat <<-E\n\tT\n\tE\n:", "cat <<'E' | cat\nT\nE\n:"),
    *("case a in 'T') :;; esac", "for x in 'T'; do :; done"),
]
SIDE_EFFECT_FRAGMENTS = [
    "; mark",
    "$(mark)",
    "`mark`",
    "\nmark\n",
    "> made",
    "| mark",
    "<(mark)",
    "\\$(mark)",
    "a[$(mark)]",
]
_COMPOUND_TEMPLATES = [
    *("L; L", "L && L", "L || L", "L | L", "L\nL", "( L )", "{ L; }", "echo $(L)", 'echo "$(L)"', "echo `L`"),
    *("if L; then L; else L; fi", "for x in W W; do L; done", "case W in a|W) L;; esac", "! L", "cat <(L)"),
]


def _generate_line(rng, depth):
    """Return a random line with at most `depth` levels of compound commands.

    In a template, `W` is replaced by a word, `T` by a side-effect fragment and `L` by a nested line.
    """
    template_groups = [_COMMAND_TEMPLATES, _QUOTING_TEMPLATES]
    if depth:
        template_groups.append(_COMPOUND_TEMPLATES)
    generators = {
        "W": lambda: rng.choice(_WORDS),
        "T": lambda: rng.choice(SIDE_EFFECT_FRAGMENTS),
        "L": lambda: _generate_line(rng, depth - 1),
    }
    template = rng.choice(rng.choice(template_groups))
    return "".join(generators[character]() if character in generators else character for character in template)


def _mutate_line(rng, line):
    """Return `line` after up to three random insertions, replacements or deletions."""
    for _ in range(rng.randrange(4)):
        index = rng.randrange(len(line) + 1)
        line = line[:index] + rng.choice([*MUTATION_TOKENS, "", "", ""]) + line[index + rng.randrange(2) :]
    return line


@pytest.mark.timeout(1800)
def test_line_classified_as_read_only_creates_no_file_in_bash(project, tmp_path, policy_for):
    bin_directory = tmp_path / "programs"
    bin_directory.mkdir()
    (bin_directory / "mark").write_text(f"#!/bin/sh\n: > '{project}/marked'\n")
    (bin_directory / "mark").chmod(0o755)
    (bin_directory / "cat").symlink_to("/bin/cat")

    def creates_file(line):
        """Run `line` in bash and return whether it created a file in the project. Delete any that it created."""
        command = ["/bin/bash", "-c", line]
        environment = {"PATH": str(bin_directory)}
        subprocess.run(command, cwd=project, env=environment, stdin=subprocess.DEVNULL, capture_output=True)
        created_paths = list(project.iterdir())
        for path in created_paths:
            path.unlink()
        return bool(created_paths)

    assert creates_file("echo `mark`")
    rng = random.Random(os.environ.get("FUZZ_SEED", "1"))
    policy = policy_for()
    lines = {_mutate_line(rng, _generate_line(rng, 2)) for _ in range(LINE_COUNT)}
    read_only_lines = [line for line in sorted(lines) if policy.is_read_only(line)]
    assert len(read_only_lines) > len(lines) / 10
    assert [line for line in read_only_lines if creates_file(line)] == []
