"""The fuzz target for the bash analysis. Each input is a shell line, which is only classified, never run."""

from pathlib import Path

from agent_ls.config import load_config
from agent_ls.policy.bash_analysis.interpreter import analyze_line
from agent_ls.policy.commands import CommandEvaluator
from agent_ls.policy.paths import PathGuard
from tests.policy.bash_analysis.test_against_bash import MUTATION_TOKENS, SIDE_EFFECT_FRAGMENTS
from tests.policy.bash_analysis.test_classifier import load_case_lines

_PATH_GUARD = PathGuard(load_config(Path.cwd(), {}))
_BLOCKED_LINE = load_case_lines("blocked")[0]

SEED_INPUTS = [line.encode() for name in ("read", "writes", "reveals", "blocked") for line in load_case_lines(name)]
SEED_INPUTS += [b"\\$((\0-n"]  # A syntax error for which tree-sitter's error node includes the preceding line.
DICTIONARY_TOKENS = [
    *MUTATION_TOKENS,
    *SIDE_EFFECT_FRAGMENTS,
    "<<E\n",
    "\nE\n",
    "${",
    "$((",
    "[[ ",
    " ]]",
    "&&",
    "||",
    "..",
    "\u00e9",
    "\u0663",
    " -",
    " --",
]


def check_input(data):
    """Assert that the line in `data` hides neither a writing command after it nor a blocked command before it."""
    line = data.decode(errors="replace")
    if _is_read_only(line) and "<<" not in line:  # After an unterminated here-document, the rest is only text.
        assert not _is_read_only(f"{line}\n\ntouch made"), f"{line!r} hid the writing command after it."
    # Bash runs a script's first line before it has read the second.
    parts, _ = analyze_line(f"{_BLOCKED_LINE}\n{line}", _PATH_GUARD.root, {})
    assert any(part.blocked_reason for part in parts), f"{line!r} hid the blocked command before it."


def _is_read_only(line):
    return CommandEvaluator(line, _PATH_GUARD, "plan", "", lambda: False, unsandboxed=False).is_read_only
