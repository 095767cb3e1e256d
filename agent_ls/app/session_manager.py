"""Opens a workspace, and owns its current session."""

from collections.abc import Mapping

from msgspec.structs import replace

from agent_ls.app.plugins.discovery import load_plugins
from agent_ls.app.session_lookup import find_session_id, import_session, require_session_id
from agent_ls.config import Config
from agent_ls.config.settings import McpSettings
from agent_ls.engine.extensions import Extensions
from agent_ls.engine.hooks import TurnHook
from agent_ls.engine.session import Session
from agent_ls.errors import UsageError
from agent_ls.events import Event, HistoryChanged, Notice, TurnEnded
from agent_ls.frontend import Frontend
from agent_ls.tools.base import Tool
from agent_ls.tools.registry import ToolRegistry
from agent_ls.workspace import Editor, Workspace


class SessionManager:
    """Creates, resumes, switches and deletes sessions. The caller must not do so while a turn is running."""

    def __init__(
        self, config: Config, frontend: Frontend, editor: Editor | None, client_mcp_settings: Mapping[str, McpSettings]
    ) -> None:
        self._initial_config = config
        self._emit_to_frontend = frontend.emit
        self._frontend = replace(frontend, emit=self._emit_session_event)
        self._editor = editor
        self._client_mcp_settings = client_mcp_settings
        self._session: Session | None = None
        self._is_open = False
        self._deferred_events: list[Event] = []
        self._added_tools: list[Tool] = []
        self._added_hooks: list[TurnHook] = []
        self._plugin_paths: tuple[str, ...] | None = None
        self._plugin_extensions = Extensions()

    @property
    def is_open(self) -> bool:
        return self._is_open

    @property
    def session(self) -> Session:
        if self._session is None:
            raise UsageError("The agent is not open.", fix="Use it as `async with Agent(...) as agent:`.")
        return self._session

    @property
    def config(self) -> Config:
        return self._session.config if self._session else self._initial_config

    def open(self, resume: str | bool) -> None:
        """Open the workspace, recover from any crash, and start a session.

        `resume` is the start of a stored session's id, True for the latest session, or False for a new one.
        """
        workspace = Workspace(self.config.root, self._editor, self._emit_workspace_event)
        try:
            self._session = self._create_session(workspace, self.config)
            workspace.recover_from_crash()
            if resume:
                session_id = self.resolve_session_id(None if resume is True else resume)
                self._session = self._create_session(workspace, self.config, session_id)
        except BaseException:
            workspace.close()
            raise
        self._is_open = True
        if problem := self.config.trust_error:
            self._deferred_events.append(Notice(str(problem), "warning"))

    async def aclose(self) -> None:
        session = self._session
        self._session = None
        self._is_open = False
        if session:
            await session.aclose()
            session.workspace.close()

    def add_tool(self, tool: Tool) -> None:
        """Offer `tool` from the next turn on. Raise `UsageError` if its name is taken."""
        ToolRegistry([*self._load_extensions().tools, tool])
        self._added_tools.append(tool)

    def add_hook(self, hook: TurnHook) -> None:
        self._added_hooks.append(hook)

    def flush_notices(self) -> None:
        """Emit the notices that arose while opening.

        They are otherwise deferred to the first event of a turn, so that `Agent.stream` yields them too.
        """
        events = self._deferred_events
        self._deferred_events = []
        for event in events:
            self.session.emit(event)

    def resolve_session_id(self, id_prefix: str | None) -> str:
        """Return the id that starts with `id_prefix`, or the latest. Another workspace's session is copied here."""
        store = self.session.history.store
        is_unknown_here = id_prefix and not find_session_id(store, id_prefix)
        if id_prefix and is_unknown_here and (imported := import_session(self.session.workspace.database, id_prefix)):
            id_prefix, source_root = imported
            warning = (
                f"Session {id_prefix} was started in another directory, {source_root}. It continues here, in "
                f"{self.config.root}; its earlier turns can be undone only there."
            )
            self._deferred_events.append(Notice(warning, "warning"))
        return require_session_id(store, id_prefix)

    async def switch_session(self, session_id: str | None) -> None:
        """Make `session_id`, or a new session, the current one. The permission mode and thinking level carry over."""
        old_session = self.session
        if session_id == old_session.id:
            return
        self._session = session = self._create_session(old_session.workspace, old_session.config, session_id)
        session.policy.posture = old_session.policy.posture
        session.posture_before_plan = old_session.posture_before_plan
        if old_session.models.thinking != session.models.thinking:
            session.models.set_thinking(old_session.models.thinking)
        if session_id is None:
            session.models.selected_id = old_session.models.selected_id
        await old_session.aclose()
        session.emit(HistoryChanged())

    async def reconfigure(self, config: Config) -> None:
        """Reopen the session with `config`, which ends its jobs. A choice stays unless its own setting has changed."""
        old_session = self.session
        old_settings = old_session.config.settings
        self._session = session = self._create_session(old_session.workspace, config, old_session.id)
        session.policy.add_allow_rules(old_session.policy.session_rules, persist=False)
        if config.settings.posture == old_settings.posture:
            session.policy.posture = old_session.policy.posture
        is_same_model = config.settings.model == old_settings.model
        session.models.selected_id = old_session.models.selected_id if is_same_model else config.settings.model
        self._deferred_events.clear()
        await old_session.aclose()

    def delete_session(self, id_prefix: str) -> str:
        """Delete a session and its reports, and return its id. Raise `AgentError` if any process has a turn in it."""
        from agent_ls.engine.session_history import SessionHistory
        from agent_ls.workflows.reports import run_files

        store = self.session.history.store
        session_id = require_session_id(store, id_prefix)
        with SessionHistory(session_id, self.session.workspace.database).lock():
            store.delete_session(session_id)
        run_files.delete_session_runs(self.config.root, session_id)
        return session_id

    def _create_session(self, workspace: Workspace, config: Config, session_id: str | None = None) -> Session:
        return Session(config, workspace, self._frontend, self._load_extensions, self._client_mcp_settings, session_id)

    def _load_extensions(self) -> Extensions:
        """Return the plugins' extensions with the SDK's tools and hooks. Plugins reload if the setting has changed."""
        if self._plugin_paths != self.config.settings.plugins:
            self._plugin_extensions = load_plugins(self.config)
            self._plugin_paths = self.config.settings.plugins
        tools = [*self._plugin_extensions.tools, *self._added_tools]
        return replace(self._plugin_extensions, tools=tools, hooks=self._added_hooks)

    def _emit_session_event(self, event: Event) -> None:
        self._emit_to_frontend(event)
        if not isinstance(event, TurnEnded):
            self.flush_notices()

    def _emit_workspace_event(self, event: Event) -> None:
        if self._is_open:
            self.session.emit(event)
        else:
            self._deferred_events.append(event)
