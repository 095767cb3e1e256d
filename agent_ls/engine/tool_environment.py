"""The resources that a session's tools run on. Each one is created on first use."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING

from agent_ls.config import Config
from agent_ls.config.paths import get_user_config_directory
from agent_ls.config.settings import McpSettings
from agent_ls.context.project_context import ProjectContext
from agent_ls.engine.agent_definitions import AgentDefinition, merge_agent_definitions
from agent_ls.engine.extensions import Extensions
from agent_ls.events import EventSink
from agent_ls.policy import Policy
from agent_ls.providers.auth import keys
from agent_ls.providers.auth.redaction import SecretRedactor
from agent_ls.shell.sandbox import is_sandbox_available
from agent_ls.tools.registry import ToolRegistry
from agent_ls.workspace import Workspace

if TYPE_CHECKING:
    from agent_ls.shell.session import ShellSession
    from agent_ls.tools.mcp import McpServerPool


class ToolEnvironment:
    """The workspace, policy, shell, MCP servers, plugins and project context of one session."""

    def __init__(
        self,
        config: Config,
        workspace: Workspace,
        emit: EventSink,
        load_extensions: Callable[[], Extensions],
        client_mcp_settings: Mapping[str, McpSettings],
    ) -> None:
        """`client_mcp_settings` are MCP servers that the frontend adds to the configured ones."""
        self.config = config
        self.workspace = workspace
        self.policy = Policy(config, is_sandbox_available)
        self._emit = emit
        self._load_extensions = load_extensions
        self._client_mcp_settings = client_mcp_settings
        self._redactor: SecretRedactor | None = None
        self._shell: ShellSession | None = None

    @property
    def extensions(self) -> Extensions:
        """Loaded on first use, so that a broken plugin does not prevent undo."""
        return self._load_extensions()

    @property
    def agent_definitions(self) -> dict[str, AgentDefinition]:
        return merge_agent_definitions(self.config.settings.agents, self.extensions.agents)

    @cached_property
    def project_context(self) -> ProjectContext:
        return ProjectContext(self.config, self.workspace, self.policy, self.extensions.skill_directories)

    @cached_property
    def mcp_servers(self) -> McpServerPool | None:
        """The session's MCP servers, which start on first access. None if none is configured."""
        config = self.config
        has_user_file = (get_user_config_directory() / "mcp.json").exists()
        if not (self._client_mcp_settings or config.settings.mcp or config.mcp_json or has_user_file):
            return None
        from agent_ls.tools.mcp import McpServerPool, load_mcp_settings

        server_settings = load_mcp_settings(config) | dict(self._client_mcp_settings)
        return McpServerPool(server_settings, config, self._emit) if server_settings else None

    @property
    def redactor(self) -> SecretRedactor:
        self._redactor = self._redactor or SecretRedactor(self.config)
        return self._redactor

    def redact_secrets(self, text: str) -> str:
        """Return `text` with each known API key replaced by a placeholder."""
        return self.redactor.redact_secrets(text)

    def reload_secrets(self) -> None:
        """Read the keys to redact again, since `connect` may have saved a new one."""
        self._redactor = None

    def get_shell(self) -> ShellSession:
        """Return the session's shell, creating it on first use."""
        if self._shell is None:
            from agent_ls.shell.session import ShellSession

            self._shell = ShellSession(
                self.config, self.policy, keys.get_key_variables(self.config), self.redact_secrets
            )
        return self._shell

    def create_tool_registry(self, *, can_ask_user: bool) -> ToolRegistry:
        """Return the built-in and plugin tools that the `tools` setting allows. MCP tools are added for each turn."""
        tools = ToolRegistry(self.extensions.tools).select_tools(self.config.settings.tools)
        return tools if can_ask_user else tools.exclude_tools(["question"])

    async def aclose(self) -> None:
        """Stop the background jobs and MCP servers."""
        if self._shell:
            await self._shell.aclose()
        if servers := vars(self).get("mcp_servers"):
            await servers.aclose()
