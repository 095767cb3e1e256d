"""The schema of a workflow file, and the validation of its graph."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated, Literal, NamedTuple

from msgspec import Meta, Struct
from msgspec.structs import replace

from agent_ls.engine.agent_definitions import AgentDefinition
from agent_ls.workflows.reports.run_files import RESERVED_FILE_NAMES

FINAL_STATES = ("done", "failed", "needs_input")
_FILE_NAME_PATTERN = r"\w[\w.-]{0,99}"


class Route(Struct, frozen=True, forbid_unknown_fields=True):
    """An edge of the graph. docs/workflows.md describes the fields."""

    to: str
    when: str = ""
    save: str | None = None


class Node(Struct, frozen=True, forbid_unknown_fields=True):
    """A `[nodes.NAME]` table. docs/workflows.md describes the fields."""

    kind: Literal["step", "judge"] = "step"
    prompt: str = ""
    agent: str | None = None
    model: str | None = None
    runtime: str | None = None
    skills: tuple[str, ...] = ()
    read_only: bool = False
    session: Literal["shared", "fresh"] = "shared"
    checks: bool | None = None
    """If None, checks run after the node unless it is read-only or the run has changed no file."""
    max_repairs: Annotated[int, Meta(ge=0)] = 3
    max_visits: Annotated[int, Meta(gt=0)] = 5
    next: str | None = None
    routes: dict[str, str | Route] = {}
    save: str | None = None

    @property
    def named_routes(self) -> dict[str, Route]:
        """`routes`, with each bare target converted to a `Route`."""
        return {name: Route(route) if isinstance(route, str) else route for name, route in self.routes.items()}

    @property
    def default_route(self) -> Route | None:
        """The route to follow if the model chooses none. None for a `judge` node, which must choose one."""
        return None if self.kind == "judge" else Route(self.next or "done")

    @property
    def targets(self) -> list[str]:
        """The nodes and final states that can follow this node."""
        return [route.to for route in (*self.named_routes.values(), self.default_route) if route]

    def build_agent_definition(self, node_name: str, agents: Mapping[str, AgentDefinition]) -> AgentDefinition:
        """Return the node's agent with the node's overrides applied. They can only restrict its permissions."""
        base_agent = agents[self.agent] if self.agent else AgentDefinition(node_name)
        return replace(
            base_agent,
            model=self.model or base_agent.model,
            read_only=base_agent.read_only or self.read_only or self.kind == "judge",
            skills=(*base_agent.skills, *self.skills),
        )


class Workflow(Struct, frozen=True, forbid_unknown_fields=True):
    """The contents of a workflow file."""

    nodes: dict[str, Node]
    description: str = ""
    start: str | None = None
    max_steps: Annotated[int, Meta(gt=0)] = 30

    @property
    def start_node_name(self) -> str:
        return self.start or next(iter(self.nodes))


class ValidationProblem(NamedTuple):
    cause: str
    fix: str


def find_first_problem(workflow: Workflow, agents: Mapping[str, AgentDefinition]) -> ValidationProblem | None:
    """Return the first reason why `workflow` is invalid, or None if it is valid."""
    nodes = workflow.nodes
    if not nodes:
        return ValidationProblem("it has no nodes.", "Add a [nodes.NAME] table.")
    if workflow.start_node_name not in nodes:
        return ValidationProblem(
            f"`start` is {workflow.start_node_name!r}, which is not a node.", f"Use one of: {', '.join(nodes)}."
        )
    for name, node in nodes.items():
        for cause, fix in _find_node_problems(name, node, nodes, agents):
            return ValidationProblem(f"node {name!r} {cause}", fix)
    return next(_find_graph_problems(workflow), None)


def _find_node_problems(
    name: str, node: Node, nodes: Mapping[str, Node], agents: Mapping[str, AgentDefinition]
) -> Iterator[tuple[str, str]]:
    """Yield (cause, fix) for each problem of `node`. A cause is a sentence without its subject."""
    if name in FINAL_STATES:
        yield "has the name of a final state.", "Rename it."
    if node.kind == "judge" and (node.next or not node.routes):
        yield "is a `judge` node, which must choose a route.", "Give it `routes`, and no `next`."
    if node.agent and node.agent not in agents:
        yield f"uses the agent {node.agent!r}, which does not exist.", f"Use one of: {', '.join(agents)}."
    for target in node.targets:
        if target not in nodes and target not in FINAL_STATES:
            yield f"leads to {target!r}, which does not exist.", f"Use one of: {', '.join([*nodes, *FINAL_STATES])}."
    for file_name in (node.save, *(route.save for route in node.named_routes.values())):
        if file_name is not None and not _is_valid_file_name(file_name):
            yield (
                f"has the invalid `save` value {file_name!r}.",
                f"Use a plain file name other than {', '.join(RESERVED_FILE_NAMES)}.",
            )


def _is_valid_file_name(file_name: str) -> bool:
    return file_name.lower() not in RESERVED_FILE_NAMES and re.fullmatch(_FILE_NAME_PATTERN, file_name) is not None


def _find_graph_problems(workflow: Workflow) -> Iterator[ValidationProblem]:
    """Yield a problem for each node that is unreachable, then for each that has no path to a final state."""
    successors = {name: node.targets for name, node in workflow.nodes.items()}
    reachable_names = _find_reachable_nodes([workflow.start_node_name], successors)
    for name in workflow.nodes:
        if name not in reachable_names:
            yield ValidationProblem(f"node {name!r} is unreachable.", "Make it the target of a `next` or a route.")
    predecessors: dict[str, list[str]] = {}
    for name, targets in successors.items():
        for target in targets:
            predecessors.setdefault(target, []).append(name)
    terminating_names = _find_reachable_nodes(FINAL_STATES, predecessors)
    for name in workflow.nodes:
        if name not in terminating_names:
            yield ValidationProblem(
                f"node {name!r} has no path to a final state.", "Add a route from its cycle to `done`."
            )


def _find_reachable_nodes(start_names: Iterable[str], edges: Mapping[str, list[str]]) -> set[str]:
    """Return `start_names` and every name that can be reached from them along `edges`."""
    visited = set(start_names)
    stack = list(visited)
    while stack:
        unvisited = set(edges.get(stack.pop(), ())) - visited
        visited |= unvisited
        stack += unvisited
    return visited
