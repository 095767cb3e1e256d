"""Tests of the gates that `strict` enforces and `shadow` only records."""

import json
import threading

import pytest

from tests.support.model_server import ScriptedReply, call_tool, reply_error, reply_text
from tests.support.trees import write_files
from tests.support.turns import call_bash, call_edit, get_user_texts

EDIT_CALL = call_edit("a.py", "one", "two")
PLAN_CALL = call_tool("todo_write", todos=[{"content": "Change it", "status": "in_progress"}])
NONTRIVIAL_CHANGE = reply_text('{"kind": "change", "trivial": false}')


@pytest.fixture(autouse=True)
def initial_files(project):
    write_files(project, {"a.py": "one\n", "AGENTS.md": "Be careful.\n"})


@pytest.fixture
def run_turn(agent_for, model_server):
    """Return a function that runs a turn, and returns the agent, the statuses of its calls and the last event."""

    async def run_classified_turn(classification, *replies, agent=None, prompt="a private request", **settings):
        remaining_replies = iter(replies)
        model_server.respond = lambda request: (
            classification if request["model"] == "small" else next(remaining_replies, reply_text("Done."))
        )
        settings = {"behavior": "strict", "small_model": "custom/small", "checks": ["true"]} | settings
        agent = agent or await agent_for(**settings)
        events = [event async for event in agent.stream(prompt)]
        return agent, [event.status for event in events if event.type == "tool_finished"], events[-1]

    return run_classified_turn


async def test_nontrivial_change_requires_plan(run_turn, model_server):
    _, statuses, ended = await run_turn(NONTRIVIAL_CHANGE, EDIT_CALL, call_bash("touch x"), PLAN_CALL, EDIT_CALL)
    assert statuses == ["denied", "denied", "ok", "ok"]
    assert "todo_write" in model_server.tool_results[0]
    assert ended.verification["status"] == "verified"


async def test_trivial_change_skips_gates(run_turn):
    _, statuses, _ = await run_turn(
        reply_text('```json\n{"kind": "change", "trivial": true}\n```'), EDIT_CALL, checks=[]
    )
    assert statuses == ["ok"]


@pytest.mark.parametrize(
    "classification",
    [
        reply_text("Hard to say."),
        reply_error(400, "no"),
        reply_text('{"kind": "change", "trivial": true, "certain": false}'),
    ],
)
async def test_uncertain_classification_counts_as_nontrivial(run_turn, classification):
    assert (await run_turn(classification, EDIT_CALL, PLAN_CALL, EDIT_CALL))[1] == ["denied", "ok", "ok"]


async def test_question_is_read_only_for_agent_and_subagents(run_turn):
    replies = (
        call_tool("read", path="a.py"),
        PLAN_CALL,
        EDIT_CALL,
        call_tool("task", agent="general", prompt="x"),
        EDIT_CALL,
    )
    assert (await run_turn(reply_text('{"kind": "question"}'), *replies))[1] == ["ok", "ok", "denied", "denied", "ok"]


async def test_only_writes_wait_for_classification(run_turn):
    has_read = threading.Event()
    classification = ScriptedReply('{"kind": "question"}', before=lambda: has_read.wait(60))
    _, statuses, _ = await run_turn(
        classification, call_tool("read", path="a.py"), ScriptedReply(calls=EDIT_CALL.calls, before=has_read.set)
    )
    assert statuses == ["ok", "denied"]


async def test_setup_gate_requires_instructions_and_checks(project, run_turn):
    (project / "AGENTS.md").unlink()
    _, statuses, ended = await run_turn(NONTRIVIAL_CHANGE, PLAN_CALL, EDIT_CALL, checks=[])
    assert (statuses, ended.reason) == (["ok", "denied"], "needs_input")
    assert "AGENTS.md" in ended.error.message and "`checks`" in ended.error.message
    _, statuses, ended = await run_turn(
        NONTRIVIAL_CHANGE, PLAN_CALL, EDIT_CALL, call_tool("write", path="AGENTS.md", content="Hi.\n"), EDIT_CALL
    )
    assert (statuses, ended.reason) == (["ok", "denied", "ok", "ok"], "done")


