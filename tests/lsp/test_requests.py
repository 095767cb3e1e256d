"""Commands, code actions, progress, events and configuration."""

import asyncio
import json
import subprocess
import sys

import pytest
from lsprotocol import types
from pygls.exceptions import JsonRpcInvalidParams
from pytest_lsp import client_capabilities

from tests.support.model_server import ScriptedReply, reply_error, reply_text
from tests.support.trees import write_files
from tests.support.turns import call_edit
from tests.support.waiting import wait_until_async

ORIGINAL_TEXT = "".join(f"line {number}\n" for number in range(1, 10))
KEEP_HUNK_TITLE = "Keep hunk"


def get_user_messages(model_server):
    return [message["content"] for message in model_server.requests[-1]["messages"] if message["role"] == "user"]


@pytest.mark.parametrize("profile", ["neovim", "emacs", "visual-studio-code"])
async def test_turn_and_commands_work_with_each_client_capability_profile(profile, start_editor, project, model_server):
    write_files(project, {"a.txt": ORIGINAL_TEXT})
    editor = await start_editor(capabilities=client_capabilities(profile))
    editor.open_buffer("a.txt")
    model_server.set_replies(call_edit("a.txt", "line 2", "two"))
    assert await editor.execute_and_get_message("ask", "go") == "Done. Unsaved in the editor: a.txt."
    assert editor.edits[0].document_changes[0].text_document.version == 1
    commands = editor.initialize_result.capabilities.execute_command_provider.commands
    for command in set(commands) - {"agent-ls.ask", "agent-ls.restore"}:
        await editor.execute_command(command.removeprefix("agent-ls."))
    usage_marker = "argument"
    assert not [message for message in editor.message_texts if usage_marker in message]
    await editor.execute_command("undo", 1, 2)
    await wait_until_async(lambda: any(usage_marker in message for message in editor.message_texts))


@pytest.mark.parametrize("cancel_method", ["command", "progress"])
async def test_ask_returns_immediately_and_the_turn_can_be_cancelled(cancel_method, editor, model_server):
    model_server.set_replies(ScriptedReply("Thinking", hang=True))
    token = await editor.start_turn()
    await wait_until_async(lambda: model_server.bodies)
    assert editor.progress_reports[token][0].cancellable
    if cancel_method == "command":
        await editor.execute_command("cancel")
    else:
        editor.window_work_done_progress_cancel(types.WorkDoneProgressCancelParams(token))
    await editor.wait_for_turn_end(token)
    assert editor.message_texts == ["Cancelled."]
    assert await editor.execute_and_get_message("cancel") == "Nothing is running."


async def test_final_message_follows_the_end_of_progress_that_is_accepted_late(editor, model_server):
    """Helix clears its status line when any progress ends, which would erase an earlier message."""
    progress_accepted = asyncio.Event()
    editor.on_progress = progress_accepted.wait
    await editor.execute_command("ask", "go")
    await wait_until_async(lambda: model_server.bodies)
    status_requests = []

    def poll_is_idle():
        status_requests.append(editor.protocol.send_request("agentLs/status", {}))
        return any(request.done() and not request.result()["busy"] for request in status_requests)

    await wait_until_async(poll_is_idle)
    assert editor.message_texts == []
    progress_accepted.set()
    assert await wait_until_async(lambda: editor.message_texts) == ["Done."]
    assert [report.kind for reports in editor.progress_reports.values() for report in reports] == ["begin", "end"]


async def test_cancel_sent_immediately_after_ask_stops_the_turn(start_editor, model_server):
    editor = await start_editor(extensions=["events"])
    model_server.set_replies(ScriptedReply("Thinking", hang=True))
    editor.workspace_execute_command(types.ExecuteCommandParams("agent-ls.ask", ["go"]))
    await editor.execute_command("cancel")
    [end_event] = await wait_until_async(lambda: [event for event in editor.events if event["type"] == "turn_ended"])
    assert end_event["reason"] == "cancelled"


async def test_long_answer_opens_the_chat_and_an_error_is_a_message(editor, project, model_server):
    model_server.set_replies(reply_text("First.\n\nSecond."), reply_error(400, "bad request"))
    await editor.run_turn()
    [chat_path] = editor.shown_paths
    assert "## Agent\n\nFirst.\n\nSecond.\n" in chat_path.read_text()
    assert not chat_path.is_relative_to(project)
    assert editor.message_texts == ["The answer is in the chat."]
    await editor.run_turn()
    assert editor.messages[-1].type == types.MessageType.Error
    assert "bad request" in editor.message_texts[-1]
    await editor.shutdown_session()
    assert not chat_path.exists()


