"""Checkpoints of the changes that shell commands make, and their retention."""

import contextlib
import os
import sqlite3
import subprocess
import time

import pytest

from agent_ls.config.paths import get_workspace_state_directory
from tests.support.model_server import call_tool
from tests.support.trees import create_repository, read_contents, run_git, snapshot_tree, write_files
from tests.support.turns import call_bash, call_edit, run_scripted_turn

FILES = {
    ".gitattributes": "* text=auto eol=lf\n*.c ident\n",
    "crlf.txt": "one\r\ntwo\r\n",
    "id.c": "$Id: kept as it is $\n",
    "image.bin": b"\0\xff\r\n",
    "gone.txt": "gone\n",
    "old/deep/a.txt": "a\n",
    "run.sh": "true\n",
    "becomes-directory": "file\n",
}
MIXED_CHANGES_COMMAND = (
    "sed -i s/one/ONE/ crlf.txt; echo x >> id.c; echo x > image.bin; rm gone.txt; mv old new; chmod +x run.sh;"
    "mkdir -p made/empty; echo x > 'made/a b'; ln -s run.sh link; rm becomes-directory; "
    "mkdir becomes-directory;touch becomes-directory/inner; printf x > \"$(printf 'caf\\351')\""
)


def backdate_store(root, *, days):
    """Make all activity in the database of the workspace `root` appear `days` older."""
    age_seconds = days * 86_400
    database_path = get_workspace_state_directory(root) / "store.db"
    with contextlib.closing(sqlite3.connect(database_path, autocommit=True)) as connection:
        connection.execute("UPDATE turns SET started = started - ?", [age_seconds])
        connection.execute("UPDATE sessions SET updated = updated - ?", [age_seconds])
        connection.execute("UPDATE meta SET value = value - ? WHERE key = 'pruned_at'", [age_seconds])
    os.utime(database_path, (time.time() - age_seconds,) * 2)


# Each create_layout function returns the workspace root, and the directory in it that contains `FILES`.
def create_plain_layout(root, tmp_path):
    return write_files(root, FILES), "."


def create_repository_layout(root, tmp_path):
    create_repository(root, FILES)
    run_git(root, "config", "core.autocrlf", "true")
    return root, "."


def create_worktree_layout(root, tmp_path):
    run_git(create_repository(tmp_path / "main", {"x": ""}), "worktree", "add", root / "tree")
    return write_files(root / "tree", FILES), "."


def create_submodule_layout(root, tmp_path):
    run_git(
        create_repository(root, {"x": ""}),
        "submodule",
        "add",
        create_repository(tmp_path / "library", {"x": ""}),
        "sub",
    )
    write_files(root / "sub", FILES)
    return root, "sub"


def create_nested_repository_layout(root, tmp_path):
    create_repository(root, {"x": ""})
    create_repository(root / "inner", FILES)
    return root, "inner"


@pytest.mark.parametrize(
    "create_layout",
    [
        create_plain_layout,
        create_repository_layout,
        create_worktree_layout,
        create_submodule_layout,
        create_nested_repository_layout,
    ],
)
async def test_undo_and_redo_restore_exact_bytes(create_layout, project, tmp_path, model_server, agent_for):
    root, directory = create_layout(project, tmp_path)
    before = snapshot_tree(root)
    git_before = snapshot_tree(root / ".git")
    (result,) = await run_scripted_turn(
        await agent_for(root), model_server, call_bash(f"cd {directory}; {MIXED_CHANGES_COMMAND}")
    )
    assert result.status == "ok", result.output
    after = snapshot_tree(root)

    agent = await agent_for(root, resume=True)
    await agent.undo()
    assert snapshot_tree(root) == before
    await agent.redo()
    assert snapshot_tree(root) == after != before
    assert snapshot_tree(root / ".git") == git_before


async def test_undo_preserves_user_edits_between_commands(project, model_server, agent_for):
    write_files(project, {"a.txt": "a\n", "b.txt": "1\n2\n3\n"})
    second_command = call_bash("sed -i s/3/three/ b.txt")
    second_command.before = lambda: write_files(
        project, {"a.txt": "user\n", "b.txt": "one\n2\n3\n", "dir/new.txt": "user\n"}
    )
    agent = await agent_for()
    await run_scripted_turn(agent, model_server, call_bash("touch made"), second_command)
    await agent.undo()
    assert read_contents(project) == {"a.txt": b"user\n", "b.txt": b"one\n2\n3\n", "dir/new.txt": b"user\n"}


