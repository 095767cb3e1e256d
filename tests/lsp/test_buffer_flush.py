"""Shell commands see the agent's unsaved edits: the editor saves them, or the server flushes them temporarily."""

import os
import shutil
import signal
import sys
from contextlib import closing

import pytest

from tests.support.model_server import call_tool
from tests.support.trees import create_repository, read_contents, write_files
from tests.support.turns import call_bash, call_edit
from tests.support.waiting import wait_until_async

SAVED_BYTES = "\ufeffone\r\ntwo\r\nthree\r\n".encode()
EDITED_BYTES = "\ufeffone\r\n2\r\nthree\r\n".encode()
EDIT_CALL = call_edit("a.txt", "two", "2")
ORIGINAL_MTIME_NS = 1_000_000_000_123_456_789


@pytest.fixture
def file_path(project):
    write_files(project, {"a.txt": SAVED_BYTES, "b.txt": "b\n"})
    os.utime(project / "a.txt", ns=(ORIGINAL_MTIME_NS, ORIGINAL_MTIME_NS))
    return project / "a.txt"


def read_bytes_and_mtime(file_path):
    return file_path.read_bytes(), file_path.stat().st_mtime_ns


class BlockingCommand:
    """A `bash` tool call that blocks on a FIFO until `release` or `close` is called."""

    def __init__(self, directory):
        self._pid_path = directory / "pid"
        fifo_path = directory / "fifo"
        os.mkfifo(fifo_path)
        self._fifo_descriptor = os.open(fifo_path, os.O_RDWR)  # O_WRONLY would block until there is a reader.
        self.tool_call = call_bash(f"{{ echo $$ > {self._pid_path}; read -r line; }} < {fifo_path}")

    async def wait_for_pid(self):
        """Wait until the command has started, and return the process ID of its shell."""
        return int(await wait_until_async(lambda: self._pid_path.exists() and self._pid_path.read_text()))

    def release(self):
        os.write(self._fifo_descriptor, b"\n")

    def close(self):
        os.close(self._fifo_descriptor)


@pytest.fixture
def blocking_command(tmp_path):
    with closing(BlockingCommand(tmp_path)) as command:
        yield command


async def start_blocked_turn(editor, model_server, blocking_command):
    """Start a turn that blocks while the buffer of `a.txt` is flushed to disk, and return its progress token."""
    editor.open_buffer("a.txt")
    model_server.set_replies(EDIT_CALL, blocking_command.tool_call)
    token = await editor.start_turn()
    await blocking_command.wait_for_pid()
    assert (editor.root / "a.txt").read_bytes() == EDITED_BYTES
    return token


async def test_commands_see_the_edit_and_bytes_and_mtime_are_restored(editor, file_path, project, model_server):
    editor.open_buffer("a.txt")
    editor.open_buffer("b.txt", "the user's own\n")
    model_server.set_replies(
        EDIT_CALL, call_bash("cat a.txt b.txt") + call_bash("grep -c 2 a.txt"), call_bash("cp a.txt copy.txt")
    )
    await editor.run_turn()
    _, cat_output, grep_output, _ = model_server.tool_results
    assert cat_output.split()[1:4] == ["2", "three", "b"]
    assert "saved version of b.txt" in cat_output
    assert grep_output.startswith("1")
    assert (project / "copy.txt").read_bytes() == EDITED_BYTES
    assert read_bytes_and_mtime(file_path) == (SAVED_BYTES, ORIGINAL_MTIME_NS)

    editor.close_buffer("a.txt")
    await editor.wait_for_server()
    assert file_path.stat().st_mtime_ns > ORIGINAL_MTIME_NS


async def test_buffers_are_not_flushed_for_a_background_job_and_the_model_is_notified(editor, file_path, model_server):
    editor.open_buffer("a.txt")
    model_server.set_replies(EDIT_CALL, call_tool("bash", command="sleep 30", background=True))
    await editor.run_turn()
    assert "saved version of a.txt" in model_server.last_tool_result
    assert read_bytes_and_mtime(file_path) == (SAVED_BYTES, ORIGINAL_MTIME_NS)


async def test_command_changes_to_a_flushed_file_are_applied_to_the_buffer(editor, file_path, model_server):
    editor.open_buffer("a.txt")
    model_server.set_replies(EDIT_CALL, call_bash("sed s/three/3/ a.txt > new && mv new a.txt"))
    await editor.run_turn()
    assert editor.get_text("a.txt") == "one\r\n2\r\n3\r\n"
    assert file_path.read_bytes() == EDITED_BYTES.replace(b"three", b"3")
    await editor.execute_and_get_message("undo")
    editor.save_buffer("a.txt")
    assert file_path.read_bytes() == SAVED_BYTES


