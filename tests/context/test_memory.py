"""The memory index in the system prompt, and the `/remember` and `/memory` commands."""

import os

import pytest

from agent_ls.errors import AgentError
from tests.support.model_server import call_tool
from tests.support.trees import read_contents, write_files
from tests.support.turns import run_scripted_turn


async def test_note_written_by_agent_is_indexed_in_next_session(model_server, agent_for, capture_prompt):
    agent = await agent_for(posture="auto")
    await run_scripted_turn(
        agent, model_server, call_tool("write", path=".agents/memory/db.md", content="Port is 5433.\n\nDETAIL\n")
    )
    first, last = (request["messages"][0] for request in model_server.requests)
    assert first == last and ".agents/memory/TOPIC.md" in first["content"]
    system_prompt, _ = await capture_prompt()
    assert "- .agents/memory/db.md: Port is 5433. …" in system_prompt and "DETAIL" not in system_prompt


@pytest.mark.parametrize(
    ("text", "summary"),
    [
        ("\ufeff\r\nFact.\r\n", "Fact.\n"),
        ("# Build\n\nUse make.\n", "Build: Use make.\n"),
        ("---\nname: x\ndescription: 'Gist: here'\n---\nMore\n", "Gist: here …\n"),
    ],
)
async def test_index_contains_note_summary(project, capture_prompt, text, summary):
    assert f"a.md: {summary}" in (await capture_prompt(write_files(project, {".agents/memory/a.md": text})))[0]


async def test_user_notes_need_approval_to_write_but_not_to_read(home, model_server, agent_for):
    write_files(home, {".agents/memory/me.md": "Likes tabs.\n", "other.md": ""})
    model_server.set_replies(
        call_tool("read", path="~/.agents/memory/me.md"),
        call_tool("write", path="~/.agents/memory/new.md", content="x"),
        call_tool("read", path="~/.agents/memory/../../other.md"),
    )
    events = [event async for event in (await agent_for(posture="auto")).stream("go")]
    assert [event.status for event in events if event.type == "tool_finished"] == ["ok", "denied", "denied"]
    assert "- ~/.agents/memory/me.md: Likes tabs." in model_server.requests[0]["messages"][0]["content"]

    await run_scripted_turn(
        await agent_for(), model_server, call_tool("write", path="~/.agents/memory/new.md", content="x")
    )
    assert (home / ".agents/memory/new.md").exists()


async def test_memory_commands_save_list_show_and_delete_notes(project, home, model_server, agent_for):
    agent = await agent_for()

    async def run_command(command):
        try:
            return (await agent.run(command)).text
        except AgentError as error:
            return f"Error: {error}"

    assert "Nothing is remembered" in await run_command("/memory")
    for fact in ("Use pnpm, not npm", "Use pnpm; not npm!", "--user Use pnpm, not npm"):
        await agent.run(f"/remember {fact}")
    assert read_contents(project / ".agents/memory") == {
        "use-pnpm-not-npm.md": b"Use pnpm, not npm\n",
        "use-pnpm-not-npm-2.md": b"Use pnpm; not npm!\n",
    }
    assert "`~/.agents/memory/use-pnpm-not-npm.md`: Use pnpm, not npm" in await run_command("/memory")
    assert "Use pnpm; not npm!" in await run_command("/memory use-pnpm-not-npm-2")
    assert "Error: Give the whole path" in await run_command("/memory forget use-pnpm-not-npm")
    assert "Use pnpm, not npm" in await run_command("/memory forget ~/.agents/memory/use-pnpm-not-npm.md")
    assert read_contents(home / ".agents/memory") == {} and len(read_contents(project)) == 2
    assert "Error: Say what" in await run_command("/remember --user") and not model_server.requests


async def test_running_session_receives_new_note(model_server, agent_for):
    agent = await agent_for()
    for prompt in ("hello", "/remember Deploys are on Fridays", "go"):
        await agent.run(prompt)
    before, after = (request["messages"] for request in model_server.requests)
    assert after[: len(before)] == before and "Deploys are on Fridays" in str(after)


async def test_remember_rejects_api_key_and_symlinked_directory(project, tmp_path, agent_for, monkeypatch):
    monkeypatch.setenv("AGENT_LS_API_KEY", "sk-0123456789abcdef")
    agent = await agent_for()
    with pytest.raises(AgentError, match="one of your keys"):
        await agent.run("/remember The key is sk-0123456789abcdef")
    (project / ".agents").symlink_to(tmp_path)
    with pytest.raises(AgentError, match="outside the project"):
        await agent.run("/remember Something")
    assert not (tmp_path / "memory").exists()


async def test_oversized_index_keeps_newest_notes(project, capture_prompt):
    write_files(project, {f".agents/memory/{n:03}.md": f"Fact {n}. " + "x" * 200 for n in range(100)})
    for n in range(100):
        os.utime(project / f".agents/memory/{n:03}.md", (n, n))
    system_prompt, _ = await capture_prompt()
    assert (
        "Fact 99." in system_prompt
        and "Fact 0." not in system_prompt
        and "older notes are in the same folders" in system_prompt
    )


@pytest.mark.parametrize("flag", ["", "--user"])
async def test_undo_reverts_remember_and_forget(project, home, model_server, agent_for, flag):
    agent = await agent_for()
    note = (home if flag else project) / ".agents/memory/use-tabs.md"
    await run_scripted_turn(agent, model_server, call_tool("write", path="a.py", content="x"))
    for command in (f"/remember {flag} Use tabs", "/memory forget use-tabs", "/undo"):
        await agent.run(command)
    assert note.read_text() == "Use tabs\n"
    await agent.run("/undo")
    assert not note.exists() and (project / "a.py").exists()
