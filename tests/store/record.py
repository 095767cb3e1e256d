"""Records the database fixture that later versions must open. Run `python -m tests.store.record` once per format."""

import asyncio
import gzip
import os
import sqlite3
import tempfile
from pathlib import Path

from tests.support.model_server import ModelServer, call_tool, reply_text
from tests.support.turns import call_bash, call_edit, run_scripted_turn


async def record_fixture(root):
    """Run a scripted session in `root`, and save its database as `format-N.db.gz` beside this file."""
    from agent_ls import Agent
    from agent_ls.config.paths import get_workspace_state_directory
    from agent_ls.store.database import FORMAT_VERSION

    server = ModelServer()
    (root / "a.txt").write_bytes(b"one\r\ntwo\r\n")
    async with Agent(root, model="custom/m", base_url=server.url, posture="full") as agent:
        todo_call = call_tool("todo_write", todos=[{"content": "Finish", "status": "in_progress"}])
        await run_scripted_turn(
            agent, server, todo_call, call_edit("a.txt", "one", "uno"), reply_text("Changed it."), prompt="première"
        )
        await run_scripted_turn(
            agent, server, call_bash("printf '\\0\\1' > b.bin"), reply_text("Wrote it."), prompt="second"
        )
        await run_scripted_turn(
            agent,
            server,
            call_edit("a.txt", "two", "due"),
            call_bash("seq 5000 > c.txt"),
            reply_text("Again."),
            prompt="third",
        )
        await agent.undo()
    copy_path = root / "copy.db"
    sqlite3.connect(get_workspace_state_directory(root) / "store.db").execute("VACUUM INTO ?", [str(copy_path)])
    Path(__file__).with_name(f"format-{FORMAT_VERSION}.db.gz").write_bytes(
        gzip.compress(copy_path.read_bytes(), mtime=0)
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as project, tempfile.TemporaryDirectory() as home:
        os.environ |= dict.fromkeys(("HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME"), home)
        asyncio.run(record_fixture(Path(project)))