async def test_undo_preserves_user_edits_between_sessions(project, model_server, agent_for):
    write_files(project, {"a.txt": "a\n", "b.txt": "b\n"})
    first_agent = await agent_for()
    await run_scripted_turn(first_agent, model_server, call_bash("touch made"))
    await first_agent.aclose()
    write_files(project, {"a.txt": "A\n"})
    (project / "b.txt").unlink()
    agent = await agent_for()
    await run_scripted_turn(agent, model_server, call_bash("echo x >> a.txt; echo x > b.txt"))
    await agent.undo()
    assert read_contents(project) == {"a.txt": b"A\n", "made": b""}


async def test_change_with_same_size_and_mtime_is_detected(project, model_server, agent_for):
    write_files(project, {"a.txt": "aaa\n"})
    agent = await agent_for()
    await run_scripted_turn(
        agent, model_server, call_bash("touch -r a.txt stamp; echo bbb > a.txt; touch -r stamp a.txt")
    )
    await agent.undo()
    assert read_contents(project) == {"a.txt": b"aaa\n"}


async def test_changes_in_moved_and_recreated_directories_are_detected(project, model_server, agent_for):
    write_files(project, {"a/b/f": "0\n"})
    agent = await agent_for()
    states = []
    for command in (
        "mv a c",
        "echo 1 > c/b/f",
        "mv c a; mkdir c; echo 2 > c/f",
        "rm -r a; mkdir -p a/b",
        "echo 3 > a/b/f",
    ):
        states.append(snapshot_tree(project))
        await run_scripted_turn(agent, model_server, call_bash(command))
    for state in reversed(states):
        await agent.undo()
        assert snapshot_tree(project) == state


async def test_changes_are_detected_after_inotify_queue_overflow(project, model_server, agent_for):
    before = snapshot_tree(write_files(project, {"z/last.txt": "old\n", "many/keep": ""}))
    agent = await agent_for()
    await run_scripted_turn(
        agent, model_server, call_bash("for n in {1..20000}; do : > many/$((n % 9)); done; echo new > z/last.txt")
    )
    await agent.undo()
    assert snapshot_tree(project) == before


async def test_undo_skips_and_reports_ignored_files(project, model_server, agent_for):
    create_repository(project, {".gitignore": "*.log\nbuild/\n", "tracked.log": "old\n", "build/tracked.txt": "old\n"})
    write_files(project, {"debug.log": "old\n", "local.txt": "old\n", ".git/info/exclude": "local.txt\n"})
    agent = await agent_for()
    await run_scripted_turn(
        agent, model_server, call_bash("echo new | tee tracked.log debug.log local.txt build/tracked.txt build/out")
    )
    undo_result = await agent.undo()
    assert undo_result.changed == ["build/tracked.txt", "tracked.log"]
    assert (project / "debug.log").read_text() == "new\n"
    assert "Not covered" in str(undo_result)
    assert "debug.log" in str(undo_result)


async def test_undo_restores_ignored_file_edited_by_tool(project, model_server, agent_for):
    before = snapshot_tree(write_files(project, {".gitignore": "*.log\n", "a.log": "old\n"}))
    agent = await agent_for()
    await run_scripted_turn(agent, model_server, call_edit("a.log", "old", "new"))
    await agent.undo()
    assert snapshot_tree(project) == before


@pytest.mark.parametrize(("command", "name"), [(": > .gitignore", "data/a.csv"), ("mv data shown", "shown/a.csv")])
async def test_undo_does_not_delete_previously_ignored_file(command, name, project, model_server, agent_for):
    write_files(project, {".gitignore": "data/\n", "data/a.csv": "precious\n"})
    agent = await agent_for()
    await run_scripted_turn(agent, model_server, call_bash(command))
    await agent.undo()
    assert read_contents(project) == {".gitignore": b"data/\n", name: b"precious\n"}


