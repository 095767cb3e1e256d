"""`/review` and `/behavior`."""

import asyncio
import json

from agent_ls.app.settings import parse_choice
from agent_ls.app.slash_commands.base import CommandContext, SlashCommand
from agent_ls.app.status import get_turn_phase
from agent_ls.config.settings import Behavior
from agent_ls.engine.agent_definitions import AgentDefinition
from agent_ls.engine.attachments import truncate_diff
from agent_ls.engine.session import Session
from agent_ls.engine.turn import Turn
from agent_ls.engine.verification.gate_rules import REASON_MESSAGES
from agent_ls.engine.verification.gates import RECORDS_STATE_KEY
from agent_ls.errors import AgentError
from agent_ls.events import TurnEnded
from agent_ls.frontend import Excerpt, TurnResult
from agent_ls.messages import AssistantMessage, ToolCall


async def _review_changes(context: CommandContext, arguments: str) -> TurnResult:
    """Run the `review` agent on the uncommitted changes, or on the branch named in `arguments`."""
    session = context.session
    revision_range, diff = await asyncio.to_thread(_load_diff, session, arguments)
    if not diff:
        raise AgentError(
            f"There is nothing to review: {revision_range or 'the work since the last commit'} is empty.",
            fix="" if revision_range else "Name a branch to review commits.",
        )
    subject = f"the changes in {revision_range}" if revision_range else "the uncommitted changes"
    prompt = f"Review {subject}."

    async def run_review(turn: Turn) -> TurnEnded:
        # The session's conversation gets the request and the findings, so that "fix the second one" can follow.
        main_loop = await turn.create_agent_loop(AgentDefinition(read_only=True))
        await main_loop.add_user_message(prompt)
        tool_context = turn.state.create_tool_context(ToolCall(f"review-{turn.id}", "read", "{}"))
        excerpt = Excerpt(subject, truncate_diff(diff, tool_context, revision_range))
        ended = await turn.run_step(prompt, [excerpt], session.environment.agent_definitions["review"], fresh=True)
        if ended.text:
            session.history.conversation.append(AssistantMessage(ended.text))
        return ended

    return await session.runner.run_turn(f"/review {arguments}".strip(), run_review)


def _load_diff(session: Session, branch: str) -> tuple[str | None, str]:
    """Return the revision range of `branch` and its diff, or None and the uncommitted diff if `branch` is empty."""
    from agent_ls.context.git_diffs import build_branch_diff, build_uncommitted_diff, resolve_branch_range

    if not branch:
        return None, build_uncommitted_diff(session.workspace.files, session.policy.is_hidden)
    base, tip = resolve_branch_range(session.config.root, branch)
    return f"{base}...{tip}", build_branch_diff(session.config.root, base, tip, session.policy.is_hidden)


async def _manage_behavior(context: CommandContext, arguments: str) -> str:
    """Waive the plan, or set the behavior named in `arguments`, if any, and describe the verification state."""
    session = context.session
    settings = session.verification
    if arguments.lower() == "waive":
        settings.set_plan_waived(True)
        return "No plan is needed for this turn, or else the next."
    if arguments:
        settings.set_behavior(parse_choice("behavior", arguments, Behavior))
    rows = {
        "Behaviour": settings.behavior,
        "Phase": get_turn_phase(session) or "idle",
        "Checks": ", ".join(f"`{check.command}`" for check in settings.checks) or "none are set",
        **_describe_gates(session),
        "Evidence": _describe_verification(session),
    }
    return "\n".join(f"- {label}: {value}" for label, value in rows.items())


def _describe_gates(session: Session) -> dict[str, str]:
    """Return labelled rows on the gates of the running turn, else of the last turn that had any."""
    turn = session.runner.turn
    if turn and turn.gates.is_active:
        record = turn.gates.build_record()
    elif records := session.history.state.get(RECORDS_STATE_KEY):
        record = records[-1]
    else:
        return {}
    classification = record["classified"]
    gates = record["plan"]
    labels = [classification["kind"]]
    if classification["trivial"]:
        labels.append("trivial")
    if not classification["certain"]:
        labels.append("uncertain")
    outstanding = " ".join(REASON_MESSAGES[code] for code in gates["outstanding"] if code != "question")
    rows = {
        "Request": ", ".join(labels),
        "Gates": f"set-up {gates['setup']}, planning {gates['planning']}",
        "Skills": ", ".join(classification["skills"]) or "none",
        "Outstanding": outstanding or "nothing",
    }
    if record["held"]:
        counts = ", ".join(f"{count} for {code}" for code, count in record["held"].items())
        label = "Refused" if record["enforced"] else "Strict would have refused"
        rows[label] = f"of {record['writes']} calls, {counts}"
    return rows


def _describe_verification(session: Session) -> str:
    """Describe the verification of the running turn, else of the last applied turn that has one."""
    if running_turn := session.runner.turn:
        current = running_turn.verifier.current_verification
        return f"{current.status}. {current.reason}" if current else "none for the files as they are now"
    for turn in reversed(session.history.list_turns()):
        if turn.in_files and turn.outcome and (stored := json.loads(turn.outcome).get("verification")):
            return f"turn {turn.number} ended {stored['status']}. {stored['reason']}"
    return "none"


COMMANDS = {
    "review": SlashCommand("[BRANCH]", "Review the uncommitted work, or a branch", _review_changes),
    "behavior": SlashCommand(
        "[off|verify|shadow|strict|waive]", "Show or set how work is verified", _manage_behavior, is_instant=True
    ),
}
