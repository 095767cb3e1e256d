"""The effects of `edit`, `write` and `apply_patch` on real files."""

import os
import resource
import shutil
import stat
import subprocess

import pytest

from agent_ls import Answer
from tests.conftest import AGENT_LS
from tests.support.model_server import call_tool
from tests.support.trees import read_contents, snapshot_tree, write_files
from tests.support.turns import call_bash, call_edit, call_patch, run_scripted_turn


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
async def test_utf16_is_read_and_edited_as_text(encoding, project, model_server, agent_for):
    write_files(project, {"a.ps1": "\ufeffcafé\r\nx = 1\r\n".encode(encoding)})
    read, _ = await run_scripted_turn(
        await agent_for(), model_server, call_tool("read", path="a.ps1"), call_edit("a.ps1", "x = 1", "x = 2\ny")
    )
    assert read.output == "1\tcafé\n2\tx = 1"
    assert (project / "a.ps1").read_bytes() == "\ufeffcafé\r\nx = 2\r\ny\r\n".encode(encoding)


async def test_edit_preserves_modes_symlinks_and_hard_links(project, model_server, agent_for):
    write_files(project, {"real/run.sh": "echo a\n", "one.txt": "a\n"})
    (project / "real/run.sh").chmod(0o750)
    (project / "link.sh").symlink_to("real/run.sh")
    os.link(project / "one.txt", project / "two.txt")
    before = snapshot_tree(project)
    agent = await agent_for()
    await run_scripted_turn(
        agent, model_server, call_edit("link.sh", "echo a", "echo b"), call_edit("one.txt", "a", "b")
    )
    assert os.readlink(project / "link.sh") == "real/run.sh"
    assert snapshot_tree(project)["real/run.sh"] == (stat.S_IFREG | 0o750, b"echo b\n")
    assert (project / "two.txt").read_text() == "b\n"
    await agent.undo()
    assert snapshot_tree(project) == before


async def test_move_preserves_mode_and_bytes_and_delete_removes_only_symlink(project, model_server, agent_for):
    write_files(project, {"tool": b"\x7fELF\0\xff", "kept.txt": "kept\n"})
    (project / "tool").chmod(0o755)
    (project / "link").symlink_to("kept.txt")
    before = snapshot_tree(project)
    agent = await agent_for()
    await run_scripted_turn(
        agent, model_server, call_patch("*** Update File: tool", "*** Move to: bin/tool", "*** Delete File: link")
    )
    assert read_contents(project) == {"bin/tool": b"\x7fELF\0\xff", "kept.txt": b"kept\n"}
    assert os.access(project / "bin/tool", os.X_OK)
    assert not (project / "link").is_symlink()
    await agent.undo()
    assert snapshot_tree(project) == before


async def test_patch_replaces_file_with_directory(project, model_server, agent_for):
    before = snapshot_tree(write_files(project, {"lib": "old\n"}))
    agent = await agent_for()
    await run_scripted_turn(agent, model_server, call_patch("*** Delete File: lib", "*** Add File: lib/a.py", "+new"))
    assert read_contents(project) == {"lib/a.py": b"new\n"}
    await agent.undo()
    assert snapshot_tree(project) == before


async def test_binary_oversized_and_special_files_are_rejected(project, model_server, agent_for):
    write_files(project, {"a.bin": b"a\0b", "big.txt": b"a\n" + b"b" * 20_000_000})
    os.mkfifo(project / "pipe")
    results = await run_scripted_turn(
        await agent_for(), model_server, *(call_edit(name, "a", "c") for name in ("a.bin", "big.txt", "pipe"))
    )
    assert [result.status for result in results] == ["error"] * 3
    assert "binary" in results[0].output
    assert "limit is 20 MB" in results[1].output
    assert "pipe" in results[2].output


async def test_write_requires_current_read_across_restarts(project, model_server, agent_for):
    write_files(project, {"a.txt": "one\n"})
    write = call_tool("write", path="a.txt", content="new\n")
    unread, _ = await run_scripted_turn(await agent_for(), model_server, write, call_tool("read", path="a.txt"))
    assert "have not read" in unread.output

    (project / "a.txt").write_text("one\ntyped\n")
    resumed = await agent_for(resume=True)
    (changed,) = await run_scripted_turn(resumed, model_server, write)
    assert "changed since you read" in changed.output
    assert (project / "a.txt").read_text() == "one\ntyped\n"

    await run_scripted_turn(resumed, model_server, call_tool("read", path="a.txt"), call_edit("a.txt", "one", "two"))
    await run_scripted_turn(await agent_for(resume=True), model_server, write)
    assert (project / "a.txt").read_text() == "new\n"


async def test_edit_does_not_count_as_read(project, model_server, agent_for):
    write_files(project, {"a.txt": "one\nunseen\n"})
    _, write = await run_scripted_turn(
        await agent_for(), model_server, call_edit("a.txt", "one", "two"), call_tool("write", path="a.txt", content="x")
    )
    assert "have not read" in write.output


async def test_patch_sent_through_bash_is_applied_by_patch_tool(project, model_server, agent_for):
    write_files(project, {"src/a.txt": "old\r\n"})
    command = (
        "cd src && apply_patch <<'EOF'\n*** Begin Patch\n*** Update File: a.txt\n@@\n-old\n+$new\n*** End Patch\nEOF"
    )
    await run_scripted_turn(await agent_for(posture="auto"), model_server, call_bash(command))
    assert read_contents(project) == {"src/a.txt": b"$new\r\n"}


