"""Executes one node: runs its step, requires its route or reply, and sends failed checks back for repair."""

import asyncio
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from agent_ls.engine.agent_definitions import AgentDefinition
from agent_ls.engine.checkpoints.diffs import list_net_file_changes
from agent_ls.engine.verification.results import Verification
from agent_ls.events import Failure, TurnEnded
from agent_ls.frontend import Excerpt
from agent_ls.workflows.changes import format_diff_for_model
from agent_ls.workflows.definition import Node
from agent_ls.workflows.routing import RouteSelector
from agent_ls.workflows.runtimes.base import Runtime, Step

if TYPE_CHECKING:
    from agent_ls.engine.session import Session
    from agent_ls.engine.turn import Turn
    from agent_ls.workflows.structured_answer import StructuredAnswer

_MAX_REMINDERS = 2
_MAX_ATTEMPTS = 1 + _MAX_REMINDERS
_MISSING_ROUTE_REMINDER = "Decide by calling the `route` tool. A reply in words does not count."
_EMPTY_REPLY_REMINDER = "Your reply is what will be saved, so it must not be empty."
_REPAIR_INSTRUCTION = "Mend the cause, and do not weaken a check."


class RunStoppedError(Exception):
    """The run cannot continue, and its turn must end with `result`."""

    def __init__(self, result: TurnEnded) -> None:
        self.result = result


class NodeResult(NamedTuple):
    text: str
    route_name: str | None
    """None if the model chose no route, so that the node's default route applies."""
    is_checked: bool = False
    """Whether checks ran after the node, and did not fail."""


class NodeExecutor:
    """Executes nodes within `turn`. Its methods raise `RunStoppedError` if a step does not end as `done`."""

    def __init__(self, session: Session, turn: Turn, answer: StructuredAnswer | None) -> None:
        self._session = session
        self._turn = turn
        self._answer = answer
        self._last_verification: Verification | None = None

    async def execute_node(self, node_name: str, node: Node, runtime: Runtime, step: Step) -> NodeResult:
        """Run `step` and then the checks. Request up to `node.max_repairs` repairs before stopping the run."""
        result = await self._run_step_with_reminders(node_name, node, runtime, step)
        repair_count = 0
        while await self._needs_checks(node, step, result):
            verification = await self.run_checks()
            if verification.status != "failed":
                return result._replace(is_checked=True)
            if repair_count == node.max_repairs:
                raise RunStoppedError(TurnEnded("failed", result.text, Failure("check", verification.reason)))
            if self._answer:
                self._answer.text = None  # The answer describes work that failed its checks.
            repair_count += 1
            repair_prompt = f"The work is not done. {verification.reason} {_REPAIR_INSTRUCTION}"
            repair_step = _build_follow_up_step(step, repair_prompt)
            result = await self._run_step_with_reminders(node_name, node, runtime, repair_step)
        return result

    async def run_checks(self) -> Verification:
        """Run the project's checks, and keep their result for later steps."""
        self._last_verification = await self._turn.verifier.verify()
        return self._last_verification

    async def _needs_checks(self, node: Node, step: Step, result: NodeResult) -> bool:
        """Return whether checks must run after `step`. This also records the files that background jobs changed."""
        target = node.named_routes[result.route_name].to if result.route_name else node.next or "done"
        if target in ("failed", "needs_input"):
            return False
        # This call must precede the returns below, because it also records the files that background jobs changed.
        needs_verification = await self._turn.verifier.needs_verification()
        if node.checks is not None:
            return node.checks
        if (step.role and step.role.read_only) or self._session.verification.behavior == "off":
            return False
        if needs_verification or (target == "done" and self._session.verification.require_checks):
            return True
        return bool(list_net_file_changes(self._session.workspace, self._turn.id))

    async def _run_step_with_reminders(self, node_name: str, node: Node, runtime: Runtime, step: Step) -> NodeResult:
        """Run `step`. Remind the model if a `judge` node chose no route, or if a node with `save` returned no text."""
        selector = RouteSelector(node.named_routes)
        if node.routes:
            step = replace(step, tools=(*step.tools, selector.create_tool()))
        reminder = _EMPTY_REPLY_REMINDER if node.default_route else _MISSING_ROUTE_REMINDER
        for attempt_index in range(_MAX_ATTEMPTS):
            reply = await self._run_step(runtime, _build_follow_up_step(step, reminder) if attempt_index else step)
            if selector.route_name or (node.default_route and (reply.strip() or not node.save)):
                return NodeResult(selector.message or reply, selector.route_name)
        failure_kind = "no_text" if node.default_route else "no_route"
        cause = f"returned no text for {node.save}" if node.default_route else "chose no route"
        message = f"The node {node_name} {cause} in {_MAX_ATTEMPTS} attempts. Use a more capable model for it."
        raise RunStoppedError(TurnEnded("failed", reply, Failure(failure_kind, message)))

    async def _run_step(self, runtime: Runtime, step: Step) -> str:
        """Run `step` and return its reply. Attach failed check results, or any results and the diff if it is fresh."""
        excerpts = [Excerpt("changes so far", await self._format_diff())] if step.fresh else []
        if (verification := self._last_verification) and (step.fresh or verification.status == "failed"):
            excerpts.append(Excerpt(f"checks: {verification.status}", verification.format_failures()))
        result = await runtime.run(self._session, self._turn, replace(step, files=(*step.files, *excerpts)))
        if result.reason != "done":
            raise RunStoppedError(result)
        return result.text

    async def _format_diff(self) -> str:
        session = self._session
        diff = await asyncio.to_thread(
            format_diff_for_model, session.workspace, self._turn.id, session.policy.is_hidden
        )
        return diff or "No file has changed."

    async def resolve_final_answer(self, reply: str, runtime: Runtime, context: Sequence[Excerpt]) -> str:
        """Return `reply`, or the JSON answer if the run has an output schema.

        If there is no valid JSON answer yet, and `reply` is not one, request it from `runtime` with `context` attached.
        """
        if not (answer := self._answer):
            return reply
        for attempt_index in range(_MAX_ATTEMPTS):
            if attempt_index:
                prompt = f"An answer is still needed ({answer.problem}). {answer.instruction}"
                agent = AgentDefinition("answer", read_only=True)
                reply = await self._run_step(runtime, Step(prompt, agent, tools=[answer.create_tool()], files=context))
            if answer.text is None:
                answer.accept_reply_if_valid(reply)
            if answer.text is not None:
                return answer.text
        fix = "Simplify the schema, or use a more capable model."
        message = f"No answer matched the output schema ({answer.problem}). {fix}"
        raise RunStoppedError(TurnEnded("failed", reply, Failure("output_schema", message)))


def _build_follow_up_step(step: Step, prompt: str) -> Step:
    """Return a step that sends `prompt` after `step`. A fresh step has no history, so its own input is repeated."""
    if step.fresh:
        return replace(step, prompt=f"{step.prompt}\n\n{prompt}")
    return replace(step, prompt=prompt, files=())
