"""Tests that events, approvals and diffs get unique call ids although the provider repeats its ids."""

import json
from dataclasses import replace

from agent_ls import Answer
from tests.support.model_server import call_tool, reply_text
from tests.support.turns import assert_calls_answered, call_bash, run_scripted_turn, script_agents


def repeat_call_ids(*replies):
    return [replace(reply, id_stem="same") for reply in replies]


def call_write(path):
    return call_tool("write", path=path, content="x\n")


async def test_calls_have_unique_ids_and_diffs_across_resume(agent_for, model_server):
    agent = await agent_for(needs_diffs=True)
    live_events = await run_scripted_turn(agent, model_server, *repeat_call_ids(call_write("a"), call_write("b")))
    await agent.aclose()
    agent = await agent_for(needs_diffs=True, resume=True)
    live_events += await run_scripted_turn(agent, model_server, *repeat_call_ids(call_write("c")))
    assert [[line for line in event.diff.splitlines() if line.startswith("+++")] for event in live_events] == [
        [f"+++ b/{name}"] for name in "abc"
    ]
    assert len({event.id for event in live_events}) == 3
    replayed_events = [event for event in await agent.replay_history() if event.type == "tool_finished"]
    assert [(event.id, event.diff) for event in replayed_events] == [(event.id, event.diff) for event in live_events]
    assert_calls_answered(model_server.requests[-1])


async def test_subagent_calls_have_unique_ids_and_provider_receives_original_id(agent_for, model_server):
    approval_ids = {}

    async def approve(approval):
        approval_ids[approval.subject] = approval.id
        return Answer("once")

    tasks = call_tool("task", agent="general", prompt="one") + call_tool("task", agent="general", prompt="two")
    subagent_replies = {
        name: [*repeat_call_ids(call_bash(f"touch {name}")), reply_text("Touched.")] for name in ("one", "two")
    }
    script_agents(model_server, go=repeat_call_ids(tasks), **subagent_replies)
    agent = await agent_for(posture="ask", approve=approve)
    started_ids = {event.title: event.id async for event in agent.stream("go") if event.type == "tool_started"}
    assert len(set(started_ids.values())) == 4
    assert approval_ids == {command: started_ids[command] for command in ("touch one", "touch two")}
    result_messages = [request["messages"][-1] for request in model_server.requests if "touch" in json.dumps(request)]
    assert [message.get("tool_call_id") for message in result_messages] == ["same_0", "same_0"]
