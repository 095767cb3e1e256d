"""A running turn: its hooks, and the agents that it starts."""

from collections.abc import Sequence

from msgspec.structs import replace

from agent_ls.engine.agent_context import AgentContext, AgentKind
from agent_ls.engine.agent_definitions import DEFAULT_AGENT, AgentDefinition
from agent_ls.engine.agent_loop import AgentLoop
from agent_ls.engine.checkpoints.auto_commit import AutoCommitHook
from agent_ls.engine.context_window import ContextWindow
from agent_ls.engine.conversation.conversation import Conversation
from agent_ls.engine.conversation.message_queue import MessageQueue
from agent_ls.engine.hooks import HookChain
from agent_ls.engine.model_pool import ModelPool
from agent_ls.engine.session_history import SessionHistory
from agent_ls.engine.subagents import create_task_tool
from agent_ls.engine.tool_environment import ToolEnvironment
from agent_ls.engine.turn_state import TurnState
from agent_ls.engine.verification.gates import GatesHook
from agent_ls.engine.verification.missing_approvals import MissingApprovalHook
from agent_ls.engine.verification.settings import VerificationSettings
from agent_ls.engine.verification.verifier import Verifier
from agent_ls.events import TurnEnded
from agent_ls.frontend import Attachments
from agent_ls.ids import create_id
from agent_ls.providers.base import Model
from agent_ls.tools.base import Tool
from agent_ls.tools.registry import FILE_EDITING_TOOL_NAMES, ToolRegistry

READ_ONLY_INSTRUCTION = "[This request is read-only: change nothing.]"


class Turn:
    """What the work of a turn receives from `TurnRunner`. `model` is None if it is to be opened on first use."""

    def __init__(
        self,
        prompt: str,
        state: TurnState,
        model: Model | None,
        tools: ToolRegistry,
        environment: ToolEnvironment,
        history: SessionHistory,
        models: ModelPool,
        message_queue: MessageQueue,
        verification: VerificationSettings,
    ) -> None:
        self.id = state.id
        self.state = state
        self.tools = tools
        self._model = model
        self._environment = environment
        self._history = history
        self._models = models
        self._message_queue = message_queue
        self.verifier = Verifier(state, environment, verification)
        self.gates = GatesHook(state, environment, history, verification, message_queue, self._open_small_model)
        self.missing_approvals = MissingApprovalHook(state.approvals, self.verifier)
        hooks = [*environment.extensions.hooks, self.verifier, self.gates, self.missing_approvals]
        if environment.config.settings.auto_commit:
            hooks.append(AutoCommitHook(prompt, state, environment))
        self.hooks = HookChain(hooks)

    async def run_prompt(self, prompt: str, attachments: Attachments, *, read_only: bool) -> TurnEnded:
        """Answer the user's `prompt`, and every message that joins the turn, in the session's conversation."""
        loop = await self.create_agent_loop(AgentDefinition(read_only=read_only), kind="main")
        await loop.add_user_message(prompt, attachments, READ_ONLY_INSTRUCTION if read_only else "")
        while True:
            ended = await loop.run()
            if ended.reason != "done" or not self._message_queue.messages:
                return ended

    async def run_step(
        self,
        prompt: str,
        attachments: Attachments,
        definition: AgentDefinition,
        *,
        fresh: bool,
        extra_tools: Sequence[Tool] = (),
        base_context: AgentContext | None = None,
    ) -> TurnEnded:
        """Run `prompt` with the agent `definition`. The keyword arguments are those of `create_agent_loop`."""
        loop = await self.create_agent_loop(definition, fresh=fresh, extra_tools=extra_tools, base_context=base_context)
        # In the shared conversation the agent's prompt goes into the message, which keeps the provider's cache valid.
        instructions = [] if fresh else [definition.prompt]
        instructions += map(self._environment.project_context.load_skill_text, definition.skills)
        if definition.read_only:
            instructions.append(READ_ONLY_INSTRUCTION)
        await loop.add_user_message(prompt, attachments, "\n\n".join(filter(None, instructions)))
        return await loop.run()

    async def create_agent_loop(
        self,
        definition: AgentDefinition = DEFAULT_AGENT,
        *,
        kind: AgentKind = "step",
        fresh: bool = False,
        extra_tools: Sequence[Tool] = (),
        base_context: AgentContext | None = None,
    ) -> AgentLoop:
        """Return a loop for the agent `definition`, ready for its first message.

        A `fresh` agent gets a new conversation that is not stored; any other works in the session's. `base_context` is
        the context that `definition` restricts, and defaults to a top-level one of that `kind`.
        """
        agent = await self._apply_definition(
            base_context or await self._create_top_level_context(kind), definition, extra_tools, fresh=fresh
        )
        agent_prompt = definition.prompt if fresh else self.verifier.describe_checks()
        context_window = ContextWindow(agent, agent_prompt, self._environment, self._models, self.hooks)
        await context_window.ensure_epoch()
        message_queue = None if fresh else self._message_queue
        return AgentLoop(agent, context_window, self.state, self.hooks, self._environment, self._history, message_queue)

    async def _create_top_level_context(self, kind: AgentKind) -> AgentContext:
        """Return the session's conversation, model and policy, with this turn's tools and those of MCP servers."""
        conversation = self._history.conversation
        model = await self._open_model()
        tools = self.tools
        if tools.allows_mcp_tools and (servers := self._environment.mcp_servers):
            previous_names = [tool.name for tool in conversation.epoch.tools] if conversation.epoch else []
            tools = tools.include_mcp_tools(servers, await servers.select_offered_tools(previous_names))
        return AgentContext(conversation, model, tools, self._environment.policy, self.state.usage, kind)

    async def _apply_definition(
        self, base: AgentContext, definition: AgentDefinition, extra_tools: Sequence[Tool], *, fresh: bool
    ) -> AgentContext:
        """Return `base` with the model, tools and restrictions of `definition`."""
        tools = base.tools.select_tools(definition.tools)
        if fresh and definition.read_only:
            tools = tools.exclude_tools(FILE_EDITING_TOOL_NAMES)
        agent = replace(base, tools=tools.include_tools(extra_tools))
        if fresh:
            agent = replace(agent, conversation=Conversation(f"{self._history.session_id}-{create_id(3)}"))
        if definition.model:
            agent = replace(agent, model=await self._models.open_subagent_model(base.model, definition.model))
        if definition.read_only:
            agent = replace(agent, policy=base.policy.copy_as_read_only("This request"), read_only=True)
        if agent.tools.allows_subagents:
            task_tool = create_task_tool(agent, self._environment.agent_definitions, self._run_subagent)
            agent = replace(agent, tools=agent.tools.include_tools([task_tool]))
        return agent

    async def _run_subagent(self, prompt: str, definition: AgentDefinition, context: AgentContext) -> TurnEnded:
        return await self.run_step(prompt, (), definition, fresh=True, base_context=context)

    async def _open_model(self) -> Model:
        self._model = self._model or await self._models.open_main_model(self._history.conversation.model_id)
        return self._model

    async def _open_small_model(self) -> Model:
        return self._models.open_small_model((await self._open_model()).id)
