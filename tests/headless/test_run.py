"""`agent-ls run`, and the subcommands that inspect or undo its sessions."""

import json
import os
import shutil
import signal
import socket
import sqlite3
import subprocess

import pytest

from tests.conftest import AGENT_LS
from tests.support.model_server import ScriptedReply, call_tool, reply_error, reply_text
from tests.support.trees import create_repository, read_contents, write_files
from tests.support.turns import call_bash, call_edit


def parse_events(process):
    return [json.loads(line) for line in process.stdout.splitlines()]


def test_answer_goes_to_stdout_and_undo_restores_bytes(project, cli, model_server):
    write_files(project, {"app.py": b"x = 1\r\n"})
    model_server.set_replies(reply_text("I will edit.") + call_edit("app.py", "1", "2"), reply_text("Set x to 2."))
    process = cli("run", "Set x to 2")
    assert (process.returncode, process.stdout) == (0, "Set x to 2.\n")
    assert "> edit app.py" in process.stderr
    assert "+x = 2" in cli("diff").stdout
    assert json.loads(cli("checkpoints", "--json").stdout)[0]["files"] == ["app.py"]
    assert json.loads(cli("status", "--json").stdout)["changed"] == ["app.py"]

    assert cli("undo").stdout == "Undid turn 1: app.py.\n"
    assert read_contents(project) == {"app.py": b"x = 1\r\n"}
    assert (cli("undo").returncode, cli("redo").returncode) == (1, 0)
    write_files(project, {"app.py": "x = 3\n"})
    conflict = cli("undo")
    assert (conflict.returncode, "line 1" in conflict.stderr) == (1, True)
    assert cli("undo", "--force").returncode == 0
    assert read_contents(project) == {"app.py": b"x = 1\r\n"}


def test_json_prints_one_object_per_event(project, cli, model_server):
    model_server.set_replies(call_tool("write", path="a", content="x"), reply_text("Done."))
    events = parse_events(cli("run", "--json", "go"))
    (session,) = {event.pop("session") for event in events}
    assert session == json.loads(cli("sessions", "--json").stdout)[0]["id"]
    by_type = {event["type"]: event for event in events}
    assert events[0] == {"type": "turn_started", "turn": 1, "prompt": "go"}
    assert by_type["tool_started"]["arguments"] == {"path": "a", "content": "x"}
    assert by_type["files_changed"]["paths"] == ["a"]
    assert by_type["usage"].keys() == {"type", "input_tokens", "cached_tokens", "output_tokens", "cost"}
    assert events[-1].pop("verification")["status"] == "unverified"
    assert events[-1] == {"type": "turn_ended", "reason": "done", "text": "Done.", "error": None}


@pytest.mark.parametrize(
    ("replies", "flags", "exit_code", "reason"),
    [
        ([reply_error(401, "bad key")], [], 1, "failed"),
        ([call_bash("touch a")], ["--posture", "ask"], 3, "needs_input"),
        ([call_bash("touch a"), reply_error(400, "no")], ["--posture", "ask"], 3, "needs_input"),
        ([call_bash("touch a")], ["--posture", "ask", "--allow", "bash(touch *)"], 0, "done"),
        ([call_bash("touch a")], ["--posture", "plan"], 0, "done"),
        ([call_bash("touch a")], ["--posture", "ask", "--max-steps", "1"], 4, "limit"),
        ([ScriptedReply("x", hang=True)], ["--timeout", "0.5"], 4, "limit"),
        ([ScriptedReply("cut", finish="length")], [], 4, "limit"),
        ([], ["--model", "nobody/x"], 2, "failed"),
    ],
)
def test_exit_codes(replies, flags, exit_code, reason, cli, model_server):
    model_server.set_replies(*replies)
    process = cli("run", "--json", *flags, "go")
    assert (process.returncode, parse_events(process)[-1]["reason"]) == (exit_code, reason)


def test_answer_is_complete_if_run_is_suspended_while_printing(project, cli, model_server, monkeypatch):
    monkeypatch.setenv("PYTHONUNBUFFERED", "1")
    answer = "More than a pipe holds.\n" * 10_000
    model_server.set_replies(reply_text(answer))
    with subprocess.Popen([AGENT_LS, "run", "go"], cwd=project, stdout=subprocess.PIPE, bufsize=0) as process:
        first_byte = process.stdout.read(1)
        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)
        process.send_signal(signal.SIGCONT)
        assert len(first_byte + process.stdout.read()) == len(answer)
    assert process.returncode == 0


