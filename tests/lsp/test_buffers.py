"""An open buffer takes precedence over its file, and only `didChange` confirms that an edit was applied."""

import asyncio
from unittest.mock import AsyncMock

import pytest
from lsprotocol import types

from tests.support.model_server import call_tool
from tests.support.trees import read_contents, write_files
from tests.support.turns import call_bash, call_edit, call_patch
from tests.support.waiting import wait_until_async

SAVED_TEXT = "one\ntwo\nthree\nfour\n"
INSERT_LINE_CALL = call_edit("a.txt", "three\n", "three\nagent\n")
EDITED_TEXT = "one\ntwo\nthree\nagent\nfour\n"


@pytest.fixture(autouse=True)
def project_files(project):
    write_files(project, {"a.txt": SAVED_TEXT, "b.txt": SAVED_TEXT})


def override_next_edit(editor, handler):
    """Handle the next `workspace/applyEdit` request with `handler`, and later ones normally."""

    async def handle_edit(workspace_edit):
        editor.on_edit = editor.apply_workspace_edit
        return await handler(workspace_edit)

    editor.on_edit = handle_edit


def get_text_edits(workspace_edit):
    """Return the text edits of `workspace_edit` in the order in which an editor applies them."""
    return list(reversed(workspace_edit.document_changes[0].edits))


async def test_unsaved_text_is_read_searched_and_preserved_by_undo_and_redo(editor, project, model_server):
    editor.open_buffer("a.txt")
    editor.replace_text("a.txt", "one", "😀\fmine")
    model_server.set_replies(call_tool("grep", pattern="mine|^one"), call_tool("read", path="a.txt"), INSERT_LINE_CALL)
    await editor.run_turn()
    grep_output, read_output, _ = model_server.tool_results
    assert [line.split(":")[0] for line in grep_output.split("\n") if line] == ["a.txt", "b.txt"]
    assert "mine" in grep_output
    assert "mine" in read_output
    assert editor.get_text("a.txt") == "😀\fmine\ntwo\nthree\nagent\nfour\n"
    assert editor.message_texts == ["Done. Unsaved in the editor: a.txt."]

    editor.replace_text("a.txt", "four", "later")
    assert await editor.execute_and_get_message("undo") == "Undid turn 1: a.txt. Unsaved in the editor: a.txt."
    assert editor.get_text("a.txt") == "😀\fmine\ntwo\nthree\nlater\n"
    assert (await editor.execute_and_get_message("redo")).startswith("Redid turn 1")
    assert editor.get_text("a.txt") == "😀\fmine\ntwo\nthree\nagent\nlater\n"
    assert (project / "a.txt").read_text() == SAVED_TEXT


@pytest.mark.parametrize("text", ["", "\n", "\r\n", "mine\n"])
async def test_file_created_by_a_command_takes_precedence_only_over_an_empty_buffer(
    text, editor, project, model_server
):
    editor.open_buffer("new.txt", text)
    model_server.set_replies(call_bash("echo made > new.txt"), call_tool("read", path="new.txt"))
    await editor.run_turn()
    typed_text = text.strip()
    assert model_server.last_tool_result == f"1\t{typed_text or 'made'}"
    assert (await editor.execute_and_get_message("undo")).startswith(
        "Nothing was changed" if typed_text else "Undid turn 1"
    )
    assert editor.get_text("new.txt") == text
    assert (project / "new.txt").exists() == bool(typed_text)


async def test_buffer_is_found_with_a_symlinked_root_and_reserved_uri_characters(start_editor, project, model_server):
    link = project.with_name("link")
    link.symlink_to(project)
    write_files(project, {"é #;%41.txt": SAVED_TEXT})
    editor = await start_editor(link)
    editor.open_buffer("é #;%41.txt")
    model_server.set_replies(call_edit("é #;%41.txt", "two", "2"))
    await editor.run_turn()
    assert editor.get_text("é #;%41.txt") == "one\n2\nthree\nfour\n"


async def test_non_file_buffer_does_not_shadow_the_file(editor, project, model_server):
    item = types.TextDocumentItem(f"git:{project}/a.txt", "plaintext", 1, "an old revision\n")
    editor.text_document_did_open(types.DidOpenTextDocumentParams(item))
    model_server.set_replies(INSERT_LINE_CALL)
    await editor.run_turn()
    assert (project / "a.txt").read_text() == EDITED_TEXT
    assert editor.edits == []


