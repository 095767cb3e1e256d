"""Resolves the command and environment of an MCP server, and ensures that its processes do not outlive agent-ls."""

import asyncio
import fnmatch
import os
import shutil

from msgspec.structs import replace

from agent_ls.config import Config
from agent_ls.config.settings import McpSettings
from agent_ls.errors import AgentError
from agent_ls.providers.auth import keys
from agent_ls.shell.environment import build_command_environment
from agent_ls.shell.login_path import LoginPathResolver
from agent_ls.shell.supervisor import Supervisor
from agent_ls.tools.mcp.definitions import MalformedMcpSettings, expand_variables

# The MCP SDK passes on HOME, PATH and USER. These add the locale, and what `npx` and `uvx` need behind a proxy.
_INHERITED_NAME_PATTERNS = ("*_PROXY", "SSL_CERT_*", "NODE_EXTRA_CA_CERTS", "LANG", "LC_*", "TZ", "TMPDIR", "XDG_*")


class McpServerLauncher:
    """Prepares one run of one MCP server, and terminates its remaining processes on `aclose`."""

    def __init__(self, config: Config) -> None:
        self._root = config.root
        self._environment = build_command_environment(keys.get_key_variables(config))
        self._supervisor = Supervisor()

    async def resolve_settings(self, settings: McpSettings) -> McpSettings:
        """Return `settings` with variables expanded and, for a local server, the program's path and its complete `env`.

        Raises `AgentError` if `settings` is invalid or the program is not found.
        """
        if isinstance(settings, MalformedMcpSettings):
            raise AgentError(settings.cause)
        if bool(settings.command) == bool(settings.url):
            raise AgentError("it needs either `command` or `url`")
        settings = expand_variables(settings, self._environment)
        if not settings.command:
            return settings
        environment = {
            name: value
            for name, value in self._environment.items()
            if any(fnmatch.fnmatchcase(name.upper(), pattern) for pattern in _INHERITED_NAME_PATTERNS)
        }
        environment |= {"PATH": await self._resolve_path_variable(), **settings.env}
        environment[self._supervisor.marker_variable] = "mcp"
        command = os.path.expanduser(settings.command)
        program = shutil.which(str(self._root / command) if os.sep in command else command, path=environment["PATH"])
        if program is None:
            raise AgentError(f"the program `{command}` was not found; install it, or give its full path")
        self._supervisor.start_watchdog()
        return replace(settings, command=program, env=environment)

    async def aclose(self) -> None:
        await asyncio.to_thread(self._supervisor.close)

    async def _resolve_path_variable(self) -> str:
        """Return the inherited PATH merged with the login shell's."""
        resolver = LoginPathResolver(self._environment, self._supervisor)
        try:
            return os.pathsep.join(await resolver.get_directories())
        finally:
            await resolver.aclose()
