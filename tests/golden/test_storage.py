"""Pins what is stored on disk: the SQL schema, the JSON in its rows, and the files in the user's directories."""

import hashlib
import json
import os
import re
import sqlite3
from contextlib import closing
from pathlib import Path

from agent_ls import Answer, Excerpt
from tests.golden.helpers import (
    assert_golden_json,
    assert_golden_text,
    build_text_reply,
    build_tool_call,
    get_shape,
    script_editing_turn,
    write_pausing_workflow,
)


def get_workspace_id(project):
    return f"{project.name}-{hashlib.sha256(bytes(project)).hexdigest()[:12]}"


def query_store(project, query):
    path = Path(os.environ["XDG_DATA_HOME"], "agent-ls", "workspaces", get_workspace_id(project), "store.db")
    with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as connection:
        return connection.execute(query).fetchall()


def get_json_column_shape(project, query):
    return get_shape([json.loads(text) for (text,) in query_store(project, query)])


def get_session_state_shape(project):
    rows = query_store(project, "SELECT key, value FROM session_state")
    return {key: get_shape(json.loads(value)) for key, value in rows}


async def test_sql_schema(agent_for, project):
    agent = await agent_for()
    await agent.run("Hello")
    rows = query_store(project, "SELECT sql FROM sqlite_schema WHERE sql IS NOT NULL ORDER BY name")
    statements = [" ".join(re.sub(r"--.*", "", sql).split()) for (sql,) in rows]
    [(version,)] = query_store(project, "PRAGMA user_version")
    assert_golden_text("store_schema.txt", "\n".join([f"user_version {version}", *statements, ""]))


async def test_rows_after_editing_turn(agent_for, model_server, project):
    agent = await agent_for(checks=["true"], tools=["todo_write", "read", "edit", "bash"])
    await agent.choose(model="custom/other", thinking="high")
    script_editing_turn(model_server, project)
    await agent.run("Change it")
    await agent.keep()
    await agent.undo()
    entries = [json.loads(body) for (body,) in query_store(project, "SELECT body FROM entries ORDER BY id")]
    for tool in entries[0]["tools"]:
        tool["parameters"].clear()  # test_model_input.py pins the schemas.
    assert_golden_json(
        "store_rows",
        {
            "entries": [get_shape(entry) for entry in entries],
            "seen": [entry["seen"] for entry in entries if "seen" in entry],
            "outcomes": get_json_column_shape(project, "SELECT outcome FROM turns"),
            "ledger": query_store(project, "SELECT DISTINCT parent, model, cached_tokens, output_tokens FROM ledger"),
            "changes": query_store(project, "SELECT CAST(path AS TEXT), hex(before), hex(after) FROM changes"),
            "blobs": query_store(project, "SELECT hex(hash), hex(data), packed FROM blobs ORDER BY hash"),
            "reviewed": query_store(project, "SELECT turn, hunk FROM reviewed"),
            "rewinds": query_store(project, "SELECT files, conversation, forced FROM rewinds"),
            "meta_keys": [key for (key,) in query_store(project, "SELECT key FROM meta ORDER BY key")],
            "session_state": get_session_state_shape(project),
        },
    )


async def test_state_of_unfinished_workflow(agent_for, model_server, project):
    write_pausing_workflow(model_server, project)
    (project / "notes.txt").write_text("Notes\n")
    agent = await agent_for(checks=["true", {"command": "true", "paths": ["*.py"]}])
    result = await agent.workflow("pausing", "Task", files=["notes.txt", Excerpt("log", "Text")])
    assert result.reason == "needs_input"
    assert_golden_json("store_workflow_state", get_session_state_shape(project))


async def test_state_of_goal_and_behavior(agent_for, model_server, project):
    agent = await agent_for()
    model_server.respond = lambda request: build_text_reply('{"kind": "question"}')
    for prompt in ("/behavior strict", "Hello", "/goal Release", "/behavior waive"):
        assert (await agent.run(prompt)).reason == "done"
    assert_golden_json("store_session_state", get_session_state_shape(project))


async def test_meta_keys_of_detected_checks(agent_for, model_server, project):
    async def dismiss_question(question):
        return None

    (project / "Makefile").write_text("test:\n\ttrue\n")
    for file_name, ask in (("unattended.py", None), ("attended.py", dismiss_question)):
        model_server.set_replies(build_tool_call("write", path=file_name, content="value = 1\n"))
        agent = await agent_for(ask=ask)
        await agent.run("Write it")
    assert_golden_json("store_check_meta", dict(query_store(project, "SELECT * FROM meta WHERE key LIKE 'checks%'")))


async def test_user_files(cli, agent_for, model_server, project):
    async def approve_always(approval):
        return Answer("always")

    (project / "agent-ls.toml").write_text("max_steps = 9\n")
    assert cli("trust").returncode == 0
    assert cli("connect", "openai", "--no-verify", input="example-key").returncode == 0
    assert cli("config", "set", "sandbox.network", "true").returncode == 0
    model_server.set_replies(build_tool_call("write", path="new.txt", content="text\n"))
    agent = await agent_for(posture="ask", approve=approve_always)
    await agent.run("Write it")
    assert cli("run", "--yolo", "Hello").returncode == 0

    def normalize_path(path, directory):
        name = path.relative_to(directory).as_posix().replace(get_workspace_id(project), "<workspace>")
        return re.sub(r"\d{8}-\d{9}-[0-9a-f]{12}", "<run>", name)

    config_directory = Path(os.environ["XDG_CONFIG_HOME"])
    data_directory = Path(os.environ["XDG_DATA_HOME"])
    config_files = {
        normalize_path(path, config_directory): re.sub(r"(?m)^#.*\n", "", path.read_text())
        for path in config_directory.rglob("*")
        if path.is_file()
    }
    run_files = sorted(normalize_path(path, data_directory) for path in data_directory.glob("*/*/*/runs/*/*"))
    assert_golden_json("user_files", {"config": config_files, "runs": run_files})
