"""Eight processes modify the same files concurrently, in a workspace that has no store yet."""

import asyncio
import subprocess
import sys

import pytest

from agent_ls.workspace.snapshot.coverage import contains_untracked_data
from tests.e2e.stress.sizes import select_by_size
from tests.support.model_server import call_tool
from tests.support.trees import read_contents, write_files
from tests.support.turns import assert_calls_answered, call_bash, call_edit, script_agents
from tests.support.waiting import wait_until, wait_until_async

WORKER_NAMES = [f"worker{index}" for index in range(8)]
ROUND_COUNT = select_by_size(quick=2, full=40)
TURN_TIMEOUT_SECONDS = select_by_size(quick=120, full=3600)


def generate_worker_replies(worker_name):
    """Yield calls that increment the worker's counter in two shared files, and create one file, in each round."""
    for count in range(ROUND_COUNT):
        old_line = f"{worker_name} {count};"
        new_line = f"{worker_name} {count + 1};"
        yield call_edit("by tool.txt", old_line, new_line)
        yield call_bash(f"sed 's/{old_line}/{new_line}/' 'by shell.txt' > draft; mv draft 'by shell.txt'")
        yield call_tool("write", path=f"{worker_name}/{count}.txt", content=worker_name)


def build_tree(finished_workers):
    """Return the file contents after all rounds of `finished_workers`. A lost update would give a lower counter."""
    counters = "".join(f"{name} {ROUND_COUNT if name in finished_workers else 0};\n" for name in WORKER_NAMES).encode()
    worker_files = {f"{name}/{count}.txt": name.encode() for name in finished_workers for count in range(ROUND_COUNT)}
    return {"by tool.txt": counters, "by shell.txt": counters} | worker_files


async def run_turn(editor, prompt):
    """Send `prompt`, and assert that its turn ends with the reason `done`."""
    editor.events.clear()
    await editor.execute_command("ask", prompt)
    await wait_until_async(
        lambda: editor.events and editor.events[-1]["type"] == "turn_ended", timeout_seconds=TURN_TIMEOUT_SECONDS
    )
    assert editor.events[-1]["reason"] == "done", editor.events[-1]


@pytest.mark.parametrize("posture", select_by_size(quick=["full"], full=["full", "auto"]))
async def test_no_update_is_lost_and_each_process_undoes_only_its_own(
    posture, project, start_editor, cli, model_server
):
    write_files(project, build_tree([]))
    script_agents(model_server, **{name: generate_worker_replies(name) for name in WORKER_NAMES})
    cli_worker, *editor_workers = WORKER_NAMES
    editors = await asyncio.gather(
        *(start_editor(settings={"posture": posture}, extensions=["events"]) for _ in editor_workers)
    )

    process, *_ = await asyncio.gather(
        asyncio.to_thread(cli, "run", "--posture", posture, cli_worker),
        *map(run_turn, editors, editor_workers, strict=True),
    )
    assert process.returncode == 0, process.stderr
    assert read_contents(project) == build_tree(WORKER_NAMES)

    await asyncio.gather(*(run_turn(editor, "/undo") for editor in editors[:4]))
    assert read_contents(project) == build_tree([cli_worker, *editor_workers[4:]])
    await asyncio.gather(*map(run_turn, editors, ["/redo"] * 4 + ["/undo"] * 3, strict=True))
    assert read_contents(project) == build_tree([cli_worker, *editor_workers[:4]])
    await asyncio.gather(*(run_turn(editor, "go on") for editor in editors))
    for request in model_server.requests[-len(editors) :]:
        assert_calls_answered(request)


def test_untracked_data_check_tolerates_concurrent_deletion(project):
    create_and_delete_loop = "import os\nwhile True: os.mknod('out/draft'); os.unlink('out/draft')"
    (project / "out").mkdir()
    with subprocess.Popen([sys.executable, "-c", create_and_delete_loop], cwd=project) as process:
        try:
            wait_until(lambda: (project / "out/draft").exists() or process.poll() is not None)
            assert process.poll() is None
            assert not any(contains_untracked_data(project, project / name) for name in ("out", "out/draft") * 25)
        finally:
            process.kill()
