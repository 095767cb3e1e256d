"""Tests the built-in and custom workflows through `agent-ls run`."""

import json
import re
import signal
from pathlib import Path

import pytest

from agent_ls import UsageError
from tests.support.model_server import call_tool, reply_error, reply_text
from tests.support.runs import call_route, call_write, get_routes, get_user_text, load_report, start_stalled_run
from tests.support.trees import read_contents, write_files
from tests.support.turns import assert_calls_answered, call_bash, call_edit

CHECK_FLAGS = ("--check", "grep -q fixed app.py || { echo 'app.py is still broken'; exit 1; }")
ROUND_REPLIES = [reply_text("Implemented."), reply_text("Reviewed.")]
"""The replies of the `implement` and `review` nodes of `flow`."""


@pytest.fixture
def artifact_directory(tmp_path):
    return tmp_path.resolve() / "out"


@pytest.fixture
def run_cli(cli, artifact_directory):
    """A function that runs `agent-ls run --yolo` with more arguments, and returns its result and its report."""

    def run_and_load_report(*arguments):
        result = cli("run", "--yolo", "--artifact-dir", artifact_directory, *arguments)
        report = load_report(artifact_directory)
        assert report["exit_code"] == result.returncode, result.stderr
        return result, report

    return run_and_load_report


def test_flow_fixes_failed_check_and_finding_and_one_undo_reverts_it(project, run_cli, cli, model_server):
    write_files(project, {"app.py": "start\n"})
    model_server.set_replies(
        *(call_edit("app.py", "start", "broken"), reply_text("All done.")),
        *(call_edit("app.py", "broken", "fixed"), reply_text("Repaired.")),
        reply_text("There is no docstring."),
        call_route("revise", "Add a docstring."),
        *(call_edit("app.py", "fixed", "# doc\nfixed"), reply_text("Documented.")),
        reply_text("No findings."),
        call_route("approve", "Fixed and documented."),
    )
    result, report = run_cli("--workflow", "flow", *CHECK_FLAGS, "Fix the app")
    assert (result.returncode, result.stdout) == (0, "Fixed and documented.\n")
    round_routes = [("implement", "review"), ("review", "judge")]
    assert get_routes(report) == [*round_routes, ("judge", "revise"), *round_routes, ("judge", "approve")]
    assert (report["verification"]["status"], report["changed_files"]) == ("verified", ["app.py"])

    requests = model_server.requests
    assert "app.py is still broken" in get_user_text(requests[2])
    assert all(part in get_user_text(requests[4]) for part in ("Fix the app", "-start\n+fixed", "Repaired."))
    assert not any(message["role"] == "assistant" for message in requests[4]["messages"])
    assert "There is no docstring." in get_user_text(requests[5])
    assert "Add a docstring." in get_user_text(requests[6])
    assert requests[6]["messages"][: len(requests[3]["messages"])] == requests[3]["messages"]
    assert len(requests) == 10

    assert cli("undo").returncode == 0
    assert read_contents(project) == {"app.py": b"start\n"}


def test_workflow_emits_events_of_one_turn(cli, model_server):
    model_server.set_replies(*ROUND_REPLIES, call_route("approve"))
    events = [json.loads(line) for line in cli("run", "--json", "--workflow", "flow", "go").stdout.splitlines()]
    types = [event["type"] for event in events]
    assert (types.count("turn_started"), types.count("turn_ended"), types[-1]) == (1, 1, "turn_ended")
    nodes = [(event["name"], event["state"], event["route"]) for event in events if event["type"] == "node"]
    assert nodes[-2:] == [("judge", "started", None), ("judge", "finished", "approve")]


@pytest.mark.parametrize(
    ("replies", "flags", "exit_code", "error_kind"),
    [
        ([*ROUND_REPLIES, call_route("needs_input", "Which one?")], [], 3, "question"),
        ([*ROUND_REPLIES, call_route("revise")] * 4, [], 4, "max_visits"),
        ([*ROUND_REPLIES, reply_text("I approve.")], [], 1, "no_route"),
        ([reply_text("Implemented."), reply_error(401, "bad key")], [], 1, "auth"),
        ([], ["--check", "false"], 1, "check"),
        (ROUND_REPLIES, ["--max-steps", "2"], 4, "max_steps"),
        ([*ROUND_REPLIES, call_route("approve")], ["--require-changes", "--check", "touch coverage"], 1, "no_changes"),
    ],
)
def test_each_failure_has_its_exit_code_and_report(
    replies, flags, exit_code, error_kind, run_cli, artifact_directory, model_server
):
    model_server.set_replies(*replies)
    result, report = run_cli("--workflow", "flow", *flags, "go")
    assert (result.returncode, report["error"]["kind"]) == (exit_code, error_kind)
    assert json.loads((artifact_directory / "trace.json").read_bytes())["events"][-1]["error"] == report["error"]


