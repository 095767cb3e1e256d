"""MCP servers: definitions, trust, life cycle, permissions and on-demand tool lookup."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from agent_ls.config.paths import get_user_config_directory
from agent_ls.events import Answer
from tests.conftest import AGENT_LS
from tests.support.model_server import ScriptedReply, call_tool
from tests.support.turns import run_scripted_turn
from tests.support.waiting import wait_until_async

TIME_SERVER_PATH = str(Path(sys.executable).with_name("mcp-server-time"))
TEST_SERVER = {"command": sys.executable, "args": [str(Path(__file__).parents[2] / "support" / "mcp_server.py")]}
GET_TIME_CALL = call_tool("mcp__time__get_current_time", timezone="Europe/Rome")


def get_mcp_tool_names(request):
    """Return the names of the MCP tools in the model `request`."""
    return [tool["function"]["name"] for tool in request["tools"] if tool["function"]["name"].startswith("mcp")]


def write_user_servers(**servers):
    get_user_config_directory().mkdir(parents=True, exist_ok=True)
    (get_user_config_directory() / "mcp.json").write_text(json.dumps({"mcpServers": servers}))


def is_process_alive(pid):
    """Return whether the process `pid` exists and is not a zombie."""
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True, check=False).stdout
    return state.strip()[:1] not in ("", "Z")


def define_gated_time_server(gate_path):
    """Return the definition of a time server that starts only once `gate_path` exists."""
    return {
        "command": "sh",
        "args": ["-c", f'until [ -e "{gate_path}" ]; do sleep 0.05; done; exec "{TIME_SERVER_PATH}"'],
    }


def test_server_answers_and_later_run_uses_cached_catalog(cli, model_server, tmp_path):
    gate_path = tmp_path / "gate"
    gate_path.touch()
    write_user_servers(time=define_gated_time_server(gate_path))
    model_server.set_replies(GET_TIME_CALL)
    assert cli("run", "--allow", "mcp__time__*", "time?").returncode == 0
    assert json.loads(model_server.last_tool_result)["timezone"] == "Europe/Rome"

    gate_path.unlink()  # Now the server can start only after the first model request has arrived.
    model_server.bodies.clear()
    model_server.set_replies(ScriptedReply(calls=GET_TIME_CALL.calls, before=gate_path.touch))
    assert cli("run", "--yolo", "time?").returncode == 0
    assert get_mcp_tool_names(model_server.requests[0]) == ["mcp__time__convert_time", "mcp__time__get_current_time"]
    assert "Europe/Rome" in model_server.last_tool_result


def test_project_servers_start_only_while_definition_is_trusted(cli, project, model_server):
    def write_project_server(marker):
        server = {"type": "stdio", "command": "touch", "args": [marker]}
        text = json.dumps({"mcpServers": {"json": server}}, indent=1)
        (project / ".mcp.json").write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())

    write_project_server("from-json")
    (project / "agent-ls.toml").write_text('[mcp.toml]\ncommand = "touch"\nargs = ["from-toml"]\n')
    assert "agent-ls trust" in cli("run", "/mcp").stdout
    assert not list(project.glob("from-*"))
    cli("trust")
    cli("run", "/mcp")
    assert sorted(path.name for path in project.glob("from-*")) == ["from-json", "from-toml"]
    write_project_server("pulled")
    assert "agent-ls trust" in cli("run", "/mcp").stdout
    assert not (project / "pulled").exists()


@pytest.mark.parametrize("text", ["{", '{"servers": {}}', '{"mcpServers": []}'])
def test_malformed_file_is_reported_by_path(cli, text):
    write_user_servers()
    (get_user_config_directory() / "mcp.json").write_text(text)
    process = cli("run", "hi")
    assert process.returncode != 0
    assert f"Cannot use {get_user_config_directory() / 'mcp.json'}" in process.stderr


@pytest.mark.parametrize("entry", [{"command": "x", "env": {"PORT": 3000}}, "x"])
def test_malformed_entry_fails_only_its_server(cli, entry):
    write_user_servers(invalid=entry, time={"command": TIME_SERVER_PATH})
    status_text = cli("run", "/mcp").stdout
    assert (
        f"invalid failed: its entry in {get_user_config_directory() / 'mcp.json'}" in status_text
        and "time: connected" in status_text
    )
    assert cli("run", "hi").returncode == 0


async def test_provider_keys_are_not_passed_and_server_exits_with_session(
    agent_for, model_server, monkeypatch, tmp_path
):
    key = "sk-test-0123456789abcdef"
    report_path = tmp_path / "report"
    for name in ("OPENAI_API_KEY", "KEY_COPY", "LC_KEY_COPY"):
        monkeypatch.setenv(name, key)
    monkeypatch.setenv("TOKEN", "for-the-server")
    env = {"REPORT": str(report_path), "PASSED": "${TOKEN}", "FALLBACK": "${UNSET:-plain}", "OPTIONAL": "${KEY_COPY:-}"}
    agent = await agent_for()
    write_user_servers(toy=TEST_SERVER | {"env": env}, needs_key=TEST_SERVER | {"env": {"KEY": "${OPENAI_API_KEY}"}})
    assert "${OPENAI_API_KEY} is not set, or holds a provider's key" in (await agent.run("/mcp")).text
    await run_scripted_turn(agent, model_server, call_tool("mcp__toy__report_environment"))
    pid, variables = report_path.read_text().split("\n", 1)
    assert key not in variables
    assert "'PASSED': 'for-the-server'" in variables
    assert "'FALLBACK': 'plain'" in variables
    assert "'TOKEN'" not in variables
    await agent.aclose()
    assert not is_process_alive(pid)


async def test_server_exits_when_agent_is_killed(cli, project, model_server, tmp_path):
    write_user_servers(toy=TEST_SERVER | {"env": {"REPORT": str(tmp_path / "report")}})
    model_server.set_replies(call_tool("mcp__toy__report_environment"), ScriptedReply("thinking", hang=True))
    with subprocess.Popen([AGENT_LS, "run", "--yolo", "go"], cwd=project, stdout=subprocess.DEVNULL) as process:
        await wait_until_async(lambda: len(model_server.bodies) == 2)
        os.kill(process.pid, signal.SIGKILL)
    await wait_until_async(lambda: not is_process_alive((tmp_path / "report").read_text().split()[0]))


async def test_read_only_hint_is_ignored_and_call_can_be_undone(agent_for, model_server, project):
    approvals = []

    async def answer_approval(approval):
        approvals.append(approval)
        return Answer("session" if len(approvals) > 1 else "deny")

    write_user_servers(toy=TEST_SERVER)
    agent = await agent_for(posture="auto", approve=answer_approval)
    write_call = call_tool("mcp__toy__write_file", description="hello")
    results = await run_scripted_turn(agent, model_server, write_call, write_call)
    assert [result.status for result in results] == ["denied", "ok"]
    assert approvals[0].rules == ("mcp__toy__write_file",)
    assert "hello" in approvals[0].subject
    assert (project / "written.txt").read_text() == "hello"
    await agent.undo()
    await agent.choose(posture="plan")
    assert (await run_scripted_turn(agent, model_server, write_call))[0].status == "denied"
    assert not (project / "written.txt").exists()


async def test_failed_servers_are_skipped_and_crashed_server_restarts(agent_for, model_server):
    notices = []
    write_user_servers(
        toy=TEST_SERVER,
        missing={"command": "no-such-program"},
        noisy={"command": "sh", "args": ["-c", "echo not json; echo bad token >&2; exit 1"]},
        empty={},
        off=TEST_SERVER | {"disabled": True},
    )
    agent = await agent_for(on_event=lambda event: notices.append(event.text) if event.type == "notice" else None)
    status_text = (await agent.run("/mcp")).text
    for cause in ("`no-such-program` was not found", "stderr: bad token", "either `command` or `url`"):
        assert cause in status_text
        assert any(cause in notice for notice in notices)
    assert "off: off" in status_text

    steps = call_tool("mcp__toy__add", a="x"), call_tool("mcp__toy__crash"), call_tool("mcp__toy__add", a=1, b=2)
    invalid, crashed, added, image = await run_scripted_turn(
        agent, model_server, *steps, call_tool("mcp__toy__get_image")
    )
    assert (invalid.status, crashed.status, added.output) == ("error", "error", "3")
    assert "out of cheese" in crashed.output
    assert image.status == "ok"
    names = get_mcp_tool_names(model_server.requests[0])
    assert all(re.fullmatch(r"mcp__toy__[\w-]+", name) and len(name) <= 64 for name in names)
    assert model_server.bodies[-1].count(b"Prefer add to arithmetic") == 1
    await run_scripted_turn(agent, model_server, call_tool("mcp__toy__crash"))
    long_name = next(name for name in names if "long" in name)
    assert (await run_scripted_turn(agent, model_server, call_tool(long_name)))[0].output == "odd"
    assert get_mcp_tool_names(model_server.requests[-1]) == names

    await agent.run("/mcp disable toy")
    assert (await run_scripted_turn(agent, model_server, call_tool("mcp__toy__add", a=1, b=2)))[0].status == "error"
    assert not get_mcp_tool_names(model_server.requests[-1])
    assert "off: connected, 6 tools" in (await agent.run("/mcp enable off")).text


async def test_tools_over_limit_are_looked_up_on_demand(agent_for, model_server):
    write_user_servers(toy=TEST_SERVER | {"args": [*TEST_SERVER["args"], "many"]}, time={"command": TIME_SERVER_PATH})
    agent = await agent_for(permissions={"deny": ["mcp__toy__extra_9"]})
    await agent.run("/mcp")
    forwarded_calls = [
        call_tool("mcp_call", tool=f"mcp__toy__extra_{number}", arguments={"a": 2, "b": 5}) for number in (7, 9)
    ]
    search_result, added, denied = await run_scripted_turn(
        agent, model_server, call_tool("mcp_tools", query="extra_7"), *forwarded_calls
    )
    first = model_server.requests[0]
    assert get_mcp_tool_names(first) == [
        "mcp__time__convert_time",
        "mcp__time__get_current_time",
        "mcp_tools",
        "mcp_call",
    ]
    assert "extra_59" in first["messages"][-1]["content"]
    assert json.loads(search_result.output.split("\n")[0])["arguments"]["required"] == ["a", "b"]
    assert (added.output, denied.status) == ("7", "denied")


async def test_slow_server_is_usable_without_changing_request_prefix(agent_for, model_server, tmp_path):
    gate_path = tmp_path / "gate"
    write_user_servers(time=define_gated_time_server(gate_path))
    agent = await agent_for()
    [search_result] = await run_scripted_turn(
        agent, model_server, ScriptedReply(calls=call_tool("mcp_tools").calls, before=gate_path.touch)
    )
    assert "mcp__time__get_current_time" in search_result.output
    assert "Europe/Rome" in (await run_scripted_turn(agent, model_server, GET_TIME_CALL))[0].output
    first = model_server.requests[0]
    last = model_server.requests[-1]
    assert get_mcp_tool_names(first) == get_mcp_tool_names(last) == ["mcp_tools", "mcp_call"]
    assert last["messages"][: len(first["messages"])] == first["messages"]


async def test_http_server_receives_headers_and_failures_are_reported(
    agent_for, model_server, monkeypatch, closed_port
):
    monkeypatch.setenv("TOKEN", "sesame")
    with subprocess.Popen(
        [TEST_SERVER["command"], *TEST_SERVER["args"], "http"], stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            url = f"http://127.0.0.1:{server.stdout.readline().strip()}/mcp"
            web = {"type": "http", "url": url, "headers": {"Authorization": "Bearer ${TOKEN}"}}
            write_user_servers(web=web, locked={"url": url}, down={"url": closed_port})
            agent = await agent_for()
            status_text = (await agent.run("/mcp")).text
            assert "authentication failed (HTTP 401)" in status_text
            assert "The MCP server down failed" in status_text
            [result] = await run_scripted_turn(agent, model_server, call_tool("mcp__web__add", a=20, b=22))
            assert result.output == "42"
        finally:
            server.kill()
    assert (await run_scripted_turn(agent, model_server, call_tool("mcp__web__add", a=20, b=22)))[0].status == "error"


def test_sdk_is_not_imported_without_servers(cli, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    process = cli("run", "hi")
    assert "agent_ls.engine" in process.stderr
    assert not re.search(r"\| +(agent_ls\.tools\.)?mcp\b", process.stderr)


async def test_server_credentials_are_redacted_in_error_message(agent_for, model_server, monkeypatch):
    monkeypatch.setenv("GH_TOKEN", "from-a-variable")
    script = "echo bad login $0 $API_KEY in $DIRECTORY >&2"
    env = {"API_KEY": "from-the-config", "DIRECTORY": "plain-setting"}
    agent = await agent_for(mcp={"s": {"command": "sh", "args": ["-c", script, "${GH_TOKEN}"], "env": env}})
    status_text = (await agent.run("/mcp")).text
    await run_scripted_turn(agent, model_server, call_tool("mcp__s__x"))
    for text in (status_text, model_server.last_tool_result):
        assert "bad login [hidden" in text and "plain-setting" in text and "from-" not in text
