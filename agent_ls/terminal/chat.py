"""Drives the agent for a view: sends the user's input, and keeps the view's state up to date."""

import asyncio
import contextlib
import signal
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from agent_ls import events
from agent_ls.app.facade.config import Config
from agent_ls.app.request_queue import RequestQueue
from agent_ls.app.status_publisher import StatusPublisher
from agent_ls.errors import AgentError
from agent_ls.events import Answer, Approval, Event, Question
from agent_ls.terminal.transcript import TerminalTranscript

if TYPE_CHECKING:
    from agent_ls.app.agent import Agent
    from agent_ls.app.status import Status

_MAX_REPLAYED_TURNS = 5
_MAX_FETCHED_TURNS = _MAX_REPLAYED_TURNS + 1  # The extra turn shows whether any are omitted.


class LaunchOptions(NamedTuple):
    """The options with which the chat starts."""

    config: Config
    resume: str | bool
    """A session id, True for the latest session, or False for a new one."""
    prompt: str


class View(Protocol):
    """The operations that `Chat` needs from the interactive view or the plain one."""

    transcript: TerminalTranscript

    async def approve(self, approval: Approval) -> Answer | None: ...

    async def ask(self, question: Question) -> str | None: ...

    def restore_draft(self, text: str) -> None: ...

    def request_redraw(self) -> None: ...


