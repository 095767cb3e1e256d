"""Tests the artifacts of `agent-ls run`: report, summary, patch and trace."""

import json
import os
import shutil
import signal
import stat
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_ls.workflows.reports.patch import format_git_patch
from agent_ls.workspace.disk import FileContent
from tests.support.model_server import ScriptedReply, reply_text
from tests.support.runs import call_write, load_report, start_stalled_run
from tests.support.trees import create_repository, read_contents, run_git, snapshot_tree, write_files
from tests.support.turns import call_bash, call_edit

API_KEY = "sk-proj-0123456789abcdefghij"


@pytest.fixture
def artifact_directory(tmp_path):
    return tmp_path.resolve() / "out"


def list_runs(cli):
    """Return the runs that `agent-ls status` lists, newest first."""
    return json.loads(cli("status", "--json").stdout)["runs"]


def test_plain_run_stores_artifacts_and_status_lists_them(project, private_state, cli, model_server):
    model_server.set_replies(call_write("a.txt", "x\n"), reply_text("Wrote it."))
    cli("run", "Write a file")
    (run,) = list_runs(cli)
    directory = Path(run["artifacts"]["report.json"]).parent
    report = load_report(directory)
    assert directory.is_relative_to(private_state.resolve())
    assert (read_contents(project), sorted(os.listdir(directory))) == ({"a.txt": b"x\n"}, sorted(report["artifacts"]))
    expected = {"version": 1, "task": "Write a file", "reason": "done", "text": "Wrote it.", "model": "custom/m"}
    assert report.items() >= (expected | {"changed_files": ["a.txt"]}).items()
    assert (report["usage"]["output_tokens"], report["usage"]["cost"]) == (20, None)
    assert f"{directory}: report.json, summary.md, changes.patch\n" in cli("status").stdout

    cli("sessions", "delete", report["session"])
    assert (list_runs(cli), directory.exists()) == ([], False)


def test_patch_applies_to_the_original_tree(project, tmp_path, artifact_directory, cli, model_server):
    files = {"crlf": b"a\r\nb\r\n", "latin": b"caf\xe9\n1\n", "gone": "x\n", "tool": "", "image": b"\0\1", "same": "s"}
    create_repository(project, files | {"to-link": "t\n", "to-directory": "f\n"})
    original_tree = shutil.copytree(project, tmp_path / "copy")
    script = r"""
        printf 'caf\351\n2' > latin; rm gone; chmod +x tool; printf '\0\2' > image; printf '\0new' > new.bin
        ln -sf crlf to-link; rm to-directory; mkdir to-directory; echo in > to-directory/f; touch empty
        echo odd > 'a "b" é.txt'; echo run > run.sh; chmod +x run.sh; printf t > same
    """
    model_server.set_replies(call_edit("crlf", "b", "c"), call_bash(script), call_edit("same", "t", "s"))
    cli("run", "--yolo", "--artifact-dir", artifact_directory, "go")
    run_git(original_tree, "apply", artifact_directory / "changes.patch")
    assert snapshot_tree(original_tree) == snapshot_tree(project) != {}
    assert "same" not in load_report(artifact_directory)["changed_files"]
    assert len(load_report(artifact_directory)["changed_files"]) == 12


_LINES = st.lists(st.sampled_from([b"a\n", b"b\r\n", b"\0", b"\xff", b"c", b"-- x\n", b"k=KEY\n", b"y" * 70_000]))
_FILE_CONTENTS = st.none() | st.builds(FileContent, _LINES.map(b"".join), st.sampled_from([0o100644, 0o100755]))


@settings(max_examples=60)
@given(before=_FILE_CONTENTS, after=_FILE_CONTENTS)
def test_any_patch_applies_and_adds_no_secret(before, after, tmp_path_factory):
    if before == after:
        return
    directory = tmp_path_factory.mktemp("patch")
    if before:
        (write_files(directory, {"f": before.data}) / "f").chmod(stat.S_IMODE(before.mode))
    patch = format_git_patch([("f", before, after)], lambda text: text.replace("KEY", "***"))
    run_git(write_files(directory, {"p": patch}), "apply", "p")
    patched_data = read_contents(directory).get("f")
    assert b"=KEY" not in patch
    assert (patched_data and patched_data.replace(b"KEY", b"***")) == (after and after.data.replace(b"KEY", b"***"))
    assert (patched_data or b"").count(b"KEY") <= (before.data if before else b"").count(b"KEY")