async def test_formatter_and_git_stash_operate_on_the_unsaved_text(editor, project, model_server):
    create_repository(project, {"app.py": "x = 1\n"})
    editor.open_buffer("app.py", "x = 1\nmine  =  2\n")
    stash_command = "git -c user.name=n -c user.email=n@example.com stash -q && cat app.py && git stash pop -q"
    model_server.set_replies(
        call_edit("app.py", "x = 1", "x=3"), call_bash(f"{sys.executable} -m ruff format -n app.py")
    )
    await editor.run_turn()
    assert editor.get_text("app.py") == "x = 3\nmine = 2\n"
    model_server.set_replies(call_edit("app.py", "x = 3", "x = 4"), call_bash(stash_command))
    await editor.run_turn()
    assert model_server.last_tool_result == "x = 1"
    assert editor.get_text("app.py") == "x = 4\nmine = 2\n"
    for text in ("x = 3\nmine = 2\n", "x = 1\nmine  =  2\n"):
        await editor.execute_and_get_message("undo")
        assert editor.get_text("app.py") == text


@pytest.mark.skipif(not shutil.which("make"), reason="make is not on PATH")
async def test_make_builds_the_edit_and_rebuilds_after_it_is_discarded(editor, file_path, project, model_server):
    write_files(project, {"Makefile": "out: a.txt\n\tcp a.txt out\n", "out": SAVED_BYTES})
    editor.open_buffer("a.txt")
    model_server.set_replies(EDIT_CALL, call_bash("make"))
    await editor.run_turn()
    assert (project / "out").read_bytes() == EDITED_BYTES
    editor.close_buffer("a.txt")
    model_server.set_replies(call_bash("make"))
    await editor.run_turn()
    assert (project / "out").read_bytes() == SAVED_BYTES


@pytest.mark.parametrize("typed_text", ["one", "mine"])
async def test_save_during_a_flush_is_kept_and_attributed_to_the_user(
    typed_text, editor, file_path, project, model_server, blocking_command
):
    editor.open_buffer("b.txt")
    token = await start_blocked_turn(editor, model_server, blocking_command)
    editor.replace_text("a.txt", "one", typed_text)
    editor.replace_text("b.txt", "b", "mine too")
    editor.save_buffer("a.txt")
    editor.save_buffer("b.txt")
    await editor.wait_for_server()
    blocking_command.release()
    await editor.wait_for_turn_end(token)
    assert file_path.read_bytes() == EDITED_BYTES.replace(b"one", typed_text.encode())

    assert (await editor.execute_and_get_message("undo")).startswith("Undid turn 1: a.txt.")
    assert editor.get_text("a.txt") == f"{typed_text}\r\ntwo\r\nthree\r\n"
    assert editor.get_text("b.txt") == "mine too\n"
    assert (project / "b.txt").read_text() == "mine too\n"


async def test_closing_a_flushed_buffer_restores_the_saved_bytes(editor, file_path, model_server, blocking_command):
    token = await start_blocked_turn(editor, model_server, blocking_command)
    editor.close_buffer("a.txt")
    await editor.wait_for_server()
    blocking_command.release()
    await editor.wait_for_turn_end(token)
    assert file_path.read_bytes() == SAVED_BYTES
    assert file_path.stat().st_mtime_ns > ORIGINAL_MTIME_NS


async def test_next_server_start_restores_a_flushed_file_after_sigkill(
    editor, start_editor, file_path, model_server, blocking_command
):
    await start_blocked_turn(editor, model_server, blocking_command)
    editor.process.kill()
    blocking_command.release()
    await editor.process.wait()
    assert file_path.read_bytes() == EDITED_BYTES
    restarted_editor = await start_editor(options={"no_such_key": 1})
    await restarted_editor.wait_for_server()
    assert read_bytes_and_mtime(file_path) == (SAVED_BYTES, ORIGINAL_MTIME_NS)


@pytest.mark.parametrize(
    ("exit_method", "expected_exit_code"), [("shutdown", 0), ("exit", 1), ("end of input", 0), ("SIGTERM", 143)]
)
async def test_server_exit_restores_flushed_files_and_terminates_the_command(
    exit_method, expected_exit_code, editor, file_path, model_server, blocking_command
):
    await start_blocked_turn(editor, model_server, blocking_command)
    if exit_method == "shutdown":
        await editor.shutdown_session()
    elif exit_method == "exit":
        editor.exit(None)
    elif exit_method == "SIGTERM":
        editor.process.send_signal(signal.SIGTERM)
    else:
        editor.process.stdin.close()
    assert await editor.process.wait() == expected_exit_code
    assert file_path.read_bytes() == SAVED_BYTES
    with pytest.raises(ProcessLookupError):
        os.kill(await blocking_command.wait_for_pid(), 0)


async def test_save_extension_saves_only_buffers_that_the_agent_changed(start_editor, file_path, project, model_server):
    editor = await start_editor(extensions=["save"])
    editor.open_buffer("a.txt")
    editor.open_buffer("b.txt", "the user's own\n")
    model_server.set_replies(EDIT_CALL, call_bash("cp a.txt copy.txt"))
    await editor.run_turn()
    assert read_contents(project) == {"a.txt": EDITED_BYTES, "b.txt": b"b\n", "copy.txt": EDITED_BYTES}
    assert editor.message_texts == ["Done."]
    await editor.execute_and_get_message("undo")
    assert read_contents(project) == {"a.txt": SAVED_BYTES, "b.txt": b"b\n"}
