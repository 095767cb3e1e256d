"""The result of evaluating one tool call."""

from typing import Literal

from msgspec import Struct

Verdict = Literal["allow", "ask", "deny"]
CallKind = Literal["read", "other", "blocked"]
"""`read` is provably read-only and touches no restricted path. `blocked` is on the blocklist."""


class Decision(Struct, frozen=True):
    """Whether a call may run, why, and under which conditions."""

    verdict: Verdict
    reason: str
    """The explanation for the user and the model."""
    rules: tuple[str, ...] = ()
    """For `ask`: the narrow allow rules that together would allow the call. Empty if no rule can."""
    kind: CallKind = "other"
    writes: bool = True
    """False only if the call provably changes nothing."""
    sandboxed: bool = False
    """Whether a command must run in the sandbox, even if the user approves it."""
    command_paths: tuple[str, ...] = ()
    """The paths that appear in a command."""
