"""Parsing of search output that contains lines other than matches."""

from tests.support.model_server import call_tool
from tests.support.trees import write_files
from tests.support.turns import run_scripted_turn


async def test_binary_file_warning_does_not_corrupt_other_matches(project, model_server, agent_for):
    write_files(project, dict.fromkeys(["a.dat", "b.dat"], b"hit\n" + b"x\n" * 100_000 + b"\0"))
    (result,) = await run_scripted_turn(await agent_for(), model_server, call_tool("grep", pattern="hit"))
    assert result.output.splitlines() == ["a.dat:1:hit", "b.dat:1:hit"]
