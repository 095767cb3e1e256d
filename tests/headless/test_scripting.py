"""`agent-ls run` in scripts: pipes, structured answers, checks and the run lock."""

import json
import os
import subprocess
import sys

import pytest

from agent_ls.headless.run import _UNREAD_STDIN_WARNING
from tests.conftest import AGENT_LS
from tests.support.model_server import call_tool, reply_text
from tests.support.runs import call_route, call_write, get_user_text, start_stalled_run
from tests.support.trees import write_files
from tests.support.turns import call_bash

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="detecting an inherited stdin needs /proc")


@pytest.fixture
def run_script(project, cli):
    """Return a function that runs a bash script in which `agent-ls` is the installed command."""

    def run_script(script, **options):
        command = ["bash", "-c", f'agent-ls() {{ "{AGENT_LS}" "$@"; }}\n{script}']
        return subprocess.run(command, cwd=project, capture_output=True, text=True, check=True, timeout=90, **options)

    return run_script


@pytest.mark.parametrize(
    "script",
    [
        f"echo 'the log' | {AGENT_LS} run explain",
        f"{AGENT_LS} run explain < log",
        "cat log | agent-ls run --file - explain",
        "agent-ls run --file <(cat log) explain",
        "agent-ls run --file log explain",
    ],
)
def test_attachment_comes_from_pipe_or_file(script, project, run_script, model_server):
    write_files(project, {"log": "\ufeffthe log\r\n"})
    run_script(f"{script}; true")
    assert all(part in get_user_text(model_server.requests[0]) for part in ("explain", "the log"))


@linux_only
@pytest.mark.parametrize("loop", ["cat list | while read n; do {}; done", "while read n; do {}; done < list"])
def test_shell_loop_input_is_not_consumed(loop, project, run_script, model_server):
    write_files(project, {"list": "one\ntwo\n"})
    assert run_script(loop.format('agent-ls run "$n"')).stderr.count("`--file -` to attach it") == 1
    assert [get_user_text(request) for request in model_server.requests] == ["one", "two"]


@linux_only
@pytest.mark.parametrize("wrapper", ["", "timeout 90"])
def test_slow_pipeline_is_awaited(wrapper, run_script, model_server):
    delayed_writer = "until grep -qs Waiting stderr.log; do sleep 0.1; done; echo the log"
    run_script(f"({delayed_writer}) | {wrapper} {AGENT_LS} run explain 2>stderr.log")
    assert "the log" in get_user_text(model_server.requests[0])


@linux_only
@pytest.mark.parametrize("script", ["{} run hi; true", "exec {} run hi", "timeout 90 {} run hi", "{} run hi <>fifo; :"])
def test_idle_stdin_does_not_block(script, project, run_script):
    os.mkfifo(project / "fifo")
    read_descriptor, write_descriptor = os.pipe()
    with open(read_descriptor) as idle_pipe, open(write_descriptor, "w"):
        process = run_script(script.format(AGENT_LS), stdin=idle_pipe)
    assert (process.stdout, _UNREAD_STDIN_WARNING in process.stderr) == ("Done.\n", False)


@linux_only
def test_inherited_stdin_is_not_consumed(run_script, model_server):
    driver = f"import subprocess, sys; subprocess.run([{AGENT_LS!r}, 'run', 'hi']); print(sys.stdin.read())"
    assert run_script(f'echo mine | {sys.executable} -c "{driver}"').stdout.split() == ["Done.", "mine"]
    assert get_user_text(model_server.requests[0]) == "hi"


@pytest.mark.parametrize(
    ("script", "expected_message"),
    [
        ("yes | agent-ls run --file - hi", "10 MB"),
        ("printf 'h\\0i\\0' | agent-ls run -", "not UTF-8"),
        ("mkfifo idle; agent-ls run --timeout 0.2 --file idle hi", "did not end"),
    ],
)
def test_invalid_pipe_input_is_rejected(script, expected_message, run_script, model_server):
    process = run_script(f"{script}; echo $?")
    assert (process.stdout, expected_message in process.stderr, model_server.bodies) == ("2\n", True, [])


