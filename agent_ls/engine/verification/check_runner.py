"""Runs the project's checks under the same policy and sandbox as `bash`, and caches their results."""

import asyncio
import hashlib
import json
import os
import shlex
import time
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from agent_ls.config.settings import CheckSettings
from agent_ls.engine.tool_environment import ToolEnvironment
from agent_ls.engine.turn_state import TurnState
from agent_ls.engine.verification.results import CheckResult
from agent_ls.engine.verification.settings import ACCEPTED_CHECKS_KEY, VerificationSettings
from agent_ls.errors import AgentError
from agent_ls.events import Check, Event, Notice, Option, Question, ToolOutput
from agent_ls.ids import create_id
from agent_ls.messages import ToolCall
from agent_ls.policy.rules import Rule
from agent_ls.store.checkpoints import CHECK_CALL_ID
from agent_ls.store.database import StoreError
from agent_ls.text import to_valid_unicode
from agent_ls.tools.base import ToolDeniedError

_MAX_OUTPUT_BYTES = 12_000
_MAX_ROUNDS = 3
"""A check that rewrites files, such as a formatter, invalidates the results before it, and they need another round."""


class CheckInputSnapshot(NamedTuple):
    """The inputs at the start of a check. Its result is void if they have changed by the time that it ends."""

    command_line: str
    side_effect_count: int
    file_names: list[str]
    digest: str


class _CachedResult(NamedTuple):
    input_digest: str
    result: CheckResult


