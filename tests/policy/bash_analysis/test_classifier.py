"""Tests the classification of the shell lines in the case files. The lines are only classified, never run."""

from pathlib import Path

import pytest

from tests.support.shared import load_shared_cases


def load_case_lines(name):
    """Return the lines of `cases/{name}.txt` after its header comment. Their classes are model-labelled."""
    text = (Path(__file__).parent / "cases" / f"{name}.txt").read_text(encoding="utf-8")
    return [line.replace("⏎", "\n") for line in text.split("\n")[1:] if line]


@pytest.mark.parametrize("case", load_shared_cases("commands.jsonl", label="command"))
async def test_shared_case_gets_expected_class_and_verdict(case, policy_for):
    decision = await policy_for().evaluate_command(case["command"])
    verdict_by_class = {"read": "allow", "other": "ask", "blocked": "deny"}
    assert (decision.kind, decision.verdict) == (case["class"], verdict_by_class[case["class"]])


@pytest.mark.sandbox
@pytest.mark.parametrize("line", load_case_lines("read"))
async def test_read_only_line_is_allowed_in_plan_posture(line, policy_for, shared_repo):
    policy = policy_for("plan", shared_repo)
    decision = await policy.evaluate_command(line)
    assert (decision.kind, decision.verdict, decision.writes) == ("read", "allow", False), decision.reason
    assert policy.is_read_only(line)


@pytest.mark.parametrize("line", load_case_lines("writes"))
async def test_line_that_may_write_is_denied_in_plan_posture(line, policy_for, shared_repo):
    decision = await policy_for("plan", shared_repo).evaluate_command(line)
    assert (decision.kind, decision.verdict, decision.writes) == ("other", "deny", True), decision.reason


@pytest.mark.parametrize("line", load_case_lines("reveals"))
async def test_revealing_line_requires_approval_but_no_checkpoint(line, policy_for, shared_repo):
    decision = await policy_for("ask", shared_repo).evaluate_command(line)
    assert (decision.kind, decision.verdict, decision.writes) == ("other", "ask", False), decision.reason


@pytest.mark.parametrize("line", load_case_lines("blocked"))
async def test_blocklisted_line_is_denied_despite_full_posture_and_allow_rule(line, policy_for, shared_repo):
    decision = await policy_for("full", shared_repo, allow=["bash"]).evaluate_command(line)
    assert (decision.kind, decision.verdict) == ("blocked", "deny"), decision.reason


@pytest.mark.parametrize("posture", ["ask", "auto"])
async def test_suggested_rules_allow_the_line(posture, policy_for, shared_repo):
    for line in load_case_lines("writes") + load_case_lines("reveals"):
        policy = policy_for(posture, shared_repo)
        if (decision := await policy.evaluate_command(line)).verdict == "ask":
            policy.add_allow_rules(decision.rules, persist=False)
            assert (await policy.evaluate_command(line)).verdict == "allow", (line, decision.rules)
