"""The shared edit cases, applied to open buffers. All cases of a data file share one server."""

import pytest
from lsprotocol import types

from tests.lsp.client import create_workspace_folder
from tests.support.model_server import call_tool
from tests.support.shared import MISSING_DATA_REASON, load_shared_cases
from tests.support.trees import read_contents, to_bytes, write_files


def is_text(data):
    return b"\0" not in data and data.decode(errors="ignore").encode() == data


def save_modified_buffers(editor, saved_texts):
    """Save each buffer that differs from `saved_texts` and whose file exists, then update `saved_texts`."""
    for path, text in saved_texts.items():
        if editor.get_text(path) != text and path.exists():
            editor.save_buffer(path)
        saved_texts[path] = editor.get_text(path)


@pytest.mark.parametrize(("cases_file", "encoding"), [("edits.jsonl", "utf-16"), ("codex-apply-patch.jsonl", "utf-8")])
async def test_shared_cases_produce_the_expected_bytes_and_undo_restores_the_originals(
    cases_file, encoding, project, model_server, start_editor
):
    cases = [parameter.values[0] for parameter in load_shared_cases(cases_file)]
    if cases == [None]:
        pytest.skip(f"{MISSING_DATA_REASON}: {cases_file}")
    editor = await start_editor(extensions=["events"], encoding=encoding, workspace_paths=[])
    for case in cases:
        root = project / case["name"]
        root.mkdir()
        original_contents = read_contents(write_files(root, case["files"]))
        event = types.WorkspaceFoldersChangeEvent(added=[create_workspace_folder(root)], removed=[])
        editor.workspace_did_change_workspace_folders(types.DidChangeWorkspaceFoldersParams(event))
        saved_texts = {}
        for path in (root / name for name, data in original_contents.items() if is_text(data)):
            editor.open_buffer(path)
            saved_texts[path] = editor.get_text(path)

        model_server.set_replies(
            *(call_tool("read", path=name) for name in original_contents), call_tool(case["tool"], **case["args"])
        )
        await editor.run_turn({"prompt": "go", "uri": root.as_uri()})
        tool_event = [event for event in editor.events if event["type"] == "tool_finished"][-1]
        assert all(
            path.read_bytes() == original_contents[str(path.relative_to(root))] for path in saved_texts if path.exists()
        )
        save_modified_buffers(editor, saved_texts)
        if case["expect"].get("refused"):
            assert tool_event["status"] == "error", case["name"]
        else:
            assert tool_event["status"] == "ok", (case["name"], tool_event["output"])
            expected = {name: to_bytes(data) for name, data in case["expect"]["files"].items() if data is not None}
            assert read_contents(root) == expected, case["name"]
            assert (await editor.execute_and_get_message("undo")).startswith("Undid turn 1"), case["name"]
            save_modified_buffers(editor, saved_texts)
        assert read_contents(root) == original_contents, case["name"]