async def test_typing_during_an_approval_is_preserved(start_editor, model_server):
    editor = await start_editor(settings={"posture": "ask"})
    editor.open_buffer("a.txt")

    async def type_then_allow(_):
        editor.replace_text("a.txt", "one", "zero\none")
        return "Allow once"

    editor.on_dialog = type_then_allow
    model_server.set_replies(INSERT_LINE_CALL)
    await editor.run_turn()
    assert editor.get_text("a.txt") == "zero\n" + EDITED_TEXT


@pytest.mark.parametrize("reports_applied", [False, True])
async def test_edit_outdated_by_typing_is_retried(reports_applied, editor, model_server):
    async def type_and_skip_edit(_):
        editor.replace_text("a.txt", "one", "zero\none")
        return reports_applied

    editor.open_buffer("a.txt")
    override_next_edit(editor, type_and_skip_edit)
    model_server.set_replies(INSERT_LINE_CALL)
    await editor.run_turn()
    assert editor.get_text("a.txt") == "zero\n" + EDITED_TEXT
    assert len(editor.edits) == 2


async def test_typing_on_the_inserted_line_does_not_duplicate_the_edit(editor, model_server):
    async def apply_and_type(workspace_edit):
        user_edit = types.TextEdit(types.Range(types.Position(3, 0), types.Position(3, 0)), "my ")
        editor.apply_text_edits(editor.get_uri("a.txt"), [*get_text_edits(workspace_edit), user_edit])
        return True

    editor.open_buffer("a.txt")
    override_next_edit(editor, apply_and_type)
    model_server.set_replies(INSERT_LINE_CALL)
    await editor.run_turn()
    assert editor.get_text("a.txt") == "one\ntwo\nthree\nmy agent\nfour\n"
    assert model_server.last_tool_result.startswith("Edited")


async def test_unversioned_edit_applied_to_shifted_text_is_relocated(start_editor, model_server):
    async def type_then_apply(workspace_edit):
        editor.replace_text("a.txt", "one", "zero\none")
        return await editor.apply_workspace_edit(workspace_edit)

    editor = await start_editor(versioned_edits=False)
    editor.open_buffer("a.txt")
    override_next_edit(editor, type_then_apply)
    model_server.set_replies(call_edit("a.txt", "three", "3"))
    await editor.run_turn()
    assert editor.get_text("a.txt") == "zero\none\ntwo\n3\nfour\n"


async def test_misplaced_edit_merged_with_typing_is_not_retried(editor, model_server):
    async def merge_edit_with_typing(_):
        editor.replace_text("a.txt", "one\ntwo\n", "zero\none\ntwo\nagent\n")
        return True

    editor.open_buffer("a.txt")
    override_next_edit(editor, merge_edit_with_typing)
    model_server.set_replies(INSERT_LINE_CALL)
    await editor.run_turn()
    assert len(editor.edits) == 1
    assert "may be misplaced" in model_server.last_tool_result
    assert "may be in the wrong place" in editor.message_texts[0]


async def test_applied_response_without_did_change_is_a_failure(editor, project, model_server):
    editor.open_buffer("a.txt")
    override_next_edit(editor, AsyncMock(return_value=True))
    model_server.set_replies(INSERT_LINE_CALL, INSERT_LINE_CALL)
    await editor.run_turn()
    assert "did not apply" in model_server.tool_results[0]
    assert "yet to confirm" in model_server.tool_results[1]
    assert editor.get_text("a.txt") == SAVED_TEXT
    assert (project / "a.txt").read_text() == SAVED_TEXT
    assert await editor.execute_and_get_message("diff") == "No changes."

    model_server.set_replies(INSERT_LINE_CALL)
    await editor.run_turn()
    assert editor.get_text("a.txt") == EDITED_TEXT


