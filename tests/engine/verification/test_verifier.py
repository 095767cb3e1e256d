"""Tests of verification: running the project's checks after a change, and sending failures back for repair."""

import json

import pytest

from agent_ls import Answer
from agent_ls.frontend import EditorDiagnostic
from tests.support.model_server import ScriptedReply, call_tool, reply_text
from tests.support.trees import write_files
from tests.support.turns import call_bash, call_edit, get_user_texts
from tests.support.waiting import wait_until_async

BREAKING_EDIT = call_edit("a.py", "good", "bad")
REPAIR_EDIT = call_edit("a.py", "bad", "good too")
HARMLESS_EDIT = call_edit("a.py", "good", "good too")


@pytest.fixture(autouse=True)
def initial_files(project):
    write_files(project, {"a.py": "good\n", "web/b.js": "1\n"})


@pytest.fixture
def check(tmp_path):
    """Return a check command that passes if a.py contains "good". Its `run_count` is the number of executions."""

    class CountedCommand(str):
        run_count = property(lambda self: len(log_path.read_text()))

    (log_path := tmp_path / "runs").touch()
    return CountedCommand(f"printf . >> {log_path}; grep good a.py || (echo a.py is not good; exit 1)")


async def run_turn(agent_for, model_server, *replies, **settings):
    model_server.set_replies(*replies)
    settings["checks"] = [str(entry) if isinstance(entry, str) else entry for entry in settings.get("checks", ())]
    return await (await agent_for(**settings)).run("go")


def call_background_job(command, until):
    """Return replies that start `command` as a job, then poll until the shell command `until` succeeds."""
    return call_tool("bash", command=command, background=True), call_bash(f"until {until}; do sleep 0.05; done")


def test_failing_check_exits_1_although_model_claims_success(cli, model_server, check):
    model_server.set_replies(BREAKING_EDIT, *[reply_text("All tests pass!")] * 9)
    process = cli("run", "--json", "--yolo", "--check", check, "go")
    ended = json.loads(process.stdout.splitlines()[-1])
    assert (process.returncode, ended["reason"], ended["verification"]["status"]) == (1, "failed", "failed")
    assert sum("a.py is not good" in text for text in get_user_texts(model_server.requests[-1])) == 3
    assert check.run_count == 1


@pytest.mark.parametrize("workflow", ["turn", "one.toml"])
def test_changes_by_background_job_are_checked(cli, project, model_server, check, workflow):
    write_files(project, {"agent-ls.toml": f"checks = [{json.dumps(check)}]\n", "one.toml": "[nodes.work]\n"})
    model_server.set_replies(
        *call_background_job("echo bad > a.py", until="grep -q bad a.py"), *[reply_text("All tests pass!")] * 9
    )
    process = cli("run", "--json", "--yolo", "--trust", "--workflow", workflow, "go")
    ended = json.loads(process.stdout.splitlines()[-1])
    assert (process.returncode, ended["error"]["kind"], ended["verification"]["status"]) == (1, "check", "failed")


@pytest.mark.parametrize(
    ("node", "paths", "replies"),
    [
        ("checks = true", ["*.py"], call_background_job("echo bad > a.py", until="grep -q bad a.py")),
        ("", [], [call_tool("write", path="AGENTS.md", content="x")]),
    ],
    ids=["change by job", "instructions only"],
)
def test_workflow_node_fails_if_check_fails(cli, project, model_server, node, paths, replies):
    config = f'[[checks]]\ncommand = "false"\npaths = {json.dumps(paths)}\n'
    write_files(project, {"agent-ls.toml": config, "one.toml": f"[nodes.work]\n{node}\n"})
    model_server.set_replies(*replies)
    process = cli("run", "--yolo", "--trust", "--workflow", "one.toml", "go")
    assert process.returncode == 1
    assert "`false` failed" in process.stderr


async def test_background_job_triggers_only_checks_matching_its_changes(project, agent_for, model_server, check):
    agent = await agent_for(
        checks=[{"command": str(check), "paths": ["*.py"]}, {"command": "true", "paths": ["web/**"]}]
    )
    (project / "a.py").write_text("good, by the user\n")
    model_server.set_replies(call_tool("bash", command="sleep 60", background=True))
    assert (await agent.run("start the server")).verification is None

    model_server.set_replies(*call_background_job("echo 2 > web/b.js", until="grep -q 2 web/b.js"))
    assert ((await agent.run("generate")).verification["status"], check.run_count) == ("verified", 0)


async def test_check_failure_is_sent_to_model_for_repair(agent_for, model_server, check):
    result = await run_turn(
        agent_for,
        model_server,
        BREAKING_EDIT,
        reply_text("Done."),
        REPAIR_EDIT,
        reply_text("Repaired."),
        checks=[check],
    )
    assert (result.reason, result.text, result.verification["status"], check.run_count) == (
        "done",
        "Repaired.",
        "verified",
        2,
    )