@pytest.mark.parametrize(
    ("source", "command", "preserved_path"),
    [
        ("data/a.csv", "mv data/a.csv a.csv", "a.csv"),
        ("data/a.csv", "mv data shown; touch shown/new", "shown/a.csv"),
        ("a.log", "mv a.log a.txt; touch a.txt", "a.txt"),
        ("../outside", "mv ../outside inside", "inside"),
    ],
)
async def test_undo_does_not_delete_file_moved_from_untracked_location(
    source, command, preserved_path, project, model_server, agent_for
):
    write_files(project, {".gitignore": "data/\n*.log\n", source: "precious\n"})
    if subprocess.run(["stat", "-c%W", project], capture_output=True, check=False).stdout.strip() in (b"", b"0"):
        pytest.skip("This file system does not record creation times.")
    agent = await agent_for()
    await run_scripted_turn(
        agent, model_server, call_bash(f"{command}; cp -p .gitignore backdated; ln .gitignore linked")
    )
    assert f"{preserved_path.partition('/')[0]} (ignored" in str(await agent.undo())
    assert read_contents(project) == {".gitignore": b"data/\n*.log\n", preserved_path: b"precious\n"}


@pytest.mark.parametrize("command", ["rm -rf inner", "mv inner elsewhere"])
async def test_commands_are_checkpointed_after_nested_repository_is_removed(command, project, model_server, agent_for):
    create_repository(project, {"a.txt": "old\n"})
    write_files(create_repository(project / "inner", {".gitignore": "*.o\n"}), {"built.o": ""})
    agent = await agent_for()
    await run_scripted_turn(agent, model_server, call_bash(command), call_bash("echo new > a.txt"))
    await agent.undo()
    assert (project / "a.txt").read_text() == "old\n"


async def test_undo_restores_file_that_command_changed_then_ignored(project, model_server, agent_for):
    before = snapshot_tree(write_files(project, {"src/a.txt": "old\n"}))
    agent = await agent_for()
    await run_scripted_turn(
        agent, model_server, call_bash("echo new > src/a.txt; echo src > .gitignore"), call_bash("touch other")
    )
    await agent.undo()
    assert snapshot_tree(project) == before


async def test_undo_reports_oversized_file_and_does_not_delete_it(project, model_server, agent_for):
    with open(project / "big.bin", "wb") as file:
        file.truncate(30_000_000)
    agent = await agent_for()
    await run_scripted_turn(agent, model_server, call_bash("echo small > big.bin"))
    assert "big.bin" in str(await agent.undo())
    assert (project / "big.bin").read_text() == "small\n"


async def test_cancelled_command_is_checkpointed(project, model_server, agent_for):
    write_files(project, {"a.txt": "old\n"})
    agent = await agent_for()
    model_server.set_replies(call_bash("echo new > a.txt; echo ready; sleep 60"))
    async for event in agent.stream("go"):
        if event.type == "tool_output":
            agent.cancel()
    assert event.reason == "cancelled"
    await agent.undo()
    assert (project / "a.txt").read_text() == "old\n"


async def test_concurrent_agents_are_serialized_and_undo_independently(project, model_server, agent_for):
    first_agent = await agent_for()
    second_agent = await agent_for()
    model_server.set_replies(call_bash("echo 1 > first; echo ready; until test -e ../go; do sleep 0.01; done"))
    first_stream = first_agent.stream("one")
    while (await anext(first_stream)).type != "tool_output":
        pass
    model_server.set_replies(call_tool("write", path="second", content="2\n"))
    async for event in second_agent.stream("two"):
        if event.type == "notice" and "Waiting" in event.text:
            assert not (project / "second").exists()
            (project.parent / "go").touch()
    assert [event async for event in first_stream][-1].reason == "done"
    await first_agent.undo()
    assert read_contents(project) == {"second": b"2\n"}


async def test_commands_in_home_directory_are_untracked_with_warning(project, monkeypatch, model_server, agent_for):
    monkeypatch.setenv("HOME", str(project))
    write_files(project, {"a.txt": "old\n"})
    agent = await agent_for()
    model_server.set_replies(call_edit("a.txt", "old", "new"), call_bash("touch made"))
    notices = [event.text async for event in agent.stream("go") if event.type == "notice"]
    assert any("not what commands change" in text and "home directory" in text for text in notices)
    assert "home directory" in str(await agent.undo())
    assert read_contents(project) == {"a.txt": b"old\n", "made": b""}

    model_server.set_replies(call_bash("touch other"))
    assert (await (await agent_for(posture="auto")).run("go")).reason == "needs_input"


