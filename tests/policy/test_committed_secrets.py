"""A secret file that is committed is also in git's objects, where the sandbox cannot hide it."""

import pytest

from agent_ls.shell.sandbox import get_sandbox_error
from tests.support.trees import create_repository, run_git, snapshot_tree, write_files
from tests.support.turns import call_bash, run_scripted_turn

pytestmark = [pytest.mark.sandbox, pytest.mark.skipif(bool(get_sandbox_error()), reason="no sandbox is available")]
OBJECT_DUMP_COMMANDS = [
    "git show {blob}",
    "git cat-file -p {blob}",
    "git cat-file --batch-all-objects --batch",
    "git log --format=%H | xargs git show",
    "git format-patch -1 --root --stdout",
    "git archive HEAD | tar -xO",
    "git fast-export HEAD",
]


@pytest.mark.parametrize("command", OBJECT_DUMP_COMMANDS)
@pytest.mark.parametrize(("name", "expected_status"), [(".env", "denied"), ("notes", "ok")])
async def test_dumping_git_objects_needs_approval_only_if_secret_is_committed(
    command, name, expected_status, project, model_server, agent_for
):
    blob = run_git(create_repository(project, {name: "A=1\n"}), "rev-parse", f"HEAD:{name}").strip()
    model_server.set_replies(call_bash(command.format(blob=blob)))
    events = [event async for event in (await agent_for(posture="auto")).stream("go")]
    assert [event.status for event in events if event.type == "tool_finished"] == [expected_status]


async def test_git_works_in_sandbox_when_tracked_file_is_hidden(project, model_server, agent_for):
    create_repository(project, {"tests/server.key": "hunter2\n", "a.txt": "old\n"})
    write_files(project, {"inspect.sh": "git diff && git status --short --untracked-files=no"})
    git_snapshot = snapshot_tree(project / ".git")
    (result,) = await run_scripted_turn(
        await agent_for(posture="auto"), model_server, call_bash("echo new > a.txt; sh inspect.sh")
    )
    assert (result.status, "server.key" in result.output) == ("ok", False), result.output
    assert result.output.endswith("+new\n M a.txt")
    assert snapshot_tree(project / ".git") == git_snapshot
