"""Tests of the built-in slash commands."""

import json
import subprocess

import pytest

from agent_ls import Agent, AgentError
from tests.support.model_server import call_tool, reply_text
from tests.support.trees import write_files
from tests.support.turns import call_edit, get_tool_names, get_user_texts, run_scripted_turn

COMMAND_NAMES = (
    "help new clear model provider connect thinking posture plan build yolo todos diff undo redo restore checkpoints "
    "compact sessions rename cost version save load back goal review behavior init remember memory mcp update"
)


def create_ask_callback(*answers):
    """Return an `ask` callback that gives `answers` in order and records each question in `questions`."""
    remaining_answers = iter(answers)

    async def ask(question):
        ask.questions.append(question)
        return next(remaining_answers)

    ask.questions = []
    return ask


async def test_help_and_completion_list_commands(agent_for):
    agent = await agent_for()
    help_text = (await agent.run("/help")).text
    assert [name for name in COMMAND_NAMES.split() if f"`/{name}" not in help_text] == []
    start, items = await agent.complete_input("/mode")
    assert (start, items[0].value) == (0, "/model")
    start, items = await agent.complete_input("/posture a")
    assert (start, [item.value for item in items]) == (9, ["ask", "auto", "plan"])
    assert (await agent.complete_input("see a/b")).items == []


async def test_plan_denies_writes_and_build_allows_them(project, agent_for, model_server):
    agent = await agent_for()
    write_call = call_tool("write", path="a", content="x")
    assert [
        event.status
        for event in await run_scripted_turn(agent, model_server, write_call, prompt="/plan add a\n  with care")
    ] == ["denied"]
    assert [event.status for event in await run_scripted_turn(agent, model_server, write_call, prompt="/build")] == [
        "ok"
    ]
    assert {"add a\n  with care", "Carry out the plan."} < set(get_user_texts(model_server.requests[-1]))
    assert (await agent.get_status()).posture == "full"


async def test_back_returns_prompt_as_draft_and_reverts_changes(project, agent_for, model_server):
    write_files(project, {"a": "one\n"})
    agent = await agent_for()
    await run_scripted_turn(agent, model_server, prompt="first")
    await run_scripted_turn(agent, model_server, call_edit("a", "one", "two"), prompt="secnod")
    events = [event async for event in agent.stream("/back")]
    assert [event.text for event in events if event.type == "draft"] == ["secnod"]
    assert "history_changed" in [event.type for event in events]
    await run_scripted_turn(agent, model_server, prompt="second")
    assert (get_user_texts(model_server.requests[-1]), (project / "a").read_text()) == (["first", "second"], "one\n")


async def test_snapshot_can_be_loaded_after_undo(agent_for, model_server):
    agent = await agent_for(ask=create_ask_callback("good point"))
    await run_scripted_turn(agent, model_server, prompt="first")
    await agent.run("/save good point")
    await agent.undo()
    await run_scripted_turn(agent, model_server, prompt="discarded")
    with pytest.raises(AgentError, match="exists already"):
        await agent.run("/save good point")
    await agent.run("/load")
    await run_scripted_turn(agent, model_server, prompt="second")
    assert get_user_texts(model_server.requests[-1]) == ["first", "second"]
    assert [event.prompt for event in await agent.replay_history() if event.type == "turn_started"] == [
        "first",
        "second",
    ]
    assert [session.title for session in agent.sessions()] == ["good point", "first"]


async def test_session_can_be_renamed_picked_and_resumed(agent_for, model_server):
    agent = await agent_for()
    await run_scripted_turn(agent, model_server, prompt="first")
    first_session_id = agent.session.id
    for command in ("/rename The old one", "/clear"):
        await agent.run(command)
    assert first_session_id in (await agent.run("/sessions")).text
    ask = create_ask_callback(first_session_id)
    agent = await agent_for(ask=ask)
    await agent.run("/sessions")
    assert [option.detail for option in ask.questions[0].options] == ["The old one"]
    await run_scripted_turn(agent, model_server, prompt="second")
    assert get_user_texts(model_server.requests[-1]) == ["first", "second"]


async def test_goal_persists_across_turns_compaction_and_resume(agent_for, model_server):
    def count_goal_notes():
        return sum("ship it" in text for text in get_user_texts(model_server.requests[-1]))

    agent = await agent_for()
    await agent.run("/goal ship it")
    for _ in range(4):
        await run_scripted_turn(agent, model_server, reply_text("word " * 2000))
    assert count_goal_notes() == 1
    assert (await agent.run("/compact")).text == "Compacted the conversation."
    agent = await agent_for(resume=True)
    await run_scripted_turn(agent, model_server)
    assert count_goal_notes() == 1
    await agent.run("/goal clear")
    await run_scripted_turn(agent, model_server)
    assert "none any more" in get_user_texts(model_server.requests[-1])[-1]