def test_artifacts_are_redacted_and_patch_applies(
    project, tmp_path, artifact_directory, cli, model_server, monkeypatch
):
    monkeypatch.setenv("OPENAI_API_KEY", API_KEY)
    write_files(project, {"settings.py": f"key = '{API_KEY}'\nretries = 1\n"})
    original_tree = shutil.copytree(project, tmp_path / "copy")
    chunks = [{"choices": [{"index": 0, "delta": {"content": half}}]} for half in (API_KEY[:12], API_KEY[12:])]
    chunks.append({"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]})
    split_reply = ScriptedReply(
        body=("".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks) + "data: [DONE]\n\n").encode()
    )
    model_server.set_replies(
        call_edit("settings.py", "retries = 1", "retries = 2"), call_write("new", f"{API_KEY}\n"), split_reply
    )
    assert cli("run", "--trace", "--artifact-dir", artifact_directory, f"Use {API_KEY}").returncode == 0
    files = read_contents(artifact_directory)
    assert len(files) == 4
    assert not any(half.encode() in data for data in files.values() for half in (API_KEY[:12], API_KEY[12:]))
    run_git(original_tree, "apply", artifact_directory / "changes.patch")
    assert read_contents(original_tree)["settings.py"] == read_contents(project)["settings.py"]


def test_sigterm_writes_report_of_partial_changes(project, artifact_directory, cli, model_server):
    with start_stalled_run(
        project, model_server, [call_write("a", "x\n")], "--artifact-dir", artifact_directory, "go"
    ) as process:
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 130
    report = load_report(artifact_directory)
    assert (report["reason"], report["exit_code"], report["changed_files"]) == ("cancelled", 130, ["a"])
    assert "+x" in (artifact_directory / "changes.patch").read_text()
    assert "tool_finished" in [
        event["type"] for event in json.loads((artifact_directory / "trace.json").read_text())["events"]
    ]


def test_timeout_writes_report_and_next_run_deletes_its_trace(artifact_directory, cli, model_server):
    write_files(artifact_directory, {"notes.txt": "mine"})
    model_server.set_replies(ScriptedReply("x", hang=True))
    assert cli("run", "--timeout", "0.5", "--artifact-dir", artifact_directory, "first").returncode == 4
    assert (load_report(artifact_directory)["error"]["kind"], (artifact_directory / "trace.json").exists()) == (
        "timeout",
        True,
    )
    model_server.set_replies()  # The first run may have timed out before its request.
    cli("run", "--artifact-dir", artifact_directory, "second")
    assert sorted(os.listdir(artifact_directory)) == ["changes.patch", "notes.txt", "report.json", "summary.md"]
    reports = [json.loads(Path(run["artifacts"]["report.json"]).read_bytes()) for run in list_runs(cli)]
    assert [(report["task"], report["exit_code"]) for report in reports] == [("second", 0), ("first", 4)]


@pytest.mark.parametrize("flags", [["--model", "nobody/x"], ["--max-steps", "0"], ["--workflow", "absent"]])
def test_run_that_cannot_start_writes_report(flags, artifact_directory, private_state, cli):
    result = cli("run", "--artifact-dir", artifact_directory, *flags, "go")
    report = load_report(artifact_directory)
    assert (result.returncode, report["exit_code"], report["session"]) == (2, 2, None)
    assert report["error"]["message"] in result.stderr
    assert stat.S_IMODE((private_state / "data/agent-ls").stat().st_mode) == 0o700


def test_summary_quotes_model_markup_as_code(artifact_directory, cli, model_server):
    model_server.set_replies(call_write("`<b>`", "x"), reply_text("```\n![x](http://example.invalid/x)\n\x1b[2J"))
    cli("run", "--artifact-dir", artifact_directory, "go")
    summary = (artifact_directory / "summary.md").read_text()
    assert "````text\n```\n![x](http://example.invalid/x)\n\ufffd[2J\n````" in summary
    assert "- `` `<b>` ``" in summary


def test_symlink_created_by_command_is_not_followed(project, tmp_path, cli, model_server):
    target_directory = write_files(tmp_path / "elsewhere", {"summary.md": "mine"})
    model_server.set_replies(call_bash(f"ln -s {target_directory}/summary.md out/summary.md"))
    assert cli("run", "--yolo", "--artifact-dir", "out", "go").returncode == 0
    model_server.set_replies(call_bash(f"mv out old; ln -s {target_directory} out"))
    result = cli("run", "--yolo", "--artifact-dir", "out", "go")
    assert (result.returncode, "became a symlink" in result.stderr) == (1, True)
    assert read_contents(target_directory) == {"summary.md": b"mine"}


def test_runs_expire_after_checkpoint_retention_period(private_state, cli):
    cli("run", "old")
    (directory,) = private_state.glob("data/agent-ls/workspaces/*/runs/*")
    directory.rename(directory.with_name("2001" + directory.name[4:]))
    cli("run", "new")
    assert [run["task"] for run in list_runs(cli)] == ["new"]
