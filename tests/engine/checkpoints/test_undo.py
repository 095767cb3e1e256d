"""Tests of undo, redo, restore, diff and hunk review through the SDK."""

import subprocess

import pytest

from agent_ls import AgentError
from tests.support.model_server import call_tool, reply_text
from tests.support.trees import read_contents, snapshot_tree, write_files
from tests.support.turns import call_bash, call_edit, call_patch, run_scripted_turn

ORIGINAL_TEXT = "one\ntwo\nthree\nfour\nfive\n"


@pytest.fixture
def file(project):
    return write_files(project, {"a.txt": ORIGINAL_TEXT}) / "a.txt"


def replace_in_file(file, old_text, new_text):
    """Simulate an edit by the user."""
    file.write_bytes(file.read_bytes().replace(old_text.encode(), new_text.encode()))


async def test_undo_and_redo_preserve_later_user_edits(file, model_server, agent_for):
    await run_scripted_turn(await agent_for(), model_server, call_edit("a.txt", "two", "TWO"))
    replace_in_file(file, "three", "three, typed")
    agent = await agent_for(resume=True)
    assert (await agent.undo()).changed == ["a.txt"]
    assert file.read_text() == "one\ntwo\nthree, typed\nfour\nfive\n"
    replace_in_file(file, "one", "zero\none")
    await agent.redo()
    assert file.read_text() == "zero\none\nTWO\nthree, typed\nfour\nfive\n"


async def test_undo_preserves_user_edit_between_two_agent_edits(file, model_server, agent_for):
    second_edit = call_edit("a.txt", "five", "FIVE")
    second_edit.before = lambda: replace_in_file(file, "three", "typed")
    agent = await agent_for()
    await run_scripted_turn(agent, model_server, call_edit("a.txt", "one", "ONE"), second_edit)
    assert "+typed" not in await agent.diff()
    await agent.undo()
    assert file.read_text() == ORIGINAL_TEXT.replace("three", "typed")


async def test_conflict_changes_nothing_and_forced_undo_can_be_redone(project, file, model_server, agent_for):
    agent = await agent_for()
    await run_scripted_turn(
        agent, model_server, call_tool("write", path="b.txt", content="b\n"), call_edit("a.txt", "two", "TWO")
    )
    replace_in_file(file, "TWO", "mine")
    before = snapshot_tree(project)
    with pytest.raises(AgentError, match=r"a\.txt has been changed since, at line 2.*--force"):
        await agent.undo()
    assert snapshot_tree(project) == before

    await agent.undo(force=True)
    assert read_contents(project) == {"a.txt": ORIGINAL_TEXT.encode()}
    await run_scripted_turn(agent, model_server, reply_text("A new turn must not lose the overwritten text."))
    await agent.redo()
    assert snapshot_tree(project) == before


async def test_redo_restores_text_overwritten_by_forced_redo(project, file, model_server, agent_for):
    agent = await agent_for()
    await run_scripted_turn(
        agent, model_server, call_edit("a.txt", "two", "TWO"), call_tool("write", path="b.txt", content="b\n")
    )
    await agent.undo()
    replace_in_file(file, "two", "mine")
    with pytest.raises(AgentError, match="redo then brings them back"):
        await agent.redo()
    await agent.redo(force=True)
    assert "TWO" in file.read_text()
    await run_scripted_turn(agent, model_server)
    await agent.redo()
    assert read_contents(project) == {"a.txt": ORIGINAL_TEXT.replace("two", "mine").encode(), "b.txt": b"b\n"}


async def test_undo_does_not_delete_created_file_that_user_modified(project, model_server, agent_for):
    agent = await agent_for()
    await run_scripted_turn(agent, model_server, call_tool("write", path="new/a.txt", content="agent\n"))
    write_files(project, {"new/a.txt": "agent\nuser\n"})
    with pytest.raises(AgentError, match=r"new/a\.txt has been changed since"):
        await agent.undo()
    write_files(project, {"new/a.txt": "agent\n", "new/users.txt": "user\n"})
    await agent.undo()
    assert read_contents(project) == {"new/users.txt": b"user\n"}


