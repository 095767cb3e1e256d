"""Reading and editing through the client's `fs` methods."""

import stat

from tests.acp.client import FILE_CAPABILITIES
from tests.support.model_server import call_tool
from tests.support.turns import call_bash, call_edit, call_patch
from tests.support.waiting import wait_until_async

CONTENTS_BY_FORMAT = {
    "lf.txt": b"one\ntwo\n",
    "crlf.txt": b"one\r\ntwo\r\n",
    "mixed.txt": b"zero\r\none\ntwo\r\n",
    "bom.txt": b"\xef\xbb\xbfone\r\ntwo",
    "latin.txt": b"caf\xe9\none\n",
    "cr.txt": b"a\rb\none\n",
}


async def run_tool_calls(client, model_server, *replies):
    """Run a turn with one tool call in each of `replies`, and return the results of the calls."""
    model_server.set_replies(*replies)
    assert await client.run_prompt("go") == "end_turn"
    return model_server.tool_results[-len(replies) :]


async def test_edits_use_client_and_preserve_other_bytes(start_client, model_server, project, cli):
    def read_files():
        return {name: (project / name).read_bytes() for name in originals}

    originals = CONTENTS_BY_FORMAT | {"wide.txt": "one\r\n".encode("utf-16")}
    edited = {name: data.replace(b"one", b"1") for name, data in CONTENTS_BY_FORMAT.items()} | {
        "wide.txt": "1\r\n".encode("utf-16")
    }
    for name, data in originals.items():
        (project / name).write_bytes(data)
    (project / "crlf.txt").chmod(0o755)
    client = await start_client("--yolo", **FILE_CAPABILITIES)
    await run_tool_calls(client, model_server, *(call_edit(name, "one", "1") for name in originals))
    assert read_files() == edited
    written = {
        params["path"].rpartition("/")[2]: params["content"]
        for params in client.get_received_params("fs/write_text_file")
    }
    assert written == {"lf.txt": "1\ntwo\n", "crlf.txt": "1\ntwo\n", "mixed.txt": "zero\n1\ntwo\n", "bom.txt": "1\ntwo"}
    await client.run_prompt("/undo")
    assert read_files() == originals
    assert len(client.get_received_params("fs/write_text_file")) == 8
    await client.run_prompt("/redo")
    assert read_files() == edited
    assert cli("undo").returncode == 0
    assert read_files() == originals
    assert stat.S_IMODE((project / "crlf.txt").stat().st_mode) == 0o755


async def test_unsaved_text_is_read_searched_edited_and_preserved_by_undo(
    start_client, model_server, project, tmp_path
):
    link = tmp_path / "link"
    link.symlink_to(project)
    (project / "a.py").write_bytes(b"x = 1\r\n\r\n\r\ny = 1\r\n")
    client = await start_client("--yolo", directory=link, **FILE_CAPABILITIES)
    client.buffers[link / "a.py"] = "x = 1\n\n\ny = 'typed'\n"
    client.buffers[link / "new.py"] = "never saved\n"
    read_result, new_file_result = await run_tool_calls(
        client, model_server, call_tool("read", path="a.py"), call_tool("read", path="new.py")
    )
    assert "typed" in read_result
    assert "never saved" in new_file_result

    client.buffers[link / "a.py"] = "x = 1\n\n\ny = 'retyped'\n"
    delete_call = call_patch("*** Delete File: a.py")
    grep_result, delete_result, _ = await run_tool_calls(
        client, model_server, call_tool("grep", pattern="y = "), delete_call, call_edit("a.py", "1", "2")
    )
    assert grep_result == "a.py:4:y = 'retyped'"
    assert "unsaved changes" in delete_result
    assert (project / "a.py").read_bytes() == b"x = 2\r\n\r\n\r\ny = 'retyped'\r\n"
    client.buffers[link / "a.py"] += "z = 3\n"
    await client.run_prompt("/undo")
    assert client.buffers[link / "a.py"] == "x = 1\n\n\ny = 'retyped'\nz = 3\n"


async def test_typing_during_approval_is_preserved(start_client, model_server, project):
    path = project / "a.py"
    path.write_text("x = 1\n")
    client = await start_client(**FILE_CAPABILITIES)
    client.permission_option_id = None
    model_server.set_replies(call_edit("a.py", "x = 1", "x = 2"))
    response = client.start_prompt("go")
    await wait_until_async(lambda: client.get_received_params("session/request_permission"))
    client.buffers[path] = "# typed\nx = 1\n"
    request = next(message for message in client.messages if message.get("method") == "session/request_permission")
    client.send_message(id=request["id"], result={"outcome": {"outcome": "selected", "optionId": "once"}})
    await response
    assert path.read_text() == "# typed\nx = 2\n"


