"""The abstract state of the shell at one point of a line, merged over all execution paths to that point."""

from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from agent_ls.policy.bash_analysis.effects import NUMBER, UNKNOWN, Value


class State(Struct, frozen=True):
    """The shell's working directory and the variables that the analysis tracks."""

    directories: frozenset[str]
    """The possible working directories. Empty if this point is unreachable."""
    variables: Mapping[str, Value]


class Outcome(Struct, frozen=True):
    """The state after a statement if it succeeds and if it fails, and its standard output."""

    success: State
    failure: State
    output: Value = UNKNOWN


UNREACHABLE = State(frozenset(), {})


def merge_states(*states: State) -> State:
    """Return a state that covers all reachable `states`, or `UNREACHABLE` if there is none."""
    merged, *others = [state for state in states if state.directories] or [UNREACHABLE]
    for other in others:
        variables = merged.variables
        if other.variables is not variables:
            names = {*variables, *other.variables}
            variables = {name: _merge_values(variables.get(name), other.variables.get(name)) for name in names}
        merged = State(merged.directories | other.directories, variables)
    return merged


def _merge_values(left: Value | None, right: Value | None) -> Value:
    """Return a value that covers both `left` and `right`. None is a variable that was not assigned on that path."""
    if left and left == right:
        return left
    if left and right and left.is_known and right.is_known and (left.text + right.text).isdecimal():
        return NUMBER
    return replace(UNKNOWN, is_downloaded=any(value and value.is_downloaded for value in (left, right)))


def merge_outcome(outcome: Outcome) -> State:
    """Return the state after `outcome`, whatever its exit status."""
    return outcome.success if outcome.success is outcome.failure else merge_states(outcome.success, outcome.failure)
