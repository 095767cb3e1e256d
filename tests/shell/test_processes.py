"""Termination of process trees, and background jobs."""

import asyncio
import os
import subprocess
import sys

import pytest

from tests.conftest import AGENT_LS
from tests.support.model_server import call_tool
from tests.support.waiting import wait_until_async

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="finding a process outside its group requires /proc")
TREE_PROCESS_COUNT = 5


@pytest.fixture
def tree_command(sleep_processes, write_script):
    """A command that starts `TREE_PROCESS_COUNT` sleep processes.

    One is a plain child, one ignores SIGTERM, one has its own process group, one is an orphan in its own session, and
    one has its own session and no marker variable.
    """
    sleep = sleep_processes.command
    return write_script(
        f"{sleep} & (trap '' TERM; {sleep}) & timeout 999 {sleep} & (setsid {sleep} &); env -i setsid {sleep} & wait"
    )


@pytest.mark.parametrize("template", ["{} &", "nohup {} >/dev/null 2>&1 &"])
async def test_leftover_processes_are_terminated_and_reported(shell, sleep_processes, write_script, template):
    output = await shell.check_output(write_script(f"{template.format(sleep_processes.command)} echo done"))
    assert output.startswith("done\n")
    assert "`background`" in output
    assert not sleep_processes.find_pids()


async def test_child_that_keeps_writing_does_not_block_command(shell, write_script):
    assert "`background`" in await shell.check_output(write_script("yes &"))


@linux_only
async def test_timeout_terminates_process_tree_and_keeps_output(shell, sleep_processes, tree_command):
    result = await shell.run_bash(f"echo before; {tree_command}", timeout=2.5)
    assert result.status == "error"
    assert result.output.startswith("before\n")
    assert "Timed out after 2.5 s" in result.output
    assert not sleep_processes.find_pids()


async def test_stopped_job_runs_its_sigterm_trap(shell, project, sleep_processes, write_script):
    await shell.check_output(
        write_script(f"trap 'touch cleaned' TERM; {sleep_processes.command} & wait"), background=True
    )
    await sleep_processes.wait_for_count(1)
    assert "was stopped" in (await shell.run_tool("job", id=1, stop=True)).output
    assert (project / "cleaned").exists()


@linux_only
async def test_cancel_terminates_process_tree_before_turn_ends(shell, sleep_processes, tree_command, model_server):
    model_server.set_replies(call_tool("bash", command=tree_command))
    turn = asyncio.create_task(shell.agent.run("Go."))
    await sleep_processes.wait_for_count(TREE_PROCESS_COUNT)
    shell.agent.cancel()
    assert (await turn).reason == "cancelled"
    assert not sleep_processes.find_pids()


@linux_only
async def test_daemon_runs_until_session_closes(open_shell, sleep_processes):
    shell = await open_shell()
    await shell.check_output(f"setsid --fork {sleep_processes.command} >/dev/null 2>&1")
    await sleep_processes.wait_for_count(1)
    await shell.agent.aclose()
    assert not sleep_processes.find_pids()


@linux_only
async def test_close_terminates_jobs_and_leaks_no_files_or_descriptors(
    open_shell, posture, sleep_processes, tree_command, tmp_path, monkeypatch
):
    (temporary_directory := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary_directory))
    shell = await open_shell(posture)
    await shell.check_output("touch a")
    descriptor_count = len(os.listdir("/proc/self/fd"))
    for _ in range(3):
        await shell.check_output("touch a")
    assert len(os.listdir("/proc/self/fd")) <= descriptor_count
    await shell.check_output(tree_command, background=True)
    await sleep_processes.wait_for_count(TREE_PROCESS_COUNT)
    await shell.agent.aclose()
    assert not sleep_processes.find_pids()
    assert not list(temporary_directory.iterdir())


@linux_only
@pytest.mark.parametrize("background", [False, True])
async def test_sigkill_of_agent_leaves_no_processes_or_files(
    cli, project, model_server, posture, sleep_processes, tree_command, tmp_path, background
):
    (temporary_directory := tmp_path / "temporary").mkdir()
    model_server.set_replies(
        call_tool("bash", command=tree_command, background=background), call_tool("bash", command="sleep 100")
    )
    argv = [AGENT_LS, "run", "--posture", posture, "Go."]
    with subprocess.Popen(argv, cwd=project, env=os.environ | {"TMPDIR": str(temporary_directory)}) as agent:
        try:
            await sleep_processes.wait_for_count(TREE_PROCESS_COUNT)
        finally:
            agent.kill()
    await sleep_processes.wait_for_count(0)
    await wait_until_async(lambda: not list(temporary_directory.iterdir()), timeout_seconds=30)


async def test_job_reports_new_output_and_exit_code(shell, project, write_script):
    output = await shell.check_output(
        write_script("echo one; until [ -e go ]; do sleep 0.01; done; echo two; exit 4"), background=True
    )
    assert output.endswith("Job 1 is running.")
    (project / "go").touch()
    while "running" in (result := await shell.run_tool("job", id=1)).output:
        output += result.output
    output += result.output
    assert (output.count("one"), output.count("two")) == (1, 1)
    assert (result.status, result.output.splitlines()[-1]) == ("error", "Job 1 has ended. Exit code 4.")


async def test_job_keeps_running_after_its_shell_exits(shell, sleep_processes, write_script):
    assert "Job 1 is running" in await shell.check_output(write_script(f"{sleep_processes.command} &"), background=True)
    await sleep_processes.wait_for_count(1)
    assert (await shell.run_tool("job", id=1, stop=True)).output == "Job 1 was stopped."
    assert not sleep_processes.find_pids()


async def test_unknown_job_id_is_reported(open_shell):
    result = await (await open_shell()).run_tool("job", id=9)
    assert (result.status, result.output.split(".")[0]) == ("error", "There is no job 9")