async def test_passing_check_adds_no_request_and_is_named_in_system_prompt(agent_for, model_server, check):
    result = await run_turn(agent_for, model_server, HARMLESS_EDIT, checks=[check])
    assert (result.verification["status"], len(model_server.requests)) == ("verified", 2)
    assert check in model_server.requests[0]["messages"][0]["content"]


@pytest.mark.parametrize(
    ("replies", "settings"),
    [
        ([call_tool("ls")], {}),
        ([BREAKING_EDIT], {"behavior": "off"}),
        ([call_tool("write", path="AGENTS.md", content="x")], {}),
    ],
)
async def test_checks_are_skipped_without_code_change_or_when_off(agent_for, model_server, check, replies, settings):
    result = await run_turn(agent_for, model_server, *replies, checks=[check], **settings)
    assert (result.reason, result.verification, check.run_count) == ("done", None, 0)


async def test_check_run_by_model_is_not_repeated(agent_for, model_server, check):
    result = await run_turn(
        agent_for, model_server, HARMLESS_EDIT, call_bash(check), call_tool("read", path="a.py"), checks=[check]
    )
    assert (result.verification["status"], check.run_count) == ("verified", 1)


@pytest.mark.parametrize("change_source", ["edit", "command", "user"])
async def test_later_change_invalidates_check_result(project, agent_for, model_server, check, change_source):
    final_reply = {
        "edit": BREAKING_EDIT,
        "command": call_bash("echo bad > a.py"),
        "user": ScriptedReply("Done.", before=lambda: (project / "a.py").write_text("bad\n")),
    }[change_source]
    result = await run_turn(agent_for, model_server, HARMLESS_EDIT, call_bash(check), final_reply, checks=[check])
    assert (result.reason, result.verification["status"], check.run_count) == ("failed", "failed", 2)


@pytest.mark.parametrize("command_template", ["echo test", "echo {check!r}", "({check}) || true", "{check}"])
async def test_only_successful_verbatim_command_counts_as_passed_check(
    agent_for, model_server, check, command_template
):
    result = await run_turn(
        agent_for, model_server, BREAKING_EDIT, call_bash(command_template.format(check=str(check))), checks=[check]
    )
    assert result.verification["status"] == "failed"


async def test_check_honors_paths_cwd_and_timeout(agent_for, model_server):
    checks = [
        {"command": "false", "paths": ["*.py"]},
        {"command": "test -f b.js; test -f b.js # here", "paths": ["web/**"], "cwd": "web"},
        {"command": "sleep 60", "timeout": 0.1},
    ]
    result = await run_turn(agent_for, model_server, call_edit("web/b.js", "1", "2"), checks=checks)
    assert [entry["status"] for entry in result.verification["checks"]] == ["passed", "failed"]
    assert "Timed out" in result.verification["checks"][1]["output"]


async def test_check_that_modifies_file_invalidates_earlier_results(agent_for, model_server, check):
    result = await run_turn(agent_for, model_server, HARMLESS_EDIT, checks=[check, "echo bad > a.py"])
    assert result.verification["status"] == "failed"


async def test_file_created_by_check_does_not_invalidate_results(agent_for, model_server, check):
    result = await run_turn(agent_for, model_server, HARMLESS_EDIT, checks=[check, "date +%N > report"])
    assert (result.verification["status"], check.run_count) == ("verified", 1)


async def test_denied_check_stops_verification(agent_for, model_server, check):
    requested_tools = []

    async def approve(approval):
        requested_tools.append(approval.tool)
        return Answer("once" if approval.tool == "edit" else "deny")

    result = await run_turn(
        agent_for, model_server, BREAKING_EDIT, checks=[check, "touch x"], posture="ask", approve=approve
    )
    assert (result.reason, result.verification["status"], requested_tools) == ("done", "unverified", ["edit", "bash"])


async def test_denied_repair_is_not_retried(agent_for, model_server):
    answers = iter(["once", "deny"])

    async def approve(approval):
        return Answer(next(answers))

    replies = BREAKING_EDIT, reply_text("Done."), REPAIR_EDIT, reply_text("I may not.")
    result = await run_turn(
        agent_for, model_server, *replies, checks=["grep good a.py"], posture="ask", approve=approve
    )
    assert (result.reason, len(model_server.requests)) == ("failed", 4)


async def test_cancel_stops_running_check(tmp_path, agent_for, model_server):
    model_server.set_replies(BREAKING_EDIT)
    started_marker = tmp_path / "started"
    agent = await agent_for(checks=[f"touch {started_marker}; sleep 600"])
    statuses = []
    async for event in agent.stream("go"):
        if event.type == "check":
            statuses.append(event.status)
            await wait_until_async(started_marker.exists)
            agent.cancel()
    assert (statuses, event.reason, event.verification["status"]) == (["running", "skipped"], "cancelled", "unverified")


