"""Compression of stored blobs."""

import pytest

from agent_ls.errors import AgentError
from tests.support.turns import call_bash, run_scripted_turn

SOURCE_BYTES = b"".join(b"def f%d():\n    return compute(items, rate=1)\n" % index for index in range(5000))


@pytest.fixture
async def agent(project, agent_for, model_server):
    """An agent whose only turn deleted `a.py` with a command."""
    (project / "a.py").write_bytes(SOURCE_BYTES)
    agent = await agent_for()
    await run_scripted_turn(agent, model_server, call_bash("rm a.py"))
    return agent


async def test_baseline_blobs_are_compressed_and_restorable(agent, project):
    assert agent.workspace.database.query_value("SELECT total(length(data)) FROM blobs") < len(SOURCE_BYTES) / 5
    await agent.undo()
    assert (project / "a.py").read_bytes() == SOURCE_BYTES


async def test_corrupt_blob_is_not_restored(agent, project):
    agent.workspace.database.execute("UPDATE blobs SET data = substr(data, 1, 100)")
    with pytest.raises(AgentError, match="is damaged"):
        await agent.undo()
    assert not (project / "a.py").exists()
