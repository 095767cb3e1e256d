"""`Agent`: the interface through which every frontend drives a workspace, and the SDK."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from agent_ls.app import settings as session_settings
from agent_ls.app.git_branch import get_git_branch
from agent_ls.app.request_queue import RequestQueue
from agent_ls.app.session_manager import SessionManager
from agent_ls.app.slash_commands import registry as slash_commands
from agent_ls.app.status import Status, get_session_status
from agent_ls.config import Config, load_config
from agent_ls.config.layers import OPTIONS_SOURCE, validate_settings
from agent_ls.config.settings import McpSettings
from agent_ls.engine.checkpoints.diffs import FileChange
from agent_ls.engine.checkpoints.restore import RestoreResult
from agent_ls.engine.checkpoints.undo import Checkpoint, RestoreScope
from agent_ls.engine.conversation.message_queue import QueuedMessage
from agent_ls.engine.hooks import TurnHook
from agent_ls.engine.session import Session
from agent_ls.errors import AgentError, UsageError
from agent_ls.events import Event, EventSink, Notice, Option
from agent_ls.frontend import (
    AskUser,
    Attachment,
    Attachments,
    Excerpt,
    Frontend,
    GetDiagnostics,
    RequestApproval,
    TurnResult,
)
from agent_ls.messages import Image, Json, Usage
from agent_ls.policy import Decision
from agent_ls.store.sessions import SessionInfo
from agent_ls.text import to_valid_unicode
from agent_ls.workspace import Editor, Workspace
from agent_ls.workspace.changes.review import Hunk

if TYPE_CHECKING:
    from pydantic import BaseModel

    from agent_ls.app.completion import Completions
    from agent_ls.app.connect import ProviderInfo
    from agent_ls.app.doctor import Finding
    from agent_ls.context.outline import Symbol
    from agent_ls.providers.catalog.listing import ListedModel

FileArguments = Sequence[str | os.PathLike[str] | Attachment | Excerpt | Image]


class Agent:
    """The agent of one workspace. Use it with `async with`.

    Turns, undos and session switches run one at a time, in the order of the calls. docs/sdk.md lists the public
    methods, whose names are fixed. The others serve the frontends.
    """

    def __init__(
        self,
        root: str | os.PathLike[str] = ".",
        *,
        resume: str | bool = False,
        trust: bool = False,
        on_event: EventSink | None = None,
        approve: RequestApproval | None = None,
        ask: AskUser | None = None,
        editor: Editor | None = None,
        get_diagnostics: GetDiagnostics | None = None,
        needs_diffs: bool = False,
        mcp: Mapping[str, McpSettings | Mapping[str, Any]] | None = None,
        config: Config | None = None,
        queue: RequestQueue | None = None,
        **settings: Any,
    ) -> None:
        """`settings` are configuration keys, which override variables and files. `config` replaces all three.

        `resume` is a session's id, or True for the latest. Without `approve`, a call that needs approval is denied.
        `mcp` adds MCP servers. `queue` is for a frontend that accepts requests before the agent exists.
        """
        self._resume = resume
        self._listeners = [on_event] if on_event else []
        self._queue = queue or RequestQueue()
        self._manager = SessionManager(
            config or load_config(Path(root), settings, trust=trust),
            Frontend(self._dispatch_event, approve, ask, get_diagnostics, needs_diffs),
            editor,
            validate_settings({"mcp": mcp}, OPTIONS_SOURCE).mcp if mcp else {},
        )

    async def __aenter__(self) -> Self:
        self._manager.open(self._resume)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Cancel the running turn, stop jobs and MCP servers, and close the store."""
        if self._manager.is_open:
            self.cancel()
            async with self._queue.acquire():
                await self._manager.aclose()

    def _dispatch_event(self, event: Event) -> None:
        for listener in list(self._listeners):
            listener(event)

    @property
    def session(self) -> Session:
        """The current session. Raises `UsageError` unless the agent is open."""
        return self._manager.session

    @property
    def config(self) -> Config:
        return self._manager.config

    @property
    def workspace(self) -> Workspace:
        return self.session.workspace

    @property
    def usage(self) -> Usage:
        """The usage of the whole session, undone turns included."""
        return self.session.history.get_usage()

    @property
    def is_turn_running(self) -> bool:
        return self.session.runner.turn is not None

    # Turns

    async def run(self, prompt: str, *, files: FileArguments = (), read_only: bool = False) -> TurnResult:
        """Run a prompt or a slash command. Raise `AgentError` if it cannot start; a later failure is in the result."""
        async with self._queue.acquire():
            attachments = self.resolve_attachments(files)
            if invocation := slash_commands.parse_command(self.session, prompt):
                return await slash_commands.run_command(invocation, self._manager, attachments)
            return await self.session.run_prompt(prompt, attachments, read_only=read_only)

    async def stream(self, prompt: str, *, files: FileArguments = (), read_only: bool = False) -> AsyncIterator[Event]:
        """Do the same as `run`, but yield the events. Closing the generator cancels the turn."""
        events: asyncio.Queue[Event | None] = asyncio.Queue()

        async def produce_events() -> None:
            async with self._queue.acquire():
                self._listeners.append(events.put_nowait)
                try:
                    await self.run(prompt, files=files, read_only=read_only)
                finally:
                    self._listeners.remove(events.put_nowait)

        task = asyncio.create_task(produce_events())
        task.add_done_callback(lambda _: events.put_nowait(None))
        try:
            while event := await events.get():
                yield event
            await task
        finally:
            if task.cancel():
                with contextlib.suppress(asyncio.CancelledError, AgentError):
                    await task

    async def submit[T](
        self,
        prompt: str,
        run: Callable[[], Awaitable[T]],
        *,
        may_join: bool = True,
        load_files: Callable[[], Awaitable[FileArguments]] | None = None,
        on_queued: Callable[[], None] | None = None,
    ) -> T | None:
        """Join `prompt` to the running turn if it `may_join`, or else queue it. Frontends send all input this way.

        `load_files` supplies the attachments of a joining prompt. `on_queued` is called if it does not join. `run` is
        called once the queue is free, and wraps `Agent.run` in whatever the frontend does before and after. Return its
        result, or None if the prompt joined a turn or was withdrawn.
        """
        if may_join and self.is_turn_running:
            files = await load_files() if load_files else ()
            if await self.try_join_turn(prompt, files=files):
                return None
        if on_queued:
            on_queued()
        return await self._queue.run_request(prompt, run)

    async def try_join_turn(self, prompt: str, *, files: FileArguments = ()) -> bool:
        """Add `prompt` to the running turn, or run it now if it is an instant command. Return False if neither."""
        session = self.session
        if not self.is_turn_running:
            return False
        if invocation := slash_commands.parse_command(session, prompt):
            if invocation.command.is_instant:
                session.emit(Notice(to_valid_unicode(str(await invocation.call_handler(self._manager, ())))))
            return invocation.command.is_instant
        queue = session.runner.message_queue
        if queue.is_open:
            queue.add(QueuedMessage(to_valid_unicode(prompt), self.resolve_attachments(files)))
        return queue.is_open

    def withdraw_joining_prompts(self) -> list[str]:
        """Return the prompts that wait to join the running turn. The model will not receive them."""
        return self.session.runner.message_queue.clear()

    def cancel(self) -> bool:
        """Cancel the running turn. Return False if there is none."""
        return self.session.runner.cancel()

    async def compact(self, focus: str = "") -> TurnResult:
        """Replace the older part of the conversation with a summary that keeps `focus`."""
        async with self._queue.acquire():
            return await self.session.compact_conversation(focus)

    async def workflow(
        self,
        name: str,
        prompt: str = "",
        *,
        files: FileArguments = (),
        runtime: str | None = None,
        runtime_command: str | None = None,
        output_schema: Json | type[BaseModel] | None = None,
    ) -> TurnResult:
        """Run the workflow `name`, or resume it with `prompt` as the reply if the session left it unfinished."""
        from agent_ls.app.workflow_runs import WorkflowOptions, prepare_workflow, run_workflow

        options = WorkflowOptions(name, runtime, runtime_command, output_schema)
        async with self._queue.acquire():
            attachments = self.resolve_attachments(files)
            workflow_run = await prepare_workflow(lambda: self.session, self.reconfigure, options, prompt, attachments)
            return await run_workflow(self.session, workflow_run)

    def resolve_attachments(self, files: FileArguments) -> Attachments:
        """Convert each path in `files` to an `Attachment`. Raise `UsageError` if it is no file or open buffer."""
        workspace_files = self.workspace.files
        attachments = [
            Attachment(workspace_files.get_absolute_path(os.fspath(item)))
            if isinstance(item, str | os.PathLike)
            else item
            for item in files
        ]
        for path in (item.path for item in attachments if isinstance(item, Attachment) and item.content):
            if not path.is_file() and workspace_files.get_buffer_text(path) is None:
                raise UsageError(f"Cannot attach {path}: it is not a file.", fix="Check the path.")
        return attachments

    # Undo and review

    async def undo(self, *, force: bool = False) -> RestoreResult:
        """Revert the last turn. With `force`, overwrite the user's conflicting edits; `redo` restores them."""
        async with self._queue.acquire():
            return await self.session.checkpoints.undo(force=force)

    async def redo(self, *, force: bool = False) -> RestoreResult:
        """Reverse the last undo or restore."""
        async with self._queue.acquire():
            return await self.session.checkpoints.redo(force=force)

    async def restore(self, turn: int, scope: RestoreScope = "both", *, force: bool = False) -> RestoreResult:
        """Return the files, the conversation or both to their state before the turn numbered `turn`."""
        async with self._queue.acquire():
            return await self.session.checkpoints.restore(turn, scope, force=force)

    async def keep(self, hunks: Sequence[str] | None = None) -> list[Hunk]:
        """Mark the hunks with these ids, or all, as reviewed. It does not wait for a running turn."""
        async with self._acquire_queue_if_idle():
            return await self.session.review.keep_hunks(hunks)

    async def revert(self, hunks: Sequence[str] | None = None) -> RestoreResult:
        """Revert the hunks with these ids, or all. It does not wait for a running turn."""
        async with self._acquire_queue_if_idle():
            return await self.session.review.revert_hunks(hunks)

    def _acquire_queue_if_idle(self) -> contextlib.AbstractAsyncContextManager[None]:
        return contextlib.nullcontext() if self.is_turn_running else self._queue.acquire()

    async def hunks(self) -> list[Hunk]:
        """Return the hunks that are open for review."""
        return await asyncio.to_thread(self.session.review.list_hunks)

    async def checkpoints(self) -> list[Checkpoint]:
        """Return the session's turns, oldest first."""
        return await asyncio.to_thread(self.session.checkpoints.list_checkpoints)

    async def diff(self, turn: int | None = None) -> str:
        """Return the changes of the turn numbered `turn`, or of the session, as a unified diff."""
        return await asyncio.to_thread(self.session.checkpoints.render_diff, turn)

    async def list_changes(self, turn: int | None = None, call_id: str | None = None) -> list[FileChange]:
        """Return the changed files of the session, of one turn, or of one tool call."""
        return await asyncio.to_thread(self.session.checkpoints.list_changes, turn, call_id)

    # Sessions

    def sessions(self) -> list[SessionInfo]:
        """Return the workspace's stored sessions, newest first."""
        return self.session.history.store.list_sessions()

    def rename_session(self, title: str) -> None:
        self.session.history.set_title(title)

    def get_latest_session_id(self) -> str | None:
        return self.session.history.store.get_latest_id()

    async def new_session(self) -> None:
        async with self._queue.acquire():
            await self._manager.switch_session(None)

    async def resume(self, session_id: str | None = None) -> None:
        """Continue the stored session whose id starts with `session_id`, or the latest one."""
        async with self._queue.acquire():
            await self._manager.switch_session(self._manager.resolve_session_id(session_id))

    async def delete_session(self, session_id: str) -> str:
        """Delete the session whose id starts with `session_id`, with its checkpoints, and return its whole id."""
        deleted_id = self._manager.delete_session(session_id)
        if deleted_id == self.session.id:
            await self.new_session()
        await self.workspace.prune_checkpoints(self.config.settings.checkpoints, force=True)
        return deleted_id

    async def replay_history(self, max_turns: int | None = None) -> list[Event]:
        """Return the conversation, or its last `max_turns` turns, as events, up to the last one that was emitted."""
        session = self.session
        if self.is_turn_running:  # Without an await, no event can be emitted between this list and its reader.
            return session.replay_events(max_turns)
        head = session.history.get_head()
        events = await asyncio.to_thread(session.replay_events, max_turns)
        is_current = session is self.session and not self.is_turn_running and head == session.history.get_head()
        return events if is_current else self.session.replay_events(max_turns)

    async def get_status(self) -> Status:
        return await get_session_status(self.session)

    def flush_notices(self) -> None:
        """Emit the notices from opening the agent now, instead of with the first event of the next turn."""
        self._manager.flush_notices()

    def emit_warning(self, text: str) -> None:
        self.session.emit(Notice(text, "warning"))

    # Settings and providers

    async def reconfigure(self, config: Config) -> None:
        """Continue the session with `config`. See `SessionManager.reconfigure`."""
        async with self._queue.acquire():
            await self._manager.reconfigure(config)

    async def list_choices(self, setting: str) -> list[Option]:
        """Return the values of `setting`: model, provider, posture, thinking or session."""
        return await session_settings.list_choices(self.session, setting)

    async def choose(
        self, *, model: str | None = None, posture: str | None = None, thinking: str | None = None
    ) -> None:
        """Change the model, permission mode or thinking level for this session."""
        await session_settings.apply_choices(self.session, model=model, posture=posture, thinking=thinking)

    async def require_model(self) -> None:
        """Raise `UsageError` unless a new session has a model to use."""
        self.session.models.open_model(await self.session.models.resolve_model_id(None))

    def start_mcp_servers(self) -> None:
        """Start the MCP servers in the background now, instead of with the first turn."""
        _ = self.session.environment.mcp_servers

    async def connect_provider(
        self, provider: str, key: str | None = None, base_url: str | None = None, model: str | None = None
    ) -> str:
        """See `connect.connect_provider`."""
        from agent_ls.app.connect import connect_provider

        return await connect_provider(self.session, provider, key, base_url, model)

    def providers(self) -> list[ProviderInfo]:
        """Return every provider, with the source of its key."""
        from agent_ls.app.connect import list_providers

        return list_providers(self.config)

    async def models(self, provider: str, *, offline: bool = False) -> list[ListedModel]:
        """Return the models that `provider` lists. With `offline`, return those in the bundled price data."""
        from agent_ls.providers.factory import list_provider_models

        return await list_provider_models(provider, self.config, offline=offline)

    async def verify_key(self, provider: str, key: str) -> None:
        """Raise `AgentError` if `provider` rejects `key`. Nothing is saved."""
        from agent_ls.providers.catalog.listing import verify_key
        from agent_ls.providers.factory import scope_config_to_provider

        await verify_key(provider, key, scope_config_to_provider(provider, self.config))

    # Extensions and queries

    def tool[Function: Callable[..., Any]](
        self, function: Function, *, name: str | None = None, description: str | None = None, read_only: bool = False
    ) -> Function:
        """Offer `function` to the model from the next turn on, and return it, so that this serves as a decorator."""
        from agent_ls.app.function_tools import create_function_tool

        self._manager.add_tool(create_function_tool(function, name, description, read_only=read_only))
        return function

    def add_hook(self, hook: TurnHook) -> None:
        """Call `hook` in every later turn, before the built-in hooks."""
        self._manager.add_hook(hook)

    def list_commands(self) -> list[Option]:
        """Return the slash commands, each with its description as `detail` and its argument syntax as `group`."""
        return slash_commands.list_commands(self.session)

    async def complete_input(self, text: str) -> Completions:
        """Return completions for the slash command, its argument or the `@` mention at the end of `text`."""
        from agent_ls.app.completion import complete_input

        return await complete_input(self.session, text)

    def workflows(self) -> dict[str, str]:
        """Return the description of each workflow by its name."""
        from agent_ls.app.workflow_runs import describe_workflows

        return describe_workflows(self.session)

    async def symbols(self, path: str | os.PathLike[str]) -> list[Symbol]:
        """Return the definitions in the source file `path`."""
        from agent_ls.context.outline import extract_file_symbols

        files = self.workspace.files
        return await asyncio.to_thread(extract_file_symbols, files, files.get_absolute_path(os.fspath(path)))

    async def get_git_branch(self) -> str:
        """Return the workspace's current branch, `detached`, or an empty string if it is no git repository."""
        return await asyncio.to_thread(get_git_branch, self.config.root)

    async def doctor(self) -> list[Finding]:
        """Return the findings of `agent-ls doctor`."""
        from agent_ls.app.doctor import diagnose_setup

        return await diagnose_setup(self.config)

    async def judge(self, command: str) -> Decision:
        """Return the policy's decision on the shell line `command`, without running it."""
        return await self.session.policy.evaluate_command(command)
