"""Loads a project's config files, and applies their changes to its agent."""

import contextlib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from msgspec.structs import replace

from agent_ls.app.agent import Agent
from agent_ls.app.facade.config import ActionSettings, Config, load_config
from agent_ls.errors import AgentError
from agent_ls.lsp.initialization_options import InitializationOptions


class ConfigReloader:
    """Reads the config on demand, and reconfigures the agent only if the config has changed."""

    def __init__(self, root: Path, options: InitializationOptions, on_reconfigured: Callable[[], None]) -> None:
        self._root = root
        self._options = options
        self._on_reconfigured = on_reconfigured
        self._saved_rules: set[str] = set()
        self.actions: Mapping[str, ActionSettings] = {}
        """The code actions of the last config that loaded successfully."""

    def load_config(self) -> Config:
        """Read the config files, with the editor's options as overrides, and update `actions`."""
        config = load_config(self._root, self._options.get_overrides())
        self.actions = config.settings.actions
        return config

    def reload_actions(self) -> Mapping[str, ActionSettings]:
        """Update and return `actions`. An invalid config leaves them unchanged, and the next request reports it."""
        with contextlib.suppress(AgentError, OSError):
            self.load_config()
        return self.actions

    def record_saved_rules(self, rules: Iterable[str]) -> None:
        """Record the allow rules that an "always" answer adds to the config files.

        They are already in effect, so they must not cause a reconfiguration, which would stop background jobs.
        """
        self._saved_rules.update(rules)

    async def apply_config(self, agent: Agent, config: Config) -> None:
        """Reconfigure `agent` if `config` differs from its current config."""
        old_config = agent.config
        if not self._needs_reconfiguration(old_config, config):
            return
        await agent.reconfigure(config)
        self._saved_rules.clear()
        self._on_reconfigured()
        if config.trust_warning and config.ignored_settings != old_config.ignored_settings:
            agent.emit_warning(config.trust_warning)

    def _needs_reconfiguration(self, old: Config, new: Config) -> bool:
        """Return whether `new` differs from `old`, ignoring the order of allow rules and those saved by an approval."""
        old_allow_rules = old.settings.permissions.allow
        permissions = new.settings.permissions
        return (
            set(permissions.allow) != self._saved_rules.union(old_allow_rules)
            or replace(new.settings, permissions=replace(permissions, allow=old_allow_rules)) != old.settings
            or (new.trusted, new.ignored_settings) != (old.trusted, old.ignored_settings)
        )