COUNT_SCHEMA = {"type": "object", "properties": {"n": {"type": "integer", "minimum": 1}}, "required": ["n"]}
NAMES_SCHEMA = {"type": "array", "items": {"$ref": "#/$defs/name"}, "$defs": {"name": {"type": "string"}}}


@pytest.mark.parametrize(
    ("schema", "replies", "answer"),
    [
        (COUNT_SCHEMA, [call_tool("answer", n=0), call_tool("answer", n=2)], {"n": 2}),
        (COUNT_SCHEMA, [reply_text("It is two."), reply_text('```json\n{"n": 2}\n```')], {"n": 2}),
        (NAMES_SCHEMA, [call_tool("answer", answer=[1]), call_tool("answer", answer=["é"])], ["é"]),
    ],
)
def test_structured_answer_is_retried_until_valid(schema, replies, answer, project, cli, model_server):
    write_files(project, {"schema.json": "\ufeff" + json.dumps(schema)})
    model_server.set_replies(*replies)
    process = cli("run", "--output-schema", "schema.json", "count")
    assert (process.returncode, json.loads(process.stdout), len(model_server.bodies)) == (0, answer, 2)


def test_invalid_structured_answer_fails_with_empty_stdout(cli, model_server):
    model_server.respond = lambda request: reply_text('{"n": "two"}')
    process = cli("run", "--output-schema", json.dumps(COUNT_SCHEMA), "count")
    assert (process.returncode, process.stdout, "$.n: 'two' is not of type" in process.stderr) == (1, "", True)


def test_remote_schema_reference_is_not_fetched(cli, model_server):
    process = cli("run", "--output-schema", json.dumps({"items": {"$ref": f"{model_server.url}/schema"}}), "go")
    assert (process.returncode, "which it does not define" in process.stderr, model_server.bodies) == (2, True, [])


def test_require_changes_needs_net_change(project, cli, model_server):
    model_server.set_replies(call_write("a", "x"), call_bash("rm a"))
    process = cli("run", "--yolo", "--json", "--require-changes", "go")
    assert (process.returncode, json.loads(process.stdout.splitlines()[-1])["error"]["kind"]) == (1, "no_changes")
    assert cli("run", "--yolo", "--require-changes", "--check", "touch report", "go").returncode == 1
    model_server.set_replies(call_write("a", "x"))
    assert cli("run", "--require-changes", "go").returncode == 0


def test_runtime_flag_overrides_configured_runtime(private_state, cli):
    write_files(private_state, {"config/agent-ls/config.toml": 'runtime = "absent"\nruntime_command = "/its/program"'})
    assert "no runtime 'absent'" in cli("run", "go").stderr
    assert cli("run", "--runtime", "agent-ls", "go").returncode == 0


def test_second_writer_is_rejected_until_first_exits(project, cli, model_server):
    with start_stalled_run(project, model_server, [], "the first task") as first:
        second = cli("run", "the second")
        assert (second.returncode, len(model_server.bodies)) == (1, 1)
        assert f'process {first.pid}, which began "the first task"' in second.stderr
        assert json.loads(cli("status", "--json").stdout)["running"]["pid"] == first.pid
        assert cli("run", "--posture", "plan", "a reader").returncode == 0
        assert cli("run", "--workflow", "plan", "a reader").returncode == 0
    assert cli("run", "the third").returncode == 0


def test_untrusted_project_checks_are_not_silently_ignored(project, cli, model_server):
    write_files(project, {"agent-ls.toml": 'checks = ["false"]'})
    process = cli("run", "go")
    assert (process.returncode, "--trust" in process.stderr.splitlines()[-1], model_server.bodies) == (2, True, [])
    for flags in (["--check", "test -d ."], ["--behavior", "off"], ["--posture", "plan"]):
        assert cli("run", *flags, "go").returncode == 0
    model_server.set_replies(call_write("a", "x"))
    assert cli("run", "--trust", "--yolo", "go").returncode == 1


