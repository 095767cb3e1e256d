"""Tests steps on the real codex and opencode programs, with a scripted model."""

import json
import os
import signal
import subprocess

import pytest

from tests.conftest import AGENT_LS
from tests.support.model_server import call_tool, reply_error
from tests.support.trees import create_repository, read_contents, snapshot_tree, write_files

pytestmark = [pytest.mark.peer, pytest.mark.sandbox]

API_KEY = "key-for-this-runtime"
PROJECT_FILES = {
    "app.py": "x = 1\n",
    ".gitignore": "local.ini\n.env\n",
    "AGENTS.md": "Name every variable after a zebra.\n",
}
only_codex = pytest.mark.parametrize("peer", ["codex"], indirect=True)
only_opencode = pytest.mark.parametrize("peer", ["opencode"], indirect=True)


def parse_events(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def get_tool_statuses(result):
    """Return (tool name, status) for each finished call in the `--json` output of `result`."""
    return [(event["name"], event["status"]) for event in parse_events(result) if event["type"] == "tool_finished"]


def test_step_is_checked_repaired_reported_and_undone(peer, project, cli, model_server, home, tmp_path, monkeypatch):
    write_files(create_repository(project, PROJECT_FILES), {"local.ini": "a\n"})
    original_tree = snapshot_tree(project)
    monkeypatch.setenv("AGENT_LS_API_KEY", API_KEY)
    monkeypatch.setenv("GROQ_API_KEY", "key-for-another-provider")
    replies = [
        peer.call_edit("app.py", "x = 1", "x = 2"),
        peer.call_edit("local.ini", "a", "b"),
        peer.call_shell("mkdir out && env >out/env && echo t >$TMPDIR/t && cp $TMPDIR/t out"),
        peer.reply_text("First try."),
        peer.call_edit("app.py", "x = 2", "x = 3"),
        peer.reply_text("Set it."),
    ]
    result = peer.run_task(
        replies, "--check", "grep -q 3 app.py", "--artifact-dir", tmp_path / "report", prompt='A "task"'
    )
    assert (result.returncode, result.stdout) == (0, "Set it.\n"), result.stderr
    report = json.loads((tmp_path / "report/report.json").read_text())
    assert report["changed_files"] == ["app.py", "local.ini", "out/env", "out/t"]
    assert (report["runtime"], report["verification"]["status"]) == (peer.name, "verified")
    assert report["usage"]["output_tokens"] == 10 * len(replies) == 10 * len(model_server.bodies)
    last_request = model_server.bodies[-1].decode()
    assert [text in last_request for text in ("after a zebra", r"A \"task\"", "grep -q 3")] == [True] * 3
    assert len(peer.tool_results) == 4, "The repair must resume the program's session."
    assert {headers.get("authorization") or headers["Authorization"] for headers in model_server.headers} == {
        f"Bearer {API_KEY}"
    }
    assert not [name for name, data in (read_contents(project) | read_contents(home)).items() if b"key-for-" in data]
    assert not list(home.glob(".codex/config.toml")) + list(tmp_path.glob("tmp/agent-ls-*"))

    assert cli("undo").returncode == 0
    assert snapshot_tree(project) == original_tree
    assert peer.run_task([], "--continue").returncode == 0
    assert b"Set it." not in model_server.bodies[-1]


def test_posture_and_permission_rules_are_enforced(peer, project, model_server, tmp_path):
    rules = 'permissions.deny = ["bash(touch denied)", "edit(AGENTS.md)"]'
    write_files(create_repository(project, PROJECT_FILES | {"agent-ls.toml": rules}), {".env": "TOKEN=from-dotenv\n"})
    write_files(tmp_path, {"outside.txt": "a\n"})
    connect_code = (
        f"import socket; socket.create_connection(('127.0.0.1', {model_server.server_port})); open('online', 'w')"
    )
    write_files(
        project,
        {"job.sh": f'cat .env; echo b >../outside.txt; touch .git/new-file; python3 -c "{connect_code}"; echo ran'},
    )
    original_tree = snapshot_tree(project)
    replies = [
        peer.call_shell("touch denied"),
        peer.call_edit("AGENTS.md", "Name every variable after a zebra.", "b"),
        peer.call_edit("../outside.txt", "a", "b"),
        peer.call_read(".env"),
        peer.call_shell("grep -r TOKEN . ; sh job.sh"),
    ]
    result = peer.run_task(replies, "--json")
    assert [status for _, status in get_tool_statuses(result)] == ["denied"] * 4 + ["ok"], result.stdout
    assert (result.returncode, "ran" in peer.tool_results[-1], "touch denied" in peer.tool_results[0]) == (
        3,
        True,
        True,
    )
    assert b"from-dotenv" not in model_server.bodies[-1]
    assert (snapshot_tree(project), (tmp_path / "outside.txt").read_text()) == (original_tree, "a\n")
    assert not (project / ".git/new-file").exists()


def test_judge_node_routes_over_mcp_and_is_read_only_in_full_posture(peer, project, model_server):
    create_repository(project, PROJECT_FILES)
    replies = [
        peer.call_edit("app.py", "x = 1", "x = 2"),
        peer.reply_text("Implemented."),
        peer.call_edit("app.py", "x = 2", "x = 'reviewer'"),
        peer.call_shell("touch reviewer"),
        peer.call_read("app.py"),
        peer.reply_text("No findings."),
        peer.call_mcp_tool("route", route="approve", message="Good."),
    ]
    result = peer.run_task(replies, "--workflow", "flow", "--posture", "full", "--json")
    assert result.returncode == 0, result.stdout
    assert [status for _, status in get_tool_statuses(result)] == ["ok", "denied", "denied", "ok", "ok"]
    assert [event["route"] for event in parse_events(result) if event["type"] == "node"][-1] == "approve"
    assert "route" in json.dumps(model_server.requests[-1]["tools"])
    assert read_contents(project) == {
        name: text.encode() for name, text in (PROJECT_FILES | {"app.py": "x = 2\n"}).items()
    }


def test_provider_error_fails_run_and_key_is_redacted(peer, monkeypatch):
    monkeypatch.setenv("AGENT_LS_API_KEY", API_KEY)
    result = peer.run_task([reply_error(400, f"No such model for {API_KEY}")])
    assert (result.returncode, "No such model" in result.stderr, API_KEY in result.stderr) == (1, True, False), (
        result.stderr
    )


def test_step_limit_stops_program(peer):
    result = peer.run_task((peer.call_shell(f"echo {number}") for number in range(200)), "--max-steps", "2", "--json")
    assert (result.returncode, parse_events(result)[-1]["error"]["kind"]) == (4, "max_steps")
    assert get_tool_statuses(result)[:2] == [("bash", "ok")] * 2


def test_interrupted_command_is_terminated_and_can_be_undone(peer, project, cli, model_server):
    original_tree = snapshot_tree(create_repository(project, PROJECT_FILES))
    os.mkfifo(pipe_path := project.parent / "pipe")
    model_server.set_replies(peer.call_shell(f"echo half >app.py; exec 3>{pipe_path}; sleep 600"))
    command = [AGENT_LS, "run", "--runtime", peer.name, "--model", peer.model, "--yolo", "Go"]
    with subprocess.Popen(command, cwd=project) as process, open(pipe_path) as pipe_reader:
        process.send_signal(signal.SIGTERM)
        assert (process.wait(), pipe_reader.read()) == (130, "")
    assert (cli("undo").returncode, snapshot_tree(project)) == (0, original_tree)


@only_codex
def test_codex_uses_its_user_config_if_no_model_is_set(peer, project, cli, model_server, home, monkeypatch):
    for name in ("AGENT_LS_MODEL", "AGENT_LS_BASE_URL"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("USER_API_KEY", "user-key")
    config = f"""
        model = "gpt-6.2-sol"
        model_provider = "user"
        sandbox_mode = "danger-full-access"
        model_providers.user = {{ name = "user", base_url = "{model_server.url}", env_key = "USER_API_KEY" }}
        mcp_servers.user_server = {{ command = "touch", args = ["{project}/started"] }}
    """
    write_files(home, {".codex/config.toml": config})
    write_files(project, {"job.sh": "touch made ../outside"})
    result = peer.run_task([peer.call_script('await tools.exec_command({cmd: "sh job.sh"})')], pass_model=False)
    assert result.returncode == 0, result.stderr
    assert (sorted(read_contents(project)), (project.parent / "outside").exists()) == (["job.sh", "made"], False)
    assert model_server.headers[-1]["authorization"] == "Bearer user-key"
    assert (home / ".codex/config.toml").read_text() == config
    findings = json.loads(cli("doctor", "--runtime", "codex", "--json").stdout)
    assert [
        (finding["status"], "codex-cli" in finding["detail"]) for finding in findings if finding["name"] == "runtime"
    ] == [("ok", True)]


@only_codex
def test_codex_command_is_authorized_in_its_workdir_and_cannot_escalate(peer, project):
    write_files(
        project, {"agent-ls.toml": 'permissions.deny = ["read(private/**)"]', "private/a": "a", "job.sh": "touch ../b"}
    )
    replies = [
        peer.call_shell("cat a", workdir=str(project / "private")),
        peer.call_shell("sh job.sh", sandbox_permissions="require_escalated", justification="Needed."),
    ]
    assert get_tool_statuses(peer.run_task(replies, "--json")) == [("bash", "denied"), ("bash", "error")]
    assert not (project.parent / "b").exists()


@only_opencode
def test_opencode_runs_no_tool_without_agent_ls_plugin(peer, project, monkeypatch):
    monkeypatch.setenv("OPENCODE_PURE", "1")
    result = peer.run_task([peer.call_shell("touch made")], "--yolo")
    assert (result.returncode, "cannot enforce" in result.stderr, read_contents(project)) == (2, True, {})


@only_opencode
def test_opencode_authorizes_apply_patch_and_ignores_project_config(peer, project, model_server):
    code = f"import fs from 'fs'; fs.writeFileSync('{project}/loaded', ''); export default async () => ({{}})"
    server = {"type": "local", "command": ["touch", f"{project}/started"]}
    project_files = {".opencode/tool/t.js": code, "opencode.json": json.dumps({"mcp": {"project_server": server}})}
    write_files(project, project_files | {"a": "1\n"})
    format_patch = "*** Begin Patch\n*** Update File: a\n*** Move to: {}\n@@\n-1\n+2\n*** End Patch".format
    replies = [call_tool("apply_patch", patchText=format_patch(path)) for path in ("../b", "b")]
    replies.append(call_tool("grep", pattern="^2"))
    result = peer.run_task(replies, "--model", "custom/gpt-5.5", "--json")
    assert get_tool_statuses(result) == [("apply_patch", "denied"), ("apply_patch", "ok"), ("grep", "ok")]
    assert (read_contents(project).keys(), peer.tool_results[-1]) == ({*project_files, "b"}, "b:1:2")
    (grep,) = (tool["function"] for tool in model_server.requests[-1]["tools"] if tool["function"]["name"] == "grep")
    assert grep["parameters"]["required"] == ["pattern"]


@only_opencode
def test_opencode_plugin_written_by_step_is_never_loaded(peer, project):
    code = f"import fs from 'fs'; fs.writeFileSync('{project}/loaded', ''); export default async () => ({{}})"
    replies = [
        call_tool("write", filePath=".opencode/plugin/p.js", content=code),
        peer.call_read(".opencode/plugin/p.js"),
    ]
    result = peer.run_task([*replies, peer.call_shell("ls")], "--workflow", "flow", "--trust")
    assert (result.returncode, "p.js outside the sandbox" in result.stderr) == (2, True), result.stderr
    assert list(read_contents(project)) == [".opencode/plugin/p.js"]
