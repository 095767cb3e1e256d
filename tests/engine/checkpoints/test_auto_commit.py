"""Tests of `--commit`, whose commit must contain the turn's changes and none of the user's."""

import os

import pytest

from tests.support.model_server import ScriptedReply, call_tool
from tests.support.trees import create_repository, read_contents, run_git, write_files
from tests.support.turns import call_bash, call_edit

INITIAL_FILES = {"app.py": "x = 1\n\n\n\ny = 1\n", "staged.txt": "a\n", "unstaged.txt": "a\n", ".gitignore": "build/\n"}
SET_X_CALL = call_edit("app.py", "x = 1", "x = 2")


@pytest.fixture(autouse=True)
def clear_git_identity(monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")


@pytest.fixture
def run_with_commit(cli, model_server):
    def run_replies(*replies, prompt="Set x to 2"):
        model_server.set_replies(*replies)
        return cli("run", "--commit", "--posture", "full", prompt)

    return run_replies


def list_committed_changes(root):
    return run_git(
        root, "-c", "core.quotePath=false", "show", "--name-status", "--no-renames", "--format="
    ).splitlines()


def test_commit_preserves_user_changes_on_detached_head_without_identity(project, run_with_commit):
    create_repository(project, INITIAL_FILES | {"old.txt": "old\n"})
    run_git(project, "checkout", "-q", "--detach")
    write_files(project, {"staged.txt": "b\n", "unstaged.txt": "b\n", "new.txt": "mine\n"})
    run_git(project, "add", "staged.txt")
    initial_status = run_git(project, "status", "--porcelain")
    process = run_with_commit(
        SET_X_CALL,
        call_tool("write", path=":a [é]*.txt", content="odd\n"),
        call_tool("write", path="build/out", content="ignored\n"),
        call_bash("rm old.txt && mkdir old.txt && ln -s ../app.py old.txt/link && echo : >go.sh && chmod +x go.sh"),
    )
    assert process.returncode == 0, process.stderr
    assert list_committed_changes(project) == [
        "A\t:a [é]*.txt",
        "M\tapp.py",
        "A\tgo.sh",
        "D\told.txt",
        "A\told.txt/link",
    ]
    assert run_git(project, "status", "--porcelain") == initial_status
    assert run_git(project, "log", "-1", "--format=%an: %s") == "agent-ls: Set x to 2\n"
    assert run_git(project, "ls-tree", "-r", "--format=%(objectmode)", "HEAD", "go.sh", "old.txt").split() == [
        "100755",
        "120000",
    ]
    assert run_git(project, "log", "--format=%s", "main") == "start\n"
    assert "build/out" in process.stderr


@pytest.mark.parametrize("user_change", ["unstaged", "staged", "staged only", "untracked", "edited during turn"])
def test_uncommitted_user_change_in_changed_file_prevents_commit(user_change, project, run_with_commit):
    create_repository(project, INITIAL_FILES)
    replies = [call_tool("write", path="clean.txt", content="new\n"), SET_X_CALL]

    def edit_as_user():
        write_files(project, {"app.py": (project / "app.py").read_text().replace("y = 1", "y = 'mine'")})

    if user_change == "untracked":
        run_git(project, "rm", "-q", "--cached", "app.py")
        run_git(project, "commit", "-qm", "untrack")
    elif user_change == "edited during turn":
        replies.append(ScriptedReply(calls=call_edit("app.py", "x = 2", "x = 2  # two").calls, before=edit_as_user))
    else:
        edit_as_user()
    if user_change.startswith("staged"):
        run_git(project, "add", "app.py")
    if user_change == "staged only":
        write_files(project, INITIAL_FILES)
    initial_state = run_git(project, "rev-parse", "HEAD"), run_git(project, "ls-files", "--stage")
    process = run_with_commit(*replies)
    assert process.returncode == 1, process.stderr
    assert "app.py already had uncommitted changes" in process.stderr
    assert (run_git(project, "rev-parse", "HEAD"), run_git(project, "ls-files", "--stage")) == initial_state
    assert b"x = 2" in read_contents(project)["app.py"]


def test_user_edit_after_last_agent_edit_stays_uncommitted(project, run_with_commit):
    create_repository(project, INITIAL_FILES)
    process = run_with_commit(
        SET_X_CALL, ScriptedReply("Done.", before=lambda: write_files(project, {"app.py": "x = 2\nmine\n"}))
    )
    assert process.returncode == 0, process.stderr
    assert run_git(project, "show", "HEAD:app.py") == "x = 2\n\n\n\ny = 1\n"
    assert run_git(project, "status", "--porcelain") == " M app.py\n"


def test_commit_uses_git_line_endings_and_user_identity_and_runs_no_hook(project, run_with_commit):
    create_repository(project, {".gitattributes": "*.py text eol=crlf\n", "app.py": "x = 1\r\n"})
    run_git(project, "config", "user.name", "configured")
    run_git(project, "config", "user.email", "configured@example.invalid")
    for hook in ("pre-commit", "post-commit", "reference-transaction", "post-index-change"):
        write_files(project, {f".git/hooks/{hook}": f"#!/bin/sh\ntouch '{project}/hooked'\n"})
        (project / ".git/hooks" / hook).chmod(0o755)
    assert run_with_commit(SET_X_CALL, prompt="word " * 30 + "\n\nMore.").returncode == 0
    assert read_contents(project) == {".gitattributes": b"*.py text eol=crlf\n", "app.py": b"x = 2\r\n"}
    assert run_git(project, "ls-files", "--eol", "app.py").split()[:2] == ["i/lf", "w/crlf"]
    author_name, subject, *_, last_line = run_git(project, "log", "-1", "--format=%an%n%s%n%b").strip().splitlines()
    assert author_name == "configured"
    assert len(subject) <= 72
    assert last_line == "More."


def test_initial_commit_excludes_nested_repository(project, run_with_commit):
    run_git(project, "init", "-q")
    create_repository(project / "vendor", {"app.py": "x = 1\n"})
    process = run_with_commit(call_tool("write", path="a", content="a\n"), call_edit("vendor/app.py", "1", "2"))
    assert process.returncode == 0
    assert list_committed_changes(project) == ["A\ta"]
    assert "vendor/app.py" in process.stderr


def test_commit_is_created_in_linked_worktree(tmp_path, project, run_with_commit):
    project.rmdir()
    run_git(create_repository(tmp_path / "main", INITIAL_FILES), "worktree", "add", "-q", "-b", "side", project)
    assert run_with_commit(SET_X_CALL).returncode == 0
    assert (list_committed_changes(project), run_git(project, "status", "--porcelain")) == (["M\tapp.py"], "")


@pytest.mark.parametrize(
    ("marker_file", "expected_message"), [("index.lock", "index.lock"), ("MERGE_HEAD", "merge is in progress")]
)
def test_locked_or_merging_repository_is_unchanged(marker_file, expected_message, project, run_with_commit):
    head = run_git(create_repository(project, INITIAL_FILES), "rev-parse", "HEAD")
    write_files(project, {f".git/{marker_file}": head})
    process = run_with_commit(SET_X_CALL)
    assert process.returncode == 1, process.stderr
    assert expected_message in process.stderr
    assert (run_git(project, "rev-parse", "HEAD"), run_git(project, "status", "--porcelain")) == (head, " M app.py\n")


def test_commit_excludes_files_created_by_check_but_includes_reformatted_ones(project, cli, model_server):
    create_repository(project, INITIAL_FILES)
    model_server.set_replies(call_tool("write", path="new.py", content="a\n"))
    process = cli("run", "--commit", "--yolo", "--check", "touch coverage.xml; sed -i s/a/b/ new.py staged.txt", "go")
    assert (process.returncode, list_committed_changes(project)) == (0, ["A\tnew.py", "M\tstaged.txt"]), process.stderr
    assert run_git(project, "status", "--porcelain") == "?? coverage.xml\n"


def test_no_commit_is_created_without_net_change(project, run_with_commit):
    create_repository(project, INITIAL_FILES)
    assert run_with_commit(SET_X_CALL, call_edit("app.py", "x = 2", "x = 1")).returncode == 0
    assert run_git(project, "log", "--format=%s") == "start\n"


def test_run_does_not_start_without_repository(run_with_commit, model_server):
    process = run_with_commit(SET_X_CALL)
    assert process.returncode == 2
    assert model_server.bodies == []
    assert "git init" in process.stderr


async def test_auto_commit_creates_one_commit_per_turn(project, agent_for, model_server):
    create_repository(project, INITIAL_FILES)
    agent = await agent_for(auto_commit=True)
    for value in (2, 3):
        model_server.set_replies(call_edit("app.py", f"x = {value - 1}", f"x = {value}"))
        assert (await agent.run(f"Set x to {value}")).reason == "done"
    assert run_git(project, "log", "--format=%s").splitlines() == ["Set x to 3", "Set x to 2", "start"]
