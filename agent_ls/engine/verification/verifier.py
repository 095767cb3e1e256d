"""Runs the project's checks when the agent stops, and sends failures back to it for repair."""

import asyncio
from typing import override

from agent_ls.context.instructions import INSTRUCTION_FILE_NAMES
from agent_ls.context.memory import MEMORY_DIR
from agent_ls.engine.agent_context import AgentContext
from agent_ls.engine.hooks import ResumeAgent, TurnHook
from agent_ls.engine.tool_environment import ToolEnvironment
from agent_ls.engine.turn_state import TurnState
from agent_ls.engine.verification.check_runner import CheckInputSnapshot, CheckRunner
from agent_ls.engine.verification.results import Verification, combine_results
from agent_ls.engine.verification.settings import VerificationSettings
from agent_ls.events import Failure, ToolStarted, TurnEnded
from agent_ls.messages import ToolResult

_MAX_REPAIRS = 3
_CHECKS_PROMPT = (
    "When you finish after changing files, agent-ls runs these checks and returns their failures to you: {}."
)
_STRICT_PROMPT = (
    "A question stays read-only. Before a change that is not trivial, record a plan with todo_write; "
    "until then, calls that may change code are refused."
)
_REPAIR_NOTE = "[The work is not done. {} Mend the cause; do not weaken a check. If you cannot, say why.]\n{}"


def is_code_file(name: str) -> bool:
    """Return False for instruction and memory files, whose changes need no checks and no plan."""
    directory, _, file_name = f"/{name}".rpartition("/")
    return not (
        file_name in INSTRUCTION_FILE_NAMES
        or (directory.endswith(f"/{MEMORY_DIR}") and file_name.lower().endswith(".md"))
    )


