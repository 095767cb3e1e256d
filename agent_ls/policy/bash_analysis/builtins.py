"""Analysis of the builtins that change the shell's state, and of `[[ ... ]]`."""

import os
import re

from agent_ls.policy.bash_analysis import catalog
from agent_ls.policy.bash_analysis.call import Call
from agent_ls.policy.bash_analysis.effects import UNKNOWN, UNKNOWN_TEXT, Value
from agent_ls.policy.bash_analysis.options import OptionSpec
from agent_ls.policy.bash_analysis.state import UNREACHABLE, Outcome, State

INTERPRETED_BUILTINS = ("cd", "pushd", "read")
"""When the shell runs one of these directly, only `apply_builtin` analyzes it, not `programs`."""
VARIABLE_CLOBBERING_BUILTINS = ("source", ".", "eval", "unset", "shift")
"""After one of these, the value of every variable is unknown."""
UNSAFE_ASSIGNMENT_REASON = "sets a variable that may change what later commands do"
_READ_SPEC = OptionSpec("text", valued="-d -n -N -p -t -u", unsafe="-a -i -e")


def apply_builtin(call: Call, state: State, *, splits_fields: bool) -> Outcome:
    """Return the outcome of running `call` in `state`. Only a builtin changes the state.

    `splits_fields` is true if the command is prefixed with a non-empty `IFS`.
    """
    if call.name in ("cd", "pushd"):
        return _apply_cd(call, state)
    if re.fullmatch(r"exit(?: \d+)?", call.part.text):
        return Outcome(UNREACHABLE, UNREACHABLE)
    if call.name == "read":
        state = _apply_read(call, state, splits_fields=splits_fields)
    elif call.name in VARIABLE_CLOBBERING_BUILTINS:
        state = State(state.directories, dict.fromkeys(state.variables, UNKNOWN))
    return Outcome(state, state, call.output)


def is_safe_to_assign(name: str) -> bool:
    """Return whether the variable `name` affects neither bash nor, unless harmlessly, the programs that it starts."""
    if not (name.isascii() and name.isidentifier()) or re.fullmatch(catalog.UNSAFE_VARIABLE_PATTERN, name):
        return False
    return name not in os.environ or re.fullmatch(catalog.HARMLESS_VARIABLE_PATTERN, name) is not None


def analyze_double_brackets(call: Call, values: list[Value]) -> None:
    """Record the effects of the `values` inside `[[ ... ]]`.

    Bash evaluates the operands of `-eq` and similar operators as arithmetic, which can run commands.
    """
    for index, value in enumerate(values):
        left_operand = values[max(index - 1, 0) : index]
        right_operand = values[index + 1 : index + 2]
        if re.fullmatch(r"-(?:eq|ne|lt|le|gt|ge|v|R)", value.text):
            if not all(operand.is_numeric for operand in left_operand + right_operand):
                call.mark_writing("has an operand that bash may evaluate")
        elif re.fullmatch(r"-[abcdefghkprsuwxGLNOS]", value.text):
            call.record_accesses(right_operand, "list")


def _apply_read(call: Call, state: State, *, splits_fields: bool) -> State:
    """Return `state` with the variables of a `read` assigned. They are unknown, unless it reads whole file names."""
    names = call.parse_arguments(_READ_SPEC).operands or [Value("REPLY")]
    if not all(name.kind == "text" and is_safe_to_assign(name.text) for name in names):
        call.mark_writing(UNSAFE_ASSIGNMENT_REASON)
    has_supported_options = all(word.text in ("-r", "-d", "-rd", "") or word in names for word in call.arguments)
    reads_whole_lines = has_supported_options and len(names) == 1 and not splits_fields
    line = call.stdin if reads_whole_lines and call.stdin and call.stdin.kind == "names" else UNKNOWN
    return State(state.directories, {**state.variables, **{name.text: line for name in names}})


def _apply_cd(call: Call, state: State) -> Outcome:
    """Return the outcome of `cd` or `pushd`. Failure is unreachable if the target is an accessible directory."""
    target, *others = [word for word in call.arguments if word.text != "--"] or [Value(os.path.expanduser("~"))]
    if others or target.kind != "text" or target.text.startswith(("-", "+")):
        call.mark_revealing("changes to a directory that is known only when it runs")
        return Outcome(State(frozenset({os.path.join(call.cwd, UNKNOWN_TEXT)}), state.variables), state)
    # Bash resolves `..` against the logical path, without following symlinks, and falls back to the physical path.
    path = call.get_path(target)
    logical_path = os.path.normpath(path)
    directories = {logical_path, os.path.realpath(path)} if ".." in target.text else {logical_path}
    call.record_accesses(map(Value, directories), "list")
    will_succeed = os.path.isdir(path) and os.access(logical_path, os.X_OK)
    return Outcome(State(frozenset(directories), state.variables), UNREACHABLE if will_succeed else state)