async def test_missing_approval_is_ignored_if_checks_pass(agent_for, model_server):
    replies = call_bash("touch x"), HARMLESS_EDIT
    settings = {"posture": "ask", "permissions": {"allow": ["edit"]}}
    assert (await run_turn(agent_for, model_server, *replies, checks=["grep good a.py"], **settings)).reason == "done"
    assert (await run_turn(agent_for, model_server, *replies, **settings)).reason == "needs_input"


@pytest.mark.parametrize(
    ("answer", "status"), [("Run it", "verified"), ("Do not run it", "unverified"), (None, "unverified")]
)
async def test_detected_checks_are_offered_once(project, agent_for, model_server, answer, status):
    write_files(project, {"Makefile": "test:\n\tgrep good a.py\n"})
    questions = []

    async def ask(question):
        questions.append(question.text)
        return answer

    for _ in range(2):
        assert (await run_turn(agent_for, model_server, HARMLESS_EDIT, ask=ask)).verification["status"] == status
    assert len(questions) == 1 and "`make test`" in questions[0]


async def report_bad_lines(paths, wait):
    """Return an editor diagnostic for each line of `paths` that contains "bad"."""
    return {
        path: [
            EditorDiagnostic(line_number, f"{line} is wrong", "lint")
            for line_number, line in enumerate(path.read_text().split("\n"), 1)
            if "bad" in line
        ]
        for path in paths
    }


async def test_only_editor_errors_caused_by_edit_are_reported(project, agent_for, model_server):
    write_files(project, {"a.py": "good\nbad before\n"})
    replies = call_edit("a.py", "good", "x\nbad now"), reply_text("Done."), call_edit("a.py", "bad now", "fine")
    result = await run_turn(agent_for, model_server, *replies, get_diagnostics=report_bad_lines)
    assert model_server.tool_results == [
        "Edited a.py.\nNew errors in the editor:\na.py:2: bad now is wrong (lint)",
        "Edited a.py.",
    ]
    assert "a.py:2: bad now is wrong" in get_user_texts(model_server.requests[-1])[-1]
    assert (result.reason, result.verification["errors"]) == ("done", [])


async def test_unresolved_editor_error_fails_turn(agent_for, model_server):
    result = await run_turn(
        agent_for, model_server, call_tool("write", path="new.py", content="bad\n"), get_diagnostics=report_bad_lines
    )
    assert (result.reason, result.verification["errors"]) == ("failed", ["new.py:1: bad is wrong (lint)"])


@pytest.mark.parametrize("check_runner", ["the engine", "the model"])
async def test_change_during_check_invalidates_its_result(agent_for, model_server, check_runner):
    check = "grep good a.py && echo bad > a.py"
    check_calls = [call_bash(check)] if check_runner == "the model" else []
    result = await run_turn(agent_for, model_server, HARMLESS_EDIT, *check_calls, checks=[check])
    assert result.verification["status"] == "failed"


async def test_check_that_always_modifies_file_runs_twice_and_passes(agent_for, model_server, check):
    result = await run_turn(agent_for, model_server, HARMLESS_EDIT, checks=[f"{check}; echo more >> a.py"])
    assert (result.verification["status"], check.run_count) == ("verified", 2)


async def test_command_is_checked_in_untracked_workspace(project, agent_for, model_server, monkeypatch):
    monkeypatch.setenv("HOME", str(project))
    checks = [{"command": "grep good a.py", "paths": ["*.py"]}]
    assert (await run_turn(agent_for, model_server, call_bash("ls"), checks=checks)).verification is None
    result = await run_turn(agent_for, model_server, call_bash("echo bad > a.py"), checks=checks)
    assert (result.reason, result.changed) == ("failed", [])


@pytest.mark.parametrize(("path", "expected_run_count"), [("~/.agents/memory/a.md", 0), (".agents/memory/a.py", 1)])
async def test_only_markdown_memory_files_are_exempt_from_checks(
    agent_for, model_server, check, path, expected_run_count
):
    await run_turn(agent_for, model_server, call_tool("write", path=path, content="x"), checks=[check])
    assert check.run_count == expected_run_count


@pytest.mark.parametrize(
    ("initial_behavior", "new_behavior", "expected_run_count"), [("verify", "off", 1), ("off", "verify", 0)]
)
async def test_behavior_at_start_of_turn_decides_whether_checks_run(
    agent_for, model_server, check, initial_behavior, new_behavior, expected_run_count
):
    async def change_behavior_and_approve(approval):
        await agent.try_join_turn(f"/behavior {new_behavior}")
        return Answer("once")

    model_server.set_replies(HARMLESS_EDIT)
    agent = await agent_for(
        checks=[str(check)], behavior=initial_behavior, posture="ask", approve=change_behavior_and_approve
    )
    await agent.run("go")
    assert check.run_count == expected_run_count
