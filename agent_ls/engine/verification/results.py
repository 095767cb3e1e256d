"""The results of checks. These structs are stored with a turn and sent in `turn_ended`."""

from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from agent_ls.messages import Json


class CheckResult(Struct, frozen=True):
    """The result of one check command."""

    command: str
    status: Literal["passed", "failed", "skipped"]
    seconds: float = 0
    output: str = ""


class Verification(Struct, frozen=True):
    """The combined result of all checks and of the editor's diagnostics."""

    status: Literal["verified", "failed", "unverified"]
    reason: str
    checks: tuple[CheckResult, ...] = ()
    errors: tuple[str, ...] = ()
    """New errors in the user's editor."""

    def format_failures(self) -> str:
        """Return the output of the failed checks and the editor's errors for the model, or `reason` if none."""
        sections = [f"$ {check.command}\n{check.output}" for check in self.checks if check.status == "failed"]
        if self.errors:
            sections.append("\n".join(["New errors in the editor:", *self.errors]))
        return "\n\n".join(sections) or self.reason

    def strip_output(self) -> Verification:
        """Return a copy without the checks' output and the editor's errors, for storage."""
        return Verification(self.status, self.reason, tuple(replace(check, output="") for check in self.checks))

    def to_json(self) -> Json:
        fields: Json = msgspec.json.decode(msgspec.json.encode(self))
        return fields


def combine_results(results: list[CheckResult], editor_errors: list[str], *, has_checks: bool) -> Verification:
    """Return `failed` for any failure or error, `verified` if all of `results` passed, and otherwise `unverified`."""
    details = tuple(results), tuple(editor_errors)
    if failed_commands := [f"`{result.command}`" for result in results if result.status == "failed"]:
        return Verification("failed", f"{', '.join(failed_commands)} failed.", *details)
    if editor_errors:
        return Verification("failed", "The editor shows new errors.", *details)
    if skipped := next((result for result in results if result.status == "skipped"), None):
        return Verification("unverified", f"`{skipped.command}` gave no result. {skipped.output}", *details)
    if not results:
        return Verification("unverified", "No check covers the changed files." if has_checks else "No checks are set.")
    return Verification("verified", f"{len(results)} {'checks' if len(results) > 1 else 'check'} passed.", *details)
