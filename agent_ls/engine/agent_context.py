"""The conversation, model, tools and permissions of one running agent."""

from typing import Literal

from msgspec import Struct

from agent_ls.engine.conversation.conversation import Conversation
from agent_ls.engine.usage_tracker import UsageTracker
from agent_ls.events import Event
from agent_ls.policy import Policy
from agent_ls.providers.base import Model
from agent_ls.tools.registry import ToolRegistry

AgentKind = Literal["main", "step", "subagent"]
"""`main` answers the user's prompt, `step` runs a workflow node or a review, and `subagent` runs a `task` call."""


class AgentContext(Struct, frozen=True):
    """What one agent works with. The context of a subagent is a restricted copy of its parent's."""

    conversation: Conversation
    model: Model
    tools: ToolRegistry
    policy: Policy
    usage: UsageTracker
    kind: AgentKind
    read_only: bool = False
    depth: int = 0
    """The number of `task` calls between this agent and the top-level one."""

    def emit(self, event: Event) -> None:
        """Send `event` to the frontend, with `parent` set if this is a subagent."""
        self.usage.emit(event)
