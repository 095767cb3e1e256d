"""The shell steps of action.yml."""

import json
import re
import shutil
import threading
from pathlib import Path

import pytest

from tests.support.model_server import ScriptedReply, reply_error, reply_text
from tests.support.runs import call_write, get_user_text, load_report
from tests.support.trees import read_contents, run_git, write_files
from tests.support.turns import call_bash, call_edit

pytestmark = pytest.mark.sandbox

FIX_CALL = call_edit("app.py", "1", "2")


@pytest.mark.registry
@pytest.mark.timeout(600)
def test_action_installs_runs_in_the_sandbox_and_reports(runner, project, model_server):
    runner.runs_install_step = True
    model_server.set_replies(
        FIX_CALL + call_write("é\nreason=x", "odd"), call_bash("sh -c 'touch ../outside'"), reply_text("Fixed.")
    )
    exit_code, outputs = runner.run_action({"task": "Fix it", "checks": "make test\r\n\r\n  true \n", "commit": "true"})
    assert exit_code == 0, runner.log
    artifact_directory = Path(outputs.pop("artifact-dir"))
    report = load_report(artifact_directory)
    assert json.loads(outputs.pop("changed-files")) == ["app.py", "é\nreason=x"]
    assert outputs == {"reason": "done", "verification": "verified", "cost": "0.003000"}
    assert [check["command"] for check in report["verification"]["checks"]] == ["make test", "true"]
    assert runner.artifact_paths == {"agent-ls": artifact_directory}
    assert runner.summary_path.read_text() == (artifact_directory / "summary.md").read_text()
    assert run_git(project, "log", "--format=%s") == "Fix it\nstart\n"
    assert not (project.parent / "outside").exists()


def test_task_and_model_output_cannot_inject_commands(runner, project, model_server):
    task = "--yolo \"; touch a; $(touch b) `touch c` '\n%s\\n"
    original_contents = read_contents(project)
    model_server.set_replies(reply_text("::error::one\n::set-output name=reason::two\n##[error]three"))
    assert runner.run_action({"task": task})[0] == 0
    assert (get_user_text(model_server.requests[0]), read_contents(project)) == (task, original_contents)
    stop_command, resume_command = re.findall(r"(?m)^ *(?:::|.*##\[).*", runner.log)
    assert re.fullmatch("::[0-9a-f]{32}::", resume_command)
    assert stop_command == f"::stop-commands::{resume_command.strip(':')}"
    assert runner.log.index(stop_command) < runner.log.index("three") < runner.log.rindex(resume_command)


@pytest.mark.parametrize(
    ("inputs", "replies", "expected_exit_code", "reason", "verification"),
    [
        ({"checks": "make test"}, [], 1, "failed", "failed"),
        ({"require-changes": "true"}, [], 1, "failed", "unverified"),
        ({}, [reply_error(401, "bad key")], 1, "failed", "unverified"),
        ({"workflow": "absent"}, [], 2, "failed", "unverified"),
        ({"posture": "yolo"}, [], 2, "failed", "unverified"),
        ({"trust": "yes"}, [], 2, "failed", "unverified"),
        ({"posture": "ask"}, [FIX_CALL], 3, "needs_input", "unverified"),
        ({"max-steps": "1"}, [call_bash("ls")], 4, "limit", "unverified"),
    ],
)
def test_unsuccessful_run_fails_the_step_and_sets_outputs(
    inputs, replies, expected_exit_code, reason, verification, runner, model_server
):
    model_server.set_replies(*replies)
    exit_code, outputs = runner.run_action({"task": "Go"} | inputs)
    assert exit_code == expected_exit_code, runner.log
    assert (outputs["reason"], outputs["verification"]) == (reason, verification), runner.log
    assert (outputs["changed-files"], list(runner.artifact_paths)) == ("[]", ["agent-ls"])


def test_files_allow_and_working_directory_inputs_are_applied(runner, project, model_server):
    write_files(project, {"web/a note.txt": "from the note"})
    model_server.set_replies(FIX_CALL)
    inputs = {"working-directory": "web", "files": "a note.txt", "posture": "ask", "allow": "edit(app.py)"}
    exit_code, outputs = runner.run_action({"task": "Go"} | inputs)
    assert (exit_code, outputs["changed-files"]) == (0, '["app.py"]')
    assert "from the note" in get_user_text(model_server.requests[0])


def test_cancelled_job_sets_outputs(runner, model_server):
    request_received = threading.Event()
    model_server.set_replies(FIX_CALL, ScriptedReply("thinking", before=request_received.set, hang=True))

    def cancel_job(shell_process):
        request_received.wait(60)
        shell_process.terminate()

    runner.on_task_started = cancel_job
    exit_code, outputs = runner.run_action({"task": "Go"})
    assert (exit_code > 128, outputs["reason"], outputs["changed-files"]) == (True, "cancelled", '["app.py"]')


@pytest.mark.parametrize("can_load_profile", [True, False])
def test_missing_sandbox_is_installed_or_fails_the_job(
    can_load_profile, runner, install_stub, model_server, monkeypatch
):
    """Simulate Ubuntu 24.04, where bubblewrap is not installed and works only with an AppArmor profile."""
    program_names = "bash", "bwrap", "nsenter", "git", "mktemp", "od", "tr", "head", "ln", "cat"
    real_paths = {name: shutil.which(name) for name in program_names}
    stub_directory = install_stub("sudo", 'exec "$@"')
    install_stub("restricted-bwrap", f'[ -s {stub_directory}/profile ] && exec {real_paths.pop("bwrap")} "$@"; exit 1')
    install_stub("apt-get", f'case "$*" in install*bubblewrap) ln -s restricted-bwrap {stub_directory}/bwrap; esac')
    profile_path = stub_directory / "profile" if can_load_profile else "/dev/null"
    install_stub("apparmor_parser", f"cat >{profile_path}")
    for name, path in real_paths.items():
        (stub_directory / name).symlink_to(path)
    monkeypatch.setenv("PATH", str(stub_directory))
    exit_code, _ = runner.run_action({"task": "Go"})
    assert (exit_code, len(model_server.bodies)) == ((0, 1) if can_load_profile else (1, 0)), runner.log