@pytest.mark.parametrize(("checks", "exit_code"), [([], 3), (["test -f a"], 0), (["test -f a", "test -f b"], 3)])
def test_missing_approval_exits_3_unless_checks_pass(checks, exit_code, cli, model_server):
    model_server.set_replies(call_bash("make it"), call_write("a", "x"))
    flags = [word for check in checks for word in ("--check", check)]
    assert cli("run", "--posture", "ask", "--allow", "edit(*)", *flags, "go").returncode == exit_code


@pytest.mark.parametrize(
    ("flags", "config"),
    [
        ([], ""),
        ([], 'behavior = "off"'),
        ([], 'permissions.deny = ["bash(test *)"]'),
        (["--workflow", "flow"], 'permissions.deny = ["bash(test *)"]'),
        (["--workflow", "one.toml"], ""),
        (["--workflow", "unchecked.toml"], ""),
        (["--output-schema", "{}"], ""),
    ],
)
def test_check_flag_applies_even_without_changes(flags, config, project, cli, model_server):
    write_files(project, {"one.toml": "[nodes.a]", "unchecked.toml": "nodes.a.checks = false", "c.toml": config})
    model_server.respond = lambda request: (
        call_route("approve") if "`route`" in get_user_text(request) else reply_text("All tests pass!")
    )
    process = cli("run", "--json", "--config", "c.toml", "--check", "test -f a", *flags, "go")
    end_event = json.loads(process.stdout.splitlines()[-1])
    assert (process.returncode, end_event["error"]["kind"], "`test -f a`" in end_event["error"]["message"]) == (
        1,
        "check",
        True,
    )


@pytest.mark.parametrize("flags", [[], ["--workflow", "one.toml"]])
def test_check_failure_is_sent_to_model_that_changed_nothing(flags, project, cli, model_server):
    write_files(project, {"one.toml": "[nodes.a]"})
    model_server.set_replies(reply_text("All tests pass!"), call_write("a", "x"))
    process = cli("run", "--check", "test -f a", *flags, "go")
    assert (process.returncode, "Verified" in process.stderr) == (0, True)


def test_passing_check_needs_no_change_and_behavior_off_skips_checks(cli):
    assert "Verified" in cli("run", "--check", "true", "go").stderr
    assert cli("run", "--check", "false", "--behavior", "off", "go").returncode == 0


def test_model_text_cannot_run_github_workflow_commands(cli, model_server, monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    text = "::error::a\n  ::stop-commands::b\rc ##[error]d std::vector"
    for flags in ([], ["--json"]):
        model_server.set_replies(reply_text(text) + call_tool("ls"), reply_text(text))
        process = cli("run", *flags, "go")
        lines = (process.stdout + process.stderr).splitlines()
        assert not any(line.strip().startswith("::") or "##[" in line for line in lines)
        assert "std::vector" in process.stdout
    assert json.loads(process.stdout.splitlines()[-1])["text"] == text


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["--output-schema", "absent.json", "go"], "absent.json"),
        (["--output-schema", "{nope", "go"], "not a JSON object"),
        (["--output-schema", '{"type": "thing"}', "go"], "$.type"),
        (["--artifact-dir", "/dev/null/out", "go"], "Choose another directory"),
        (["--file", "-", "-"], "only once"),
        (["--workflow", "absent", "go"], "flow, plan, turn"),
        (["--workflow", "flow", "/help"], "is a command"),
        (["--runtime", "absent", "go"], "no runtime"),
        (["--runtime-command", "codex", "go"], "--runtime NAME"),
        (["--workflow", "plan", "--check", "false", "go"], "Drop --check"),
        (["--commit", "go"], "not a git repository"),
    ],
)
def test_invalid_usage_is_rejected_before_any_request(arguments, expected_message, cli, model_server):
    process = cli("run", *arguments)
    assert (process.returncode, process.stdout, model_server.bodies) == (2, "", [])
    assert expected_message in process.stderr.splitlines()[-1]


def test_plain_run_does_not_import_unused_modules(cli, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    imported = {line.rpartition("|")[2].strip() for line in cli("run", "go").stderr.splitlines()}
    assert "agent_ls.workflows.reports.recorder" in imported
    assert not imported & {"jsonschema", "tomllib", "agent_ls.workflows.runner"}
