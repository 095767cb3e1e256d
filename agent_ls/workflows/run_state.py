"""The input and progress of a session's latest workflow run, stored so that the run can be resumed and reported.

The field names of these structs are part of the storage format.
"""

from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct

from agent_ls.config.settings import CheckSettings
from agent_ls.messages import Image, Json

if TYPE_CHECKING:
    from agent_ls.engine.session_history import SessionHistory

_INPUT_KEY = "workflow"
_STATE_KEY = "workflow.position"


class WorkflowInput(Struct, frozen=True):
    """The arguments of a run. They can be large, so they are stored once, separately from the `WorkflowState`."""

    workflow: str
    task: str
    paths: list[str] = []
    excerpts: list[tuple[str, str]] = []
    images: list[Image] = []
    runtime: str | None = None
    runtime_command: str | None = None
    output_schema: Json | None = None
    checks: tuple[str | CheckSettings, ...] = ()
    """The checks that were passed as options. Those in config files are loaded again on resume."""

    def merge_resume_input(self, resume_input: WorkflowInput) -> WorkflowInput:
        """Return a copy with the attachments of `resume_input` added, and with the options that it sets."""
        runtime_source = resume_input if resume_input.runtime or resume_input.runtime_command else self
        return WorkflowInput(
            workflow=self.workflow,
            task=self.task,
            paths=list(dict.fromkeys(self.paths + resume_input.paths)),
            excerpts=list(dict.fromkeys(self.excerpts + resume_input.excerpts)),
            images=list(dict.fromkeys(self.images + resume_input.images)),
            runtime=runtime_source.runtime or self.runtime,
            runtime_command=runtime_source.runtime_command,
            output_schema=self.output_schema if resume_input.output_schema is None else resume_input.output_schema,
            checks=resume_input.checks or self.checks,
        )


class NodeVisit(Struct):
    """One execution of the node `name`."""

    name: str
    route: str | None = None
    """The name of the chosen route, or the default route's target. None if the visit did not finish."""
    seconds: float = 0
    text: str = ""
    """The node's reply."""
    save: str | None = None
    """The name of the artifact file for `text`."""
    checked: bool = False
    """Whether checks ran after the node, and did not fail."""


class WorkflowState(Struct):
    """The progress of a run, which is stored before and after each node."""

    turn: int
    """The id of the turn that contains the run."""
    node: str | None
    """The node at which the run would resume, or None if it has finished."""
    visits: list[NodeVisit] = []
    replies: list[str] = []
    """The prompts that the user gave when resuming."""

    def get_latest_visits(self) -> list[NodeVisit]:
        """Return the last finished visit of each node, oldest first."""
        latest_by_name = {visit.name: visit for visit in self.visits if visit.route}
        return [visit for visit in self.visits if latest_by_name.get(visit.name) is visit]


def save_workflow_input(history: SessionHistory, workflow_input: WorkflowInput) -> None:
    history.state.set(_INPUT_KEY, msgspec.to_builtins(workflow_input))


def save_workflow_state(history: SessionHistory, state: WorkflowState) -> None:
    history.state.set(_STATE_KEY, msgspec.to_builtins(state))


def load_workflow_state(history: SessionHistory, turn_id: int) -> WorkflowState | None:
    """Return the stored state if it belongs to the turn `turn_id`, or else None."""
    state: WorkflowState | None = msgspec.convert(history.state.get(_STATE_KEY), WorkflowState | None)
    return state if state and state.turn == turn_id else None


def load_unfinished_run(history: SessionHistory) -> tuple[WorkflowInput, WorkflowState] | None:
    """Return the input and state of the last turn's run, or None if it has none, finished it, or was undone."""
    turn = history.get_reopenable_turn()
    state = load_workflow_state(history, turn.id) if turn else None
    if state and state.node:
        return msgspec.convert(history.state.get(_INPUT_KEY), WorkflowInput), state
    return None
