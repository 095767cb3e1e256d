"""Evaluates a command line against the blocklist, the path restrictions, the rules and the posture."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Iterable
from functools import cached_property

from agent_ls.config import Posture
from agent_ls.policy.bash_analysis.catalog import PUBLIC_PATHS
from agent_ls.policy.bash_analysis.effects import UNKNOWN_TEXT, AccessMode, CommandPart, PathAccess
from agent_ls.policy.bash_analysis.interpreter import analyze_line
from agent_ls.policy.decision import CallKind, Decision, Verdict
from agent_ls.policy.paths import PathGuard, PathOperation, Restriction, RestrictionCause, find_restriction
from agent_ls.policy.patterns import is_under
from agent_ls.policy.rules import COMMAND_TOOLS, Rule, escape_command_pattern
from agent_ls.policy.searches import find_unrestorable_path, inspect_search

_MAX_SUGGESTED_RULES = 8
_MAX_QUOTED_CHARACTERS = 80
_READ_OPERATIONS: dict[AccessMode, PathOperation] = {"list": "list", "read": "read", "name": "read"}
_DESTRUCTIVE_MODES = ("overwrite", "remove")
_CONTAINABLE_CAUSES: tuple[RestrictionCause, ...] = ("ambiguous name", "program", "change")
"""These need no approval if the command runs in the sandbox and a checkpoint covers its changes."""
_CAUSES_BY_SEVERITY: tuple[RestrictionCause, ...] = (
    *("deny rule", "ask rule", "secret", "destructive", "outside", "unanalyzable"),
    *_CONTAINABLE_CAUSES,
)

type UntrackedReasonGetter = Callable[[], Awaitable[str | None]]
"""Returns why checkpoints do not cover the workspace, or None if they do."""


class CommandEvaluator:
    """Evaluates one command line. Call `evaluate` at most once, because it updates the classification."""

    def __init__(
        self,
        line: str,
        guard: PathGuard,
        posture: Posture,
        read_only_subject: str,
        is_sandbox_available: Callable[[], bool],
        *,
        unsandboxed: bool,
    ) -> None:
        """Analyze `line`.

        `read_only_subject` starts the reason for a denial in the plan posture. `unsandboxed` is true if the model
        requested to run the line outside the sandbox.
        """
        self._line = line.strip()
        self._guard = guard
        self._posture = posture
        self._read_only_subject = read_only_subject
        self._is_sandbox_available = is_sandbox_available
        self._unsandboxed = unsandboxed
        has_private_tmp = "TMPDIR" in line and posture == "auto" and not unsandboxed and self._has_sandbox
        variables = {"TMPDIR": "/tmp"} if has_private_tmp else {}
        self._parts, self._is_fully_analyzed = analyze_line(line, guard.root, variables)
        self._writes = not self._is_fully_analyzed or any(part.writes for part in self._parts)
        accesses = dict.fromkeys(access for part in self._parts for access in part.accesses)
        self._restrictions_by_access = {access: self._list_access_restrictions(access) for access in accesses}
        has_side_effects = self._writes or any(part.unsafe_reason for part in self._parts)
        self._kind: CallKind = "other" if has_side_effects or any(self._restrictions_by_access.values()) else "read"
        self._must_hide_secrets = False

    @property
    def is_read_only(self) -> bool:
        """Whether the line provably only reads, and names no restricted path."""
        return self._kind == "read"

    async def evaluate(self, get_untracked_reason: UntrackedReasonGetter | None) -> Decision:
        """Return the decision for the line. `get_untracked_reason` is called only if the result depends on it."""
        if blocked := next((part for part in self._parts if part.blocked_reason), None):
            reason = f"{_quote_command(blocked.text)} {blocked.blocked_reason}, which no posture allows."
            return Decision("deny", reason, (), "blocked")
        restrictions = self._list_command_rule_restrictions()
        for part in self._parts:
            # A command's rule covers changes to its own operands. A redirect needs a separate `edit` rule.
            restrictions += [
                restriction
                for access in part.accesses
                for restriction in self._restrictions_by_access[access]
                if restriction.cause != "change" or not part.unsafe_reason
            ]
        if not find_restriction(restrictions, "protected", "deny rule"):
            restrictions += await self._inspect_searches()
        if protected := find_restriction(restrictions, "protected"):
            return self._build_decision("deny", protected.reason)
        if self._posture == "plan" and (primary := self._find_plan_restriction(restrictions)):
            reason = f"{self._read_only_subject} runs only read-only commands, and {_uncapitalize(primary.reason)}"
            return self._build_decision("deny", reason)
        if by_rule := find_restriction(restrictions, "deny rule", "ask rule"):
            return self._build_decision("ask" if by_rule.cause == "ask rule" else "deny", by_rule.reason)
        if self._kind == "read" and not restrictions:
            return self._build_decision("allow", "The command only reads files in the workspace.")
        if self._posture == "full":
            return self._build_decision("allow", "The full posture allows it.")
        return await self._apply_allow_rules_and_posture(restrictions, get_untracked_reason)

    async def _apply_allow_rules_and_posture(
        self, restrictions: list[Restriction], get_untracked_reason: UntrackedReasonGetter | None
    ) -> Decision:
        """Return `allow` if the allow rules or the sandbox resolve all of `restrictions`, and otherwise `ask`."""
        leaves_sandbox = self._unsandboxed and self._is_sandboxed_by_default
        tool = "unsandboxed" if leaves_sandbox else "bash"
        allow_rules = self._guard.allow_rules.filter_by_tools((tool, "unsandboxed"))
        if any(rule.is_exact and rule.matches_command(self._line) for rule in allow_rules):
            return self._build_decision("allow", "An allow rule matches this exact command line.")
        unmatched_parts = [part for part in self._parts if not any(_allows_part(rule, part) for rule in allow_rules)]
        restrictions = [*self._list_program_restrictions(unmatched_parts, tool), *restrictions]
        if any(rule.matches_all for rule in allow_rules):
            restrictions = [restriction for restriction in restrictions if restriction.cause == "secret"]
        if not restrictions:
            return self._build_decision("allow", "The rules allow it.")
        if self._is_sandboxed:
            restrictions = [restriction for restriction in restrictions if not self._is_safe_in_sandbox(restriction)]
        primary = find_restriction(restrictions, *_CAUSES_BY_SEVERITY)
        reason = primary.reason if primary else ""
        if leaves_sandbox:
            reason = f"The command would run outside the sandbox, and {_uncapitalize(reason)}"
        elif self._is_sandboxed and (not primary or primary.cause in _CONTAINABLE_CAUSES):
            if primary:
                reason = await self._get_irreversible_reason(unmatched_parts, get_untracked_reason)
            if not reason:
                return self._build_decision("allow", "The command runs in the sandbox, and its changes can be undone.")
        elif self._posture == "auto" and primary and primary.cause in _CONTAINABLE_CAUSES:
            reason = f"{reason[:-1]}, and no sandbox is available."
        return self._build_decision("ask", reason, self._suggest_rules(restrictions, tool))

    def _suggest_rules(self, restrictions: list[Restriction], tool: str) -> tuple[str, ...]:
        """Return the allow rules for `restrictions`, or one for the exact line if any lacks one or they are many."""
        rules = dict.fromkeys(restriction.allow_rule for restriction in restrictions)
        if None in rules or len(rules) > _MAX_SUGGESTED_RULES:
            return (f"{tool}({escape_command_pattern(self._line)})",)
        return tuple(filter(None, rules))

    @cached_property
    def _has_sandbox(self) -> bool:
        return self._is_sandbox_available()

    @property
    def _is_sandboxed_by_default(self) -> bool:
        """Whether the line runs in the sandbox unless the model requests otherwise."""
        return self._posture == "auto" and self._kind != "read" and self._has_sandbox

    @property
    def _is_sandboxed(self) -> bool:
        return not self._unsandboxed and self._is_sandboxed_by_default

    def _build_decision(self, verdict: Verdict, reason: str, suggested_rules: tuple[str, ...] = ()) -> Decision:
        sandboxed = verdict != "deny" and (self._must_hide_secrets or self._is_sandboxed)
        paths = tuple(access.path for access in self._restrictions_by_access)
        return Decision(verdict, reason, suggested_rules, self._kind, self._writes, sandboxed, paths)

    def _list_access_restrictions(self, access: PathAccess) -> list[Restriction]:
        operation = _READ_OPERATIONS.get(access.mode, "write")
        tools = ("write",) if operation == "write" else ()
        return self._guard.list_restrictions(access.path, operation, tools, follow_symlink=access.follows_link)

    def _find_plan_restriction(self, restrictions: list[Restriction]) -> Restriction | None:
        """Return the most severe reason why the plan posture denies the line, or None if the line is read-only."""
        if self._kind == "read":
            return None
        candidates = [*self._list_program_restrictions(self._parts, "bash"), *restrictions]
        default = Restriction("change", "This command changes a file.")
        return find_restriction(candidates, *_CAUSES_BY_SEVERITY) or default

    def _list_command_rule_restrictions(self) -> list[Restriction]:
        """Return the restriction from the deny and ask rules for commands. A line that cannot be checked asks."""
        tools = COMMAND_TOOLS if self._unsandboxed else ("bash",)
        deny_rules = self._guard.deny_rules
        ask_rules = self._guard.ask_rules
        if not deny_rules.filter_by_tools(tools) and not ask_rules.filter_by_tools(tools):
            return []
        variants = {self._line, *(text for part in self._parts for text in (part.text, *part.equivalent_texts))}
        if rule := deny_rules.find_command_rule(tools, *variants):
            return [Restriction("deny rule", f"The rule `{rule.text}` denies this command.")]
        if rule := ask_rules.find_command_rule(tools, *variants):
            return [Restriction("ask rule", f"The rule `{rule.text}` requires approval for this command.")]
        if not self._is_fully_analyzed or any(part.text.startswith(UNKNOWN_TEXT) for part in self._parts):
            reason = "The programs that this line runs cannot be determined, so the rules cannot be checked."
            return [Restriction("ask rule", reason)]
        return []

    def _list_program_restrictions(self, parts: Iterable[CommandPart], tool: str) -> list[Restriction]:
        """Return the restrictions caused by the programs in `parts`, whatever their paths, with rules for `tool`."""
        restrictions = []
        if not self._is_fully_analyzed:
            restrictions.append(Restriction("unanalyzable", "The command line is too complex to analyze; simplify it."))
        for part in parts:
            if part.unsafe_reason and (part.needs_rule or part.destructive_reason):
                reason = f"{_quote_command(part.text)} {part.destructive_reason or part.unsafe_reason}."
                allow_rule = part.suggested_pattern and f"{tool}({part.suggested_pattern})"
                restrictions.append(
                    Restriction("destructive" if part.destructive_reason else "program", reason, allow_rule)
                )
        return restrictions

    def _is_safe_in_sandbox(self, restriction: Restriction) -> bool:
        """Return whether `restriction` is only about the sandbox's private /tmp, or about reading a public path.

        If the workspace is under /tmp, the subdirectory of /tmp that contains it is the real one.
        """
        if restriction.cause != "outside":
            return False
        path = restriction.path
        if is_under(path, "/tmp"):
            root = self._guard.root
            tmp_subdirectory = "/".join(path.split("/")[:3])
            is_shared_with_host = path != "/tmp" and is_under(root, tmp_subdirectory)
            is_reached_through_workspace = any(
                is_under(access.path, root)
                for access, access_restrictions in self._restrictions_by_access.items()
                if restriction in access_restrictions
            )
            return not is_shared_with_host and not is_reached_through_workspace
        is_read = (restriction.allow_rule or "").startswith("read(")
        return is_read and any(is_under(path, public_path) for public_path in PUBLIC_PATHS)

    async def _inspect_searches(self) -> list[Restriction]:
        """Return the restrictions on the files that recursive commands reach, and reclassify the line by them."""
        guard = self._guard
        has_read_rules = guard.deny_rules.filter_by_tools(("read",)) or guard.ask_rules.filter_by_tools(("read",))
        if self._posture == "full" and not has_read_rules:
            return []
        searches = dict.fromkeys(
            search
            for part in self._parts
            for search in part.searches
            # A file that appears in the line has already been evaluated.
            if search.mode in _READ_OPERATIONS and (search.tree.max_depth == 0 or os.path.isdir(search.tree.root))
        )
        restrictions = []
        for search in searches:
            inspection = await asyncio.to_thread(inspect_search, search, guard, self._can_hide_secrets)
            self._must_hide_secrets |= inspection.needs_sandbox
            restrictions += inspection.restrictions
        if find_restriction(restrictions, "outside", "ambiguous name"):
            self._kind = "other"
        if find_restriction(restrictions, "ambiguous name"):
            self._writes = True
        return restrictions

    def _can_hide_secrets(self) -> bool:
        """Return whether the line may run in the sandbox in order to hide secret files.

        Any line may in `auto`, and none in `full`. In `plan` and `ask`, only a read-only line may, because the user
        expects an approved command to run unsandboxed. False without a sandbox, or if the call sets `unsandboxed`.
        """
        is_permitted = self._posture == "auto" or (self._posture != "full" and self._kind == "read")
        return is_permitted and not self._unsandboxed and self._has_sandbox

    async def _get_irreversible_reason(
        self, parts: list[CommandPart], get_untracked_reason: UntrackedReasonGetter | None
    ) -> str:
        """Return why undo might not restore what `parts` change, or an empty string if it can."""
        paths = [
            restriction.path if access.follows_link else access.path
            for part in parts
            for access in part.accesses
            for restriction in self._restrictions_by_access[access]
            if access.mode in _DESTRUCTIVE_MODES and restriction.cause == "change" and os.path.lexists(access.path)
        ]
        searches = [search for part in parts for search in part.searches if search.mode in _DESTRUCTIVE_MODES]
        root = self._guard.root
        if (paths or searches) and (path := await asyncio.to_thread(find_unrestorable_path, root, paths, searches)):
            display_path = self._guard.format_path(os.path.normpath(path))
            return f"The command removes or overwrites `{display_path}`, which undo cannot fully restore."
        if self._writes and get_untracked_reason and (untracked_reason := await get_untracked_reason()):
            return f"The command's changes could not be undone: {_uncapitalize(untracked_reason).rstrip('.')}."
        return ""


def _allows_part(rule: Rule, part: CommandPart) -> bool:
    """Return whether the allow rule `rule` covers `part`.

    Only a part that is a command can match, and an exact rule never matches one that has an unknown argument.
    """
    return (
        bool(part.equivalent_texts)
        and not (rule.is_exact and UNKNOWN_TEXT in part.text)
        and rule.matches_command(part.text)
    )


def _uncapitalize(sentence: str) -> str:
    return sentence[:1].lower() + sentence[1:]


def _quote_command(command: str) -> str:
    """Return `command` in backticks, truncated to its first line and to `_MAX_QUOTED_CHARACTERS`."""
    first_line = command.partition("\n")[0]
    if command == first_line and len(command) <= _MAX_QUOTED_CHARACTERS:
        return f"`{command}`"
    return f"`{first_line[: _MAX_QUOTED_CHARACTERS - len('...')]}...`"
