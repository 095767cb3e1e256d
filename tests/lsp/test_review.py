"""Hunks as hint diagnostics, hover, code lenses and code actions."""

import pytest
from lsprotocol import types

from tests.support.model_server import call_tool
from tests.support.trees import write_files
from tests.support.turns import call_edit, get_user_texts
from tests.support.waiting import wait_until_async

ORIGINAL_TEXT = "".join(f"line {number}\n" for number in range(1, 10))
EDITED_TEXT = ORIGINAL_TEXT.replace("line 2", "two").replace("line 8\n", "")


@pytest.fixture
async def editor(start_editor, project, model_server):
    """Return an editor after a turn that changed one line of `a.txt`, deleted another, and created `new.txt`."""
    write_files(project, {"a.txt": ORIGINAL_TEXT})
    editor = await start_editor()
    editor.open_buffer("a.txt")
    edit_calls = call_edit("a.txt", "line 2", "two") + call_edit("a.txt", "line 8\n", "")
    model_server.set_replies(edit_calls + call_tool("write", path="new.txt", content="new\n"))
    await editor.run_turn()
    await wait_for_markers(editor, [1, 7])
    return editor


async def wait_for_markers(editor, expected_lines, name="a.txt"):
    """Wait until the diagnostics of `name` start on exactly the zero-based `expected_lines`."""
    await wait_until_async(lambda: [item.range.start.line for item in editor.get_diagnostics(name)] == expected_lines)


async def execute_lsp_command(editor, command):
    return await editor.execute_and_get_message(command.command.removeprefix("agent-ls."), *command.arguments)


async def test_hints_track_typing_and_hover_shows_the_old_text(editor):
    hints = editor.diagnostics[editor.get_uri("a.txt")]
    assert {item.severity for item in hints} == {types.DiagnosticSeverity.Hint}
    await wait_for_markers(editor, [0], "new.txt")
    assert list(await editor.get_code_actions("a.txt", 1, 1, hints)) == list(
        await editor.get_code_actions("a.txt", 1, 1)
    )

    editor.replace_text("a.txt", "line 1", "mine\nline 1")
    document = types.TextDocumentIdentifier(editor.get_uri("a.txt"))
    hovers = [
        await editor.text_document_hover_async(types.HoverParams(document, types.Position(line, 0))) for line in (1, 2)
    ]
    assert hovers[0] is None
    assert "```diff\n-line 2\n+two\n```" in hovers[1].contents.value
    await wait_for_markers(editor, [2, 8])
    editor.replace_text("a.txt", "two", "rewritten")
    await wait_for_markers(editor, [8])
    editor.replace_text("a.txt", "rewritten", "two")
    await wait_for_markers(editor, [2, 8])

    (editor.root / "new.txt").unlink()
    deletion = types.FileEvent(editor.get_uri("new.txt"), types.FileChangeType.Deleted)
    editor.workspace_did_change_watched_files(types.DidChangeWatchedFilesParams([deletion]))
    await wait_for_markers(editor, [], "new.txt")


async def test_markers_are_correct_immediately_after_many_inserted_lines(editor):
    editor.apply_text_edits(editor.get_uri("a.txt"), [editor.create_text_edit("a.txt", "", "mine\n")] * 100)
    assert "Revert hunk" in await editor.get_code_actions("a.txt", 101, 101)
    await wait_for_markers(editor, [101, 107])


async def test_code_lenses_keep_and_revert_and_the_model_is_notified(editor, project, model_server):
    params = types.CodeLensParams(types.TextDocumentIdentifier(editor.get_uri("a.txt")))
    lenses = {
        (lens.range.start.line, lens.command.title): lens.command
        for lens in await editor.text_document_code_lens_async(params)
    }
    await execute_lsp_command(editor, lenses[7, "Revert hunk"])
    await wait_for_markers(editor, [1])
    await execute_lsp_command(editor, lenses[1, "Keep file"])
    await wait_for_markers(editor, [])
    await execute_lsp_command(editor, lenses[1, "Revert turn 1"])
    await wait_for_markers(editor, [], "new.txt")
    assert editor.get_text("a.txt") == ORIGINAL_TEXT.replace("line 2", "two")
    assert not (project / "new.txt").exists()
    await editor.run_turn()
    assert "reverted some of your changes to a.txt" in "".join(get_user_texts(model_server.requests[-1]))


@pytest.mark.parametrize("scope", ["file", "all"])
async def test_reverting_a_file_or_all_files_includes_overwritten_hunks(scope, editor, project, model_server):
    model_server.set_replies(call_edit("a.txt", "two", "2"))
    await editor.run_turn()
    await editor.execute_command("diff")
    diff_text = (await wait_until_async(lambda: editor.shown_paths))[0].read_text()
    assert "-two\n+2\n" in diff_text
    assert "new.txt" not in diff_text
    await editor.execute_and_get_message(
        "revert", {"uri": editor.get_uri("a.txt")} if scope == "file" else {"all": True}
    )
    assert editor.get_text("a.txt") == ORIGINAL_TEXT
    assert (project / "new.txt").exists() == (scope == "file")


async def test_markers_are_shared_with_a_second_editor_and_outlive_the_first(editor, start_editor):
    editor.save_buffer("a.txt")
    await execute_lsp_command(editor, (await editor.get_code_actions("a.txt", 1, 1))["Keep hunk"])
    second_editor = await start_editor()
    await wait_for_markers(second_editor, [7])
    await editor.shutdown_session()
    await second_editor.run_turn("/posture auto")
    second_editor.open_buffer("a.txt")
    assert second_editor.get_text("a.txt") == EDITED_TEXT
    await execute_lsp_command(second_editor, (await second_editor.get_code_actions("a.txt", 7, 7))["Revert hunk"])
    await wait_for_markers(second_editor, [])
    assert second_editor.get_text("a.txt") == ORIGINAL_TEXT.replace("line 2", "two")