def test_denial_names_flag_that_allows_call(cli, model_server):
    model_server.set_replies(call_bash("make test"))
    assert "--allow 'bash(make test" in cli("run", "--posture", "ask", "go").stderr
    assert "--allow 'bash(make test" in model_server.last_tool_result


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_interrupt_exits_130_with_final_event(signal_number, project, cli, model_server):
    model_server.set_replies(call_bash("echo ready; sleep 60"))
    with subprocess.Popen([AGENT_LS, "run", "--yolo", "--json", "go"], cwd=project, stdout=subprocess.PIPE) as process:
        for line in process.stdout:
            if json.loads(line)["type"] == "tool_output":
                process.send_signal(signal_number)
    assert (process.returncode, json.loads(line)["reason"]) == (130, "cancelled")


def test_idle_stdin_does_not_block_and_dash_reads_prompt(project, cli, model_server):
    with subprocess.Popen([AGENT_LS, "run", "hi"], cwd=project, stdin=subprocess.PIPE) as process:
        assert process.wait(60) == 0
    cli("run", "-", input="\ufefffrom stdin")
    assert model_server.requests[-1]["messages"][-1]["content"] == "from stdin"


def test_progress_contains_no_escape_sequences(cli, model_server):
    model_server.set_replies(reply_text("\x1b]52;c;eA==\x07") + call_tool("read", path="\x1b[2J"))
    assert "\x1b" not in cli("run", "go").stderr


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["run", "--frobnicate", "go"], "--frobnicate"),
        (["run"], "prompt"),
        (["run", " "], "empty"),
        (["run", "--max-steps", "0", "go"], "max_steps"),
        (["run", "--model", "openai/gpt-6-luna", "--base-url", "", "go"], "OPENAI_API_KEY"),
        (["run", "--tools", "read,fly", "go"], "no tool named fly"),
        (["run", "--allow", "bash(", "go"], "bash("),
        (["run", "--file", "absent.txt", "go"], "absent.txt"),
        (["run", "--config", "absent.toml", "go"], "absent.toml"),
        (["run", "-C", "absent", "go"], "not a directory"),
        (["run", "--continue", "go"], "no session"),
        (["run", "--resume", "abc", "go"], "no session abc"),
        (["run", "--resume", "", "go"], "needs a session"),
        (["run", "/posture plan"], "--posture"),
        (["run", "/yolo"], "/yolo would not last"),
        (["run", "/new"], "/new would not last"),
        (["run", "/clear"], "/clear would not last"),
        (["restore", "7"], "no turn 7"),
        (["frobnicate"], "no command"),
    ],
)
def test_invalid_usage_prints_one_line_and_exits_2(arguments, expected_message, cli, model_server):
    process = cli(*arguments)
    assert (process.returncode, process.stdout, model_server.bodies) == (2, "", [])
    assert expected_message in process.stderr.splitlines()[-1]
    assert "Traceback" not in process.stderr


def test_unreachable_server_is_named_and_prompt_is_stored(cli, model_server):
    with socket.socket() as unlistened_socket:
        unlistened_socket.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unlistened_socket.getsockname()[1]}"
        process = cli("run", "--base-url", f"http://{address}/v1", "a long request")
    assert (process.returncode, address in process.stderr, "Traceback" in process.stderr) == (1, True, False)
    cli("run", "--continue", "try again")
    assert b"a long request" in model_server.bodies[-1]


def test_sessions_are_titled_continued_renamed_and_deleted(project, cli, model_server):
    create_repository(project, {"src/a": ""})
    cli("run", "--model", "custom/own", "The first\n request")
    cli("run", "The second")
    second, first = json.loads(cli("sessions", "--json", cwd=project / "src").stdout)
    assert first["title"] == "The first request"

    cli("run", "--resume", first["id"][:6], "more", cwd=project / "src")
    cli("run", "--continue", "and more")
    assert [(request["model"], len(request["messages"])) for request in model_server.requests[2:]] == [
        ("own", 4),
        ("own", 6),
    ]

    cli("sessions", "rename", first["id"], "Kept")
    cli("sessions", "delete", second["id"])
    assert [session["title"] for session in json.loads(cli("sessions", "--json").stdout)] == ["Kept"]