async def test_stale_buffer_does_not_hide_command_changes(start_client, model_server, project):
    client = await start_client("--yolo", **FILE_CAPABILITIES)
    for name in ("a.txt", "gone.txt"):
        (project / name).write_text("old\n")
        client.buffers[project / name] = "old\n"
    replies = (
        call_bash("echo new > a.txt; rm gone.txt"),
        call_edit("a.txt", "new", "newer"),
        call_tool("read", path="gone.txt"),
    )
    assert "does not exist" in (await run_tool_calls(client, model_server, *replies))[2]
    assert (project / "a.txt").read_text() == "newer\n"
    await client.run_prompt("/undo")
    assert (project / "a.txt").read_text() == (project / "gone.txt").read_text() == "old\n"


async def test_unsaved_editor_undo_is_visible(start_client, model_server, project):
    path = project / "a.py"
    path.write_text("x = 1\n")
    client = await start_client("--yolo", **FILE_CAPABILITIES)
    await run_tool_calls(client, model_server, call_edit("a.py", "1", "2"))
    client.buffers[path] = "x = 1\n"
    assert await run_tool_calls(client, model_server, call_tool("read", path="a.py")) == ["1\tx = 1"]


async def test_diff_blocks_are_limited_for_many_changed_files(start_client, model_server):
    client = await start_client("--yolo", **FILE_CAPABILITIES)
    await run_tool_calls(client, model_server, call_bash("for n in $(seq 100); do echo $n > $n.txt; done"))
    content = client.get_tool_calls()[0]["content"]
    assert sum(part["type"] == "diff" for part in content) == 30
    assert "not shown here: 70" in str(content)


async def test_format_on_save_is_undone_with_edit(start_client, model_server, project, cli):
    path = project / "a.py"
    path.write_bytes(b"x = 1\r\n")
    client = await start_client("--yolo", **FILE_CAPABILITIES)
    client.save_file = lambda path, text: path.write_text(text.replace("'", '"'))
    await run_tool_calls(client, model_server, call_edit("a.py", "1", "'one'"))
    assert path.read_bytes() == b'x = "one"\r\n'
    assert cli("undo").returncode == 0
    assert path.read_bytes() == b"x = 1\r\n"


async def test_commands_see_unsaved_edit(start_client, model_server, project, cli):
    path = project / "a.py"
    path.write_bytes(b"x = 1\r\n")
    client = await start_client("--yolo", **FILE_CAPABILITIES)
    client.buffers[path] = "x = 1\n"
    client.save_file = lambda path, text: None
    _, first, second = await run_tool_calls(
        client, model_server, call_edit("a.py", "1", "2"), call_bash("cat a.py"), call_bash("cat a.py")
    )
    assert first.strip() == second.strip() == "x = 2"
    assert path.read_bytes() == b"x = 1\r\n"
    assert "Unsaved in the editor: a.py" in client.get_text()
    assert "still unsaved" in cli("undo").stderr
    await client.run_prompt("/undo")
    assert client.buffers[path] == "x = 1\n"


async def test_failed_write_rolls_back_whole_patch(start_client, model_server, project):
    def save_file(path, text):
        if path.name == "b.txt":
            raise OSError("the buffer is read-only")
        path.write_text(text)

    for name in ("a.txt", "b.txt"):
        (project / name).write_bytes(b"one\r\n")
    client = await start_client("--yolo", **FILE_CAPABILITIES)
    client.save_file = save_file
    updates = [line for name in ("a.txt", "b.txt") for line in (f"*** Update File: {name}", "@@", "-one", "+two")]
    [result] = await run_tool_calls(client, model_server, call_patch(*updates, "*** Add File: c.txt", "+new"))
    assert "the buffer is read-only" in result
    assert {path.name: path.read_bytes() for path in project.iterdir()} == {"a.txt": b"one\r\n", "b.txt": b"one\r\n"}


async def test_read_only_client_blocks_edits_to_unsaved_buffers(start_client, model_server, project):
    for name in ("clean.txt", "dirty.txt"):
        (project / name).write_text("one\n")
    client = await start_client("--yolo", fs={"readTextFile": True})
    client.buffers[project / "dirty.txt"] = "one\ntyped\n"
    _, dirty_result = await run_tool_calls(
        client, model_server, call_edit("clean.txt", "one", "1"), call_edit("dirty.txt", "one", "1")
    )
    assert (project / "clean.txt").read_text() == "1\n"
    assert "Save it first" in dirty_result
    assert not client.get_received_params("fs/write_text_file")