class Verifier(TurnHook):
    """Verifies one turn. A verification is valid only until the next call that may change something."""

    def __init__(self, turn: TurnState, environment: ToolEnvironment, settings: VerificationSettings) -> None:
        self._turn = turn
        self._workspace = environment.workspace
        self._settings = settings
        self._is_enabled = settings.behavior != "off"
        """Fixed for the turn: `/behavior` neither skips nor adds the checks of work that is in progress."""
        self._check_runner = CheckRunner(turn, environment, settings)
        self._latest_verification: Verification | None = None
        self._verified_counts = (0, 0)
        self._side_effect_count = 0
        """The number of calls that may have changed something, including files that no checkpoint covers."""
        self._has_untracked_commands = False
        """Whether a command ran in a workspace where checkpoints do not record what commands change."""
        self._job_scan_cursor: int | None = None
        self._files_changed_by_jobs: set[str] = set()
        """Files outside the checkpoint that have changed since this turn started a background job."""
        self._snapshots_by_call_id: dict[str, CheckInputSnapshot] = {}
        self.is_running = False

    def describe_checks(self) -> str:
        """Return the part of the system prompt that explains the checks and, under `strict`, the gates."""
        behavior = self._settings.behavior
        sentences = []
        if behavior != "off" and (command_lines := self._check_runner.list_command_lines()):
            sentences.append(_CHECKS_PROMPT.format(", ".join(f"`{line}`" for line in command_lines)))
        if behavior == "strict":
            sentences.append(_STRICT_PROMPT)
        return " ".join(sentences)

    @override
    async def before_tool_call(self, call: ToolStarted, *, read_only: bool) -> None:
        """Track a background job's changes, or snapshot the inputs if the model itself runs a check verbatim."""
        if call.name != "bash" or not self._settings.checks:
            return
        command = call.arguments.get("command")
        if call.arguments.get("background"):
            await self._scan_job_changes()
        elif isinstance(command, str) and command.strip() in self._check_runner.list_command_lines():
            snapshot = await self._check_runner.snapshot_inputs(command.strip(), self._side_effect_count)
            self._snapshots_by_call_id[call.id] = snapshot

    @override
    async def after_tool_call(self, call: ToolStarted, result: ToolResult, *, read_only: bool) -> None:
        """Record the result of a check that the model ran, so that it is not run again, or count a side effect."""
        if snapshot := self._snapshots_by_call_id.pop(call.id, None):
            await self._check_runner.record_check_result(snapshot, passed=result.status == "ok")
        elif not read_only and result.status != "denied":
            self._side_effect_count += 1
            if call.name == "bash" and self._workspace.baseline.untracked_reason:
                self._has_untracked_commands = True

    @override
    async def before_agent_stop(self, ended: TurnEnded, agent: AgentContext, resume: ResumeAgent) -> TurnEnded:
        """Verify the main agent's work, with up to `_MAX_REPAIRS` repairs. A workflow verifies its own steps."""
        if agent.kind != "main" or not self._is_enabled:
            return ended
        approvals = self._turn.approvals
        for repair_count in range(_MAX_REPAIRS + 1):
            if ended.reason != "done" or not (await self.needs_verification() or self._settings.require_checks):
                return ended
            denial_count = approvals.denial_count
            verification = await self.verify()
            if verification.status != "failed":
                return ended
            if repair_count == _MAX_REPAIRS or approvals.denial_count > denial_count:
                break
            ended = await resume(_REPAIR_NOTE.format(verification.reason, verification.format_failures()))
            was_repair_denied = approvals.denial_count > denial_count and self.current_verification is verification
            if ended.reason == "done" and was_repair_denied:
                break
        return TurnEnded("failed", ended.text, Failure("check", verification.reason))

    @override
    async def before_turn_end(self, ended: TurnEnded) -> TurnEnded:
        """With `require_checks`, fail the turn unless it is verified. A skipped check then counts as failed."""
        if ended.reason != "done" or not self._settings.require_checks:
            return ended
        verification = self.current_verification or await self.verify()
        if verification.status == "verified":
            return ended
        return TurnEnded("failed", ended.text, Failure("check", verification.reason))

    async def needs_verification(self) -> bool:
        """Return whether the turn, or a background job that it started, may have changed code."""
        if self._job_scan_cursor is not None:
            await self._scan_job_changes()
        return self._may_have_changed_code()

    async def verify(self) -> Verification:
        """Run the checks that have no result for the current files, and collect the editor's new errors."""
        self.is_running = True
        try:
            changed_files = None if self._has_untracked_commands else self._list_changed_code_files()
            results = await self._check_runner.run_checks(changed_files, self._side_effect_count)
            editor_errors = await self._turn.diagnostics.fetch_unresolved_errors() if self._turn.diagnostics else []
        finally:
            self.is_running = False
        self._latest_verification = combine_results(results, editor_errors, has_checks=bool(self._settings.checks))
        self._verified_counts = self._get_change_counts()
        return self._latest_verification

    @property
    def current_verification(self) -> Verification | None:
        """The latest verification, unless something may have changed since."""
        return self._latest_verification if self._verified_counts == self._get_change_counts() else None

    def get_final_verification(self) -> Verification | None:
        """Return the verification for `turn_ended`: `unverified` if changes are unchecked, None if none applies."""
        is_disabled = self._settings.behavior == "off" and not self._latest_verification
        if self.current_verification or not self._may_have_changed_code() or is_disabled:
            return self.current_verification
        return Verification("unverified", "The turn ended before its latest changes were checked.")

    def _get_change_counts(self) -> tuple[int, int]:
        return self._side_effect_count, self._workspace.change_count

    async def _scan_job_changes(self) -> None:
        """Collect the files that changed outside any foreground command since the last scan."""
        await self._workspace.get_untracked_reason()
        baseline = self._workspace.baseline
        self._job_scan_cursor, names = await asyncio.to_thread(
            baseline.poll_unattributed_changes, self._job_scan_cursor
        )
        if unrecorded_names := set(names).difference(self._turn.list_changed_files()):
            self._files_changed_by_jobs |= unrecorded_names
            self._side_effect_count += 1

    def _may_have_changed_code(self) -> bool:
        return bool(self._list_changed_code_files() or (self._has_untracked_commands and self._settings.checks))

    def _list_changed_code_files(self) -> list[str]:
        return list(filter(is_code_file, {*self._turn.list_changed_files(), *self._files_changed_by_jobs}))