def test_resume_in_another_directory_warns_and_leaves_original_unchanged(project, tmp_path, cli, model_server):
    model_server.set_replies(call_tool("write", path="a", content="x"))
    session = parse_events(cli("run", "--json", "remember me"))[0]["session"]
    other = write_files(tmp_path / "other", {"a": "x"})
    process = cli("run", "--resume", session, "go on", cwd=other)
    assert f"another directory, {project}" in process.stderr
    assert b"remember me" in model_server.bodies[-1]
    assert str(other) in model_server.requests[-1]["messages"][0]["content"]
    assert [cli("undo", cwd=other).returncode for _ in range(2)] == [0, 1]
    assert read_contents(other) == read_contents(project) == {"a": b"x"}


def test_newer_or_corrupt_store_is_rejected_unmodified(cli, private_state):
    cli("run", "hi")
    (store,) = private_state.rglob("store.db")
    connection = sqlite3.connect(store)
    connection.execute("PRAGMA user_version = 99")
    connection.close()
    assert "Upgrade agent-ls" in cli("run", "hi").stderr
    store.write_bytes(b"not a database" * 100)
    process = cli("run", "hi")
    assert (process.returncode, str(store) in process.stderr, "Traceback" in process.stderr) == (1, True, False)
    assert store.read_bytes() == b"not a database" * 100


def test_first_runs_can_start_concurrently(project, cli):
    processes = [subprocess.Popen([AGENT_LS, "run", "--posture", "plan", f"run {n}"], cwd=project) for n in range(4)]
    assert [process.wait() for process in processes] == [0] * 4
    assert len(json.loads(cli("sessions", "--json").stdout)) == 4


def test_doctor_reports_missing_base_url(cli, monkeypatch):
    assert cli("doctor").returncode == 0
    monkeypatch.delenv("AGENT_LS_BASE_URL")
    process = cli("doctor")
    assert (process.returncode, "base" in process.stdout) == (1, True)


def test_undo_names_session_that_made_last_change(project, cli, model_server):
    model_server.set_replies(
        call_tool("write", path="a", content="x"), reply_text("Done."), reply_error(401, "bad key")
    )
    session = parse_events(cli("run", "--json", "write"))[0]["session"]
    cli("run", "fails")
    for _ in range(2):
        assert f"agent-ls undo --session {session}" in cli("undo").stderr
    assert (cli("undo", "--session", session).stderr, read_contents(project)) == ("", {})


def test_missing_sandbox_warns_first_and_requires_approval(project, tmp_path, cli, model_server, monkeypatch):
    for name in ("git", "bash", "touch"):
        (write_files(tmp_path, {"bin/.keep": ""}) / "bin" / name).symlink_to(shutil.which(name))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    model_server.set_replies(call_bash("touch made"))
    process = cli("run", "--json", "go")
    first_event = parse_events(process)[0]
    assert (first_event["type"], "bubblewrap" in first_event["text"]) == ("notice", True)
    assert (process.returncode, read_contents(project)) == (3, {})
    assert "bubblewrap" in cli("doctor").stdout


@pytest.mark.parametrize(("model", "image_count"), [("custom/gpt-5", 2), ("custom/blind", 0)])
def test_images_are_sent_only_to_vision_models(model, image_count, project, cli, model_server):
    write_files(project, {"a.png": bytes.fromhex("89504e470d0a1a0a0000000d49484452")})
    model_server.set_replies(call_tool("read", path="a.png"))
    process = cli("run", "--model", model, "Look at @a.png")
    assert model_server.bodies[-1].count(b"data:image/png;base64,iVBORw0KGgo") == image_count
    assert image_count or "not known to support images" in process.stderr


def test_switching_to_kimi_k3_mid_session_suggests_new_session(cli):
    assert "/new" not in cli("run", "--model", "custom/kimi-k3", "first").stderr
    cli("run", "second")
    assert "/new" in cli("run", "--continue", "--model", "custom/kimi-k3", "third").stderr
