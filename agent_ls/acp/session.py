"""An ACP session: runs prompts on an `Agent`, and sends its events, approvals and questions to the client."""

import asyncio
import contextlib
import logging
from collections.abc import Coroutine, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from acp.exceptions import RequestError

from agent_ls import events
from agent_ls.acp import dialogs, options
from agent_ls.acp.client import Client, ClientRequestError
from agent_ls.acp.files import ClientFiles
from agent_ls.acp.params import ContentBlock, ElicitationResult, PermissionResult
from agent_ls.acp.prompts import PromptAttachment, parse_prompt
from agent_ls.acp.tool_calls import ToolCallReporter
from agent_ls.acp.transcript import UpdateTranscript
from agent_ls.app.agent import Agent
from agent_ls.app.facade.config import Config, McpSettings
from agent_ls.app.slash_commands.base import CommandCategory
from agent_ls.app.slash_commands.registry import get_command_category
from agent_ls.app.status import Status
from agent_ls.app.status_publisher import StatusPublisher
from agent_ls.errors import AgentError, NotConnected, UsageError
from agent_ls.frontend import TurnResult
from agent_ls.messages import Json

AUTH_REQUIRED = -32000
INTERNAL_ERROR = -32603
_LIMIT_STOP_REASONS = {"max_steps": "max_turn_requests", "length": "max_tokens"}
_ALLOW_ANSWERS = {"once": events.Answer("once"), "always": events.Answer("always")}
_SESSION_SWITCH_ERROR = "Each thread is one session. Start a new thread, or open an earlier one, in your editor."
_UNSUPPORTED_COMMAND_ERRORS: dict[CommandCategory | None, str] = {
    "new_session": _SESSION_SWITCH_ERROR,
    "other_session": _SESSION_SWITCH_ERROR,
    "key": "API keys cannot be entered in this chat. Run `agent-ls connect` in a terminal.",
}

_logger = logging.getLogger(__name__)


