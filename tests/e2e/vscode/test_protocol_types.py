"""The extension's generated protocol types match the Python definitions and the real server."""

import msgspec
import pytest

from scripts.generate_protocol_types import COMMAND_TYPES, OUTPUT_PATH, REQUEST_TYPES, generate_typescript
from tests.lsp.client import Editor
from tests.support.turns import call_edit


@pytest.fixture
async def editor(project, model_server):
    editor = Editor(project)
    yield await editor.start({"model": "custom/m", "base_url": model_server.url, "posture": "full"})
    await editor.close()


def test_committed_typescript_is_up_to_date():
    assert OUTPUT_PATH.read_text() == generate_typescript(), "Run `python scripts/generate_protocol_types.py`."


async def test_generator_lists_every_request_and_command(editor):
    capabilities = editor.initialize_result.capabilities

    assert {f"agentLs/{name}" for name in REQUEST_TYPES} == set(capabilities.experimental["agentLs"]["requests"])
    assert {f"agent-ls.{name}" for name in COMMAND_TYPES} == set(capabilities.execute_command_provider.commands)


async def test_declared_result_types_match_server_responses(editor, project, model_server):
    (project / "notes.txt").write_text("old\n")
    model_server.set_replies(call_edit("notes.txt", "old", "new"))
    await editor.run_turn()
    session = (await editor.call_extension("status"))["session"]
    params_by_method = {
        "status": {},
        "history": {},
        "sessions": {},
        "resume": {"session": session},
        "choices": {"setting": "posture"},
        "choose": {"posture": "ask"},
        "connect": {"provider": "custom", "base_url": model_server.url, "model": "m"},
        "complete": {"text": "/un"},
        "clearQueue": {},
        "hunks": {},
        "changes": {},
        "original": {"uri": editor.get_uri("notes.txt")},
        "deleteSession": {"session": session},
    }
    assert params_by_method.keys() == REQUEST_TYPES.keys()

    for method, params in params_by_method.items():
        response = await editor.call_extension(method, **params)
        _, result_type = REQUEST_TYPES[method]

        assert response != [], f"agentLs/{method} returned no item to check."
        # The round trip drops undeclared fields and adds missing defaults, so either makes the values differ.
        assert msgspec.json.decode(msgspec.json.encode(msgspec.convert(response, result_type))) == response, method