async def test_todos_persist_across_compaction(agent_for, model_server):
    agent = await agent_for()
    await run_scripted_turn(
        agent, model_server, call_tool("todo_write", todos=[{"content": "Do it", "status": "in_progress"}])
    )
    for _ in range(4):
        await run_scripted_turn(agent, model_server, reply_text("word " * 2000))
    await agent.run("/compact")
    assert (await (await agent_for(resume=True)).run("/todos")).text == "- [ ] Do it (now)"


async def test_connect_validates_and_saves_key_and_selects_model(project, model_server, private_state, monkeypatch):
    async with Agent(project) as agent:
        assert (await agent.get_status()).model is None
        model_server.key = "sk-right-0123456789"
        with pytest.raises(AgentError, match="not saved"):
            await agent.connect_provider("deepseek", "sk-wrong-0123456789", model_server.url)
        assert not (private_state / "config" / "agent-ls").exists()
        await agent.connect_provider("deepseek", "sk-right-0123456789", model_server.url, "m")
        await agent.new_session()
        await run_scripted_turn(agent, model_server)
    async with Agent(project) as agent:
        await run_scripted_turn(agent, model_server)
    assert (model_server.requests[-1]["model"], model_server.headers[-1]["authorization"]) == (
        "m",
        "Bearer sk-right-0123456789",
    )


async def test_connect_asks_for_key_as_secret(agent_for, model_server):
    agent = await agent_for(model="deepseek/m", ask=create_ask_callback("deepseek", "sk-right-0123456789"))
    events = [event.to_json() async for event in agent.stream("/connect")]
    assert [question.kind for question in agent.session.frontend.ask.questions] == ["pick", "secret"]
    assert "Connected to deepseek" in events[-1]["text"] and "sk-right" not in json.dumps(events)


async def test_connect_never_sends_key_to_base_url_of_another_provider(project, model_server, monkeypatch):
    monkeypatch.setenv("AGENT_LS_MODEL", "custom/m")
    monkeypatch.setenv("AGENT_LS_BASE_URL", model_server.url)
    async with Agent(project) as agent:
        with pytest.raises(AgentError, match="base_url is set in AGENT_LS_BASE_URL"):
            await agent.connect_provider("deepseek", "sk-right-0123456789")
    assert model_server.bodies == []


@pytest.mark.parametrize(
    ("command", "included_line", "excluded_line"),
    [("/review", "+unsaved", "+branch"), ("/review main", "+branch", "+unsaved")],
)
async def test_review_sends_selected_diff_and_keeps_findings(
    project, agent_for, model_server, command, included_line, excluded_line
):
    setup = "git init -qb main; echo base > a; git add a; git commit -qm a; git checkout -qb work; echo branch > b;"
    identity = 'git() { command git -c user.name=t -c user.email=t@example.com "$@"; };'
    subprocess.run(
        f"{identity} {setup} git add b; git commit -qm b; echo unsaved > a", shell=True, cwd=project, check=True
    )
    agent = await agent_for()
    await run_scripted_turn(agent, model_server, reply_text("1. A bug."), prompt=command)
    (request,) = model_server.requests
    assert included_line in get_user_texts(request)[0] and excluded_line not in get_user_texts(request)[0]
    assert "edit" not in get_tool_names(request)
    await run_scripted_turn(agent, model_server, prompt="fix 1")
    assert model_server.requests[-1]["messages"][-2]["content"] == "1. A bug."
    with pytest.raises(AgentError, match="no branch named --output"):
        await agent.run("/review --output=x")


@pytest.mark.parametrize(("current_branch", "other_branch"), [("work", "main"), ("main", "work")])
async def test_review_names_secret_file_without_its_content(
    project, agent_for, model_server, current_branch, other_branch
):
    setup = "git init -qb main; git commit -qm a --allow-empty; git checkout -qb work; echo K=hunter2 > .env;"
    identity = 'git() { command git -c user.name=t -c user.email=t@example.com "$@"; };'
    script = f"{identity} {setup} echo code > b; git add .; git commit -qm b; git checkout -q {current_branch}"
    subprocess.run(script, shell=True, cwd=project, check=True)
    agent = await agent_for(posture="auto")
    await run_scripted_turn(agent, model_server, prompt=f"/review {other_branch}")
    with pytest.raises(AgentError, match="nothing to review"):
        await agent.run("/review")
    (body,) = model_server.bodies
    assert b"+code" in body and b".env has changed" in body and b"hunter2" not in body


async def test_status_shows_settings_and_thinking_resets_to_default(agent_for):
    agent = await agent_for(thinking="high", context_window=50_000)
    await agent.run("Say hello")
    text = (await agent.run("/status")).text
    assert all(part in text for part in ("Say hello", "custom/m, thinking high", "of 50,000 tokens", "10 out"))
    await agent.run("/thinking default")
    await agent.new_session()
    assert [option.value for option in await agent.list_choices("thinking") if option.current] == ["default"]
    assert (await agent.get_status()).thinking is None