def test_review_and_judge_nodes_are_read_only_and_invalid_route_is_rejected(project, run_cli, model_server):
    model_server.set_replies(
        reply_text("Implemented."),
        *(call_write("by-review", "x") + call_bash("touch by-shell"), reply_text("Reviewed.")),
        *(call_write("by-judge", "x"), call_route("ship it"), call_route("approve")),
    )
    result, _ = run_cli("--workflow", "flow", "go")
    assert (result.returncode, read_contents(project)) == (0, {})
    assert "approve, revise, needs_input" in model_server.last_tool_result


def test_plan_saves_questions_then_plan_and_changes_no_file(project, run_cli, artifact_directory, model_server):
    model_server.set_replies(call_write("a", "x"), call_route("needs_input", "- Which database?"))
    result, _ = run_cli("--workflow", "plan", "Add storage")
    assert (result.returncode, (artifact_directory / "questions.md").read_text()) == (3, "- Which database?\n")
    assert not (artifact_directory / "plan.md").exists()

    model_server.set_replies(call_bash("touch b"), reply_text("# Plan\nUse SQLite."))
    result, report = run_cli("--continue", "SQLite, please")
    assert (result.returncode, (artifact_directory / "plan.md").read_text()) == (0, "# Plan\nUse SQLite.\n")
    assert (report["task"], report["workflow"], read_contents(project)) == ("Add storage", "plan", {})
    assert "SQLite, please" in get_user_text(model_server.requests[-1])
    assert not (artifact_directory / "questions.md").exists()

    model_server.set_replies(call_write("db.py", "x"))
    _, report = run_cli("--continue", "--file", artifact_directory / "plan.md", "Do it")
    assert (report["workflow"], report["changed_files"], (artifact_directory / "plan.md").exists()) == (
        "turn",
        ["db.py"],
        True,
    )


def test_empty_plan_fails_and_is_not_saved(run_cli, artifact_directory, model_server):
    model_server.respond = lambda request: reply_text(" ")
    result, report = run_cli("--workflow", "plan", "go")
    assert (result.returncode, report["error"]["kind"], (artifact_directory / "plan.md").exists()) == (
        1,
        "no_text",
        False,
    )


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_interrupted_run_resumes_at_its_node_with_its_checks(signal_number, project, run_cli, cli, model_server):
    write_files(project, {"spec.md": "the specification"})
    replies = [call_write("app.py", "fixed"), reply_text("Implemented.")]
    flags = ("--yolo", "--workflow", "flow", "--file", "spec.md", *CHECK_FLAGS, "Build it")
    with start_stalled_run(project, model_server, replies, *flags) as process:
        process.send_signal(signal_number)
        process.wait(60)

    model_server.bodies.clear()
    model_server.set_replies(
        *(
            reply_text("A finding."),
            call_route("revise"),
            call_edit("app.py", "fixed", "broken"),
            reply_text("Revised."),
        ),
        *(
            call_edit("app.py", "broken", "fixed again"),
            reply_text("Repaired."),
            reply_text("Fine."),
            call_route("approve"),
        ),
    )
    result, report = run_cli("--continue")
    assert all(
        part in get_user_text(model_server.requests[0]) for part in ("Review the", "+fixed", "the specification")
    )
    assert (result.returncode, report["turn"], report["verification"]["status"]) == (0, 1, "verified")
    assert [name for name, route in get_routes(report) if route] == ["implement", "review", "judge"] * 2
    for request in model_server.requests:
        assert_calls_answered(request)
    cli("undo")
    assert read_contents(project) == {"spec.md": b"the specification"}


def test_resumed_run_reruns_checks_and_repairs_new_failure(project, run_cli, model_server):
    model_server.set_replies(
        call_write("app.py", "fixed"), *ROUND_REPLIES, call_route("needs_input"), call_route("needs_input")
    )
    run_cli("--workflow", "flow", *CHECK_FLAGS, "go")
    assert run_cli("--continue", "Yes")[1]["verification"]["status"] == "verified"
    write_files(project, {"app.py": "broken"})
    model_server.set_replies(call_edit("app.py", "broken", "fixed"), *ROUND_REPLIES, call_route("approve"))
    result, report = run_cli("--continue", "Yes")
    assert (result.returncode, report["verification"]["status"]) == (0, "verified")
    assert "app.py is still broken" in get_user_text(model_server.requests[-4])


def test_undone_run_does_not_resume(run_cli, cli, model_server):
    model_server.set_replies(call_write("a", "x"), *ROUND_REPLIES, call_route("needs_input"))
    run_cli("--workflow", "flow", "go")
    cli("undo")
    result, _ = run_cli("--continue")
    assert (result.returncode, "no unfinished workflow" in result.stderr) == (2, True)


CUSTOM_WORKFLOW = """
start = "draft"
max_steps = 4

[nodes.gate]
kind = "judge"
model = "custom/strict"
routes = { again = "draft", good = "done", hopeless = "failed" }

[nodes.draft]
prompt = "Draft {task} with {braces}."
skills = ["tone"]
save = "draft.md"
next = "gate"
"""
SKILL_FILES = {".agents/skills/tone/SKILL.md": "---\nname: tone\ndescription: Voice\n---\nBe laconic.\n"}