class Chat:
    """Owns the agent, its request queue and the background tasks of one terminal chat."""

    def __init__(self, launch: LaunchOptions, view: View) -> None:
        self._launch = launch
        self._view = view
        self._transcript = view.transcript
        self.status: Status | None = None
        self.branch = ""
        self.busy_since: float | None = None
        """The `time.monotonic()` at which the running request started."""
        self.exit_code: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        """Resolves to the exit code, or to the exception that ends the chat."""
        self._agent: Agent | None = None
        self._opened = asyncio.Event()
        self._queue = RequestQueue()
        self._joining_prompts: tuple[str, ...] = ()
        self._deferred_events: list[Event] | None = None
        """Events that follow a `HistoryChanged`, or None if no reload is pending."""
        self._tasks: set[asyncio.Task[None]] = set()
        self._request_count = 0
        self._has_turns = False
        self._status_publisher = StatusPublisher(self._read_status, self._set_status, self.start_task)

    @property
    def is_idle(self) -> bool:
        return self._opened.is_set() and not self._request_count

    @property
    def queued_prompts(self) -> list[str]:
        return [*self._joining_prompts, *self._queue.waiting_prompts]

    @property
    def resume_hint(self) -> str:
        return f"To continue this session: agent-ls -r {self.status.session}" if self.status and self._has_turns else ""

    async def get_agent(self) -> Agent:
        """Return the agent, waiting until it is open."""
        await self._opened.wait()
        assert self._agent
        return self._agent

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
        """Open the agent in the background, so that the user can type meanwhile. On exit, cancel all tasks."""
        for signal_number in (signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(signal_number, self.request_exit, 128 + signal_number)
        self._transcript.show_header()
        self.start_task(self._start_up())
        try:
            yield
        finally:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
            if self._agent:
                await self._agent.aclose()

    def request_exit(self, code: int = 0) -> None:
        if not self.exit_code.done():
            self.exit_code.set_result(code)

    def exit_with_error(self, error: BaseException) -> None:
        if not self.exit_code.done():
            self.exit_code.set_exception(error)

    def start_task(self, coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run `coroutine` in the background. An `AgentError` is displayed, and any other exception ends the chat."""
        task = asyncio.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._on_task_done)
        return task

    def send_message(self, text: str, on_done: Callable[[], None] | None = None) -> None:
        """Submit the prompt or slash command `text` in the background, and call `on_done` when its task ends."""
        if text.strip() in ("/exit", "/quit"):
            self.request_exit()
        elif text.strip():
            self._request_count += 1
            task = self.start_task(self._submit_request(text))
            if on_done:
                task.add_done_callback(lambda _: on_done())

    def interrupt(self) -> None:
        """Cancel the running turn, and return the queued prompts to the input box."""
        if waiting_prompts := self._queue.withdraw_prompts():
            self._view.restore_draft("\n\n".join(waiting_prompts))
        if self._agent:
            self._agent.cancel()

    def withdraw_queued_prompts(self) -> list[str]:
        """Remove and return the prompts that have not yet been sent to the model."""
        return [*(self._agent.withdraw_joining_prompts() if self._agent else ()), *self._queue.withdraw_prompts()]

    async def cycle_posture(self) -> None:
        """Switch to the next posture. `full` is skipped, so that an accidental key press cannot disable approvals."""
        agent = await self.get_agent()
        next_postures = {"ask": "auto", "auto": "plan", "plan": "ask", "full": "plan"}
        await agent.choose(posture=next_postures[agent.session.policy.posture])

    def _on_task_done(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        error = None if task.cancelled() else task.exception()
        if isinstance(error, AgentError) and self._opened.is_set():
            self._transcript.show_error(str(error))
        elif error:
            self.exit_with_error(error)
        self._view.request_redraw()

    async def _start_up(self) -> None:
        async with self._queue.acquire():  # Prompts that are typed meanwhile wait in the queue.
            await self._open_agent()
        await asyncio.to_thread(import_module, "agent_ls.terminal.markdown")

    async def _open_agent(self) -> None:
        config, resume, prompt = self._launch
        await asyncio.to_thread(import_module, "agent_ls.app.agent")
        from agent_ls.app.agent import Agent

        view = self._view
        agent = Agent(
            config=config,
            resume=resume,
            on_event=self._on_event,
            approve=view.approve,
            ask=view.ask,
            needs_diffs=True,
            queue=self._queue,
        )
        self._agent = await agent.__aenter__()
        if not resume and config.settings.auto_resume and (resume := bool(agent.sessions())):
            await agent.resume()
        if resume:
            self._replay_history(await agent.replay_history(_MAX_FETCHED_TURNS))
        agent.flush_notices()
        self.status = await agent.get_status()
        self._opened.set()
        if self.status.model is None:
            self._transcript.show_note("No model is set up yet. Connect a provider to begin.")
            self.send_message("/connect")
        self.send_message(prompt)
        self.start_task(self._refresh_branch())

    async def _submit_request(self, text: str) -> None:
        try:
            if self._opened.is_set():
                await (await self.get_agent()).submit(text, partial(self._run_request, text))
            else:
                await self._queue.run_request(text, partial(self._run_request, text))
        finally:
            self._request_count -= 1

    async def _run_request(self, text: str) -> None:
        agent = await self.get_agent()
        self._transcript.echo_prompt(text)
        self.busy_since = time.monotonic()
        self._view.request_redraw()
        try:
            await agent.run(text)
        except AgentError:
            if not text.startswith("/"):
                self._view.restore_draft(text)
            raise
        finally:
            self.busy_since = None
            if self._deferred_events is not None:
                await self._reload_history(agent)
            self._refresh_status()
        self.start_task(self._refresh_branch())

    def _on_event(self, event: Event) -> None:
        if self._deferred_events is not None:
            self._deferred_events.append(event)
            return
        match event:
            case events.HistoryChanged() if self._opened.is_set():
                self._deferred_events = []  # Until `_reload_history` has displayed the new history.
            case events.QueueChanged(prompts=prompts, parent=None):
                self._joining_prompts = prompts
            case events.Draft(text=text):
                self._view.restore_draft(text)
            case events.TurnStarted():
                self._has_turns = True
        if not self.exit_code.done():
            self._status_publisher.handle_event(event)
        self._transcript.handle_event(event)
        self._view.request_redraw()

    async def _reload_history(self, agent: Agent) -> None:
        """Display the history that replaced the previous one, and then the deferred events."""
        history = await agent.replay_history(_MAX_FETCHED_TURNS)
        deferred_events = self._deferred_events or []
        self._deferred_events = None
        self._transcript.start_new_conversation()
        self._replay_history(history)
        for event in deferred_events:
            if not isinstance(event, events.HistoryChanged):
                self._on_event(event)

    def _replay_history(self, history: list[Event]) -> None:
        self._has_turns = bool(history)
        self._transcript.replay_history(history, _MAX_REPLAYED_TURNS)

    def _refresh_status(self) -> None:
        if not self.exit_code.done():
            self._status_publisher.schedule_update()

    async def _read_status(self) -> Status:
        return await (await self.get_agent()).get_status()

    def _set_status(self, status: Status) -> None:
        self.status = status

    async def _refresh_branch(self) -> None:
        self.branch = await (await self.get_agent()).get_git_branch()
