"""Ends a turn as `needs_input` if it lacked an approval that no one was available to give."""

from typing import override

from agent_ls.engine.approvals import Approvals
from agent_ls.engine.hooks import TurnHook
from agent_ls.engine.verification.verifier import Verifier
from agent_ls.events import Failure, TurnEnded


class MissingApprovalHook(TurnHook):
    def __init__(self, approvals: Approvals, verifier: Verifier) -> None:
        self._approvals = approvals
        self._verifier = verifier

    @override
    async def before_turn_end(self, ended: TurnEnded) -> TurnEnded:
        """Return a `needs_input` result if a call was denied for lack of an approver, unless the work is verified."""
        missing_approvals = self._approvals.missing_approvals
        verification = self._verifier.current_verification
        is_verified = verification is not None and verification.status == "verified"
        if missing_approvals and ended.reason in ("done", "failed") and not is_verified:
            return TurnEnded("needs_input", ended.text, ended.error or Failure("approval", missing_approvals[0]))
        return ended