async def test_concurrent_change_during_approval_is_preserved(project, model_server, agent_for):
    write_files(project, {"a.txt": "one\ntwo\n"})
    approvals = []

    async def answer_approval(approval):
        approvals.append(approval)
        (project / "a.txt").write_text("typed\none\ntwo\n")
        return Answer("once")

    await run_scripted_turn(
        await agent_for(posture="ask", approve=answer_approval), model_server, call_edit("a.txt", "two", "TWO")
    )
    assert "-two\n+TWO\n" in approvals[0].diff
    assert (project / "a.txt").read_text() == "typed\none\nTWO\n"


async def test_failed_match_does_not_quote_restricted_file(project, model_server, agent_for):
    write_files(project, {".env": "PASSWORD=swordfish\n"})
    model_server.set_replies(call_edit(".env", "PASSWORD=sword fish", "x"))
    await (await agent_for(posture="auto")).run("go")
    assert "swordfish" not in model_server.last_tool_result


TWO_FILE_PATCH_LINES = ("*** Update File: a.txt", "@@", "-old", "+new", "*** Add File: made/new.txt", "+new")


@pytest.mark.sandbox
@pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap to mount a small file system")
def test_full_disk_rolls_back_whole_patch(project, model_server, cli):
    (write_files(project, {"a.txt": "old\n"}) / "z").mkdir()
    before = snapshot_tree(project)
    model_server.set_replies(
        call_patch(*TWO_FILE_PATCH_LINES, "*** Add File: z/deep/big.txt", "+" + "x" * 100_000),
        call_bash("ls -A z | wc -l"),
    )
    small_disk_command = ["bwrap", "--dev-bind", "/", "/", "--size", "16384", "--tmpfs", project / "z"]
    subprocess.run([*small_disk_command, AGENT_LS, "run", "--yolo", "go"], cwd=project, capture_output=True, check=True)
    error_text, remaining_file_count = model_server.tool_results
    assert "Could not write z/deep/big.txt: No space left" in error_text
    assert (remaining_file_count.strip(), snapshot_tree(project)) == ("0", before)


def test_nothing_is_written_if_checkpoint_cannot_be_stored(project, model_server, cli):
    before = snapshot_tree(write_files(project, {"a.txt": "old\n" + os.urandom(2_000_000).hex()}))
    model_server.set_replies(call_edit("a.txt", "old", "new"))
    process = subprocess.run(
        [AGENT_LS, "run", "go"],
        cwd=project,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000,) * 2),
    )
    assert (process.returncode, "free space" in process.stderr, snapshot_tree(project)) == (1, True, before)
    assert cli("run", "--continue", "go on").returncode == 0


def test_read_only_directory_rolls_back_whole_patch(project, model_server, cli):
    write_files(project, {"a.txt": "old\n", "z/locked/b.txt": "old\n"})
    (project / "z/locked").chmod(0o555)
    before = snapshot_tree(project)
    model_server.set_replies(call_patch(*TWO_FILE_PATCH_LINES, "*** Update File: z/locked/b.txt", "@@", "-old", "+new"))
    drop_privileges_command = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    subprocess.run([*drop_privileges_command, AGENT_LS, "run", "go"], cwd=project, capture_output=True, check=True)
    assert "Could not write z/locked/b.txt: Permission denied" in model_server.last_tool_result
    assert snapshot_tree(project) == before


async def test_symlink_changed_during_approval_is_not_followed(project, tmp_path, model_server, agent_for):
    write_files(tmp_path, {"project/src/a.txt": "old\n", "outside/a.txt": "old\n"})

    async def answer_approval(approval):
        (project / "src").rename(project / "moved")
        (project / "src").symlink_to(tmp_path / "outside")
        return Answer("once")

    (result,) = await run_scripted_turn(
        await agent_for(posture="ask", approve=answer_approval), model_server, call_edit("src/a.txt", "old", "new")
    )
    assert (result.status, read_contents(tmp_path / "outside")) == ("error", {"a.txt": b"old\n"})


async def test_write_requires_every_page_to_be_read(project, model_server, agent_for):
    write_files(project, {"a.txt": "x\n" * 5000})
    write = call_tool("write", path="a.txt", content="new\n")
    first, second, third = (call_tool("read", path="a.txt", offset=offset) for offset in (1, 2001, 4001))
    results = await run_scripted_turn(await agent_for(), model_server, first + third, write, second, write)
    assert "only a part" in results[2].output
    assert (results[4].status, read_contents(project)) == ("ok", {"a.txt": b"new\n"})


async def test_patch_followed_by_other_commands_runs_nothing(project, model_server, agent_for):
    command = "apply_patch <<'EOF'\n*** Begin Patch\n*** Add File: a\n+a\n*** End Patch\nEOF\ntouch b"
    (result,) = await run_scripted_turn(await agent_for(), model_server, call_bash(command))
    assert (result.status, "a call of its own" in result.output, read_contents(project)) == ("error", True, {})


async def test_redacted_secret_is_preserved_by_edits(project, monkeypatch, model_server, agent_for):
    monkeypatch.setenv("AGENT_LS_API_KEY", "sk-0123456789")
    write_files(project, {"s.py": 'KEY = "sk-0123456789"\nx = table[key]\n'})
    agent = await agent_for()
    (read,) = await run_scripted_turn(agent, model_server, call_tool("read", path="s.py"))
    line = read.output.split("\n")[0].partition("\t")[2]
    assert "sk-0" not in line
    results = await run_scripted_turn(
        agent,
        model_server,
        call_tool("write", path="s.py", content=f"{line}\nx = other[key]\n"),
        call_edit("s.py", line, f"{line}  # one"),
        call_patch("*** Update File: s.py", "@@", f"-{line}  # one", f"+{line}  # two"),
        call_tool("write", path="copy.py", content=line),
    )
    assert [result.status for result in results] == ["ok", "ok", "ok", "error"]
    assert read_contents(project) == {"s.py": b'KEY = "sk-0123456789"  # two\nx = other[key]\n'}
