"""The loop of one agent: request a reply, execute its tool calls, and repeat until the agent stops."""

import asyncio
from functools import partial

from msgspec.structs import replace

from agent_ls.engine.agent_context import AgentContext
from agent_ls.engine.context_window import ContextWindow
from agent_ls.engine.conversation.message_queue import MessageQueue
from agent_ls.engine.conversation.reminders import append_reminders
from agent_ls.engine.hooks import TurnHook
from agent_ls.engine.model_request import ModelRequest
from agent_ls.engine.repeated_failures import MAX_REPEATED_FAILURES
from agent_ls.engine.session_history import SessionHistory
from agent_ls.engine.tool_environment import ToolEnvironment
from agent_ls.engine.tool_executor import ToolExecutor
from agent_ls.engine.turn_state import TurnState
from agent_ls.errors import AgentError
from agent_ls.events import Failure, MessageJoined, Notice, TurnEnded
from agent_ls.frontend import Attachments
from agent_ls.messages import AssistantMessage, UserMessage
from agent_ls.providers.base import Prompt, ProviderError, Reply
from agent_ls.tools.registry import preload_tool_modules

_MAX_RECOVERIES = 2
_PRELOAD_DELAY_SECONDS = 0.25


class AgentLoop:
    """Runs one agent within a turn. `message_queue` is None unless the agent works in the session's conversation."""

    def __init__(
        self,
        agent: AgentContext,
        context_window: ContextWindow,
        turn: TurnState,
        hooks: TurnHook,
        environment: ToolEnvironment,
        history: SessionHistory,
        message_queue: MessageQueue | None,
    ) -> None:
        self.context_window = context_window
        self._agent = agent
        self._conversation = agent.conversation
        self._turn = turn
        self._hooks = hooks
        self._environment = environment
        self._history = history
        self._message_queue = message_queue
        self._executor = ToolExecutor(
            agent.tools, agent.conversation, environment.workspace, hooks, include_diffs=turn.frontend.needs_diffs
        )
        self._latest_text = ""

    async def add_user_message(self, prompt: str, attachments: Attachments = (), instructions: str = "") -> None:
        """Append `prompt` to the conversation, followed by its attachments, its mentions and `instructions`."""
        await self._append_user_message(prompt, await self._build_user_message(prompt, attachments, instructions))

    async def _build_user_message(
        self, prompt: str, attachments: Attachments = (), instructions: str = ""
    ) -> UserMessage:
        agent = self._agent
        context = self._turn.create_tool_context(self._turn.create_attachment_call(), agent)
        # A model writes a subagent's prompt, and must not use a mention to read files if the subagent cannot.
        expand_mentions = agent.kind != "subagent" or "read" in agent.tools.get_offered_names(agent.model.capabilities)
        message = await self._turn.build_user_message(
            prompt, attachments, context, self._conversation.messages, expand_mentions=expand_mentions
        )
        if instructions:
            message = replace(message, text=f"{message.text}\n\n{self._environment.redact_secrets(instructions)}")
        return message

    async def _append_user_message(self, prompt: str, message: UserMessage) -> None:
        await self._hooks.before_prompt(prompt, self._agent)
        self._conversation.append(message)

    async def run(self) -> TurnEnded:
        """Run the agent until it stops and the hooks accept that, and return its result."""
        return await self._hooks.before_agent_stop(await self._run_steps(), self._agent, self._resume)

    async def _resume(self, note: str) -> TurnEnded:
        self._conversation.append_note(note)
        return await self._run_steps()

    async def _run_steps(self) -> TurnEnded:
        """Request replies and execute their calls until the model answers, gets stuck or reaches a limit."""
        self._history.call_ids.reserve_ids(self._conversation.messages)
        while self._turn.remaining_steps > 0:
            reply = await self._request_reply()
            message = self._history.call_ids.register_calls(reply.message)
            self._append_reply(message)
            if not message.calls:
                if reply.stop_reason == "length":
                    error = Failure("length", "The reply was cut off at the model's output limit. Ask it to continue.")
                    return TurnEnded("limit", self._latest_text, error)
                if self._message_queue and self._message_queue.messages and self._turn.remaining_steps > 0:
                    continue
                return TurnEnded("done", message.text)
            max_bytes = await self.context_window.get_max_result_bytes()
            create_context = partial(self._turn.create_tool_context, agent=self._agent, max_result_bytes=max_bytes)
            if await self._executor.execute_reply(message.calls, create_context):
                return TurnEnded("done", message.text)
            if tool_name := self._executor.repeated_failures.find_stuck_tool():
                return TurnEnded("failed", self._latest_text, _build_stuck_failure(tool_name))
        return self._turn.build_step_limit_result(self._latest_text)

    def _append_reply(self, message: AssistantMessage) -> None:
        self._conversation.append(message)
        self._latest_text = message.text or self._latest_text
        if self._agent.kind != "subagent":
            self._turn.latest_text = message.text or self._turn.latest_text
            self._turn.unstored_events.clear()

    async def _request_reply(self) -> Reply:
        """Bring the conversation up to date and return the model's next reply. Each attempt uses one step."""
        self._turn.remaining_steps -= 1
        if self._message_queue:
            await self._append_queued_messages(self._message_queue)
        await self.context_window.compact_if_needed()
        self._append_reminders()
        remaining_recoveries = _MAX_RECOVERIES
        while True:
            request = ModelRequest(self._agent.model, self._agent.usage)
            try:
                return await self._send_request(request)
            except ProviderError as error:
                if not remaining_recoveries or self._turn.remaining_steps <= 0 or not await self._recover_from(error):
                    raise
                remaining_recoveries -= 1
                self._turn.remaining_steps -= 1
                request.on_retry(0, error)

    async def _append_queued_messages(self, queue: MessageQueue) -> None:
        """Move the notes and user messages that arrived during the turn into the conversation."""
        while queue.notes:
            self._conversation.append_note(queue.notes.pop(0))
        while queue.messages:
            message = queue.messages[0]
            try:
                user_message = await self._build_user_message(message.prompt, message.attachments)
            except AgentError as error:
                self._agent.emit(Notice(f"{error} The message was sent without its attachments.", "warning"))
                user_message = await self._build_user_message(message.prompt)
            await self._append_user_message(message.prompt, user_message)
            queue.remove(message)
            self._agent.emit(MessageJoined(message.prompt))

    def _append_reminders(self) -> None:
        append_reminders(self._agent, self._environment, self._history.state, self._executor.pop_touched_paths())

    async def _send_request(self, request: ModelRequest) -> Reply:
        """Send the conversation. On a cancel, keep the text streamed so far: the user may refer to it."""
        epoch = self._conversation.epoch
        assert epoch
        prompt = Prompt(self._conversation.cache_key, epoch.system, epoch.tools, self._conversation.messages)
        preload_timer = asyncio.get_running_loop().call_later(_PRELOAD_DELAY_SECONDS, preload_tool_modules)
        try:
            return await request.send(prompt)
        except asyncio.CancelledError:
            if request.streamed_text:
                self._append_reply(AssistantMessage(request.streamed_text, model=self._agent.model.id))
            raise
        finally:
            preload_timer.cancel()

    async def _recover_from(self, error: ProviderError) -> bool:
        """Change the conversation so that the request may succeed, and return whether that was possible."""
        if error.kind == "bad_tool_call":
            self._conversation.append_note(f"[Your tool call was rejected: {error} Correct it and try again.]")
            return True
        if error.kind == "overflow" and await self.context_window.compact_after_overflow():
            self._append_reminders()
            return True
        return False


def _build_stuck_failure(tool_name: str) -> Failure:
    advice = "Rephrase the request or try a stronger model."
    return Failure("stuck", f"The same {tool_name} call failed {MAX_REPEATED_FAILURES} times. {advice}")
