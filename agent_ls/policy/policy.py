"""Evaluates tool calls, in this order: protected paths, the plan posture, deny, ask and allow rules, the posture."""

import copy
import os
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from agent_ls.config import Config, Posture
from agent_ls.config.paths import get_saved_rules_file
from agent_ls.policy.decision import Decision
from agent_ls.policy.paths import PathGuard, PathOperation, find_restriction
from agent_ls.policy.rules import OTHER_TOOLS, SIDE_EFFECT_FREE_TOOLS, RuleList, save_allow_rules

if TYPE_CHECKING:
    from agent_ls.policy.commands import CommandEvaluator, UntrackedReasonGetter


class Policy:
    """The permissions of one session: its posture (permission mode), rules and secret patterns."""

    def __init__(self, config: Config, is_sandbox_available: Callable[[], bool]) -> None:
        """Raises `UsageError` if a rule or a secret pattern in `config` is invalid."""
        self._is_sandbox_available = is_sandbox_available
        self._root = config.root
        self._guard = PathGuard(config)
        self._persistent_rules = list(config.settings.permissions.allow)
        self._read_only_subject = "The plan posture"
        self.posture: Posture = config.settings.posture
        self.secrets = self._guard.secrets
        self.user_resources = self._guard.user_resources
        self.private_hosts = config.settings.webfetch.allow_private
        """The hosts that `webfetch` may contact although their address is not public."""
        self.session_rules: list[str] = []
        """The allow rules that the user added for this session only."""

    def copy_as_read_only(self, subject: str) -> Policy:
        """Return a policy that shares these rules but always has the plan posture.

        `subject`, such as "This request", starts the reason for each denial that the posture causes.
        """
        policy = copy.copy(self)
        policy.posture = "plan"
        policy._read_only_subject = subject
        return policy

    @cached_property
    def rules_file(self) -> Path:
        """The file in which the rules of an "always" approval are saved."""
        return get_saved_rules_file(self._root)

    def evaluate_paths(self, tool: str, paths: Sequence[Path], *, write: bool) -> Decision:
        """Return the decision for `tool` accessing the absolute `paths`, both as named and with symlinks resolved."""
        operation: PathOperation = "read"
        if write:
            operation = "write"
        elif tool in ("ls", "glob"):
            operation = "list"
        restrictions = [
            restriction
            for path in paths
            for restriction in self._guard.list_restrictions(str(path), operation, (tool,))
        ]
        build_decision = partial(Decision, kind="other" if write or restrictions else "read", writes=write)
        if protected := find_restriction(restrictions, "protected"):
            return build_decision("deny", protected.reason)
        if write and self.posture == "plan":
            return build_decision("deny", f"{self._read_only_subject} is read-only, so no file can be changed.")
        if by_rule := find_restriction(restrictions, "deny rule", "ask rule"):
            return build_decision("deny" if by_rule.cause == "deny rule" else "ask", by_rule.reason)
        if self.posture == "auto":
            restrictions = [restriction for restriction in restrictions if restriction.cause != "change"]
        if self.posture != "full" and (primary := find_restriction(restrictions, "secret", "outside", "change")):
            reason = primary.reason
            same_cause_paths = {restriction.path for restriction in restrictions if restriction.cause == primary.cause}
            if other_count := len(same_cause_paths) - 1:
                reason += f" The same applies to {other_count} more {'path' if other_count == 1 else 'paths'}."
            rules = dict.fromkeys(restriction.allow_rule for restriction in restrictions if restriction.allow_rule)
            return build_decision("ask", reason, tuple(rules))
        return build_decision("allow", f"The {self.posture} posture and the rules allow it.")

    def evaluate_tool(self, tool: str, host: str = "", *, has_side_effects: bool = True) -> Decision:
        """Return the decision for a tool that takes neither a path nor a command. `host` is the target of `webfetch`.

        A plugin's tool is the user's own code, so it is evaluated like a read, or like an edit if `has_side_effects`.
        """
        is_external = tool == "webfetch" or tool.startswith("mcp__")
        writes = has_side_effects and tool not in (*SIDE_EFFECT_FREE_TOOLS, "webfetch")
        host = host.lower().rstrip(".")
        build_decision = partial(Decision, kind="other" if writes or is_external else "read", writes=writes)
        if writes and self.posture == "plan":
            return build_decision("deny", f"{self._read_only_subject} is read-only, and {tool} may have side effects.")
        rule_name = tool if is_external or tool in (*SIDE_EFFECT_FREE_TOOLS, *OTHER_TOOLS) else f"plugin__{tool}"
        if rule := self._guard.deny_rules.find_tool_rule(rule_name, host):
            return build_decision("deny", f"The rule `{rule.text}` denies {tool}.")
        if rule := self._guard.ask_rules.find_tool_rule(rule_name, host):
            return build_decision("ask", f"The rule `{rule.text}` requires approval for {tool}.")
        allow_rules = self._guard.allow_rules
        if is_external and self.posture != "full" and not allow_rules.find_tool_rule(tool, host):
            suggested_rule = f"{tool}({host})" if host else tool
            return build_decision("ask", f"{tool} accesses resources outside the workspace.", (suggested_rule,))
        if writes and not is_external and self.posture == "ask" and not allow_rules.find_tool_rule(rule_name):
            return build_decision("ask", f"{tool} may have side effects.", (rule_name,))
        return build_decision("allow", f"The {self.posture} posture and the rules allow it.")

    async def evaluate_command(
        self, command: str, *, unsandboxed: bool = False, get_untracked_reason: UntrackedReasonGetter | None = None
    ) -> Decision:
        """Return the decision for running the command line `command` in the workspace root.

        `unsandboxed` requests to run it outside the sandbox. `get_untracked_reason` returns why checkpoints do not
        cover the workspace, or None if they do.
        """
        return await self._create_evaluator(command, unsandboxed=unsandboxed).evaluate(get_untracked_reason)

    def is_read_only(self, command: str) -> bool:
        """Return whether the command line `command` provably only reads, and names no restricted path."""
        return self._create_evaluator(command, unsandboxed=False).is_read_only

    def _create_evaluator(self, command: str, *, unsandboxed: bool) -> CommandEvaluator:
        from agent_ls.policy.commands import CommandEvaluator

        return CommandEvaluator(
            command,
            self._guard,
            self.posture,
            self._read_only_subject,
            self._is_sandbox_available,
            unsandboxed=unsandboxed,
        )

    def is_hidden(self, path: Path) -> bool:
        """Return whether a search must omit the file `path`. In the full posture, secret files are not omitted."""
        candidates = {str(path)}
        if os.path.islink(path):
            candidates.add(os.path.realpath(path))
        is_omitted = self._guard.is_restricted if self.posture == "full" else self._guard.is_hidden
        return any(is_omitted(candidate, ("read", "grep")) for candidate in candidates)

    def is_secret_allowed(self, path: Path) -> bool:
        """Return whether an allow rule names the secret file `path`, so that the sandbox need not hide it."""
        return self._guard.is_secret_allowed(os.path.realpath(path))

    def add_allow_rules(self, rules: Sequence[str], *, persist: bool) -> None:
        """Add `rules` to the allow rules. If `persist` is true, also save them for this workspace's later sessions."""
        all_rules = [*self._persistent_rules, *self.session_rules, *rules]
        self._guard.allow_rules = RuleList(all_rules, self._guard.root, is_allow_list=True)
        if persist:
            self._persistent_rules.extend(rules)
            save_allow_rules(self.rules_file, rules)
        else:
            self.session_rules.extend(rules)
