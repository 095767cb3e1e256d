"""A session's verification mode (`behavior`) and checks."""

import json

from agent_ls.config import Settings
from agent_ls.config.settings import Behavior, CheckSettings
from agent_ls.store.database import Database
from agent_ls.store.state import SessionState

ACCEPTED_CHECKS_KEY = "checks"
"""The store's meta key for the detected checks that the user accepted, as a JSON list."""


class VerificationSettings:
    """Combines the configuration with the choices that the user made in the session and the workspace."""

    def __init__(self, settings: Settings, state: SessionState, database: Database) -> None:
        self._settings = settings
        self._state = state
        self._database = database
        self.require_checks = False
        """If true, a turn is `done` only if every check passes, even if it changed no file."""

    @property
    def behavior(self) -> Behavior:
        behavior: Behavior = self._state.get("behavior") or self._settings.behavior
        return "verify" if behavior == "off" and self.require_checks else behavior

    def set_behavior(self, behavior: Behavior) -> None:
        self._state.set("behavior", behavior)

    @property
    def checks(self) -> list[CheckSettings]:
        """The configured checks, else the detected ones that the user has accepted."""
        checks = self._settings.checks or json.loads(self._database.get_meta(ACCEPTED_CHECKS_KEY) or "[]")
        return [CheckSettings(check) if isinstance(check, str) else check for check in checks]

    @property
    def is_plan_waived(self) -> bool:
        """Whether `strict` allows changes without a todo list in the running turn, or else in the next one."""
        return bool(self._state.get("waived"))

    def set_plan_waived(self, is_waived: bool) -> None:
        self._state.set("waived", is_waived or None)
