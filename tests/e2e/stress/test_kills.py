"""agent-ls receives SIGKILL at random times: 200 times at full size. Each random delay selects the time of a kill."""

import os
import subprocess
import threading
import time

import pytest

from agent_ls.shell.supervisor import Supervisor
from tests.e2e.stress.processes import run_and_kill
from tests.e2e.stress.sizes import create_rng, select_by_size
from tests.e2e.stress.versions import (
    FILE_COUNT,
    MAX_VERSION,
    TASK,
    assert_session_recovers,
    call_version_bump,
    create_initial_tree,
    detect_version,
    get_file_name,
)
from tests.support.model_server import ScriptedReply, call_tool
from tests.support.trees import snapshot_tree
from tests.support.turns import call_bash
from tests.support.waiting import wait_until


def busy_wait_until(condition, process):
    """Spin until `condition()` is true or `process` exits. A whole commit fits in one poll interval of `wait_until`."""
    while not condition() and process.poll() is None:
        pass


def wait_for_file_change(path, process):
    """Return as soon as the content of `path` changes or `process` exits."""
    original_content = path.read_bytes()
    busy_wait_until(lambda: path.read_bytes() != original_content, process)


@pytest.mark.parametrize("trial", range(select_by_size(quick=5, full=140)))
def test_session_recovers_from_a_kill_during_a_turn(trial, project, cli, model_server):
    initial_snapshot = create_initial_tree(project)
    rng = create_rng(trial)
    command_calls = [
        call_tool("bash", command="sleep 600", background=True),
        call_bash("(setsid sleep 600 &); chmod u+w src; sleep 0"),
    ]
    replies = [call_version_bump(version) for version in range(MAX_VERSION)]
    for command_call in command_calls:
        replies.insert(rng.randrange(len(replies)), command_call)
    replies.append(ScriptedReply("Done."))
    request_received = threading.Event()
    rng.choice(replies).before = request_received.set
    model_server.set_replies(*replies)
    with run_and_kill(project, "run", "--posture", rng.choice(["auto", "full"]), TASK):
        assert request_received.wait(60)
        time.sleep(rng.uniform(0, 0.08))
    assert_session_recovers(project, cli, model_server, initial_snapshot)


@pytest.mark.parametrize("trial", range(select_by_size(quick=1, full=30)))
def test_store_is_usable_after_a_kill_during_its_creation(trial, project, private_state, cli, model_server):
    initial_snapshot = create_initial_tree(project)
    model_server.respond = lambda request: ScriptedReply("thinking", hang=True)
    with run_and_kill(project, "run", TASK) as process:
        busy_wait_until(lambda: any(private_state.glob("data/**/store.db")), process)
        time.sleep(create_rng(trial).uniform(0, 0.03))
    assert cli("sessions").returncode == 0
    model_server.set_replies(call_version_bump(0))
    second_process = cli("run", TASK)
    assert (second_process.returncode, detect_version(project)) == (0, 1), second_process.stderr
    assert (cli("undo").returncode, snapshot_tree(project)) == (0, initial_snapshot)


@pytest.mark.parametrize("trial", range(select_by_size(quick=1, full=15)))
def test_session_recovers_from_kills_during_undo_and_during_its_rollback(trial, project, cli, model_server):
    initial_snapshot = create_initial_tree(project)
    rng = create_rng(trial)
    model_server.set_replies(call_version_bump(0))
    assert cli("run", TASK).returncode == 0
    for subcommand in ("undo", "checkpoints"):
        with run_and_kill(project, subcommand) as process:
            wait_for_file_change(project / get_file_name(rng.randrange(FILE_COUNT)), process)
    assert cli("checkpoints").returncode == 0
    assert detect_version(project) in (0, 1)
    if detect_version(project) == 0:  # The undo was committed before the kill, so `redo` must reverse it.
        assert cli("redo").returncode == 0
    assert detect_version(project) == 1
    assert_session_recovers(project, cli, model_server, initial_snapshot)


def test_partly_written_commit_is_rolled_back(project, cli, model_server):
    initial_snapshot = create_initial_tree(project)
    rng = create_rng()
    attempt_count = 20
    for _ in range(attempt_count):
        model_server.set_replies(call_version_bump(0))
        with run_and_kill(project, "run", TASK) as process:
            wait_for_file_change(project / get_file_name(rng.randrange(FILE_COUNT // 2)), process)
        was_partly_written = detect_version(project) is None
        resume_process = assert_session_recovers(project, cli, model_server, initial_snapshot)
        if was_partly_written:
            assert "Rolled back" in resume_process.stderr
            return
    pytest.fail(f"None of {attempt_count} kills interrupted a commit, so the rollback was not tested.")


def test_watchdog_terminates_a_command_that_appears_after_its_first_scan(project):
    supervisor = Supervisor()
    supervisor.start_watchdog()
    os.mkdir(supervisor.scratch_directory)
    with supervisor._watchdog as watchdog:
        watchdog.stdin.close()  # This simulates the death of agent-ls.
        wait_until(lambda: not os.path.exists(supervisor.scratch_directory))
        with subprocess.Popen(["sleep", "60"], cwd=project, env={supervisor.marker_variable: "1;"}) as late_process:
            assert late_process.wait() < 0
        watchdog.kill()
