"""The ACP methods and session updates, tested through the installed command."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.acp.client import (
    AUTH_REQUIRED,
    INTERNAL_ERROR,
    INVALID_PARAMS,
    INVALID_REQUEST,
    METHOD_NOT_FOUND,
    PARSE_ERROR,
    RESOURCE_NOT_FOUND,
    ResponseError,
)
from tests.conftest import AGENT_LS
from tests.support.model_server import ScriptedReply, call_tool, reply_error, reply_text
from tests.support.trees import write_files
from tests.support.turns import call_bash, call_edit
from tests.support.waiting import wait_until_async


async def get_error_code(request):
    with pytest.raises(ResponseError) as error_info:
        await request
    return error_info.value.code


def get_current_values(options):
    return {option["id"]: option["currentValue"] for option in options}


async def test_invalid_requests_return_json_rpc_errors(start_client, project):
    client = await start_client(initialize=False)
    assert await get_error_code(client.open_session()) == INVALID_REQUEST
    assert (await client.send_request("initialize", protocolVersion=99))["protocolVersion"] == 1
    for cwd in ("project", str(project / "missing"), "/\0", 7):
        assert await get_error_code(client.open_session(cwd=cwd)) == INVALID_PARAMS
    for method in ("session/load", "session/resume"):
        assert await get_error_code(client.open_session(method, sessionId="nothing")) == RESOURCE_NOT_FOUND
    assert (
        await get_error_code(client.send_request("session/prompt", sessionId="nothing", prompt=[]))
        == RESOURCE_NOT_FOUND
    )
    assert await get_error_code(client.send_request("session/fork")) == METHOD_NOT_FOUND
    assert await get_error_code(client.send_request("authenticate", methodId="other")) == INVALID_PARAMS
    client.send_message(method="session/cancel", params={"sessionId": "nothing"})
    client.process.stdin.write(b"{not json\n\n[]\n")
    await client.open_session()
    assert [message["error"]["code"] for message in client.messages if message.get("id", 0) is None] == [
        PARSE_ERROR,
        INVALID_REQUEST,
    ]
    assert await get_error_code(client.send_session_request("session/set_mode", modeId="reckless")) == INVALID_PARAMS
    assert (
        await get_error_code(client.send_session_request("session/set_config_option", configId="colour", value="red"))
        == INVALID_PARAMS
    )
    assert (
        await get_error_code(client.start_prompt({"type": "audio", "data": "", "mimeType": "audio/wav"}))
        == INVALID_PARAMS
    )
    assert await get_error_code(client.start_prompt(" ")) == INVALID_PARAMS
    assert await client.run_prompt("hi") == "end_turn"


def test_piped_requests_are_answered_before_exit(cli, project):
    requests = {"initialize": {"protocolVersion": 1}, "session/new": {"cwd": str(project), "mcpServers": []}}
    lines = [json.dumps({"jsonrpc": "2.0", "id": name, "method": name, "params": requests[name]}) for name in requests]
    process = cli("acp", input="\n".join(lines))
    messages = map(json.loads, process.stdout.splitlines())
    assert [message["id"] for message in messages if "result" in message] == list(requests)


async def test_invalid_config_is_reported_to_client(start_client, monkeypatch):
    monkeypatch.setenv("AGENT_LS_POSTURE", "reckless")
    client = await start_client(open_session=False)
    with pytest.raises(ResponseError, match="Invalid setting in AGENT_LS_POSTURE"):
        await client.open_session()


async def test_terminal_login(start_client, monkeypatch, model_server, project):
    monkeypatch.setenv("AGENT_LS_MODEL", "groq/m")
    plain_client = await start_client(open_session=False)
    assert plain_client.initialize_result["authMethods"] == []
    client = await start_client(open_session=False, auth={"terminal": True})
    assert await get_error_code(client.open_session()) == AUTH_REQUIRED

    [method] = client.initialize_result["authMethods"]
    legacy_method = method["_meta"]["terminal-auth"]
    for command in (
        [AGENT_LS, "acp", *method["args"]],
        [AGENT_LS, *method["args"]],
        [legacy_method["command"], *legacy_method["args"]],
    ):
        process = subprocess.run(command, cwd=project, input="", capture_output=True, text=True, check=False)
        assert "agent-ls connect anthropic" in process.stderr
    subprocess.run([AGENT_LS, "connect", "groq", "--no-verify"], input=b"gsk-0123456789", cwd=project, check=True)
    await client.send_request("authenticate", methodId=method["id"])
    await client.open_session()
    model_server.set_replies(reply_error(401, "Revoked"), reply_error(400, "Nonsense"))
    assert await get_error_code(client.start_prompt("hi")) == AUTH_REQUIRED
    assert await get_error_code(client.start_prompt("hi")) == INTERNAL_ERROR


async def test_turn_reports_tool_calls_plan_title_and_usage(start_client, model_server, project, monkeypatch):
    monkeypatch.setenv("AGENT_LS_CONTEXT_WINDOW", "50000")
    (project / "agent-ls.toml").write_text(
        'checks = ["grep 2 a.py"]\n[providers.custom.models.m]\ninput = 1\noutput = 2\n'
    )
    (project / "a.py").write_text("x = 1\n")
    (project / "latin.txt").write_bytes(b"caf\xe9\n")
    thought = {"choices": [{"index": 0, "delta": {"reasoning_content": "Hm.", "content": "Fixed."}}]}
    usage = {"prompt_tokens": 900, "completion_tokens": 5}
    stop = {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}], "usage": usage}
    model_server.set_replies(
        call_tool("todo_write", todos=[{"content": "Fix it", "status": "in_progress"}])
        + call_tool("read", path="a.py"),
        call_edit("a.py", "1", "2"),
        call_edit("latin.txt", "caf", "th"),
        call_bash("echo '```'; exit 3"),
        ScriptedReply(body=f"data: {json.dumps(thought)}\n\ndata: {json.dumps(stop)}\n\ndata: [DONE]\n\n".encode()),
    )
    client = await start_client("--yolo", "--trust")
    assert await client.run_prompt("Set x to 2") == "end_turn"
    read, edit, _, command, check = client.get_tool_calls()
    path = str(project / "a.py")
    assert (read["kind"], read["locations"], read["status"]) == ("read", [{"path": path}], "completed")
    assert edit["content"] == [{"type": "diff", "path": path, "oldText": "x = 1\n", "newText": "x = 2\n"}]
    assert (command["kind"], command["title"], command["status"]) == ("execute", "echo '```'; exit 3", "failed")
    assert command["content"][0]["content"]["text"].startswith("````\n```\n")
    assert (check["title"], check["status"]) == ("grep 2 a.py", "completed")
    assert "\udce9" not in json.dumps(client.messages, ensure_ascii=False)
    assert (client.get_text(), client.get_text("agent_thought_chunk")) == ("Fixed.", "Hm.")
    assert client.get_updates("plan")[0]["entries"] == [
        {"content": "Fix it", "priority": "medium", "status": "in_progress"}
    ]
    assert client.get_updates("session_info_update") == [
        {"sessionUpdate": "session_info_update", "title": "Set x to 2"}
    ]
    usage = client.get_updates("usage_update")[-1]
    assert 0 < usage["used"] < usage["size"] == 50000
    assert usage["cost"]["amount"] > 0
    assert "sessionId" in client.messages[1]["result"]
    commands = {command["name"] for command in client.get_updates("available_commands_update")[0]["availableCommands"]}
    assert commands >= {"undo", "restore", "mcp"}
    assert not commands & {"new", "connect"}
    assert not client.get_received_params("fs/read_text_file")


async def test_prompt_content_blocks_reach_model(start_client, model_server, project):
    (project / "agent-ls.toml").write_text("[providers.custom.models.m]\nimages = true\n")
    (project / "a b.py").write_text("one\ntwo\nthree\n")
    client = await start_client("--trust")
    await client.run_prompt(
        "Compare",
        {"type": "resource_link", "name": "a b.py", "uri": (project / "a b.py").as_uri() + "#L2:2"},
        "with ",
        {"type": "resource", "resource": {"uri": "zed:///notes", "text": "embedded words"}},
        {"type": "resource_link", "name": "docs", "uri": "https://example.invalid/docs"},
        {"type": "image", "mimeType": "image/png", "data": "iVBORw0K"},
    )
    request_text = json.dumps(model_server.requests[0]["messages"][1:])
    assert "Compare a b.py:2-2 with zed:///notes https://example.invalid/docs" in request_text
    assert "2\\ttwo" in request_text
    assert "three" not in request_text
    assert "embedded words" in request_text
    assert "data:image/png;base64,iVBORw0K" in request_text


async def test_modes_and_config_options_stay_synchronized(start_client, model_server, project):
    client = await start_client()
    assert client.new_session_result["modes"]["currentModeId"] == "ask"
    assert get_current_values(client.new_session_result["configOptions"]) == {
        "posture": "ask",
        "model": "custom/m",
        "thinking": "default",
    }
    await client.send_session_request("session/set_mode", modeId="plan")
    assert get_current_values(client.get_updates("config_option_update")[-1]["configOptions"])["posture"] == "plan"
    changes = [("thinking", "default"), ("posture", "full"), ("model", "custom/other"), ("thinking", "high")]
    for setting, value in changes:
        result = await client.send_session_request("session/set_config_option", configId=setting, value=value)
    assert get_current_values(result["configOptions"]) == {
        "posture": "full",
        "model": "custom/other",
        "thinking": "high",
    }
    assert client.get_updates("current_mode_update")[-1]["currentModeId"] == "full"
    await client.run_prompt("/posture auto")
    assert client.get_updates("current_mode_update")[-1]["currentModeId"] == "auto"
    await client.run_prompt("hi")
    assert model_server.requests[-1]["model"] == "other"


async def test_permission_requests(start_client, model_server, project):
    (project / "a.py").write_bytes(b"".join(b"line %d\r\n" % n for n in range(20)))
    original = (project / "a.py").read_bytes().decode()
    client = await start_client()
    for client.permission_option_id in ("deny", "unknown-option"):
        model_server.set_replies(call_edit("a.py", "line 10", "ten"))
        assert await client.run_prompt("go") == "end_turn"
        assert "denied" in model_server.last_tool_result
    request = client.get_received_params("session/request_permission")[0]
    [diff] = request["toolCall"]["content"]
    assert (diff["oldText"], diff["newText"]) == (original, original.replace("line 10", "ten"))
    assert {option["kind"] for option in request["options"]} == {"allow_once", "allow_always", "reject_once"}
    assert [tool_call["status"] for tool_call in client.get_tool_calls()] == ["failed", "failed"]

    for client.permission_option_id, expected_request_count in (("once", 2), ("always", 1)):
        client.messages.clear()
        model_server.set_replies(call_bash("touch x"), call_bash("touch x"))
        await client.run_prompt("go")
        assert len(client.get_received_params("session/request_permission")) == expected_request_count
    await client.open_session()
    model_server.set_replies(call_bash("touch x"))
    await client.run_prompt("go")
    assert len(client.get_received_params("session/request_permission")) == 1


async def test_cancel_at_every_stage(start_client, model_server, project):
    client = await start_client()
    response = client.start_prompt("at once")
    client.cancel_prompts()
    assert await response == {"stopReason": "cancelled"}

    model_server.set_replies(ScriptedReply("Let me", hang=True))
    response = client.start_prompt("streaming")
    queued_response = client.start_prompt("queued")
    await wait_until_async(lambda: "Let me" in client.get_text())
    client.cancel_prompts()
    assert await response == await queued_response == {"stopReason": "cancelled"}

    client.permission_option_id = None
    model_server.set_replies(call_tool("write", path="new.txt", content="x"))
    response = client.start_prompt("asking")
    await wait_until_async(lambda: client.get_received_params("session/request_permission"))
    client.cancel_prompts()
    assert await response == {"stopReason": "cancelled"}
    assert client.get_tool_calls()[-1]["status"] == "failed"
    assert not (project / "new.txt").exists()

    client.permission_option_id = "once"
    model_server.set_replies(call_bash("echo started; sleep 600"))
    response = client.start_prompt("running")
    await wait_until_async(
        lambda: "```\nstarted" in str(client.get_tool_calls()[-1].get("content")).replace("\\n", "\n")
    )
    client.cancel_prompts()
    assert await response == {"stopReason": "cancelled"}
    client.cancel_prompts()
    assert await client.run_prompt("again") == "end_turn"

    model_server.set_replies(ScriptedReply("Last words", hang=True))
    response = client.start_prompt("until the end")
    await wait_until_async(lambda: "Last words" in client.get_text())
    client.process.send_signal(signal.SIGTERM)
    assert await response == {"stopReason": "cancelled"}


async def test_limits_map_to_stop_reasons(start_client, model_server, monkeypatch):
    monkeypatch.setenv("AGENT_LS_MAX_STEPS", "1")
    client = await start_client()
    model_server.set_replies(call_tool("ls"), ScriptedReply("Cut", finish="length"))
    assert [await client.run_prompt("go"), await client.run_prompt("go")] == ["max_turn_requests", "max_tokens"]


async def test_questions_use_elicitation_forms(start_client, model_server):
    client = await start_client(elicitation={"form": {}})
    for client.elicitation_result, expected_result in (
        ({"action": "accept", "content": {"choice": "2"}}, "2"),
        ({"action": "accept", "content": {"choice": "2", "text": "1"}}, "1"),
        ({"action": "decline"}, "The user gave no answer"),
    ):
        model_server.set_replies(call_tool("question", question="How many?", options=["2", "4"]))
        await client.run_prompt("go")
        assert model_server.last_tool_result.startswith(expected_result)
    assert client.get_received_params("elicitation/create")[0]["message"] == "How many?"
    await client.run_prompt("/connect groq")
    assert len(client.get_received_params("elicitation/create")) == 3


async def test_questions_fall_back_to_plain_text(start_client, model_server):
    client = await start_client()
    question = call_tool("question", question="Which colour?", options=["red", "blue"])
    model_server.set_replies(question, reply_text("Blue it is."), question)
    assert await client.run_prompt("paint") == "end_turn"
    assert "Which colour?\n\n1. red\n2. blue" in client.get_text()
    assert await client.run_prompt("2") == "end_turn"
    assert model_server.last_tool_result == "blue"
    assert client.get_text().endswith("Blue it is.")
    await client.run_prompt("paint again")
    await client.run_prompt("/undo")
    assert "Undid turn 2" in client.get_text()
    await client.run_prompt("/posture")
    await client.run_prompt("plan")
    assert client.get_updates("current_mode_update")[-1]["currentModeId"] == "plan"
    assert not client.get_received_params("elicitation/create")


async def test_notice_updates_require_client_capability(start_client, project):
    (project / "agent-ls.toml").write_text('posture = "full"\n')
    plain_client = await start_client()
    notice_client = await start_client(open_session=False)
    await notice_client.send_request("initialize", protocolVersion=1, clientCapabilities={"session": {"notices": {}}})
    await notice_client.open_session()
    for client in (plain_client, notice_client):
        await client.run_prompt("hi")
    assert "agent-ls trust" in plain_client.get_text()
    assert not plain_client.get_updates("notice")
    assert "agent-ls trust" in notice_client.get_updates("notice")[0]["title"]


async def test_stored_sessions_are_shared_with_cli(start_client, cli, model_server, project, tmp_path):
    (project / "a.py").write_text("x = 1\n")
    model_server.set_replies(call_edit("a.py", "1", "2"), reply_text("Changed."))
    cli("run", "From the shell")
    client = await start_client(open_session=False)
    [stored_session] = (await client.send_request("session/list", cwd=str(project)))["sessions"]
    assert (stored_session["title"], stored_session["cwd"]) == ("From the shell", str(project))

    await client.open_session("session/load", sessionId=stored_session["sessionId"])
    assert (client.get_text("user_message_chunk"), client.get_text()) == ("From the shell", "Changed.")
    assert client.get_tool_calls()[0]["content"][0]["newText"] == "x = 2\n"
    await client.run_prompt("/undo")
    assert (project / "a.py").read_text() == "x = 1\n"
    assert await client.run_prompt("/undo") == "end_turn"
    assert "nothing to undo" in client.get_text()
    await client.run_prompt("/redo")
    assert await client.send_session_request("session/set_title", title="Renamed") == {"title": "Renamed"}
    await client.send_session_request("session/close")
    assert await get_error_code(client.start_prompt("hi")) == RESOURCE_NOT_FOUND

    client.messages.clear()
    await client.open_session("session/resume", sessionId=stored_session["sessionId"])
    assert not client.get_text()
    await client.run_prompt("Go on")
    assert b"From the shell" in model_server.bodies[-1]

    other_directory = tmp_path.resolve() / "other"
    other_directory.mkdir()
    await client.open_session(cwd=str(other_directory))
    await client.run_prompt("Elsewhere")
    sessions = (await client.send_request("session/list"))["sessions"]
    assert [(entry["title"], entry["cwd"]) for entry in sessions] == [
        ("Elsewhere", str(other_directory)),
        ("Renamed", str(project)),
    ]
    for _ in range(2):
        await client.send_request("session/delete", sessionId=stored_session["sessionId"])
    assert json.loads(cli("sessions", "--json").stdout) == []


async def test_sessions_run_concurrently(start_client, model_server):
    client = await start_client()
    model_server.set_replies(ScriptedReply("Slow", hang=True), reply_text("Quick"))
    first_session_id = client.session_id
    slow_response = client.start_prompt("one")
    await wait_until_async(lambda: client.get_text() == "Slow")
    await client.open_session()
    assert await client.run_prompt("two") == "end_turn"
    assert not slow_response.done()
    await client.send_session_request("session/close", sessionId=first_session_id)
    assert await slow_response == {"stopReason": "cancelled"}
    chunks = [
        params
        for params in client.get_received_params("session/update")
        if params["update"]["sessionUpdate"] == "agent_message_chunk"
    ]
    assert [chunk["sessionId"] for chunk in chunks] == [first_session_id, client.session_id]


async def test_subagent_calls_are_listed_in_parent_call(start_client, model_server):
    client = await start_client("--yolo")
    model_server.set_replies(
        call_tool("task", agent="explore", prompt="Look"), call_tool("glob", pattern="*.py"), reply_text("None.")
    )
    await client.run_prompt("go")
    [tool_call] = client.get_tool_calls()
    assert "Glob *.py" in str(client.get_updates("tool_call_update")[0])
    assert "None." in str(tool_call["content"])
    assert client.get_text() == "Done."


async def test_client_mcp_server_is_used(start_client, model_server):
    client = await start_client(open_session=False)
    program = str(Path(sys.executable).with_name("mcp-server-time"))
    await client.open_session(mcpServers=[{"name": "time", "command": program, "args": [], "env": []}])
    model_server.set_replies(call_tool("mcp__time__get_current_time", timezone="Asia/Tokyo"))
    await client.run_prompt("What time is it?")
    assert "Asia/Tokyo" in str(client.get_received_params("session/request_permission")[0]["toolCall"]["content"])
    assert json.loads(model_server.last_tool_result)["timezone"] == "Asia/Tokyo"


@pytest.mark.parametrize(("choice", "is_sent"), [("deny", False), ("once", True)])
async def test_embedded_file_needs_same_approval_as_mention(start_client, project, model_server, choice, is_sent):
    write_files(project, {".env": "K=hunter2\n", "a/AGENTS.md": "RULE", "a/x.py": "saved\n"})
    client = await start_client()
    client.permission_option_id = choice
    embedded = [
        {"type": "resource", "resource": {"uri": (project / name).as_uri(), "text": text}}
        for name, text in {".env": "K=hunter2\n", "a/x.py": "unsaved\n"}.items()
    ]
    assert await client.run_prompt("See", *embedded) == "end_turn"
    (body,) = model_server.bodies
    assert (b"hunter2" in body) is is_sent and b"unsaved" in body and b"RULE" in body
    assert len(client.get_received_params("session/request_permission")) == 1


async def test_ignored_check_suggestion_is_not_repeated(start_client, project, model_server):
    write_files(project, {"Makefile": "test:\n\ttrue\n"})
    client = await start_client("--posture", "full")
    for name in ("a.py", "b.py"):
        model_server.set_replies(call_tool("write", path=name, content="x"))
        await client.run_prompt(f"Write {name}")
    assert client.get_text().count("`make test`") == 1


async def test_unusual_paths_do_not_break_turn_or_replay(start_client, project, model_server):
    write_files(project, {"~$notes.txt": "text\n"})
    client = await start_client()
    model_server.set_replies(call_tool("read", path="~$notes.txt"))
    assert await client.run_prompt("See", {"type": "resource_link", "uri": "file://[odd/a", "name": "a"}) == "end_turn"
    await client.open_session("session/load", sessionId=client.session_id)
    assert [tool_call["locations"] for tool_call in client.get_updates("tool_call")] == [
        [{"path": f"{project}/~$notes.txt"}]
    ] * 2


async def test_answer_with_attachment_reaches_model(start_client, model_server):
    client = await start_client()
    model_server.set_replies(call_tool("question", question="Which log?"))
    await client.run_prompt("go")
    await client.run_prompt("This one", {"type": "resource", "resource": {"uri": "untitled:1", "text": "THE LOG"}})
    assert b"This one" in model_server.bodies[-1] and b"THE LOG" in model_server.bodies[-1]
