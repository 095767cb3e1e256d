"""Tests of what a frontend can do while a turn runs, and of replaying a session's history."""

import asyncio
import dataclasses

from agent_ls import Answer
from tests.support.model_server import ScriptedReply, call_tool, reply_text
from tests.support.trees import write_files
from tests.support.turns import (
    assert_calls_answered,
    call_bash,
    call_edit,
    get_tool_names,
    get_user_texts,
    run_scripted_turn,
)


def delay_reply(reply, action):
    """Return a copy of `reply` that is sent only after the coroutine function `action` has completed."""
    loop = asyncio.get_running_loop()
    return dataclasses.replace(reply, before=lambda: asyncio.run_coroutine_threadsafe(action(), loop).result(60))


async def test_message_joins_turn_at_next_step(agent_for, model_server):
    events = []
    agent = await agent_for(on_event=events.append)
    assert not await agent.try_join_turn("too early")
    first, second = (
        delay_reply(reply, lambda text=text: agent.try_join_turn(text))
        for reply, text in [(call_tool("ls"), "also"), (reply_text("So."), "and")]
    )
    await run_scripted_turn(agent, model_server, first, second, reply_text("Both."))
    assert [get_user_texts(request) for request in model_server.requests] == [
        ["go"],
        ["go", "also"],
        ["go", "also", "and"],
    ]
    assert_calls_answered(model_server.requests[-1])
    assert [event.prompts for event in events if event.type == "queue_changed"] == [("also",), (), ("and",), ()]
    assert [event.text for event in events if event.type in ("message_joined", "turn_ended")] == [
        "also",
        "and",
        "Both.",
    ]
    assert len(await agent.checkpoints()) == 1


async def test_cancelled_turn_returns_queued_messages_as_draft(agent_for, model_server):
    agent = await agent_for()

    async def join_and_cancel():
        await agent.try_join_turn("my long thought")
        agent.cancel()

    model_server.set_replies(delay_reply(ScriptedReply("x", hang=True), join_and_cancel))
    assert [event.text async for event in agent.stream("go") if event.type == "draft"] == ["my long thought"]


async def test_setting_commands_apply_during_turn_but_undo_does_not(project, agent_for, model_server):
    agent = await agent_for()
    has_joined = []

    async def send_commands():
        for command in ("/posture plan", "/thinking high", "/undo"):
            has_joined.append(await agent.try_join_turn(command))

    (write_event,) = await run_scripted_turn(
        agent, model_server, delay_reply(call_tool("write", path="a", content=""), send_commands)
    )
    assert has_joined == [True, True, False]
    assert write_event.status == "denied"


async def test_model_is_notified_of_hunk_reverted_during_turn(project, agent_for, model_server):
    write_files(project, {"a": "one\n", "b": "one\n"})
    agent = await agent_for()
    await run_scripted_turn(
        agent, model_server, call_edit("a", "one", "two"), delay_reply(call_edit("b", "one", "two"), agent.revert)
    )
    assert "reverted some of your changes to a" in get_user_texts(model_server.requests[-1])[-1]
    assert_calls_answered(model_server.requests[-1])
    assert [hunk.path for hunk in await agent.hunks()] == ["b"]
    await agent.undo()
    assert (project / "a").read_text() == (project / "b").read_text() == "one\n"


def serialize_displayed_events(events):
    displayed_types = ("turn_started", "text", "tool_started", "tool_finished", "plan", "message_joined", "turn_ended")
    return [event.to_json() | {"message": ""} for event in events if event.type in displayed_types]


async def test_replayed_history_matches_live_events(project, agent_for, model_server):
    write_files(project, {"a": "one\n"})
    live_events = []
    agent = await agent_for(on_event=live_events.append, needs_diffs=True, max_steps=4)
    todos = call_tool("todo_write", todos=[{"content": "Do it", "status": "pending"}])
    bash_reply = delay_reply(call_bash("echo ++x > b; exit 3"), lambda: agent.try_join_turn("and b"))
    await run_scripted_turn(
        agent, model_server, reply_text("Look.") + todos, call_edit("a", "one", "two"), bash_reply, prompt="first"
    )
    model_server.set_replies(*[call_tool("read", path="a")] * 4)
    assert (await agent.run("second")).reason == "limit"
    summaries_and_diffs = [(event.summary, event.diff) for event in live_events if event.type == "tool_finished"][1:4]
    assert [summary for summary, _ in summaries_and_diffs] == ["+1 -1", "exit 3", "1 line"]
    assert "-one\n+two\n" in summaries_and_diffs[0][1] and "+++x\n" in summaries_and_diffs[1][1]
    assert serialize_displayed_events(
        await (await agent_for(resume=True, needs_diffs=True)).replay_history()
    ) == serialize_displayed_events(live_events)
    assert [
        (change.path, change.old, change.new, change.added, change.removed) for change in await agent.list_changes()
    ] == [
        ("a", "one\n", "two\n", 1, 1),
        ("b", None, "++x\n", 1, 0),
    ]
    assert [change.path for change in await agent.list_changes(call_id="call_2_0")] == ["a"]
    await agent.undo()
    assert [event.prompt for event in await agent.replay_history() if event.type == "turn_started"] == ["first"]


async def test_history_and_status_include_running_turn(agent_for, model_server):
    model_server.set_replies(call_tool("ls"), ScriptedReply("Half a sen", hang=True))
    agent = await agent_for()
    async for event in agent.stream("go"):
        if event.type == "text":
            history, status = await agent.replay_history(), await agent.get_status()
            agent.cancel()
    assert [event.type for event in history] == ["turn_started", "tool_started", "tool_finished", "text"]
    assert status.busy
    assert status.phase == "working"
    assert status.model == "custom/m"
    assert status.title == "go"
    assert 0 < status.context_tokens < status.context_window


async def test_question_tool_is_offered_only_with_ask_callback(agent_for, model_server):
    async def ask(question):
        return f"{question.text} {question.options[1].value}"

    await run_scripted_turn(
        await agent_for(ask=ask), model_server, call_tool("question", question="Which?", options=["a", "b"])
    )
    assert model_server.last_tool_result == "Which? b"
    await run_scripted_turn(await agent_for(), model_server)
    assert "question" not in get_tool_names(model_server.requests[-1])


async def test_read_only_request_denies_writes_for_one_turn(project, agent_for, model_server):
    async def approve(approval):
        return Answer("once")

    agent = await agent_for(approve=approve)
    model_server.set_replies(call_tool("write", path="a", content="x"), call_bash("touch a"))
    await agent.run("explain", read_only=True)
    assert [result.startswith("Denied: This request") for result in model_server.tool_results] == [True, True]
    await run_scripted_turn(agent, model_server, call_tool("write", path="a", content="x"))
    assert (project / "a").exists()


async def test_history_includes_turn_as_soon_as_turn_started_is_emitted(agent_for, project):
    (project / "a.txt").write_text("Reading this delays the storing of the request.\n")
    replay_tasks = []

    def replay_on_turn_start(event):
        if event.type == "turn_started":
            replay_tasks.append(asyncio.create_task(agent.replay_history()))

    agent = await agent_for(on_event=replay_on_turn_start)
    await agent.run("first @a.txt")
    await agent.run("second @a.txt")
    histories = await asyncio.gather(*replay_tasks)
    first, second = ([event.type for event in history if event.type.startswith("turn_")] for history in histories)
    assert first == ["turn_started"]
    assert second == ["turn_started", "turn_ended", "turn_started"]
