"""Keeps one agent's conversation valid for its model: the right system prompt and tools, within the context window."""

import asyncio
from functools import partial

from msgspec.structs import replace

from agent_ls.engine.agent_context import AgentContext
from agent_ls.engine.hooks import TurnHook
from agent_ls.engine.model_pool import ModelPool
from agent_ls.engine.tool_environment import ToolEnvironment
from agent_ls.events import Notice
from agent_ls.messages import MAX_RESULT_BYTES, Epoch
from agent_ls.providers.base import ProviderError
from agent_ls.providers.tokens import BYTES_PER_TOKEN

_RESULTS_PER_WINDOW = 6
_MIN_RESULT_BYTES = 2000
_MAX_REPLY_RESERVE_TOKENS = 32_000


class ContextWindow:
    """Starts the epochs of one agent's conversation, and compacts it. `agent_prompt` extends the system prompt."""

    def __init__(
        self, agent: AgentContext, agent_prompt: str, environment: ToolEnvironment, models: ModelPool, hooks: TurnHook
    ) -> None:
        self._agent = agent
        self._agent_prompt = agent_prompt
        self._environment = environment
        self._models = models
        self._hooks = hooks
        self._conversation = agent.conversation
        self._model = agent.model

    async def ensure_epoch(self) -> None:
        """Start a new epoch with the same messages, unless the current one has the agent's model and tools."""
        model = self._model
        epoch = self._conversation.epoch
        tool_names = self._agent.tools.get_offered_names(model.capabilities)
        if epoch and epoch.model == model.id and [tool.name for tool in epoch.tools] == tool_names:
            return
        if epoch and epoch.model != model.id:
            self._conversation.observed_max_tokens = None
            if model.capabilities.switch_advice:
                self._agent.emit(Notice(model.capabilities.switch_advice))
        new_epoch = replace(
            epoch or Epoch("", "", ()),
            model=model.id,
            system=await self._build_system_prompt(),
            tools=self._agent.tools.build_offered_specs(model.capabilities),
        )
        self._conversation.start_epoch(new_epoch, self._conversation.messages)

    async def compact_if_needed(self) -> None:
        """Compact the conversation if it leaves too few tokens for a reply. Raise `ProviderError` if it cannot fit."""
        token_count = self._conversation.token_count
        window_tokens = await self._get_window_tokens(token_count * 5 // 4 + 1)
        if token_count <= window_tokens - min(window_tokens // 5, _MAX_REPLY_RESERVE_TOKENS):
            return
        await self.compact(window_tokens)
        # The count is an overestimate, so only a clear excess is refused without asking the provider.
        if self._conversation.token_count * 3 // 4 > await self._model.get_context_window(token_count):
            raise ProviderError(
                "overflow",
                f"The request needs about {self._conversation.token_count:,} tokens, and the model's window is "
                f"{window_tokens:,}. Shorten it, raise context_window, or choose a larger model.",
            )

    async def compact_after_overflow(self) -> bool:
        """Compact a conversation that the provider rejected as too long, and return whether it shrank."""
        window_tokens = self._conversation.token_count * 9 // 10
        if not await self.compact(window_tokens):
            return False
        self._conversation.observed_max_tokens = window_tokens
        return True

    async def compact(self, window_tokens: int | None = None, focus: str = "") -> bool:
        """Shrink the conversation to fit `window_tokens` (by default the model's window). Return whether it shrank.

        `focus` is what the user wants the summary to keep.
        """
        from agent_ls.engine.conversation.compaction import compact_conversation

        await self._hooks.before_compaction(self._agent)
        return await compact_conversation(
            self._conversation,
            window_tokens or await self._get_window_tokens(self._conversation.token_count * 2),
            partial(self._models.open_small_model, self._model.id),
            self._agent.usage,
            await self._build_system_prompt(),
            focus,
        )

    async def get_max_result_bytes(self) -> int:
        """Return the size limit of a tool result: `MAX_RESULT_BYTES`, or less if the context window is small."""
        window_tokens = await self._get_window_tokens(MAX_RESULT_BYTES * _RESULTS_PER_WINDOW // BYTES_PER_TOKEN)
        return min(MAX_RESULT_BYTES, max(window_tokens * BYTES_PER_TOKEN // _RESULTS_PER_WINDOW, _MIN_RESULT_BYTES))

    async def _get_window_tokens(self, needed_tokens: int) -> int:
        """Return the model's context window, or the smaller limit that an earlier overflow revealed."""
        window_tokens = await self._model.get_context_window(needed_tokens)
        return min(window_tokens, self._conversation.observed_max_tokens or window_tokens)

    async def _build_system_prompt(self) -> str:
        environment = self._environment
        traits = self._model.capabilities
        tool_names = self._agent.tools.get_offered_names(traits)
        build = partial(environment.project_context.build_system_prompt, traits, tool_names, self._agent_prompt)
        # A repository map parses many files, which must not block the event loop.
        system_prompt = await asyncio.to_thread(build) if environment.config.settings.repo_map else build()
        return environment.redact_secrets(system_prompt)