async def test_plan_waiver_lasts_one_turn(run_turn):
    agent, *_ = await run_turn(NONTRIVIAL_CHANGE, prompt="/behavior waive")
    assert (await run_turn(NONTRIVIAL_CHANGE, EDIT_CALL, agent=agent))[1] == ["ok"]
    assert (await run_turn(NONTRIVIAL_CHANGE, call_edit("a.py", "two", "three"), agent=agent))[1] == ["denied"]


async def test_deny_rule_applies_after_gates_pass(run_turn):
    assert (await run_turn(NONTRIVIAL_CHANGE, PLAN_CALL, EDIT_CALL, permissions={"deny": ["edit(a.py)"]}))[1] == [
        "ok",
        "denied",
    ]


async def test_matching_skills_are_suggested(run_turn, model_server):
    await run_turn(reply_text('{"kind": "change", "trivial": true, "skills": ["debugging", "made-up"]}'), EDIT_CALL)
    note = get_user_texts(model_server.requests[-1])[-1]
    assert "debugging" in note and "made-up" not in note


async def test_shadow_denies_nothing_and_record_persists_across_resume(run_turn, agent_for, model_server):
    agent, statuses, _ = await run_turn(NONTRIVIAL_CHANGE, EDIT_CALL, behavior="shadow")
    assert statuses == ["ok"]
    assert get_user_texts([request for request in model_server.requests if request["model"] == "m"][-1]) == [
        "a private request"
    ]
    resumed = await agent_for(resume=agent.session.id, behavior="shadow")
    behavior_report = (await resumed.run("/behavior")).text
    assert "Strict would have refused: of 1 calls, 1 for no_plan" in behavior_report
    assert "turn 1 ended verified" in behavior_report
    stored_state = json.dumps(agent.workspace.database.execute("SELECT * FROM session_state"))
    assert "no_plan" in stored_state and "private" not in stored_state and "a.py" not in stored_state
    await resumed.delete_session(agent.session.id)
    assert agent.workspace.database.execute("SELECT * FROM session_state") == []


@pytest.mark.parametrize("behavior", ["verify", "off"])
async def test_verify_and_off_send_no_classification_request(run_turn, model_server, behavior):
    await run_turn(NONTRIVIAL_CHANGE, EDIT_CALL, behavior=behavior)
    assert [request["model"] for request in model_server.requests] == ["m", "m"]


async def test_workflow_step_is_gated(project, run_turn, model_server):
    agent, *_ = await run_turn(NONTRIVIAL_CHANGE, EDIT_CALL, prompt="/behavior")
    await agent.workflow("turn", "change it", output_schema={"type": "object"})
    assert any("Denied by the strict behaviour" in body.decode() for body in model_server.bodies)
    assert (project / "a.py").read_text() == "one\n"


@pytest.mark.parametrize(
    "code_patch",
    [
        "--- a/a.py\n+++ /dev/null\n@@ -1 +0,0 @@\n-one\n",
        "diff --git a/a.py b/b.py\nsimilarity index 100%\nrename from a.py\nrename to b.py\n",
    ],
)
async def test_patch_of_instructions_and_code_is_gated(project, run_turn, code_patch):
    patch = f"--- /dev/null\n+++ b/web/AGENTS.md\n@@ -0,0 +1 @@\n+Rule.\n{code_patch}"
    assert (await run_turn(NONTRIVIAL_CHANGE, call_tool("apply_patch", patch=patch)))[1] == ["denied"]
    assert (project / "a.py").exists()


async def test_symlink_named_like_instruction_file_is_gated_as_code(project, run_turn):
    (project / "CLAUDE.md").symlink_to("a.py")
    assert (await run_turn(NONTRIVIAL_CHANGE, call_edit("CLAUDE.md", "one", "two")))[1] == ["denied"]
