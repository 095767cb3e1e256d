"""Finds the restrictions on accessing one path: protected paths, rules, secrets and the workspace boundary."""

import os
from functools import cached_property
from typing import Literal, NamedTuple

from agent_ls.config import Config
from agent_ls.config.paths import (
    PROJECT_CONFIG_FILES,
    get_user_cache_directory,
    get_user_config_directory,
    get_user_data_directory,
)
from agent_ls.policy.patterns import escape_glob, is_under
from agent_ls.policy.rules import RuleList
from agent_ls.policy.secrets import SecretFileMatcher

_MAX_PATH_CHARACTERS = 8192

PathOperation = Literal["list", "read", "write"]
"""`list` reveals names and sizes, and `read` reveals content."""

RestrictionCause = Literal[
    "protected",  # No rule or posture can allow the path.
    "deny rule",
    "ask rule",
    "secret",
    "outside",  # The path is outside the workspace.
    "change",  # A file in the workspace is modified.
    "program",  # A program is not known to be read-only.
    "destructive",
    "ambiguous name",  # A file name could be parsed as an option or as another path.
    "unanalyzable",
]


class Restriction(NamedTuple):
    """One reason why a call may need approval or be denied."""

    cause: RestrictionCause
    reason: str
    allow_rule: str | None = None
    """The allow rule that would lift the restriction."""
    path: str = ""
    """The restricted path, with symlinks resolved."""


class UserResources:
    """The paths of the user's skills, memory and instructions, which may be read although outside the workspace."""

    def __init__(self) -> None:
        self._paths: set[str] = set()

    def add(self, path: os.PathLike[str]) -> None:
        real_path = os.path.realpath(path)
        if not self.contains_path(real_path):
            self._paths = self._paths | {real_path}  # A copy, because another thread may be iterating over the set.

    def list_paths(self) -> list[str]:
        return sorted(self._paths)

    def contains_path(self, path: str) -> bool:
        return any(is_under(path, resource_path) for resource_path in self._paths)


