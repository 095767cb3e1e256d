"""What the `strict` behavior requires before a turn may change code, as a pure function."""

from typing import Literal

from msgspec import Struct

from agent_ls.engine.verification.classifier import Classification

GateState = Literal["passed", "closed", "waived", "not needed"]
Phase = Literal["answering", "setup", "planning", "building"]

REASON_MESSAGES = {
    "question": "The request is a question, so it stays read-only.",
    "no_instructions": "The project has no instructions: write an AGENTS.md first (the user can run /init).",
    "no_checks": "The project has no checks: the user must set `checks` in agent-ls.toml.",
    "no_plan": "No plan is recorded: call todo_write with the steps first (the user can waive it: /behavior waive).",
}


class GateInputs(Struct, frozen=True):
    """The state of the project and the session that the gates depend on."""

    has_instructions: bool
    has_checks: bool
    has_plan: bool
    is_plan_waived: bool


class GateStatus(Struct, frozen=True):
    """The state of the set-up and planning gates. It is stored in the session's gate records."""

    phase: Phase
    setup: GateState
    planning: GateState
    outstanding: tuple[str, ...]
    """The keys in `REASON_MESSAGES` that block a change to code."""


def evaluate_gates(classification: Classification, inputs: GateInputs) -> GateStatus:
    """Return the gates for a request. A question allows no change, and a trivial change passes no gate."""
    if classification.kind == "question":
        return GateStatus("answering", "not needed", "not needed", ("question",))
    if classification.trivial:
        return GateStatus("building", "not needed", "not needed", ())
    reasons = []
    if not inputs.has_instructions:
        reasons.append("no_instructions")
    if not inputs.has_checks:
        reasons.append("no_checks")
    setup: GateState = "closed" if reasons else "passed"
    planning: GateState = "passed" if inputs.has_plan else "waived"
    if not (inputs.has_plan or inputs.is_plan_waived):
        planning = "closed"
        reasons.append("no_plan")
    if setup == "closed":
        return GateStatus("setup", setup, planning, tuple(reasons))
    return GateStatus("planning" if reasons else "building", setup, planning, tuple(reasons))
