"""One workspace's agent, which is opened on first use, and the editor UI that displays its events."""

import asyncio
import contextlib
import dataclasses
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from agent_ls import events
from agent_ls.app.agent import Agent
from agent_ls.app.facade.config import Config, get_workspace_state_directory, grant_trust
from agent_ls.app.facade.workspace import Hunk, Workspace
from agent_ls.app.request_queue import RequestQueue
from agent_ls.app.slash_commands.registry import get_command_category
from agent_ls.app.status import Status
from agent_ls.app.status_publisher import StatusPublisher
from agent_ls.errors import AgentError
from agent_ls.events import Answer, Approval, Event, Failure, Notice, Question, TurnEnded
from agent_ls.lsp.ask_request import AskRequest
from agent_ls.lsp.config_reloader import ConfigReloader
from agent_ls.lsp.connection import Connection
from agent_ls.lsp.ui.chat_document import ChatDocument
from agent_ls.lsp.ui.dialogs import TrustPrompter
from agent_ls.lsp.ui.hunk_tracker import HunkTracker
from agent_ls.lsp.ui.notifications import EventNotifier
from agent_ls.lsp.ui.progress import ProgressReporter
from agent_ls.messages import Json
from agent_ls.text import to_one_line

_SESSIONLESS_COMMAND_CATEGORIES = ("session_setting", "provider", "key", "about")