class CheckRunner:
    """Runs the checks of one turn. A check does not run again while its inputs have the same digest."""

    def __init__(self, turn: TurnState, environment: ToolEnvironment, settings: VerificationSettings) -> None:
        self._turn = turn
        self._environment = environment
        self._workspace = environment.workspace
        self._settings = settings
        self._cache: dict[str, _CachedResult] = {}
        self._generated_files: set[str] = set()
        """Files that a check created, such as a coverage report. They are not inputs."""

    def list_command_lines(self) -> list[str]:
        return [_build_command_line(check) for check in self._settings.checks]

    async def snapshot_inputs(self, command_line: str, side_effect_count: int) -> CheckInputSnapshot:
        """Return the current inputs, before the model runs the check `command_line` itself."""
        file_names = self._list_input_files()
        digest = await self._compute_digest(side_effect_count, file_names)
        return CheckInputSnapshot(command_line, side_effect_count, file_names, digest)

    async def record_check_result(self, snapshot: CheckInputSnapshot, *, passed: bool) -> None:
        """Cache the model's own run of a check, if it passed and its inputs still match `snapshot`."""
        self._cache.pop(snapshot.command_line, None)
        digest = await self._compute_digest(snapshot.side_effect_count, self._list_input_files())
        if passed and await self._matches_snapshot(snapshot):
            self._cache[snapshot.command_line] = _CachedResult(digest, CheckResult(snapshot.command_line, "passed"))

    async def run_checks(self, changed_files: Sequence[str] | None, side_effect_count: int) -> list[CheckResult]:
        """Return the results of the checks whose `paths` match `changed_files`, or of all checks if that is None."""
        if not self._settings.checks:
            await self._offer_detected_checks()
        checks = {
            _build_command_line(check): check
            for check in self._settings.checks
            if changed_files is None or self._applies_to_files(check, changed_files)
        }
        digest = await self._compute_digest(side_effect_count, self._list_input_files()) if checks else ""
        for _ in range(_MAX_ROUNDS):
            for command_line, check in checks.items():
                if self._get_cached_results([command_line], digest):
                    continue
                snapshot = CheckInputSnapshot(command_line, side_effect_count, self._list_input_files(), digest)
                result = await self._run_check(command_line, check.timeout)
                if result.status == "passed" and not await self._matches_snapshot(snapshot):
                    # The user typed, or the check reformatted a file. Rerun once only: some rewrite a file every time.
                    result = await self._run_check(command_line, check.timeout)
                if result.status == "skipped":  # A denial stops all further checks.
                    return [*self._get_cached_results(list(checks), digest), result]
                digest = await self._compute_digest(side_effect_count, self._list_input_files())
                self._cache[command_line] = _CachedResult(digest, result)
            results = self._get_cached_results(list(checks), digest)
            if len(results) == len(checks) or any(result.status == "failed" for result in results):
                return results
        stale_lines = (line for line in checks if self._cache[line].input_digest != digest)
        reason = "Other checks keep changing the files."
        return results + [CheckResult(line, "skipped", output=reason) for line in stale_lines]

    def _get_cached_results(self, command_lines: list[str], digest: str) -> list[CheckResult]:
        """Return the results of those `command_lines` that last ran on inputs with this `digest`."""
        entries = filter(None, map(self._cache.get, command_lines))
        return [entry.result for entry in entries if entry.input_digest == digest]

    def _applies_to_files(self, check: CheckSettings, file_names: Sequence[str]) -> bool:
        root = str(self._workspace.root)
        rules = [Rule(f"read({pattern})", root, is_allow_rule=True) for pattern in check.paths]
        return not rules or any(rule.matches_path(os.path.join(root, name)) for rule in rules for name in file_names)

    def _list_input_files(self) -> list[str]:
        return [name for name in self._turn.list_changed_files() if name not in self._generated_files]

    async def _matches_snapshot(self, snapshot: CheckInputSnapshot) -> bool:
        return await self._compute_digest(snapshot.side_effect_count, snapshot.file_names) == snapshot.digest

    async def _compute_digest(self, side_effect_count: int, file_names: list[str]) -> str:
        """Return a hash of `side_effect_count` and of the current content of `file_names`, unsaved text included."""

        def hash_files() -> str:
            digest = hashlib.sha256(str(side_effect_count).encode())
            for name in file_names:
                try:
                    content = self._workspace.files.read_content(self._workspace.root / name)
                except AgentError, OSError:
                    content = None
                digest.update(ascii((name, content and (content.mode, len(content.data)))).encode())
                digest.update(content.data if content else b"")
            return digest.hexdigest()[:16]

        return await asyncio.to_thread(hash_files)

    async def _run_check(self, command_line: str, timeout_seconds: float) -> CheckResult:
        """Run one check between two `Check` events. The result is `skipped` if the command was denied."""
        from agent_ls.tools.builtin.shell_commands import run_command

        def emit_except_output(event: Event) -> None:
            if not isinstance(event, ToolOutput):
                self._turn.emit(event)

        call = ToolCall(f"check-{create_id(4)}", "bash", "")
        context = self._turn.create_tool_context(call, max_result_bytes=_MAX_OUTPUT_BYTES)
        context = replace(context, emit=emit_except_output, checkpoint_call_id=CHECK_CALL_ID)
        previous_record_count = len(self._workspace.checkpoints.get_turn_records(self._turn.id))
        result = CheckResult(command_line, "skipped", output="It was stopped.")
        start_time = time.monotonic()
        self._turn.emit(Check(command_line, "running"))
        try:
            output = await run_command(
                command_line, context, timeout_seconds=timeout_seconds, background=False, unsandboxed=False
            )
            seconds = round(time.monotonic() - start_time, 2)
            result = CheckResult(command_line, "failed" if output.failed else "passed", seconds, output.text)
        except StoreError:
            raise
        except (AgentError, OSError) as error:
            result = CheckResult(
                command_line, "skipped" if isinstance(error, ToolDeniedError) else "failed", output=str(error)
            )
        finally:
            result = replace(result, output=to_valid_unicode(self._environment.redact_secrets(result.output)))
            self._turn.emit(Check(command_line, result.status, result.output))
        new_records = self._workspace.checkpoints.get_turn_records(self._turn.id)[previous_record_count:]
        self._generated_files.update(record.path for record in new_records if record.before is None)
        return result

    async def _offer_detected_checks(self) -> None:
        """Ask once per workspace whether to run the detected checks. If the frontend cannot ask, mention them once."""
        from agent_ls.context.check_detection import detect_checks

        database = self._workspace.database
        can_ask = self._turn.frontend.ask is not None
        meta_key = ACCEPTED_CHECKS_KEY if can_ask else "checks_mentioned"
        if database.get_meta(meta_key) is not None:
            return
        if not (commands := await asyncio.to_thread(detect_checks, self._workspace.root)):
            return
        listing = ", ".join(f"`{command}`" for command in commands)
        database.set_meta(meta_key, "[]")  # Stored first, so that a dismissed or cancelled offer is not repeated.
        if not can_ask:
            self._turn.emit(Notice(f"No checks are set. To have changes verified, give {listing} to --check."))
            return
        pronoun = "them" if len(commands) > 1 else "it"
        text = f"This project seems to be checked with {listing}. Run {pronoun} whenever the agent has changed files?"
        accept = Option(f"Run {pronoun}")
        question = Question(create_id(), "", "pick", text, (Option(f"Do not run {pronoun}"), accept))
        if await self._turn.approvals.ask_question(question) == accept.value:
            database.set_meta(meta_key, json.dumps(commands))


def _build_command_line(check: CheckSettings) -> str:
    """Return the shell line of `check`, which first changes to its `cwd` if it has one."""
    command = check.command.strip()
    if not check.cwd:
        return command
    is_simple_command = not any(character in command for character in ";|&\n#")
    return f"cd {shlex.quote(check.cwd)} && " + (command if is_simple_command else f"(\n{command}\n)")
