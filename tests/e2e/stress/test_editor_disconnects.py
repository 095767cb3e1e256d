"""The editor disconnects while a change set is being applied to its buffers and to the disk."""

import asyncio
import signal

import pytest

from tests.e2e.stress.sizes import create_rng, select_by_size
from tests.e2e.stress.versions import (
    FILE_COUNT,
    MAX_VERSION,
    TASK,
    assert_session_recovers,
    build_tree,
    call_version_bump,
    create_initial_tree,
    detect_version,
    get_file_name,
)
from tests.support.trees import read_contents
from tests.support.turns import call_bash

OPEN_FILE_COUNT = 4


def simulate_editor_crash(editor):
    """Close the server's stdin and stdout without sending `shutdown` or `exit`."""
    editor.process.stdin.close()
    editor.process._transport.get_pipe_transport(1).close()


DISCONNECT_FUNCTIONS = {
    "crash": simulate_editor_crash,
    "exit": lambda editor: editor.exit(None),
    "SIGHUP": lambda editor: editor.process.send_signal(signal.SIGHUP),
    "SIGKILL": lambda editor: editor.process.kill(),
}


async def start_editor_with_open_files(start_editor, rng):
    """Start an editor, and open `OPEN_FILE_COUNT` random files of the tree in it."""
    editor = await start_editor()
    for file_index in rng.sample(range(FILE_COUNT), OPEN_FILE_COUNT):
        editor.open_buffer(get_file_name(file_index))
    return editor


@pytest.mark.parametrize("trial", range(select_by_size(quick=1, full=8)))
@pytest.mark.parametrize("disconnect_kind", DISCONNECT_FUNCTIONS)
async def test_disconnect_with_a_pending_edit_request(disconnect_kind, trial, project, start_editor, cli, model_server):
    initial_snapshot = create_initial_tree(project)
    rng = create_rng(disconnect_kind, trial)
    editor = await start_editor_with_open_files(start_editor, rng)
    last_edit_number = rng.randint(1, OPEN_FILE_COUNT - 1)
    applies_last_edit = rng.random() < 0.5

    async def apply_edit_or_disconnect(edit):
        if len(editor.edits) < last_edit_number:
            return await editor.apply_workspace_edit(edit)
        if len(editor.edits) == last_edit_number:
            if applies_last_edit:
                await editor.apply_workspace_edit(edit)
            DISCONNECT_FUNCTIONS[disconnect_kind](editor)
        # The client library cannot stop while a handler is pending, so this one returns and its response is discarded.
        editor.protocol.writer = None
        return False

    editor.on_edit = apply_edit_or_disconnect
    model_server.set_replies(call_version_bump(0))
    await editor.execute_command("ask", TASK)
    await asyncio.wait_for(editor.process.wait(), 30)
    assert disconnect_kind == "SIGKILL" or detect_version(project) == 0
    await asyncio.to_thread(assert_session_recovers, project, cli, model_server, initial_snapshot)


@pytest.mark.parametrize("trial", range(select_by_size(quick=1, full=8)))
@pytest.mark.parametrize("disconnect_kind", select_by_size(quick=["crash"], full=DISCONNECT_FUNCTIONS))
async def test_disconnect_at_a_random_time_during_edits_and_buffer_flushes(
    disconnect_kind, trial, project, start_editor, cli, model_server
):
    initial_snapshot = create_initial_tree(project)
    rng = create_rng(disconnect_kind, trial)
    editor = await start_editor_with_open_files(start_editor, rng)
    request_received = asyncio.Event()
    loop = asyncio.get_running_loop()
    replies = [
        call_version_bump(0),
        call_bash("cat src/*"),
        call_version_bump(1),
        call_bash("chmod u+w src"),
        call_version_bump(2),
        call_bash("sleep 600"),
    ]
    rng.choice(replies).before = lambda: loop.call_soon_threadsafe(request_received.set)
    model_server.set_replies(*replies)
    await editor.execute_command("ask", TASK)
    await asyncio.wait_for(request_received.wait(), 60)
    await asyncio.sleep(rng.uniform(0, 0.08))  # This delay is test input: it selects the time of the disconnect.
    DISCONNECT_FUNCTIONS[disconnect_kind](editor)
    await asyncio.wait_for(editor.process.wait(), 30)

    assert (await asyncio.to_thread(cli, "checkpoints")).returncode == 0
    # The buffers were never saved, so the open files are at version 0 on disk. All other files share one version.
    open_files = {name: content for name, content in build_tree(0).items() if editor.get_uri(name) in editor.buffers}
    assert read_contents(project) in [build_tree(version) | open_files for version in range(MAX_VERSION + 1)]
    restore_process = await asyncio.to_thread(cli, "restore", 1, "--files")
    assert (restore_process.returncode, detect_version(project)) == (0, 0), restore_process.stderr
    await asyncio.to_thread(assert_session_recovers, project, cli, model_server, initial_snapshot, min_version=0)