class Project:
    """Runs the editor's requests for one workspace root.

    Until the editor starts or resumes a session, the latest stored session is attached so that undo and review work. An
    attached session is hidden from the editor, and no turn is added to it.
    """

    def __init__(
        self,
        root: Path,
        connection: Connection,
        start_background_task: Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]],
        on_hunks_changed: Callable[[], None],
    ) -> None:
        self.root = root
        self._connection = connection
        self._client = connection.client
        self._start_background_task = start_background_task
        self.agent: Agent | None = None
        self.config_reloader = ConfigReloader(root, connection.options, self._schedule_status_update)
        self.hunk_tracker = HunkTracker(root, self._list_hunks, on_hunks_changed)
        self.chat = ChatDocument(root, connection, self.get_history, self.get_status)
        self._notifier = EventNotifier(self._client, root.as_uri(), self._reveal_chat)
        self._queue = RequestQueue()
        self._open_lock = asyncio.Lock()
        self._trust_prompter = TrustPrompter(self._client)
        self._active_request: AskRequest | None = None
        self._has_editor_session = False
        self._attached_session_id: str | None = None
        self._is_switching_session = False
        self._status_publisher = StatusPublisher(
            self.get_status_json, partial(self._client.send_notification, "agentLs/status"), start_background_task
        )

    def start(self) -> None:
        """Recover from a crash, validate the config and restore the hunks. This creates no store for a new project."""
        if not get_workspace_state_directory(self.root).exists():
            self.config_reloader.load_config()
            return
        # Recovery comes first, so that an invalid config cannot prevent the restoration of flushed files.
        with contextlib.closing(Workspace(self.root, None, self._notifier.handle_event)) as workspace:
            workspace.recover_from_crash()
        self.config_reloader.load_config()
        self._start_background_task(self._restore_hunks())

    def handle_document_saved(self, path: Path) -> None:
        if self.agent:
            self.agent.workspace.handle_buffer_saved(path)
        if path.suffix == ".toml":
            self.config_reloader.reload_actions()

    @property
    def is_busy(self) -> bool:
        return self._active_request is not None

    @property
    def visible_session_id(self) -> str:
        """The id of the session that the editor displays, or "" if there is none."""
        return self.agent.session.id if self.agent and not self._is_session_attached(self.agent) else ""

    async def submit_request(self, request: AskRequest, progress: ProgressReporter) -> None:
        """Join `request` to the running turn, or else queue and run it."""

        def report_queued() -> None:
            if self.is_busy and self._client.has_extension("events"):
                self._handle_event(Notice(f"`{to_one_line(request.prompt, 40)}` waits for this turn to end."))
            progress.start("waiting for the current turn to end" if self.is_busy else request.prompt)

        run = partial(self._run_request, request, progress)
        if self.agent:
            may_join = not (request.read_only or request.session_id)
            await self.agent.submit(
                request.prompt, run, may_join=may_join, load_files=request.load_attachments, on_queued=report_queued
            )
        else:
            report_queued()
            await self._queue.run_request(request.prompt, run)

    async def get_agent(self) -> Agent:
        """Return the agent, opening it if necessary. An open agent keeps its current config."""
        return self.agent or await self._open_agent(self.config_reloader.load_config())

    async def get_reloaded_agent(self) -> Agent:
        """Return the agent, after applying any changes of the config files unless a request is running."""
        if self._queue.is_busy:
            return await self.get_agent()
        async with self._queue.acquire():
            return await self._configure_agent(self.config_reloader.load_config())

    @contextlib.asynccontextmanager
    async def acquire_idle_agent(self) -> AsyncIterator[Agent]:
        """Wait for earlier requests, then yield the agent, on the session to which undo and review apply."""
        if self.is_busy:
            self._notifier.show_message("This command will run when the turn ends. agent-ls.cancel ends the turn now.")
        async with self._queue.acquire():
            agent = await self._configure_agent(self.config_reloader.load_config())
            await self._attach_latest_session(agent)
            yield agent

    @contextlib.asynccontextmanager
    async def acquire_review_agent(self) -> AsyncIterator[Agent]:
        """Like `acquire_idle_agent`, but yield the agent immediately if a turn is running."""
        if self.is_busy and self.agent:
            yield self.agent
        else:
            async with self.acquire_idle_agent() as agent:
                yield agent

    async def resume_session(self, session_id: str | None) -> None:
        """Resume the session `session_id`, or the latest if it is None. Raise `AgentError` during a turn."""
        if self.is_busy:
            raise AgentError("A turn is running.", fix="Wait for it, or cancel it.")
        async with self._queue.acquire():
            agent = await self._configure_agent(self.config_reloader.load_config())
            await self._switch_session(agent, session_id)

    async def get_history(self, max_turns: int | None = None) -> list[Event]:
        """Return the events of the session's last `max_turns` turns, or of all. Empty for an attached session."""
        agent = await self.get_agent()
        return [] if self._is_session_attached(agent) else await agent.replay_history(max_turns)

    async def get_status(self) -> Status:
        """Return the agent's status, without the details of an attached session."""
        agent = await self.get_agent()
        status = await agent.get_status()
        if self._is_session_attached(agent):
            return replace(status, session="", title="", context_tokens=0, cost=0.0, todos=(), busy=self.is_busy)
        return replace(status, busy=self.is_busy)

    async def get_status_json(self) -> Json:
        return {**msgspec.to_builtins(await self.get_status()), "root": self.root.as_uri()}

    def grant_trust(self) -> str:
        """Trust the project's current config, and return a confirmation for the user."""
        config = self.config_reloader.load_config()
        grant_trust(config.root, config.project_config_text)
        self._trust_prompter.cancel_dialog()
        self.config_reloader.reload_actions()
        if config.ignored_settings:
            return f"Trusted {config.root}. Now in force: {', '.join(config.ignored_settings)}."
        return f"Trusted {config.root}."

    async def aclose(self) -> None:
        self._trust_prompter.cancel_dialog()
        await self.chat.aclose()
        await self.hunk_tracker.aclose()
        if agent := self.agent:
            self.agent = None
            await agent.aclose()

    async def _restore_hunks(self) -> None:
        async with self._queue.acquire():
            await self._attach_latest_session(await self.get_agent())

    async def _run_request(self, request: AskRequest, progress: ProgressReporter) -> None:
        """Run `request`, and ensure that it emits exactly one `TurnEnded`, even if its turn cannot start."""
        self._active_request = request
        self._notifier.progress = progress
        self.chat.handle_request_started(request.prompt)
        end_event = TurnEnded("failed", "", Failure("internal", "The request failed with an internal error."))
        try:
            await self._run_turn(request)
        except asyncio.CancelledError:
            end_event = TurnEnded("cancelled", "")
            raise
        except (AgentError, OSError) as error:
            failure = Failure.from_error(error if isinstance(error, AgentError) else AgentError(str(error)))
            end_event = TurnEnded("failed", "", failure)
            await request.restore_comment()
        finally:
            if self._active_request:
                if self.agent:
                    self.agent.flush_notices()  # A notice that the project is untrusted may explain the failure.
                self._handle_event(dataclasses.replace(end_event, session=self.agent.session.id if self.agent else ""))
            self._notifier.progress = None

    async def _run_turn(self, request: AskRequest) -> None:
        config = self.config_reloader.load_config()
        if config.ignored_settings:
            self._schedule_status_update()  # A plugin then shows the busy state while the trust dialog is open.
        if await self._trust_prompter.ask_if_needed(config):
            config = self.config_reloader.load_config()
        agent = await self._configure_agent(config)
        await self._select_session(agent, request)
        result = await agent.run(request.prompt, files=await request.load_attachments(), read_only=request.read_only)
        if result.reason == "failed" and not result.changed:
            await request.restore_comment()

    async def _open_agent(self, config: Config) -> Agent:
        async with self._open_lock:
            if self.agent is None:
                has_diagnostics = self._client.has_extension("diagnostics")
                self.agent = await Agent(
                    config=config,
                    on_event=self._handle_event,
                    approve=self._request_approval,
                    ask=self._ask_question,
                    get_diagnostics=self._connection.diagnostics.fetch_errors if has_diagnostics else None,
                    needs_diffs=True,
                    editor=self._connection.editor,
                    queue=self._queue,
                ).__aenter__()
            return self.agent

    async def _configure_agent(self, config: Config) -> Agent:
        """Return the agent, opened or reconfigured with `config`."""
        agent = self.agent or await self._open_agent(config)
        await self.config_reloader.apply_config(agent, config)
        return agent

    async def _select_session(self, agent: Agent, request: AskRequest) -> None:
        """Switch `agent` to the session in which `request` must run."""
        category = get_command_category(request.prompt)
        if request.session_id:
            await self._switch_session(agent, request.session_id)
        elif category == "history":
            await self._attach_latest_session(agent)
        elif category not in _SESSIONLESS_COMMAND_CATEGORIES and self._is_session_attached(agent):
            with self._suppress_history_events():
                await agent.new_session()
        self._has_editor_session |= category == "new_session"

    def _is_session_attached(self, agent: Agent) -> bool:
        """Return whether the session was resumed only for a command such as undo, so that the user does not see it."""
        return agent.session.id == self._attached_session_id and not self._has_editor_session

    async def _attach_latest_session(self, agent: Agent) -> None:
        if not self._has_editor_session and agent.get_latest_session_id() not in (None, agent.session.id):
            with self._suppress_history_events():
                await agent.resume()
            self._attached_session_id = agent.session.id

    async def _switch_session(self, agent: Agent, session_id: str | None) -> None:
        """Resume `session_id` as the editor's session. This emits `HistoryChanged` for an attached session too."""
        old_session_id = self.visible_session_id
        with self._suppress_history_events():
            await agent.resume(session_id)
        self._has_editor_session = True
        if agent.session.id != old_session_id:
            self._handle_event(events.HistoryChanged(session=agent.session.id))

    @contextlib.contextmanager
    def _suppress_history_events(self) -> Iterator[None]:
        self._is_switching_session = True
        try:
            yield
        finally:
            self._is_switching_session = False
            self.hunk_tracker.refresh_hunks()

    async def _list_hunks(self) -> list[Hunk]:
        return await self.agent.hunks() if self.agent else []

    async def _request_approval(self, approval: Approval) -> Answer:
        self._notifier.report_activity(f"approve? {approval.tool} {approval.subject}")
        answer = await self._connection.approvals.ask_user(approval, self.chat.can_show_dialog)
        self._notifier.report_activity(f"{approval.tool} {approval.subject}")
        if answer.choice == "always":
            self.config_reloader.record_saved_rules(approval.rules if answer.rules is None else answer.rules)
        return answer

    async def _ask_question(self, question: Question) -> str | None:
        self._notifier.report_activity(f"answer? {question.text}")
        return await self._connection.questions.ask_user(question, self.chat.can_show_dialog)

    def _reveal_chat(self) -> None:
        if not (self._active_request and self._active_request.is_from_chat):
            self._start_background_task(self.chat.show(focus=False))

    def _handle_event(self, event: Event) -> None:
        if isinstance(event, events.HistoryChanged) and self._is_switching_session:
            return
        self._notifier.handle_event(event)
        self.chat.handle_event(event)
        match event:
            case events.TurnStarted():
                self._has_editor_session = True
            case events.HistoryChanged(session=session_id):
                self._has_editor_session |= session_id != self._attached_session_id
                self.hunk_tracker.refresh_hunks()
            case events.FilesChanged(paths=paths) | events.ReviewChanged(paths=paths):
                self.hunk_tracker.refresh_hunks(paths)
            case TurnEnded():
                self._active_request = None
        if self._publishes_status:
            self._status_publisher.handle_event(event)

    def _schedule_status_update(self) -> None:
        if self._publishes_status:
            self._status_publisher.schedule_update()

    @property
    def _publishes_status(self) -> bool:
        return self.agent is not None and self._client.has_extension("events")