async def test_events_extension_replaces_messages_with_events(start_editor, project, model_server):
    write_files(project, {"a.txt": ORIGINAL_TEXT})
    editor = await start_editor(extensions=["events"])
    model_server.set_replies(call_edit("a.txt", "line 2", "two"))
    await editor.run_turn()
    event_types = [event["type"] for event in editor.events]
    assert event_types[0] == "turn_started"
    assert event_types[-1] == "turn_ended"
    assert editor.message_texts == []
    assert {"tool_started", "tool_finished", "files_changed", "text", "usage"} <= set(event_types)
    await editor.run_turn("/nonsense")
    assert editor.events[-1]["reason"] == "failed"
    assert editor.events[-1]["error"]["kind"] == "usage"
    assert len({event["session"] for event in editor.events}) == 1


async def test_code_action_attaches_the_unsaved_selection_and_its_diagnostics(editor, project, model_server):
    write_files(project, {"a.txt": ORIGINAL_TEXT})
    editor.open_buffer("a.txt")
    editor.replace_text("a.txt", "line 3", "mine")
    diagnostic = types.Diagnostic(types.Range(types.Position(2, 0), types.Position(2, 4)), "mine is undefined")
    assert "Agent: Explain this" in await editor.get_code_actions("a.txt", 1, 3)
    assert not await editor.get_code_actions("a.txt", 1, 1, trigger_kind=types.CodeActionTriggerKind.Automatic)
    [fix_command] = (await editor.get_code_actions("a.txt", 1, 3, [diagnostic], only=["quickfix"])).values()
    await editor.run_turn(*fix_command.arguments)
    request = get_user_messages(model_server)[0]
    attachment = request.partition("<file")[2]
    assert "line 3: mine is undefined" in request
    assert 'selected="2-3"' in attachment
    assert "line 2" in attachment
    assert "mine" in attachment
    assert "line 4" not in attachment


async def test_keep_revert_diff_and_restore_commands(editor, project, model_server):
    write_files(project, {"a.txt": ORIGINAL_TEXT})
    editor.open_buffer("a.txt")
    model_server.set_replies(
        call_edit("a.txt", "line 2", "two"), call_edit("a.txt", "line 5", "five"), call_edit("a.txt", "line 8", "eight")
    )
    await editor.run_turn()
    await editor.execute_command("diff")
    assert "-line 5\n+five\n" in (await wait_until_async(lambda: editor.shown_paths))[0].read_text()

    editor.replace_text("a.txt", "line 1", "mine\nline 1")
    assert KEEP_HUNK_TITLE not in await editor.get_code_actions("a.txt", 1, 1)
    keep_command = (await editor.get_code_actions("a.txt", 2, 2))[KEEP_HUNK_TITLE]
    assert await editor.execute_and_get_message("keep", *keep_command.arguments) == "Kept 1 change."
    assert KEEP_HUNK_TITLE not in await editor.get_code_actions("a.txt", 2, 2)
    await editor.execute_and_get_message(
        "revert", *(await editor.get_code_actions("a.txt", 5, 5))["Revert hunk"].arguments
    )
    assert editor.get_text("a.txt") == "mine\n" + ORIGINAL_TEXT.replace("line 2", "two").replace("line 8", "eight")
    await editor.execute_and_get_message("revert")
    assert editor.get_text("a.txt") == "mine\n" + ORIGINAL_TEXT.replace("line 2", "two")
    assert await editor.execute_and_get_message("keep") == "There is nothing to review."
    await editor.execute_and_get_message("restore", 1)
    assert editor.get_text("a.txt") == "mine\n" + ORIGINAL_TEXT


async def test_after_a_restart_undo_uses_the_latest_session_and_ask_starts_a_new_one(
    start_editor, project, model_server
):
    write_files(project, {"a.txt": ORIGINAL_TEXT})
    first_editor = await start_editor(extensions=["events"])
    await first_editor.run_turn("first")
    model_server.set_replies(call_edit("a.txt", "line 2", "two"))
    await first_editor.run_turn("second")
    assert get_user_messages(model_server) == ["first", "second"]
    await first_editor.shutdown_session()

    editor = await start_editor()
    assert await editor.execute_and_get_message("undo") == "Undid turn 2: a.txt."
    assert (project / "a.txt").read_text() == ORIGINAL_TEXT
    await editor.run_turn("third")
    assert get_user_messages(model_server) == ["third"]
    await editor.run_turn({"prompt": "fourth", "session": first_editor.events[0]["session"]})
    assert get_user_messages(model_server) == ["first", "fourth"]