async def test_rejected_response_followed_by_did_change_is_a_success(editor, model_server):
    editor.open_buffer("a.txt")
    override_next_edit(editor, AsyncMock(return_value=False))
    model_server.set_replies(INSERT_LINE_CALL)
    token = await editor.start_turn()
    [workspace_edit] = await wait_until_async(lambda: editor.edits)
    await editor.wait_for_server()  # The server reads `applied: false` before the `didChange`.
    await editor.apply_workspace_edit(workspace_edit)
    await editor.wait_for_turn_end(token)
    assert editor.get_text("a.txt") == EDITED_TEXT
    await editor.execute_and_get_message("undo")
    assert editor.get_text("a.txt") == SAVED_TEXT


async def test_server_waits_for_a_delayed_did_change_after_a_dialog(start_editor, model_server):
    editor = await start_editor(settings={"posture": "ask"})
    editor.on_dialog = AsyncMock(return_value="Allow once")
    editor.open_buffer("a.txt")
    override_next_edit(editor, AsyncMock(return_value=True))
    model_server.set_replies(INSERT_LINE_CALL)
    token = await editor.start_turn()
    assert await wait_until_async(lambda: editor.message_texts) == ["Press a key, so that Testpad confirms the change."]
    await editor.apply_workspace_edit(editor.edits[0])
    await editor.wait_for_turn_end(token)
    assert editor.get_text("a.txt") == EDITED_TEXT
    assert model_server.last_tool_result == "Edited a.txt."


async def test_edit_applied_after_cancellation_is_reverted(editor, model_server):
    editor.open_buffer("a.txt")
    editor_unblocked = asyncio.Event()

    async def apply_when_unblocked(workspace_edit):
        await editor_unblocked.wait()
        await editor.apply_workspace_edit(workspace_edit)
        editor.replace_text("a.txt", "one", "mine")
        return True

    override_next_edit(editor, apply_when_unblocked)
    model_server.set_replies(INSERT_LINE_CALL)
    token = await editor.start_turn()
    await wait_until_async(lambda: editor.edits)
    await editor.execute_command("cancel")
    await editor.wait_for_turn_end(token)

    editor_unblocked.set()
    await wait_until_async(lambda: "was reverted" in editor.message_texts[-1])
    assert editor.get_text("a.txt") == "mine\ntwo\nthree\nfour\n"


async def test_rejected_edit_rolls_back_other_buffers_and_files(editor, project, model_server):
    async def reject_second_file(workspace_edit):
        uri = workspace_edit.document_changes[0].text_document.uri
        return uri.endswith("a.txt") and await editor.apply_workspace_edit(workspace_edit)

    editor.open_buffer("a.txt")
    editor.open_buffer("b.txt")
    editor.on_edit = reject_second_file
    hunk_lines = ["@@", "-two", "+2"]
    model_server.set_replies(
        call_patch(
            "*** Add File: c.txt", "+c", "*** Update File: a.txt", *hunk_lines, "*** Update File: b.txt", *hunk_lines
        )
    )
    await editor.run_turn()
    assert "did not apply the change to b.txt" in model_server.last_tool_result
    assert len(editor.edits) == 3
    assert editor.get_text("a.txt") == SAVED_TEXT
    assert editor.get_text("b.txt") == SAVED_TEXT
    assert read_contents(project) == dict.fromkeys(["a.txt", "b.txt"], SAVED_TEXT.encode())


async def test_file_with_unsaved_text_cannot_be_deleted_or_renamed(editor, project, model_server):
    editor.open_buffer("a.txt")
    editor.replace_text("a.txt", "one", "mine")
    rename_call = call_patch("*** Update File: a.txt", "*** Move to: c.txt", "@@", "-two", "+2")
    model_server.set_replies(call_patch("*** Delete File: a.txt"), rename_call)
    await editor.run_turn()
    assert ["has unsaved changes" in result for result in model_server.tool_results] == [True, True]
    assert editor.edits == []
    assert sorted(read_contents(project)) == ["a.txt", "b.txt"]


async def test_cli_undo_is_refused_until_the_editor_saves_the_change(editor, project, model_server, cli):
    editor.open_buffer("a.txt")
    model_server.set_replies(INSERT_LINE_CALL)
    await editor.run_turn()
    undo_result = cli("undo")
    assert undo_result.returncode == 1
    assert "still unsaved in Testpad" in undo_result.stderr

    editor.save_buffer("a.txt")
    await editor.wait_for_server()
    assert cli("undo").returncode == 0
    assert (project / "a.txt").read_text() == SAVED_TEXT