async def test_undo_does_not_write_through_symlinked_parent(project, tmp_path, model_server, agent_for):
    write_files(project, {"src/a.txt": "old\n"})
    agent = await agent_for()
    await run_scripted_turn(agent, model_server, call_edit("src/a.txt", "old", "new"))
    (project / "src").rename(tmp_path / "elsewhere")
    (project / "src").symlink_to(tmp_path / "elsewhere")
    for force in (False, True):
        with pytest.raises(AgentError):
            await agent.undo(force=force)
    assert read_contents(tmp_path / "elsewhere") == {"a.txt": b"new\n"}


async def test_undo_rewinds_conversation_and_redo_restores_it(file, model_server, agent_for):
    agent = await agent_for()
    await run_scripted_turn(agent, model_server, reply_text("A"), prompt="first")
    await run_scripted_turn(agent, model_server, call_edit("a.txt", "two", "TWO"), prompt="second")
    await agent.undo()
    await agent.redo()
    await run_scripted_turn(agent, model_server, prompt="third")
    assert b"second" in model_server.bodies[-1]
    await agent.undo()
    await agent.undo()
    await run_scripted_turn(agent, model_server, prompt="fourth")
    assert [message["content"] for message in model_server.requests[-1]["messages"][1:]] == ["first", "A", "fourth"]
    with pytest.raises(AgentError, match="nothing to redo"):
        await agent.redo()


@pytest.mark.parametrize(
    ("scope", "restores_files", "restores_conversation"),
    [("both", True, True), ("files", True, False), ("conversation", False, True)],
)
async def test_restore_returns_to_state_before_turn(
    scope, restores_files, restores_conversation, file, model_server, agent_for
):
    agent = await agent_for()
    for word in ("one", "two", "three"):
        await run_scripted_turn(agent, model_server, call_edit("a.txt", word, word.upper()), prompt=f"shout {word}")
    await agent.restore(2, scope)
    assert file.read_text() == ("ONE\ntwo\nthree\nfour\nfive\n" if restores_files else "ONE\nTWO\nTHREE\nfour\nfive\n")
    await run_scripted_turn(agent, model_server)
    request_body = model_server.bodies[-1]
    assert b"shout one" in request_body
    assert (b"shout two" not in request_body) == restores_conversation
    assert (b"user reverted your changes to a.txt" in request_body) == (scope == "files")


async def test_diff_is_scoped_to_turn_and_applies_with_git(project, tmp_path, model_server, agent_for):
    initial_files = {"a.txt": "one\r\ntwo", "gone.txt": "bye\n"}
    write_files(project, initial_files)
    agent = await agent_for()
    await run_scripted_turn(agent, model_server, call_edit("a.txt", "one", "ONE"))
    await run_scripted_turn(
        agent,
        model_server,
        call_edit("a.txt", "two", "TWO"),
        call_patch("*** Delete File: gone.txt", "*** Add File: d/n", "+n"),
    )
    assert "TWO" not in await agent.diff(1)
    copy_directory = write_files(tmp_path / "copy_directory", initial_files)
    subprocess.run(["git", "apply"], input=(await agent.diff()).encode(), cwd=copy_directory, check=True)
    assert read_contents(copy_directory) == read_contents(project)


async def test_hunks_are_kept_and_reverted_individually(project, file, model_server, agent_for):
    agent = await agent_for()
    steps = call_edit("a.txt", "one", "ONE"), call_edit("a.txt", "three\n", ""), call_edit("a.txt", "five", "FIVE\nsix")
    await run_scripted_turn(agent, model_server, *steps, call_tool("write", path="b.txt", content="b\n"))
    replace_in_file(file, "two", "two\ntyped")
    first_hunk, deletion_hunk, last_hunk, creation_hunk = await agent.hunks()
    assert (last_hunk.start, last_hunk.end, last_hunk.old, last_hunk.new) == (4, 6, "five\n", "FIVE\nsix\n")

    await agent.keep([first_hunk.id])
    await agent.revert([last_hunk.id, creation_hunk.id])
    assert read_contents(project) == {"a.txt": b"ONE\ntwo\ntyped\nfour\nfive\n"}
    assert last_hunk.id not in [hunk.id for hunk in await agent.hunks()]
    assert deletion_hunk.old == "three\n"
    await run_scripted_turn(agent, model_server)
    assert b"user reverted some of your changes" in model_server.bodies[-1]