class AcpSession:
    """The session in `directory`: the stored session `stored_id`, or a new one. Call `open` before other methods."""

    def __init__(
        self,
        client: Client,
        config: Config,
        directory: Path,
        mcp_servers: Mapping[str, McpSettings],
        stored_id: str | None,
    ) -> None:
        self.id = ""
        self._client = client
        self._files = ClientFiles(client, directory)
        self.agent = Agent(
            config=config,
            resume=stored_id or False,
            on_event=self._enqueue_event,
            approve=self._request_approval,
            ask=self._ask_question,
            editor=self._files if client.has_capability("fs", "readTextFile") else None,
            needs_diffs=True,
            mcp=mcp_servers,
        )
        self._tool_calls = ToolCallReporter(self._send_update, self._to_client_path)
        self._transcript = UpdateTranscript(
            self._send_update, self._tool_calls, supports_notices=client.has_capability("session", "notices")
        )
        self._event_queue: asyncio.Queue[events.Event] = asyncio.Queue()
        self._deferred_notices: list[events.Notice] = []
        """The notices that wait for the next prompt, because some clients drop updates between turns."""
        self._background_tasks: set[asyncio.Task[None]] = set()
        self._status_publisher = StatusPublisher(self.agent.get_status, self._publish_status, self._start_task)
        self._prompt_tasks: set[asyncio.Task[TurnResult]] = set()
        """The running prompt and the queued ones."""
        self._active_prompt_task: asyncio.Task[TurnResult] | None = None
        self._turn_number: int | None = None
        self._pending_question: tuple[events.Question, asyncio.Future[str | None]] | None = None
        """A question that was sent as plain text, and the future that the next prompt resolves with its answer."""
        self._question_asked = asyncio.Event()
        self._models: Sequence[events.Option] = ()
        self._last_updates: dict[str, object] = {}

    async def open(self) -> None:
        await self.agent.__aenter__()
        self.id = self.agent.session.id
        self._files.session_id = self.id
        self._start_task(self._process_events())

    async def aclose(self) -> None:
        """Cancel the prompts, send their remaining updates, and close the agent."""
        self.cancel_prompts()
        if self._prompt_tasks:
            await asyncio.wait(self._prompt_tasks)
        await self._event_queue.join()
        for task in self._background_tasks:
            task.cancel()
        await asyncio.gather(*self._background_tasks, return_exceptions=True)
        await self.agent.aclose()

    async def replay_history(self) -> None:
        for event in await self.agent.replay_history():
            if isinstance(event, events.TurnStarted):
                self._transcript.show_user_message(event.prompt)
            await self._show_event(event)

    async def describe_settings(self) -> Json:
        return await options.describe_settings(self.agent, self._models)

    def schedule_initial_updates(self) -> None:
        """Call this after sending the response that opens the session, from which the client learns the id."""
        self._start_task(self._send_initial_updates())

    async def set_option(self, setting: str, value: str) -> None:
        """Set `setting` to `value`, and wait until the resulting updates are sent."""
        if value != options.UNSET_VALUE or getattr(await self.agent.get_status(), setting):
            await self.agent.choose(**{setting: value})
        await self._event_queue.join()

    def cancel_prompts(self) -> None:
        for task in self._prompt_tasks:
            if not task.cancelling():
                task.cancel()

    async def run_prompt(self, blocks: Sequence[ContentBlock]) -> str:
        """Run `blocks` until the turn ends or asks a plain-text question, and return the ACP stop reason."""
        text, attachments = parse_prompt(blocks, self.agent.workspace.files)
        self._transcript.start_response()
        task = self._answer_question(text, attachments) or asyncio.create_task(self._submit_prompt(text, attachments))
        self._prompt_tasks.add(task)
        task.add_done_callback(self._prompt_tasks.discard)
        question_waiter = asyncio.create_task(self._question_asked.wait())
        try:
            await asyncio.wait([task, question_waiter], return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            task.cancel()
            raise
        finally:
            question_waiter.cancel()
        await self._event_queue.join()
        await self._status_publisher.wait_for_update()
        if not task.done():
            return "end_turn"  # The turn continues when the next prompt answers the question.
        return "cancelled" if task.cancelled() else self._report_outcome(task, is_command=text.startswith("/"))

    def _start_task(self, coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run `coroutine` as a background task, whose exception is logged and which `aclose` cancels."""
        task = asyncio.create_task(coroutine)
        self._background_tasks.add(task)
        task.add_done_callback(self._handle_task_done)
        return task

    def _handle_task_done(self, task: asyncio.Task[None]) -> None:
        self._background_tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            _logger.error("A background task of session %s failed", self.id, exc_info=error)

    def _answer_question(self, text: str, attachments: Sequence[PromptAttachment]) -> asyncio.Task[TurnResult] | None:
        """If `text` answers the pending question, pass it on and return the task that asked. Otherwise return None.

        A command, a prompt with `attachments`, or an invalid answer cancels the turn that asked.
        """
        if self._pending_question is None:
            return None
        question, answer_future = self._pending_question
        self._clear_pending_question()
        if not (attachments or text.startswith("/")) and (answer := dialogs.parse_reply(question, text)):
            answer_future.set_result(answer)
            return self._active_prompt_task
        self.cancel_prompts()
        return None

    def _clear_pending_question(self) -> None:
        self._pending_question = None
        self._question_asked.clear()

    async def _submit_prompt(self, text: str, attachments: Sequence[PromptAttachment]) -> TurnResult:
        result = await self.agent.submit(text, partial(self._execute_prompt, text, attachments), may_join=False)
        assert result  # A prompt of this frontend never joins a turn, and is never withdrawn.
        return result

    async def _execute_prompt(self, text: str, attachments: Sequence[PromptAttachment]) -> TurnResult:
        self._active_prompt_task = asyncio.current_task()
        while self._deferred_notices:
            self._event_queue.put_nowait(self._deferred_notices.pop(0))
        if message := _UNSUPPORTED_COMMAND_ERRORS.get(get_command_category(text.lower())):
            raise UsageError(message)
        await self._files.poll_buffers(self.agent.config.root)
        return await self.agent.run(text, files=attachments)

    def _report_outcome(self, task: asyncio.Task[TurnResult], *, is_command: bool) -> str:
        """Return the stop reason of the finished `task`.

        The error of a command, a limit or a check is sent as a message. Any other error is raised.
        """
        error = task.exception()
        if is_command and isinstance(error, AgentError) and not isinstance(error, NotConnected):
            self._transcript.show_paragraph(str(error))
            return "end_turn"
        result = task.result()
        if result.error is None:
            return "cancelled" if result.reason == "cancelled" else "end_turn"
        checks_failed = result.verification is not None and result.verification["status"] == "failed"
        if result.reason == "failed" and not checks_failed:
            raise RequestError(AUTH_REQUIRED if result.error.kind == "auth" else INTERNAL_ERROR, result.error.message)
        self._transcript.show_paragraph(result.error.message)
        return _LIMIT_STOP_REASONS.get(result.error.kind, "end_turn")

    async def _request_approval(self, approval: events.Approval) -> events.Answer | None:
        """Return the user's answer to a permission request, or None if the request fails."""
        await self._event_queue.join()
        files = self.agent.workspace.files
        diff_blocks: list[Json] = []
        if approval.diff:
            diff_blocks = await asyncio.to_thread(
                dialogs.build_proposal_content, approval.diff, files, self._tool_calls
            )
        tool_call = self._tool_calls.build_pending_call(approval, self._transcript.running_calls, diff_blocks)
        params = {"toolCall": tool_call, "options": dialogs.build_permission_options(approval)}
        try:
            result = await self._client.send_request("session/request_permission", PermissionResult, self.id, **params)
        except ClientRequestError:
            return None
        if result.outcome.outcome == "cancelled":
            self.cancel_prompts()
        answer = _ALLOW_ANSWERS.get(result.outcome.option_id) if result.outcome.outcome == "selected" else None
        self._tool_calls.report_permission_outcome(tool_call["toolCallId"], is_allowed=answer is not None)
        return answer or events.Answer("deny")

    async def _ask_question(self, question: events.Question) -> str | None:
        """Return the answer from an elicitation form, or from the next prompt if the client cannot show a form."""
        if question.kind == "secret":
            return None
        await self._event_queue.join()
        if self._client.has_capability("elicitation", "form"):
            with contextlib.suppress(ClientRequestError):
                params = {
                    "mode": "form",
                    "message": question.text,
                    "requestedSchema": dialogs.build_form_schema(question),
                }
                result = await self._client.send_request("elicitation/create", ElicitationResult, self.id, **params)
                fields = (result.content or {}) if result.action == "accept" else {}
                return str(fields.get("text") or fields.get("choice") or "") or None
        self._transcript.show_paragraph(dialogs.format_question(question))
        answer_future: asyncio.Future[str | None] = asyncio.get_running_loop().create_future()
        self._pending_question = question, answer_future
        self._question_asked.set()
        try:
            return await answer_future
        finally:
            if self._pending_question and self._pending_question[1] is answer_future:
                self._clear_pending_question()

    def _enqueue_event(self, event: events.Event) -> None:
        if isinstance(event, events.Notice) and not self._prompt_tasks:
            self._deferred_notices.append(event)
        else:
            self._event_queue.put_nowait(event)

    async def _process_events(self) -> None:
        """Send the updates for each queued event. The queue keeps them in order, although some must await the agent."""
        while True:
            event = await self._event_queue.get()
            try:
                await self._show_event(event)
                if isinstance(event, events.SettingsChanged):
                    await self._publish_settings()
                self._status_publisher.handle_event(event)
            except Exception:  # If this task ended, every `join` on the queue would block forever.
                _logger.exception("Session %s could not send a %s event", self.id, type(event).__name__)
            finally:
                self._event_queue.task_done()

    async def _show_event(self, event: events.Event) -> None:
        if isinstance(event, events.ToolFinished) and event.diff:
            changes = await self.agent.list_changes(self._turn_number, event.id)
            text_changes = [change for change in changes if not change.binary]
            for change in text_changes:
                self._files.note_replaced(self.agent.config.root / change.path, change.old or "")
            self._transcript.diff_blocks[event.id] = self._tool_calls.build_diff_blocks(text_changes)
        elif isinstance(event, events.TurnStarted):
            self._turn_number = event.turn or None
        elif isinstance(event, events.HistoryChanged):
            self._transcript.show_todos((await self.agent.get_status()).todos)
        self._transcript.handle_event(event)

    async def _send_initial_updates(self) -> None:
        """Send the commands, the status and the models, and start the MCP servers ahead of the first prompt."""
        commands = [
            {"name": command.value.removeprefix("/"), "description": command.detail}
            | ({"input": {"hint": hint}} if (hint := command.group.partition(" ")[2]) else {})
            for command in self.agent.list_commands()
            if get_command_category(command.value) not in _UNSUPPORTED_COMMAND_ERRORS
        ]
        self._send_update("available_commands_update", availableCommands=commands)
        self._status_publisher.schedule_update()
        with contextlib.suppress(AgentError):  # The first prompt reports the error.
            self.agent.start_mcp_servers()
        with contextlib.suppress(AgentError):
            self._models = await self.agent.list_choices("model")
            self._send_update("config_option_update", configOptions=(await self.describe_settings())["configOptions"])

    async def _publish_settings(self) -> None:
        settings = await self.describe_settings()
        self._send_update_if_changed("current_mode_update", currentModeId=settings["modes"]["currentModeId"])
        self._send_update("config_option_update", configOptions=settings["configOptions"])

    def _publish_status(self, status: Status) -> None:
        if status.title:
            self._send_update_if_changed("session_info_update", title=status.title)
        if status.context_window and status.context_tokens:
            cost = {} if status.cost is None else {"cost": {"amount": status.cost, "currency": "USD"}}
            self._send_update_if_changed("usage_update", used=status.context_tokens, size=status.context_window, **cost)

    def _send_update_if_changed(self, kind: str, /, **fields: object) -> None:
        if self._last_updates.get(kind) != fields:
            self._last_updates[kind] = fields
            self._send_update(kind, **fields)

    def _send_update(self, kind: str, /, **fields: object) -> None:
        self._client.send_update(self.id, kind, **fields)

    def _to_client_path(self, path: str) -> str:
        """Return the client's absolute path for `path`, which comes from the model and may be any string."""
        return self._files.to_client_path(self.agent.workspace.files.get_absolute_path(path.replace("\0", "")))
