"""Starting a turn without a plugin, and the context that is attached to the prompt."""

from unittest.mock import AsyncMock

import pytest
from lsprotocol import types

from tests.lsp.client import create_workspace_folder
from tests.support.model_server import call_tool, reply_error
from tests.support.trees import write_files
from tests.support.turns import call_bash, call_edit, get_user_texts
from tests.support.waiting import wait_until_async

CODE = "def first():\n    return 1\n\n\ndef second():\n    x = 2\n    return x\n\n\ndef third():\n    return 3\n"
CODE_WITH_COMMENT = CODE.replace("def second", "# agent: make this async\ndef second")


@pytest.fixture(autouse=True)
def file_path(project):
    return write_files(project, {"app.py": CODE}) / "app.py"


def get_last_prompt(model_server):
    return get_user_texts(model_server.requests[-1])[-1]


async def run_code_action(editor, title, name, line):
    await editor.run_turn(*(await editor.get_code_actions(name, line, line))[title].arguments)


async def test_explain_action_attaches_the_enclosing_function_and_denies_edits(editor, model_server):
    editor.open_buffer("app.py")
    model_server.set_replies(call_edit("app.py", "x = 2", "x = 3"))
    await run_code_action(editor, "Agent: Explain this", "app.py", 5)
    prompt = get_last_prompt(model_server)
    assert "def second" in prompt
    assert "return x" in prompt
    assert "first" not in prompt
    assert "third" not in prompt
    assert editor.get_text("app.py") == CODE
    assert model_server.last_tool_result.startswith("Denied")


async def test_configured_actions_are_offered(start_editor, model_server):
    editor = await start_editor(settings={"actions": {"types": {"title": "Add types", "prompt": "Annotate it."}}})
    editor.open_buffer("app.py")
    await run_code_action(editor, "Agent: Add types", "app.py", 0)
    assert get_last_prompt(model_server).startswith("Annotate it.")
    assert "Use one of: explain, fix" in await editor.execute_and_get_message("ask", {"action": "nonsense"})


async def test_request_comment_is_removed_without_an_approval_or_a_hunk(start_editor, model_server):
    editor = await start_editor(settings={"posture": "ask"})
    editor.open_buffer("app.py", CODE_WITH_COMMENT)
    action = (await editor.get_code_actions("app.py", 4, 4))["Agent: make this async"]
    editor.replace_text("app.py", "def first", "import os\ndef first")
    await editor.run_turn(*action.arguments)
    assert editor.get_text("app.py") == "import os\n" + CODE
    assert editor.dialogs == []
    assert await editor.call_extension("hunks") == []
    prompt = get_last_prompt(model_server)
    assert prompt.startswith("make this async")
    assert "def second" in prompt
    assert "third" not in prompt
    await editor.run_turn(*action.arguments)
    assert "was changed or removed" in editor.message_texts[-1]


@pytest.mark.parametrize("options", [None, {}], ids=["provider error", "no model"])
async def test_request_comment_is_restored_if_the_turn_fails_without_changes(options, start_editor, model_server):
    editor = await start_editor(options=options)
    editor.open_buffer("app.py", CODE_WITH_COMMENT)
    model_server.set_replies(reply_error(400, "bad request"))
    await run_code_action(editor, "Agent: make this async", "app.py", 4)
    await wait_until_async(lambda: len(editor.edits) == 2)
    assert editor.get_text("app.py") == CODE_WITH_COMMENT
    assert ("bad request" if options is None else "agent-ls connect") in editor.message_texts[-1]


async def test_pending_prompt_is_a_message_and_a_diagnostic_without_dialog_support(start_editor, model_server):
    editor = await start_editor(settings={"posture": "ask"})
    editor.open_buffer("app.py")
    await editor.get_code_actions("app.py", 5, 5)
    question_call = call_tool("question", question="Which one?", options=["This", "That"])
    model_server.set_replies(call_bash("touch b"), question_call, question_call, question_call)
    token = await editor.start_turn()

    async def wait_for_warning(text):
        """Wait for the warning that contains `text`, and return its line."""
        [item] = await wait_until_async(
            lambda: [item for item in editor.get_diagnostics("app.py") if text in item.message]
        )
        assert item.message == editor.message_texts[-1]
        assert item.severity == types.DiagnosticSeverity.Warning
        return item.range.start.line

    assert await wait_for_warning("Allow bash: touch b?") == 5
    await editor.execute_command(
        "deny", *(await editor.get_code_actions("elsewhere.md", 0, 0))["Deny: bash touch b"].arguments
    )
    await wait_for_warning("Which one?")
    await editor.execute_command("answer", *(await editor.get_code_actions("app.py", 0, 0))["Answer: That"].arguments)
    await wait_until_async(lambda: editor.dialogs[2:])
    editor.on_dialog = AsyncMock(return_value="This")
    await editor.execute_command("ask", "Neither")
    await editor.wait_for_turn_end(token)
    for expected, result in zip(("denied", "That", "Neither", "This"), model_server.tool_results, strict=True):
        assert expected in result
    assert not editor.diagnostics[editor.get_uri("app.py")]


async def test_turn_start_is_a_message_without_progress_support(start_editor):
    editor = await start_editor(capabilities=types.ClientCapabilities())
    await editor.execute_command("ask", "go")
    await wait_until_async(lambda: editor.message_texts == ["Working…", "Done."])


async def test_untitled_buffer_is_edited_without_leaving_a_file(start_editor, project, model_server):
    editor = await start_editor(extensions=["save"])
    editor.open_buffer("untitled:Untitled-1", "one\ntwo\n")
    model_server.set_replies(call_edit("Untitled-1.untitled", "two", "2"), call_bash("cat *.untitled"))
    await run_code_action(editor, "Agent: Refactor this", "untitled:Untitled-1", 0)
    assert 'path="Untitled-1.untitled"' in get_last_prompt(model_server)
    assert editor.get_text("untitled:Untitled-1") == "one\n2\n"
    assert model_server.last_tool_result[:5] == "one\n2"
    assert [path.name for path in project.iterdir()] == ["app.py"]


async def test_buffer_with_a_non_file_scheme_is_attached_to_the_prompt(editor, model_server):
    editor.open_buffer("git:app.py?HEAD", "an old revision\n")
    await run_code_action(editor, "Agent: Explain this", "git:app.py?HEAD", 0)
    assert "an old revision" in get_last_prompt(model_server)


async def test_root_is_derived_from_the_file_until_a_workspace_folder_is_added(start_editor, project, model_server):
    other_root = write_files(project.with_name("öther one"), {"a.txt": "1\n"})
    editor = await start_editor(workspace_paths=[])
    model_server.set_replies(call_edit("a.txt", "1", "2"))
    await editor.run_turn({"prompt": "go", "uri": (other_root / "a.txt").as_uri()})
    assert (other_root / "a.txt").read_text() == "2\n"
    added_root = write_files(project.with_name("third"), {"a.txt": "1\n"})
    change = types.WorkspaceFoldersChangeEvent([create_workspace_folder(added_root)], [])
    editor.workspace_did_change_workspace_folders(types.DidChangeWorkspaceFoldersParams(change))
    assert (await editor.call_extension("status"))["root"] == added_root.as_uri()
