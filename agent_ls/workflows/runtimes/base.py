"""The interface between a workflow and a runtime. docs/runtimes.md documents it for plugins."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol

from msgspec import Struct

from agent_ls.engine.agent_definitions import AgentDefinition
from agent_ls.events import TurnEnded

if TYPE_CHECKING:
    from agent_ls.engine.session import Session
    from agent_ls.engine.turn import Turn
    from agent_ls.tools.base import Tool


class Step(Struct, frozen=True):
    """One request to a runtime."""

    prompt: str
    role: AgentDefinition | None = None
    """The agent that executes the step, or None for the main agent."""
    fresh: bool = False
    """Whether the step gets an empty conversation, which later steps do not see."""
    tools: Sequence[Tool] = ()
    """Tools to offer in addition to the runtime's own, such as `route`."""
    files: Sequence[Any] = ()
    """Attachments, excerpts and images."""


class Runtime(Protocol):
    async def run(self, session: Session, turn: Turn, step: Step) -> TurnEnded:
        """Execute `step` within `turn`, and return its result without emitting it."""
