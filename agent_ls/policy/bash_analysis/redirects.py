"""The effects of redirects on files and on a command's standard input and output."""

import os
from collections.abc import Sequence

from msgspec.structs import replace

from agent_ls.policy.bash_analysis import syntax
from agent_ls.policy.bash_analysis.blocklist import block_device_writes
from agent_ls.policy.bash_analysis.call import Call
from agent_ls.policy.bash_analysis.effects import UNKNOWN, UNKNOWN_TEXT, AccessMode, Value
from agent_ls.policy.bash_analysis.state import Outcome, State, merge_states

PIPE_PATH = "/dev/fd/63"
"""The path to which a process substitution expands."""


def analyze_redirect(call: Call, operator: str, targets: list[Value]) -> None:
    """Record in `call` the effects of a redirect with `operator` whose target expands to `targets`."""
    mode: AccessMode = "overwrite"
    if operator == "<":
        mode = "read"
    elif operator.endswith(">>"):
        mode = "write"
    call.record_accesses([Value("./-") if target.text == "-" else target for target in targets], mode)
    call.part.writes |= mode != "read" and bool(call.part.accesses or call.part.searches)
    if any(access.path.startswith(("/dev/tcp/", "/dev/udp/")) for access in call.part.accesses):
        call.mark_writing("opens a network connection")
    block_device_writes(call)


def get_redirected_input(targets: list[Value], cwd: str) -> Value | None:
    """Return the standard input that a redirect from `targets` provides, or None unless it is a file or a pipe.

    The distinction matters for `rg`, which searches the working directory if it has any other input.
    """
    match targets:
        case [Value(text=text, trees=trees, is_downloaded=is_downloaded)] if text == PIPE_PATH:
            return Value(UNKNOWN_TEXT, "names", trees, cwd) if trees else replace(UNKNOWN, is_downloaded=is_downloaded)
        case [Value(text=text, kind="text")] if os.path.isfile(os.path.join(cwd, text)):
            return UNKNOWN
    return None


def apply_redirects(outcome: Outcome, initial_state: State, redirects: Sequence[syntax.Redirect]) -> Outcome:
    """Return a command's `outcome`, adjusted for its `redirects`.

    If a redirect fails, the command does not run and `initial_state` remains. A redirect may also divert the output
    or merge standard error into it.
    """
    operator_targets = {(redirect.descriptor + redirect.operator, redirect.target.source) for redirect in redirects}
    operators = {operator for operator, _ in operator_targets - {("2>", "/dev/null")}}
    if not operators:
        return outcome
    output = outcome.output
    if operators == {"<"}:
        output = output.to_partial()
    elif operators != {"<<<"}:
        output = replace(UNKNOWN, is_downloaded=output.is_downloaded)
    return Outcome(outcome.success, merge_states(outcome.failure, initial_state), output)