async def test_workspace_over_size_limit_is_not_stored(project, private_state, model_server, agent_for):
    for index in range(120):
        with open(project / f"{index}.bin", "wb") as file:
            file.truncate(19_000_000)
    agent = await agent_for()
    await run_scripted_turn(agent, model_server, call_bash("touch made"))
    assert "more than 2 GB" in str(await agent.undo())
    assert sum(path.stat().st_size for path in private_state.rglob("store.db*")) < 2_000_000


async def test_reads_edits_and_read_only_commands_build_no_baseline(project, model_server, agent_for):
    write_files(project, {"a.txt": "old\n", "other.txt": "other\n"})
    agent = await agent_for()
    await run_scripted_turn(
        agent,
        model_server,
        call_tool("read", path="a.txt"),
        call_edit("a.txt", "old", "new"),
        call_bash("cat a.txt | wc -l"),
    )
    assert agent.workspace.database.query_value("SELECT count(*) FROM baseline") == 0


async def test_size_limit_expires_old_checkpoints_but_not_latest(project, private_state, model_server, agent_for):
    agent = await agent_for(checkpoints={"megabytes": 3})
    for _ in range(12):
        previous = read_contents(project)
        await run_scripted_turn(agent, model_server, call_bash("head -c 1000000 /dev/urandom > data.bin"))
    states = [checkpoint.state for checkpoint in await agent.checkpoints()]
    assert (states[0], states[-1]) == ("expired", "applied")
    with pytest.raises(Exception, match="has expired"):
        await agent.restore(1)
    await agent.undo()
    assert read_contents(project) == previous
    await agent.aclose()
    assert sum(path.stat().st_size for path in private_state.rglob("store.db*")) < 7_000_000


async def test_age_limit_expires_checkpoints_in_active_and_inactive_workspaces(
    project, tmp_path, model_server, agent_for
):
    retention = {"days": 1}
    inactive_root = write_files(tmp_path / "inactive", {"a": "old"})
    inactive_agent = await agent_for(inactive_root, checkpoints=retention)
    await run_scripted_turn(inactive_agent, model_server, call_bash("echo new > a"))
    await inactive_agent.aclose()
    agent = await agent_for(checkpoints=retention)
    await run_scripted_turn(agent, model_server, call_tool("write", path="a", content="a"))
    backdate_store(inactive_root, days=2)
    backdate_store(project, days=2)
    await run_scripted_turn(agent, model_server, prompt="the conversation stays")
    assert [checkpoint.state for checkpoint in await agent.checkpoints()] == ["expired", "applied"]
    reopened_agent = await agent_for(inactive_root, resume=True)
    assert reopened_agent.workspace.database.query_value("SELECT count(*) FROM blobs") == 0


async def test_pruning_by_another_process_does_not_leave_a_stale_baseline(project, cli, model_server, agent_for):
    write_files(project, {"a.txt": "first\n"})
    os.utime(project / "a.txt", (time.time() - 60,) * 2)
    agent = await agent_for()
    await run_scripted_turn(agent, model_server, call_bash("touch made"))
    model_server.set_replies(call_bash("echo second > a.txt"))
    other_session_id = cli("run", "--yolo", "other").stderr.rpartition("Session ")[2][:12]
    write_files(project, {"a.txt": "first\n"})
    assert cli("sessions", "delete", other_session_id).returncode == 0
    await run_scripted_turn(agent, model_server, call_bash("echo third > a.txt"))
    await agent.undo()
    assert (project / "a.txt").read_text() == "first\n"


async def test_state_directory_inside_workspace_is_not_checkpointed(project, monkeypatch, model_server, agent_for):
    for kind in ("DATA", "CACHE"):
        monkeypatch.setenv(f"XDG_{kind}_HOME", str(project / kind))
    agent = await agent_for()
    await run_scripted_turn(agent, model_server, call_bash("touch made; seq 100000"))
    assert (await agent.undo()).changed == ["made"]
