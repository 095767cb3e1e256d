"""Fixes a bug in a real project and undoes the fix, through the CLI, the SDK and the language server."""

import pytest

from tests.lsp.client import Editor
from tests.support.real_project import CORRECT_LINE, MODULE_PATH, assert_repaired, build_repair_replies
from tests.support.trees import snapshot_tree

pytestmark = [pytest.mark.registry, pytest.mark.sandbox, pytest.mark.xdist_group("sdist")]


def test_cli_fixes_the_project_and_undoes_the_fix(broken_project, cli, model_server):
    original_snapshot = snapshot_tree(broken_project)
    model_server.set_replies(*build_repair_replies())
    process = cli("run", "Fix the failing tests")
    assert (process.returncode, process.stdout) == (0, "Semicolons start comments again.\n")
    assert_repaired(model_server)
    assert CORRECT_LINE in (broken_project / MODULE_PATH).read_text()
    assert cli("undo").returncode == 0
    assert snapshot_tree(broken_project) == original_snapshot


async def test_sdk_fixes_the_project_and_undoes_the_fix(broken_project, agent_for, model_server):
    original_snapshot = snapshot_tree(broken_project)
    model_server.set_replies(*build_repair_replies())
    agent = await agent_for(posture="auto")
    assert (await agent.run("Fix the failing tests")).changed == [MODULE_PATH]
    assert_repaired(model_server)
    await agent.undo()
    assert snapshot_tree(broken_project) == original_snapshot


async def test_language_server_fixes_the_buffer_and_undoes_the_fix(broken_project, model_server):
    original_snapshot = snapshot_tree(broken_project)
    model_server.set_replies(*build_repair_replies())
    editor = await Editor(broken_project).start({"model": "custom/m", "base_url": model_server.url, "posture": "auto"})
    try:
        editor.open_buffer(MODULE_PATH)
        await editor.run_turn("Fix the failing tests")
        assert_repaired(model_server)
        assert CORRECT_LINE in editor.get_text(MODULE_PATH)
        assert snapshot_tree(broken_project) == original_snapshot
        await editor.execute_and_get_message("undo")
        assert editor.get_text(MODULE_PATH) == (broken_project / MODULE_PATH).read_text()
    finally:
        await editor.close()
