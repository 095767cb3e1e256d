"""Enforces policy decisions, and asks the user when a decision requires it. Every tool call passes through here."""

import asyncio
import contextlib
import shlex
from collections.abc import AsyncIterator, Callable, Iterator

from msgspec.structs import replace

from agent_ls.errors import UsageError
from agent_ls.events import Answer, Approval, Notice, Question
from agent_ls.frontend import Frontend
from agent_ls.messages import ToolCall
from agent_ls.policy import Decision, Policy
from agent_ls.text import to_valid_unicode
from agent_ls.tools.base import ToolDeniedError


class Approvals:
    """The approval requests and questions of one turn. The frontend receives one at a time."""

    def __init__(self, session_id: str, policy: Policy, frontend: Frontend, turn_timeout: asyncio.Timeout) -> None:
        self._session_id = session_id
        self._policy = policy
        self._frontend = frontend
        self._turn_timeout = turn_timeout
        self._dialog_lock = asyncio.Lock()
        self.missing_approvals: list[str] = []
        """A message for each call that was denied because no approver was available."""
        self.denial_count = 0
        """The number of approval requests that were denied or had no approver."""

    async def authorize(
        self, call: ToolCall, decision: Decision, subject: str, diff: Callable[[], str] | None = None
    ) -> None:
        """Return if `decision` allows `call` or the user approves it. Otherwise raise `ToolDeniedError`.

        `subject` is the command line or the paths to display. `diff` is called only if the user is asked.
        """
        if decision.verdict == "allow":
            return
        if decision.verdict == "deny":
            raise ToolDeniedError(f"Denied: {decision.reason}")
        approval = Approval(
            id=call.id,
            session=self._session_id,
            tool=call.name,
            subject=subject,
            reason=decision.reason,
            diff=to_valid_unicode(await asyncio.to_thread(diff)) if diff else None,
            rules=decision.rules,
            rules_file=str(self._policy.rules_file),
        )
        async with self._pause_turn_timeout():
            answer = await self._frontend.approve(approval) if self._frontend.approve else None
        if getattr(answer, "choice", "deny") == "deny":
            self.denial_count += 1
        if answer is None:
            message = f"{decision.reason} No approver is available; {_describe_allow_flags(decision)}."
            self.missing_approvals.append(message)
            raise ToolDeniedError(f"Denied: {message}")
        if not isinstance(answer, Answer) or answer.choice not in ("once", "session", "always", "deny"):
            raise ToolDeniedError(
                f"Denied: the approver returned {answer!r}, not an Answer of once, session, always or deny."
            )
        if answer.choice == "deny":
            raise ToolDeniedError(
                f"The user denied this: {answer.reason}" if answer.reason else "The user denied this."
            )
        self._save_rules(answer, decision)

    def _save_rules(self, answer: Answer, decision: Decision) -> None:
        """Add the allow rules of a `session` or `always` answer to the policy."""
        rules = decision.rules if answer.rules is None else answer.rules
        if answer.choice == "once" or not rules:
            return
        try:
            self._policy.add_allow_rules(rules, persist=answer.choice == "always")
        except (UsageError, OSError) as error:
            self._frontend.emit(Notice(f"Allowed once, because the rule could not be saved: {error}", "warning"))

    async def ask_question(self, question: Question) -> str | None:
        """Return the user's answer, or None if the question was dismissed or the frontend cannot ask."""
        ask = self._frontend.ask
        async with self._pause_turn_timeout():
            answer = await ask(replace(question, session=self._session_id)) if ask else None
        return to_valid_unicode(answer) if isinstance(answer, str) else None

    @contextlib.contextmanager
    def ignore_missing_approvals(self) -> Iterator[None]:
        """Keep approvals that are missing inside the block from ending the turn as `needs_input`."""
        previous_count = len(self.missing_approvals)
        yield
        del self.missing_approvals[previous_count:]

    @contextlib.asynccontextmanager
    async def _pause_turn_timeout(self) -> AsyncIterator[None]:
        """Wait for any open dialog, then suspend the turn's timeout while the user answers."""
        async with self._dialog_lock:
            loop = asyncio.get_running_loop()
            deadline = self._turn_timeout.when()
            assert deadline is not None
            remaining_seconds = deadline - loop.time()
            self._turn_timeout.reschedule(None)
            try:
                yield
            finally:
                self._turn_timeout.reschedule(loop.time() + remaining_seconds)


def _describe_allow_flags(decision: Decision) -> str:
    """Return a clause that names the command-line flags with which the call would be allowed."""
    if decision.rules:
        return " ".join(f"--allow {shlex.quote(rule)}" for rule in decision.rules) + " would allow it"
    return "no --allow rule can allow it, so remove the ask rule that matches it or use --posture full"