async def test_undo_succeeds_after_partial_revert(file, model_server, agent_for):
    agent = await agent_for()
    await run_scripted_turn(agent, model_server, call_edit("a.txt", "one", "ONE"), call_edit("a.txt", "four\n", ""))
    await agent.revert([(await agent.hunks())[1].id])
    assert file.read_text() == ORIGINAL_TEXT.replace("one", "ONE")
    await agent.undo()
    assert file.read_text() == ORIGINAL_TEXT


async def test_reverted_hunk_does_not_conflict_with_adjacent_turns(file, model_server, agent_for):
    agent = await agent_for()
    await run_scripted_turn(agent, model_server, call_edit("a.txt", "one\n", ""))
    await run_scripted_turn(agent, model_server, call_edit("a.txt", "two", "TWO"))
    await agent.revert([hunk.id for hunk in await agent.hunks() if hunk.turn == 2])
    await run_scripted_turn(
        agent, model_server, call_edit("a.txt", "four", "FOUR"), call_edit("a.txt", "two\n", "two\nmore\n")
    )
    await agent.revert([hunk.id for hunk in await agent.hunks() if hunk.new == "more\n"])
    await run_scripted_turn(agent, model_server, call_edit("a.txt", "three\n", ""))
    await agent.restore(1)
    assert file.read_text() == ORIGINAL_TEXT


@pytest.mark.parametrize(
    "commands",
    [
        ["sed -i s/two/second/ a.txt", "sed -i s/second/2nd/ a.txt"],
        [r"sed -i 's/two/X\nY/' a.txt", "sed -i '2d;s/Y/Z/' a.txt", r"sed -i 's/Z/X\nY/' a.txt"],
        ["sed -i s/two/2/ a.txt", "chmod +x a.txt"],
        ["sed -i s/two/2/ a.txt; chmod +x a.txt"],
        ["rm a.txt; mkdir -p a.txt/deep; touch a.txt/deep/new"],
    ],
)
async def test_revert_all_handles_dependent_changes(commands, project, file, model_server, agent_for):
    before = snapshot_tree(project)
    agent = await agent_for()
    for command in commands:
        await run_scripted_turn(agent, model_server, call_bash(command))
    await agent.revert()
    assert snapshot_tree(project) == before
    assert await agent.hunks() == []


async def test_hunk_rewritten_by_user_cannot_be_reverted(file, model_server, agent_for):
    agent = await agent_for()
    await run_scripted_turn(agent, model_server, call_edit("a.txt", "two", "TWO"))
    (hunk,) = await agent.hunks()
    replace_in_file(file, "TWO", "mine")
    with pytest.raises(AgentError, match="no longer open"):
        await agent.revert([hunk.id])
    assert "mine" in file.read_text()


async def test_edits_of_large_file_are_stored_as_restorable_deltas(project, model_server, agent_for):
    write_files(project, {"big.txt": "".join(f"line {index}.\n" for index in range(20_000))})
    agent = await agent_for()
    versions = []
    for index in range(0, 20_000, 500):
        versions.append(read_contents(project))
        await run_scripted_turn(
            agent, model_server, call_edit("big.txt", f"line {index}.\n", "" if index % 1000 else "changed\n")
        )
    await agent.workspace.prune_checkpoints(agent.config.settings.checkpoints, force=True)
    stored_bytes = agent.workspace.database.query_value("SELECT total(length(data)) FROM blobs")
    assert stored_bytes < 3 * len(versions[0]["big.txt"])
    for version in reversed(versions):
        await agent.undo()
        assert read_contents(project) == version
