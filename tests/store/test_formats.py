"""A database written by any released version opens without data loss."""

import gzip
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from agent_ls.config.paths import get_workspace_state_directory
from agent_ls.store.database import FORMAT_VERSION
from tests.support.trees import read_contents, write_files
from tests.support.turns import assert_calls_answered, call_edit, run_scripted_turn


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def stored_format(request, project):
    """Install the compressed_database database of each format in `project`, and return that format version."""
    write_files(project, {"a.txt": b"uno\r\ntwo\r\n", "b.bin": b"\0\1"})
    get_workspace_state_directory(project).mkdir(parents=True)
    compressed_database = Path(__file__).with_name(f"format-{request.param}.db.gz").read_bytes()
    (get_workspace_state_directory(project) / "store.db").write_bytes(gzip.decompress(compressed_database))
    return request.param


async def test_released_store_supports_history_redo_and_undo(stored_format, project, agent_for):
    agent = await agent_for(resume=True)
    history = await agent.replay_history()
    assert [event.prompt for event in history if event.type == "turn_started"] == ["première", "second"]
    assert [event.text for event in history if event.type == "turn_ended"] == ["Changed it.", "Wrote it."]
    assert [todo.content for todo in (await agent.get_status()).todos] == ["Finish"]
    assert agent.usage.output_tokens == (80 if stored_format > 1 else 70)
    await agent.redo()
    compressed_files = {"c.txt": b"".join(b"%d\n" % n for n in range(1, 5001))} if stored_format > 1 else {}
    assert read_contents(project) == {"a.txt": b"uno\r\ndue\r\n", "b.bin": b"\0\1", **compressed_files}
    await agent.restore(1)
    assert read_contents(project) == {"a.txt": b"one\r\ntwo\r\n"}


async def test_released_store_continues_conversation(stored_format, project, agent_for, model_server):
    agent = await agent_for(resume=True)
    await run_scripted_turn(agent, model_server, call_edit("a.txt", "two", "zwei"), prompt="fourth")
    request = model_server.requests[-1]
    assert_calls_answered(request)
    assert [m["content"] for m in request["messages"] if m["role"] == "user"] == ["première", "second", "fourth"]
    await agent.undo()
    assert (project / "a.txt").read_bytes() == b"uno\r\ntwo\r\n"


def test_concurrent_processes_migrate_store_once(stored_format, project, cli):
    with ThreadPoolExecutor() as pool:
        listings = list(pool.map(cli, ["sessions"] * 4))
    assert [("première" in process.stdout, process.stderr) for process in listings] == [(True, "")] * 4
    assert sqlite3.connect(get_workspace_state_directory(project) / "store.db").execute(
        "PRAGMA user_version"
    ).fetchone() == (FORMAT_VERSION,)
