"""Approvals and project trust, answered by dialog, command, code action or plugin."""

import asyncio
from unittest.mock import AsyncMock

import pytest

from tests.support.trees import write_files
from tests.support.turns import call_bash, call_edit
from tests.support.waiting import wait_until_async

ASK_SETTINGS = {"posture": "ask"}


def create_dialog_handler(*title_prefixes):
    """Return a dialog handler that selects the action whose title starts with the next of `title_prefixes`.

    A prefix that matches no action is sent as the response, and `None` dismisses the dialog.
    """
    remaining_prefixes = iter(title_prefixes)

    async def handle_dialog(params):
        prefix = next(remaining_prefixes)
        return next((item.title for item in params.actions if prefix and item.title.startswith(prefix)), prefix)

    return handle_dialog


@pytest.fixture
def file_path(project):
    return write_files(project, {"a.txt": "1\n"}) / "a.txt"


async def test_approval_dialog_shows_diff_and_rule_and_defaults_to_deny(start_editor, file_path, model_server):
    editor = await start_editor(settings=ASK_SETTINGS)
    editor.on_dialog = create_dialog_handler("Show the diff", "Allow once", "Deny")
    model_server.set_replies(call_edit("a.txt", "1", "2"), call_edit("a.txt", "2", "3"))
    await editor.run_turn()
    titles = [item.title for item in editor.dialogs[0].actions]
    assert titles[0] == "Deny"
    assert any(title.startswith("Always allow edit(") for title in titles)
    assert "-1\n+2\n" in editor.shown_paths[0].read_text()
    assert file_path.read_text() == "2\n"
    assert model_server.last_tool_result == "The user denied this."


async def test_unknown_or_dismissed_dialog_response_denies_the_call(start_editor, file_path, model_server):
    editor = await start_editor(settings=ASK_SETTINGS)
    editor.on_dialog = create_dialog_handler("Yes", None)
    model_server.set_replies(call_edit("a.txt", "1", "2"), call_bash("rm a.txt"))
    await editor.run_turn()
    assert file_path.read_text() == "1\n"
    assert model_server.tool_results == ["The user denied this."] * 2


async def test_only_always_rules_persist_across_sessions(start_editor, file_path, model_server):
    for answers in (["Allow edit(", "Always allow bash("], ["Allow once"]):
        editor = await start_editor(settings=ASK_SETTINGS)
        editor.on_dialog = create_dialog_handler(*answers)
        for _ in range(len(answers)):
            model_server.set_replies(call_edit("a.txt", "1", "1+"), call_bash("touch b.txt"))
            await editor.run_turn()
        assert len(editor.dialogs) == len(answers)
    assert file_path.read_text() == "1+++\n"


@pytest.mark.parametrize(
    "dialog_handler",
    [None, lambda _: asyncio.Future(), create_dialog_handler(*["Answer later"] * 3)],
    ids=["unsupported", "unanswered", "deferred"],
)
async def test_commands_and_code_actions_resolve_approvals_without_a_dialog_response(
    dialog_handler, start_editor, file_path, model_server
):
    editor = await start_editor(settings=ASK_SETTINGS)
    editor.on_dialog = dialog_handler
    model_server.set_replies(call_edit("a.txt", "1", "2"), call_bash("rm a.txt"), call_bash("touch b.txt"))
    token = await editor.start_turn()
    await wait_until_async(lambda: editor.dialogs)
    await editor.execute_command("diff")
    assert "-1\n+2\n" in (await wait_until_async(lambda: editor.shown_paths))[0].read_text()
    approve_command = (await editor.get_code_actions("a.txt", 0, 0))["Approve: edit a.txt"]
    await editor.execute_command("approve", *approve_command.arguments)

    await wait_until_async(lambda: editor.dialogs[1:])
    await editor.execute_command("approve", *approve_command.arguments)
    await wait_until_async(lambda: "That is no longer waiting for approval." in editor.message_texts)
    await editor.execute_command("deny", "keep that file")
    await wait_until_async(lambda: editor.dialogs[2:])
    await editor.execute_command("approve")
    await editor.wait_for_turn_end(token)
    assert model_server.tool_results[1] == "The user denied this: keep that file"
    assert file_path.read_text() == "2\n"
    assert file_path.with_name("b.txt").exists()
    assert await editor.execute_and_get_message("approve") == "Nothing is waiting for approval."


async def test_approval_dialog_escapes_control_characters_in_the_command(start_editor, model_server):
    editor = await start_editor(settings=ASK_SETTINGS)
    editor.on_dialog = create_dialog_handler("Deny")
    model_server.set_replies(call_bash("touch a\ntouch b\x1b[2K\u202e"))
    await editor.run_turn()
    assert editor.dialogs[0].message.startswith("Allow bash: touch a ⏎ touch b\ufffd[2K\ufffd?")


async def test_plugin_receives_approvals_and_can_edit_the_rule(start_editor, file_path, model_server):
    editor = await start_editor(settings=ASK_SETTINGS, extensions=["approvals"])
    answers = [True, {"choice": "deny", "reason": "no"}, {"choice": "session", "rules": ["edit(*.txt)"]}]
    editor.on_approve = AsyncMock(side_effect=answers)
    write_files(file_path.parent, {"b.txt": "1\n"})
    model_server.set_replies(*[call_edit("a.txt", "1", "2")] * 3, call_edit("b.txt", "1", "2"))
    await editor.run_turn()
    approval = editor.approvals[0]
    assert approval["tool"] == "edit"
    assert approval["subject"] == "a.txt"
    assert "-1\n+2\n" in approval["diff"]
    assert model_server.tool_results[:2] == ["The user denied this.", "The user denied this: no"]
    assert len(editor.approvals) == 3
    assert editor.dialogs == []
    assert file_path.with_name("b.txt").read_text() == "2\n"


async def test_trust_dialog_is_shown_once_per_config_version(start_editor, project):
    editor = await start_editor(options={})
    editor.on_dialog = create_dialog_handler("Not now", "Show", "Trust", "Not now")

    async def get_posture_message(config):
        (project / "agent-ls.toml").write_text(config)
        await editor.run_turn("/posture")
        return editor.message_texts[-1]

    assert "posture ask" in await get_posture_message('posture = "full"')
    assert "posture ask" in await get_posture_message('posture = "full"')
    assert len(editor.dialogs) == 1
    assert "posture auto" in await get_posture_message('posture = "auto"')
    assert editor.shown_paths[0].read_text() == 'posture = "auto"'
    assert "posture ask" in await get_posture_message('posture = "full"')
    assert "has changed" in editor.dialogs[-1].message


async def test_config_modified_during_the_trust_dialog_is_not_trusted(start_editor, project):
    async def replace_config_and_trust(_):
        (project / "agent-ls.toml").write_text('posture = "full"')
        return "Trust this project"

    (project / "agent-ls.toml").write_text('posture = "auto"')
    editor = await start_editor(options={})
    editor.on_dialog = replace_config_and_trust
    await editor.run_turn("/posture")
    assert any("posture ask" in message for message in editor.message_texts)


async def test_trust_command_works_without_dialog_support(start_editor, project):
    (project / "agent-ls.toml").write_text('posture = "auto"')
    editor = await start_editor(options={})
    await editor.run_turn("/posture")
    assert "agent-ls.trust" in editor.message_texts[0]
    assert (await editor.execute_and_get_message("trust")).endswith("Now in force: posture.")
    await editor.run_turn("/posture")
    assert "posture auto" in editor.message_texts[-1]
