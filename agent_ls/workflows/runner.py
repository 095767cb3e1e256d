"""Executes a workflow's graph within one turn, so that the whole run has one result and one undo step."""

import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from agent_ls import events
from agent_ls.engine.agent_definitions import AgentDefinition
from agent_ls.errors import UsageError
from agent_ls.events import Failure, TurnEnded
from agent_ls.frontend import Attachment, Excerpt
from agent_ls.messages import Image
from agent_ls.text import to_one_line
from agent_ls.workflows import catalog
from agent_ls.workflows.definition import FINAL_STATES, Node
from agent_ls.workflows.node_executor import NodeExecutor, RunStoppedError
from agent_ls.workflows.run_state import (
    NodeVisit,
    WorkflowInput,
    WorkflowState,
    save_workflow_input,
    save_workflow_state,
)
from agent_ls.workflows.runtimes import BUILTIN_RUNTIME_NAME, create_runtime
from agent_ls.workflows.runtimes.base import Runtime, Step

if TYPE_CHECKING:
    from agent_ls.engine.session import Session
    from agent_ls.engine.turn import Turn
    from agent_ls.workflows.structured_answer import StructuredAnswer

TURN_WORKFLOW = "turn"
"""The name of the default workflow, and of its only node."""


class WorkflowRun:
    """One run of a workflow, resumed from `state` if that is given.

    The constructor starts nothing. It raises `UsageError` if the workflow or the output schema is invalid, or if a
    node's runtime, model or skill is unavailable. `find_answer_problem` is passed to `StructuredAnswer`.
    """

    def __init__(
        self,
        session: Session,
        workflow_input: WorkflowInput,
        state: WorkflowState | None = None,
        *,
        find_answer_problem: Callable[[str], str | None] | None = None,
    ) -> None:
        self._session = session
        self.workflow_input = workflow_input
        self.is_resumed = state is not None
        self._workflow = catalog.load_workflow(workflow_input.workflow, session.config, session.environment.extensions)
        self._state = state or WorkflowState(turn=0, node=self._workflow.start_node_name)
        if self._state.node not in self._workflow.nodes:
            raise UsageError(f"The workflow no longer has the node {self._state.node!r}. Start a new run.")
        self._agents_by_node = {
            name: node.build_agent_definition(name, session.environment.agent_definitions)
            for name, node in self._workflow.nodes.items()
        }
        self._default_runtime_name = workflow_input.runtime or BUILTIN_RUNTIME_NAME
        self._runtimes = self._create_runtimes()
        for name, agent in self._agents_by_node.items():
            self._validate_agent(name, agent)
        self._answer: StructuredAnswer | None = None
        if workflow_input.output_schema is not None:
            from agent_ls.workflows import structured_answer

            self._answer = structured_answer.StructuredAnswer(workflow_input.output_schema, find_answer_problem)
        self._runtimes_with_attachments: set[str] = set()
        """The names of the runtimes whose shared session has already received the attachments."""

    @property
    def read_only(self) -> bool:
        """Whether every node is read-only, and none sets `checks = true`."""
        return all(self._is_node_read_only(name) and not node.checks for name, node in self._workflow.nodes.items())

    @property
    def needs_model(self) -> bool:
        """Whether a node uses the built-in runtime, and therefore the session's model."""
        return BUILTIN_RUNTIME_NAME in map(self._get_runtime_name, self._workflow.nodes.values())

    def _is_node_read_only(self, node_name: str | None) -> bool:
        return node_name in self._agents_by_node and self._agents_by_node[node_name].read_only

    def _get_runtime_name(self, node: Node) -> str:
        return node.runtime or self._default_runtime_name

    def _create_runtimes(self) -> dict[str, Runtime]:
        """Return the runtimes of the run and its nodes by name. `runtime_command` applies only to that of the run."""
        default_name = self._default_runtime_name
        runtimes = {default_name: create_runtime(default_name, self.workflow_input.runtime_command, self._session)}
        for name in map(self._get_runtime_name, self._workflow.nodes.values()):
            if name not in runtimes:
                runtimes[name] = create_runtime(name, None, self._session)
        return runtimes

    def _validate_agent(self, node_name: str, agent: AgentDefinition) -> None:
        """Raise `UsageError` if a skill of `agent` does not exist, or if the built-in runtime cannot open its model."""
        if agent.skills:
            known_skills = self._session.environment.project_context.get_skill_descriptions()
            if missing_skills := set(agent.skills) - known_skills.keys():
                raise UsageError(
                    f"The node {node_name!r} needs the skill {min(missing_skills)!r}, which does not exist. Add it."
                )
        if agent.model and self._get_runtime_name(self._workflow.nodes[node_name]) == BUILTIN_RUNTIME_NAME:
            self._session.models.open_model(agent.model)

    async def execute(self, turn: Turn) -> TurnEnded:
        """Execute nodes within `turn` until a final state, a limit or a failure, and return the turn's result."""
        self._state.turn = turn.id
        executor = NodeExecutor(self._session, turn, self._answer)
        try:
            if self.workflow_input.workflow == TURN_WORKFLOW:
                return TurnEnded("done", await self._execute_single_turn(executor))
            save_workflow_input(self._session.history, self.workflow_input)
            if self.is_resumed:
                self._session.emit(events.Notice(f"Resuming {self.workflow_input.workflow} at {self._state.node}."))
            return await self._execute_graph(executor)
        except RunStoppedError as error:
            return error.result

    async def _execute_single_turn(self, executor: NodeExecutor) -> str:
        """Execute the `turn` workflow and return its answer. It stores no state, so it cannot be resumed."""
        task = self.workflow_input.task
        step = Step(
            f"{task}\n\n{self._answer.instruction}" if self._answer else task,
            self._agents_by_node[TURN_WORKFLOW],
            tools=[self._answer.create_tool()] if self._answer else (),
            files=self._build_attachments(),
        )
        runtime = self._runtimes[self._default_runtime_name]
        result = await executor.execute_node(TURN_WORKFLOW, self._workflow.nodes[TURN_WORKFLOW], runtime, step)
        return await self._resolve_final_answer(executor, result.text)

    async def _execute_graph(self, executor: NodeExecutor) -> TurnEnded:
        visit_counts = Counter[str]()
        reply = ""
        target = await self._find_node_to_repair(executor) or self._state.node
        assert target
        while target not in FINAL_STATES:
            self._state.node = target
            self._save_state()
            visit_counts[target] += 1
            if failure := self._find_exceeded_limit(target, visit_counts):
                return TurnEnded("limit", reply, failure)
            target, reply = await self._visit_node(executor, target)
        return await self._finish_run(executor, target, reply)

    async def _finish_run(self, executor: NodeExecutor, final_state: str, reply: str) -> TurnEnded:
        """Return the result for `final_state`. After `needs_input`, the run can resume at the node that asked."""
        node_name = self._state.node
        if final_state == "needs_input":
            resume_command = f'agent-ls run --resume {self._session.id} "ANSWER"'
            message = f"The node {node_name} has a question. Reply with `{resume_command}`."
            return TurnEnded("needs_input", reply, Failure("question", message))
        if final_state == "done":
            reply = await self._resolve_final_answer(executor, reply)
        self._state.node = None
        self._save_state()
        if final_state == "failed":
            message = f"The node {node_name} ended the run as failed: {to_one_line(reply)}"
            return TurnEnded("failed", reply, Failure("rejected", message))
        return TurnEnded("done", reply)

    def _save_state(self) -> None:
        save_workflow_state(self._session.history, self._state)

    async def _find_node_to_repair(self, executor: NodeExecutor) -> str | None:
        """Rerun the checks that passed before the run stopped. If they now fail, return the node that they followed.

        Files can change while a run is stopped, and a run that resumes at a read-only node would not check them again.
        """
        for visit in reversed(self._state.visits):
            if visit.checked and visit.name in self._agents_by_node and self._is_node_read_only(self._state.node):
                return visit.name if (await executor.run_checks()).status == "failed" else None
            if not self._is_node_read_only(visit.name):
                break
        return None

    def _find_exceeded_limit(self, node_name: str, visit_counts: Counter[str]) -> Failure | None:
        """Return a failure if `visit_counts`, which includes the next visit to `node_name`, exceeds a limit."""
        fix = f"Run `agent-ls run --resume {self._session.id}` to continue."
        max_steps = self._workflow.max_steps
        if visit_counts.total() > max_steps:
            return Failure("max_steps", f"The workflow reached max_steps ({max_steps}) before node {node_name}. {fix}")
        max_visits = self._workflow.nodes[node_name].max_visits
        if visit_counts[node_name] > max_visits:
            return Failure("max_visits", f"The node {node_name} reached max_visits ({max_visits}). {fix}")
        return None

    async def _visit_node(self, executor: NodeExecutor, node_name: str) -> tuple[str, str]:
        """Execute the node and record the visit. Return the target of its route, and its reply."""
        node = self._workflow.nodes[node_name]
        runtime = self._runtimes[self._get_runtime_name(node)]
        start_time = time.monotonic()
        step = self._build_step(node_name, node)
        visit = NodeVisit(node_name)
        self._state.visits.append(visit)
        self._session.emit(events.Node(node_name, "started"))
        try:
            result = await executor.execute_node(node_name, node, runtime, step)
            route = node.named_routes[result.route_name] if result.route_name else node.default_route
            assert route
            visit.text = result.text
            visit.checked = result.is_checked
            visit.route = result.route_name or route.to
            visit.save = route.save or node.save
            return route.to, result.text
        finally:
            visit.seconds = round(time.monotonic() - start_time, 3)
            self._save_state()
            self._session.emit(events.Node(node_name, "finished", visit.route))

    def _build_step(self, node_name: str, node: Node) -> Step:
        """Return the step for a visit to `node`. A runtime's shared session receives the attachments only once."""
        is_fresh = node.session == "fresh"
        runtime_name = self._get_runtime_name(node)
        needs_attachments = is_fresh or runtime_name not in self._runtimes_with_attachments
        attachments = self._build_attachments() if needs_attachments else []
        if not is_fresh:
            self._runtimes_with_attachments.add(runtime_name)
        replies = self._build_reply_excerpts(after_node=None if is_fresh else node_name)
        return Step(self._build_prompt(node), self._agents_by_node[node_name], is_fresh, files=[*attachments, *replies])

    def _build_prompt(self, node: Node) -> str:
        task = self.workflow_input.task
        template = node.prompt.strip() or "{task}"
        prompt = template.replace("{task}", task) if "{task}" in template else f"{template}\n\nThe task:\n{task}"
        prompt += "".join(f"\n\nThe user has since said:\n{reply}" for reply in self._state.replies)
        if node.kind == "judge":
            prompt += "\n\nEnd by calling the `route` tool."
        return prompt

    def _build_attachments(self) -> list[Attachment | Excerpt | Image]:
        """Return the run's attachments, except files that an earlier step has deleted."""
        files = (Attachment(path) for path in map(Path, self.workflow_input.paths) if path.exists())
        excerpts = (Excerpt(label, text) for label, text in self.workflow_input.excerpts)
        return [*files, *excerpts, *self.workflow_input.images]

    def _build_reply_excerpts(self, *, after_node: str | None = None) -> list[Excerpt]:
        """Return each node's latest reply. If `after_node` has been visited, return only those since that visit."""
        visits = self._state.get_latest_visits()
        start_index = next((index + 1 for index, visit in enumerate(visits) if visit.name == after_node), 0)
        return [
            Excerpt(f"{visit.name} (route: {visit.route})", visit.text) for visit in visits[start_index:] if visit.text
        ]

    async def _resolve_final_answer(self, executor: NodeExecutor, reply: str) -> str:
        context = []
        if self._state.visits:
            context = [Excerpt("the task", self.workflow_input.task), *self._build_reply_excerpts()]
        return await executor.resolve_final_answer(reply, self._runtimes[self._default_runtime_name], context)
