"""Runs the shared edit cases on disk, through the whole engine."""

import pytest

from tests.support.model_server import call_tool
from tests.support.shared import load_shared_cases
from tests.support.trees import read_contents, snapshot_tree, to_bytes, write_files
from tests.support.turns import run_scripted_turn


@pytest.mark.parametrize("case", load_shared_cases("edits.jsonl") + load_shared_cases("codex-apply-patch.jsonl"))
async def test_edit_case_produces_expected_bytes_and_undo_restores_tree(case, project, model_server, agent_for):
    before = snapshot_tree(write_files(project, case["files"]))
    agent = await agent_for()
    reads = [call_tool("read", path=name) for name in case["files"]]
    *_, result = await run_scripted_turn(agent, model_server, *reads, call_tool(case["tool"], **case["args"]))

    if case["expect"].get("refused"):
        assert result.status == "error"
    else:
        assert result.status == "ok", result.output
        expected = {name: to_bytes(content) for name, content in case["expect"]["files"].items() if content is not None}
        assert read_contents(project) == expected
        await agent.undo()
    assert snapshot_tree(project) == before