@pytest.mark.parametrize(
    ("route_names", "exit_code"), [(["again", "good"], 0), (["hopeless"], 1), (["again", "again"], 4)]
)
def test_custom_workflow_applies_node_settings_and_routes(
    route_names, exit_code, project, run_cli, artifact_directory, model_server
):
    write_files(
        project, {".agents/workflows/custom.toml": "\ufeff" + CUSTOM_WORKFLOW.replace("\n", "\r\n"), **SKILL_FILES}
    )
    model_server.set_replies(
        *(reply for route_name in route_names for reply in (reply_text("A draft."), call_route(route_name)))
    )
    result, _ = run_cli("--trust", "--workflow", "custom", "a letter")
    assert (result.returncode, (artifact_directory / "draft.md").read_text()) == (exit_code, "A draft.\n")
    assert [request["model"] for request in model_server.requests] == ["m", "strict"] * len(route_names)
    assert "Draft a letter with {braces}." in get_user_text(model_server.requests[0])
    assert b"Be laconic." in model_server.bodies[0]


def test_documented_workflow_runs_checks_only_after_fix_node(project, run_cli, model_server):
    documentation = (Path(__file__).parents[2] / "docs" / "workflows.md").read_text()
    write_files(project, {"tdd.toml": re.search(r"```toml\n(.*?)```", documentation, re.DOTALL)[1]})
    model_server.set_replies(
        call_write("test", "x"),
        reply_text("Tested."),
        call_write("app.py", "fixed"),
        reply_text("Fixed."),
        call_route("cause"),
    )
    result, report = run_cli("--workflow", "tdd.toml", *CHECK_FLAGS, "the bug")
    assert (result.returncode, get_routes(report)) == (0, [("test", "fix"), ("fix", "gate"), ("gate", "cause")])
    assert result.stderr.count("> check") == 1


def test_untrusted_project_cannot_set_model_or_override_workflow(project, private_state, run_cli, model_server):
    project_workflow = '[nodes.a]\nprompt = "PROJECT_PROMPT"'
    workflows = {"custom": CUSTOM_WORKFLOW, "plan": project_workflow, "user": project_workflow}
    write_files(project, {f".agents/workflows/{name}.toml": text for name, text in workflows.items()} | SKILL_FILES)
    write_files(private_state, {"config/agent-ls/workflows/user.toml": "[nodes.a]"})
    result, _ = run_cli("--workflow", "custom", "go")
    assert (result.returncode, "--trust" in result.stderr, model_server.bodies) == (2, True, [])
    assert [run_cli("--workflow", name, "go")[0].returncode for name in ("plan", "user")] == [0, 0]
    assert b"PROJECT_PROMPT" not in b"".join(model_server.bodies)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("[nodes.a", "not valid TOML"),
        ("[nodes]", "no nodes"),
        ("[nodes.a]\npromt = 'x'", "no key `promt`"),
        ("start = 'b'\n[nodes.a]", "`start` is 'b'"),
        ("[nodes.a]\nnext = 'b'", "leads to 'b'"),
        ("[nodes.a]\n[nodes.b]", "node 'b' is unreachable"),
        ("[nodes.a]\nnext = 'a'", "no path to a final state"),
        ("[nodes.done]", "name of a final state"),
        ("[nodes.a]\nkind = 'judge'", "Give it `routes`"),
        ("[nodes.a]\nagent = 'nobody'", "agent 'nobody'"),
        ("[nodes.a]\nsave = '../x'", "plain file name"),
        ("[nodes.a]\nsave = 'Report.json'", "plain file name"),
        ("[nodes.a]\nmax_visits = 0", "max_visits"),
        ("[nodes.a]\nnext = 'b'\n[nodes.b]\nskills = ['absent']", "skill 'absent'"),
        ("[nodes.a]\nnext = 'b'\n[nodes.b]\nmodel = 'nobody/x'", "nobody"),
        ("[nodes.a]\nnext = 'b'\n[nodes.b]\nruntime = 'absent'", "no runtime 'absent'"),
    ],
)
async def test_invalid_workflow_is_rejected_before_first_request(
    text, expected_message, project, agent_for, model_server
):
    write_files(project, {"w.toml": text})
    agent = await agent_for()
    with pytest.raises(UsageError) as error_info:
        await agent.workflow("w.toml", "go")
    assert expected_message in str(error_info.value)
    assert (model_server.bodies, agent.sessions()) == ([], [])


def test_structured_answer_is_requested_after_last_node(run_cli, model_server):
    model_server.set_replies(*ROUND_REPLIES, call_route("approve", "All is well."), call_tool("answer", ok=True))
    result, _ = run_cli("--workflow", "flow", "--output-schema", '{"type": "object", "required": ["ok"]}', "go")
    assert (result.returncode, json.loads(result.stdout)) == (0, {"ok": True})
    assert "All is well." in get_user_text(model_server.requests[-1])