async def test_request_is_routed_to_the_workspace_folder_of_its_file(start_editor, project, model_server):
    write_files(project, {"one/a.txt": "1\n", "two/a.txt": "1\n"})
    editor = await start_editor(workspace_paths=[project / "one", project / "two"])
    model_server.set_replies(call_edit("a.txt", "1", "2"))
    await editor.run_turn({"prompt": "go", "uri": editor.get_uri("two/a.txt")})
    assert [(project / name / "a.txt").read_text() for name in ("one", "two")] == ["1\n", "2\n"]
    assert await editor.execute_and_get_message("undo") == "Undid turn 1: a.txt."


@pytest.mark.parametrize("has_root_uri", [True, False])
async def test_root_defaults_to_root_uri_then_the_working_directory(has_root_uri, start_editor, project, model_server):
    write_files(project, {"a.txt": "1\n", "inner/a.txt": "1\n"})
    editor = await start_editor(workspace_paths=[], root_uri=(project / "inner").as_uri() if has_root_uri else None)
    model_server.set_replies(call_edit("a.txt", "1", "2"))
    await editor.run_turn()
    assert (project / ("inner/a.txt" if has_root_uri else "a.txt")).read_text() == "2\n"


async def test_invalid_toml_is_reported_and_can_be_fixed_without_a_restart(start_editor, project):
    (project / "agent-ls.toml").write_text("[permissions")
    editor = await start_editor()
    await editor.wait_for_server()
    await editor.run_turn()
    assert ["is not valid TOML" in message for message in editor.message_texts] == [True, True]
    (project / "agent-ls.toml").write_text("[permissions]")
    await editor.run_turn()
    assert editor.message_texts[-1] == "Done."


async def test_config_reload_preserves_the_selected_posture(editor, project):
    await editor.run_turn("/posture plan")
    (project / "agent-ls.toml").write_text('[permissions]\ndeny = ["bash"]')
    await editor.run_turn("/posture")
    assert "posture plan" in editor.message_texts[-1]


@pytest.mark.parametrize(
    ("options", "expected_error"), [({"postur": "plan"}, "no key `postur`"), ("plan", "must be an object")]
)
async def test_did_change_configuration_replaces_only_invalid_options(options, expected_error, start_editor):
    editor = await start_editor(options=options)
    await editor.wait_for_server()
    [message] = editor.message_texts
    assert expected_error in message
    for posture in ("plan", "full"):
        settings = {"agent-ls": {"posture": posture}}
        editor.workspace_did_change_configuration(types.DidChangeConfigurationParams(settings))
        await editor.run_turn("/posture")
        assert "posture plan" in editor.message_texts[-1]


async def test_invalid_command_arguments_show_a_usage_message(editor):
    for name, *arguments in (
        ["ask"],
        ["ask", 3],
        ["ask", "a", "b"],
        ["restore", "x"],
        ["approve", "yes"],
        ["cancel", 1],
    ):
        assert f"agent-ls.{name} takes " in await editor.execute_and_get_message(name, *arguments)
    with pytest.raises(JsonRpcInvalidParams, match=r"no command agent-ls\.nonsense"):
        await editor.execute_command("nonsense")
    assert await editor.execute_and_get_message("undo", []) == "There is nothing to undo."


def test_stdout_carries_only_the_protocol_and_initialize_does_not_import_the_engine(project):
    script = """
import os, sys
from agent_ls.lsp import serve
serve()
print("a stray print")
os.system("echo a child")
sys.exit("agent_ls.engine" in sys.modules)
"""
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"capabilities": {}}})
    request = f"Content-Length: {len(body)}\r\n\r\n{body}".encode()
    process = subprocess.run(
        [sys.executable, "-c", script], input=request, capture_output=True, cwd=project, check=True
    )
    assert json.loads(process.stdout.partition(b"\r\n\r\n")[2])["result"]["serverInfo"]["name"] == "agent-ls"
    assert process.stderr == b"a stray print\na child\n"