class PathGuard:
    """Lists the restrictions on a path. The caller applies the posture, which decides which of them count."""

    def __init__(self, config: Config) -> None:
        permissions = config.settings.permissions
        self.root = os.path.realpath(config.root)
        self.secrets = SecretFileMatcher(permissions.secrets)
        self.user_resources = UserResources()
        self.allow_rules = RuleList(permissions.allow, self.root, is_allow_list=True)
        self.ask_rules = RuleList(permissions.ask, self.root, is_allow_list=False)
        self.deny_rules = RuleList(permissions.deny, self.root, is_allow_list=False)

    def list_restrictions(
        self, path: str, operation: PathOperation, tools: tuple[str, ...] = (), *, follow_symlink: bool = True
    ) -> list[Restriction]:
        """Return a list with the most severe restriction on `operation` at the absolute `path`, or an empty list.

        The rules of `tools` apply in addition to the `read` and `edit` rules. If `follow_symlink` is false and the
        last segment is a symlink, the operation is on the symlink itself.
        """
        normalized_path = os.path.normpath(path)
        if follow_symlink:
            target = _resolve_path(path)
        else:
            directory, name = os.path.split(path)
            target = os.path.normpath(os.path.join(_resolve_path(directory), name))
        display_path = self.format_path(normalized_path)
        if normalized_path != target:
            display_path += f" (resolves to {self.format_path(target)})"

        if protection_reason := self._get_protection_reason(normalized_path, target, operation):
            return [Restriction("protected", f"`{display_path}` is protected: {protection_reason}.", path=target)]
        if not follow_symlink and operation == "write" and (descendant := self._find_protected_descendant(target)):
            reason = f"`{display_path}` contains `{self.format_path(descendant)}`, which is protected."
            return [Restriction("protected", reason)]

        generic_tool = "edit" if operation == "write" else "read"
        allowing_tools = (generic_tool, *tools)
        # The result of an edit shows the surrounding lines, so a `read` rule restricts edits too.
        restricting_tools = tools if operation == "list" else ("read", *allowing_tools)
        if rule := self.deny_rules.find_path_rule(restricting_tools, normalized_path, target):
            return [Restriction("deny rule", f"The rule `{rule.text}` denies `{display_path}`.", path=target)]
        if rule := self.ask_rules.find_path_rule(restricting_tools, normalized_path, target):
            reason = f"The rule `{rule.text}` requires approval for `{display_path}`."
            return [Restriction("ask rule", reason, path=target)]

        allow_rule = f"{generic_tool}({escape_glob(self.format_path(target))})"
        if operation != "list" and any(map(self.secrets.matches, {normalized_path, target})):
            if self.is_secret_allowed(target, allowing_tools):
                return []
            return [Restriction("secret", f"`{display_path}` may contain secrets.", allow_rule, target)]
        if self.allow_rules.find_path_rule(allowing_tools, target):
            return []
        if not self.is_in_workspace(target) and (operation == "write" or not self._is_readable_resource(target)):
            return [Restriction("outside", f"`{display_path}` is outside the workspace.", allow_rule, target)]
        if operation == "write":
            return [Restriction("change", f"This changes `{display_path}`.", allow_rule, target)]
        return []

    def is_in_workspace(self, real_path: str) -> bool:
        return is_under(real_path, self.root)

    def is_secret_allowed(self, real_path: str, tools: tuple[str, ...] = ("read", "edit")) -> bool:
        """Return whether an allow rule of one of `tools` names the secret file `real_path` explicitly."""
        return any(rule.names_file(real_path) for rule in self.allow_rules.filter_by_tools(tools))

    def is_restricted(self, path: str, tools: tuple[str, ...] = ("read",)) -> bool:
        """Return whether a search must omit `path` in every posture. Symlinks are not resolved."""
        if self._is_private_state(path):
            return True
        return bool(self.deny_rules.find_path_rule(tools, path) or self.ask_rules.find_path_rule(tools, path))

    def is_hidden(self, path: str, tools: tuple[str, ...] = ("read",)) -> bool:
        """Return whether `path` is restricted, or is a secret file that no allow rule names."""
        if self.is_restricted(path, tools):
            return True
        return self.secrets.matches(path) and not self.is_secret_allowed(os.path.realpath(path), tools)

    def format_path(self, path: str) -> str:
        """Return `path` relative to the workspace if it is inside, and otherwise unchanged."""
        if not self.is_in_workspace(path):
            return path
        return path[len(self.root) :].lstrip("/") or "."

    def _is_private_state(self, path: str) -> bool:
        """Return whether `path` belongs to agent-ls and may not be read."""
        return self._is_in_state_directory(path) and not self._is_readable_resource(path)

    def _is_readable_resource(self, path: str) -> bool:
        return is_under(path, self._output_directory) or self.user_resources.contains_path(path)

    def _is_in_state_directory(self, path: str) -> bool:
        if not f"{path.lower()}/".startswith(self._state_prefixes):
            return False
        # The workspace itself may be inside a state directory. Its files are not state.
        return not (self.is_in_workspace(path) and f"{self.root.lower()}/".startswith(self._state_prefixes))

    def _get_protection_reason(self, normalized_path: str, target: str, operation: PathOperation) -> str | None:
        """Return why no rule or posture allows `operation` on `normalized_path` or its `target`, or None."""
        is_write = operation == "write"
        for path in {normalized_path, target}:
            if self._is_private_state(path) or (
                is_write and (self._is_in_state_directory(path) or is_under(path, self._output_directory))
            ):
                return "it is part of agent-ls's own configuration and state"
            segments = self.format_path(path).lower().split("/")
            if is_write and ".git" in segments:
                return "only git itself may change `.git`"
            if is_write and (segments[-1] in PROJECT_CONFIG_FILES or path in self._project_config_files):
                return "only the user may change agent-ls's configuration"
        return None

    def _find_protected_descendant(self, directory: str) -> str | None:
        """Return an existing protected directory that removing or moving `directory` would affect, or None."""
        protected_paths = (f"{self.root}/.git", str(get_user_config_directory()), str(get_user_data_directory()))
        descendants = (path for path in map(os.path.realpath, protected_paths) if is_under(path, directory))
        return next(filter(os.path.lexists, descendants), None)

    @cached_property
    def _state_prefixes(self) -> tuple[str, ...]:
        """The config, data and cache directories of agent-ls, in lower case and with a trailing slash."""
        directories = (get_user_config_directory(), get_user_data_directory(), get_user_cache_directory())
        return tuple(f"{os.path.realpath(directory).lower()}/" for directory in directories)

    @cached_property
    def _output_directory(self) -> str:
        """The directory in which the shell saves long output for the model to read."""
        return os.path.join(os.path.realpath(get_user_cache_directory()), "output")

    @cached_property
    def _project_config_files(self) -> list[str]:
        return [os.path.realpath(os.path.join(self.root, name)) for name in PROJECT_CONFIG_FILES]


def _resolve_path(path: str) -> str:
    """Return `path` with symlinks resolved.

    A path that the operating system would reject is only normalized: resolving a long path takes quadratic time.
    """
    if len(path) > _MAX_PATH_CHARACTERS or "\0" in path:
        return os.path.normpath(path)
    return os.path.realpath(path)


def find_restriction(restrictions: list[Restriction], *causes: RestrictionCause) -> Restriction | None:
    """Return the first restriction that has one of `causes`, which are in order of priority."""
    return next((restriction for cause in causes for restriction in restrictions if restriction.cause == cause), None)
