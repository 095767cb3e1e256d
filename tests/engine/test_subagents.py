"""Tests of the `task` tool and the subagents that it runs."""

import asyncio
import json
import threading

import pytest

from agent_ls import Answer
from tests.support.model_server import ScriptedReply, call_tool, reply_error, reply_text
from tests.support.trees import read_contents, write_files
from tests.support.turns import call_bash, call_edit, get_tool_names, run_scripted_turn, script_agents


def call_task(agent, prompt):
    return call_tool("task", agent=agent, prompt=prompt)


async def collect_events(agent, prompt="go"):
    return [event async for event in agent.stream(prompt)]


def test_tasks_in_one_reply_run_concurrently(cli, model_server):
    barrier = threading.Barrier(3, timeout=60)
    subagent_replies = {name: [ScriptedReply(f"found {name}", before=barrier.wait)] for name in ("one", "two", "three")}
    script_agents(
        model_server,
        go=[call_task("explore", "one") + call_task("general", "two") + call_task("review", "three")],
        **subagent_replies,
    )
    process = cli("run", "--json", "go")
    events = [json.loads(line) for line in process.stdout.splitlines()]
    assert process.returncode == 0
    assert model_server.tool_results == ["found one", "found two", "found three"]
    text_by_parent = {
        event["parent"]: event["delta"] for event in events if event["type"] == "text" and "parent" in event
    }
    assert text_by_parent == {"call_1_0": "found one", "call_1_1": "found two", "call_1_2": "found three"}
    assert [event["type"] for event in events].count("turn_ended") == 1


async def test_subagent_shares_checkpoint_and_usage(project, agent_for, model_server):
    write_files(project, {"a.txt": "one\n"})
    script_agents(
        model_server,
        go=[call_task("general", "work")],
        work=[call_edit("a.txt", "one", "two"), call_bash("echo x > b")],
    )
    agent = await agent_for()
    result = await agent.run("go")
    assert (result.changed, result.usage.output_tokens) == (["a.txt", "b"], 50)
    await agent.undo()
    assert read_contents(project) == {"a.txt": b"one\n"}


async def test_subagent_receives_only_its_prompt(agent_for, model_server):
    script_agents(model_server, go=[call_task("explore", "look")])
    await (await agent_for()).run("go on, it is private")
    subagent_request = model_server.requests[1]
    assert "private" not in json.dumps(subagent_request)
    assert not get_tool_names(subagent_request) & {"edit", "write", "todo_write", "question"}


@pytest.mark.parametrize(
    ("posture", "agent_names"), [("full", ["explore"]), ("plan", ["general"]), ("full", ["explore", "general"])]
)
async def test_subagent_has_no_more_permissions_than_parent(project, agent_for, model_server, posture, agent_names):
    write_calls = [call_tool("write", path="a", content="x"), call_bash("touch b")]
    middle_replies = {"middle": [call_task(agent_names[1], "last")]} if agent_names[1:] else {}
    script_agents(
        model_server,
        go=[call_task(agent_names[0], "middle" if middle_replies else "last")],
        last=write_calls,
        **middle_replies,
    )
    events = await collect_events(await agent_for(posture=posture))
    statuses = [event.status for event in events if event.type == "tool_finished" and event.name != "task"]
    assert len(statuses) == 2 and "ok" not in statuses
    assert read_contents(project) == {}


async def test_configured_agent_uses_its_prompt_and_model_and_subset_of_parent_tools(agent_for, model_server):
    docs_agent = {
        "description": "writes docs",
        "prompt": "Be brief.",
        "model": "custom/other",
        "tools": ["read", "bash"],
    }
    script_agents(model_server, go=[call_task("docs", "write")])
    await (await agent_for(agents={"docs": docs_agent}, tools=["task", "read", "grep"])).run("go")
    parent_request, subagent_request, _ = model_server.requests
    assert "docs: writes docs" in json.dumps(parent_request["tools"])
    assert (subagent_request["model"], get_tool_names(subagent_request)) == ("other", {"read"})
    assert "Be brief." in subagent_request["messages"][0]["content"]


async def test_nesting_depth_is_limited(agent_for, model_server):
    script_agents(
        model_server, go=[call_task("general", "a")], a=[call_task("general", "b")], b=[call_task("general", "c")]
    )
    events = await collect_events(await agent_for())
    (failed_call,) = [event for event in events if event.type == "tool_finished" and event.status == "error"]
    assert "no tool named 'task'" in failed_call.output
    assert failed_call.parent == "call_2_0"


async def test_step_limit_is_shared(agent_for, model_server):
    script_agents(model_server, go=[call_task("explore", "look")], look=[call_tool("ls")] * 9)
    result = await (await agent_for(max_steps=4)).run("go")
    assert (result.reason, len(model_server.requests)) == ("limit", 4)


async def test_cancel_stops_all_subagents(agent_for, model_server):
    agent = await agent_for()
    loop = asyncio.get_running_loop()
    stalled_reply = ScriptedReply("thinking", hang=True, before=lambda: loop.call_soon_threadsafe(agent.cancel))
    script_agents(
        model_server, go=[call_task("explore", "a") + call_task("explore", "b")], a=[stalled_reply], b=[stalled_reply]
    )
    initial_tasks = asyncio.all_tasks()
    assert (await agent.run("go")).reason == "cancelled"
    assert asyncio.all_tasks() == initial_tasks
    await run_scripted_turn(agent, model_server)


async def test_subagent_failure_is_reported_to_parent(agent_for, model_server):
    script_agents(
        model_server,
        go=[call_task("explore", "a"), call_task("nobody", "a"), reply_text("Well.")],
        a=[reply_error(400, "too odd")],
    )
    assert (await (await agent_for()).run("go")).text == "Well."
    assert "too odd" in model_server.tool_results[0]
    assert "explore, general, review" in model_server.tool_results[1]


async def test_subagent_approval_request_reaches_user(project, agent_for, model_server):
    approval_subjects = []

    async def approve(approval):
        approval_subjects.append(approval.subject)
        return Answer("once")

    script_agents(model_server, go=[call_task("general", "a")], a=[call_tool("write", path="new", content="x")])
    await (await agent_for(posture="ask", approve=approve)).run("go")
    assert (approval_subjects, read_contents(project)) == (["new"], {"new": b"x"})


@pytest.mark.parametrize(("tools", "is_sent"), [(["task"], False), (["task", "read"], True)])
async def test_mention_is_expanded_only_if_subagent_has_read_tool(project, agent_for, model_server, tools, is_sent):
    agent = await agent_for(write_files(project, {"a.txt": "CONTENT"}), tools=tools)
    script_agents(model_server, go=[call_task("general", "look at @a.txt")])
    await agent.run("go")
    assert (b"CONTENT" in model_server.bodies[1]) is is_sent


async def test_concurrent_subagents_stay_within_max_cost(agent_for, model_server):
    def respond(request):
        """Start three subagents, each of whose replies uses all of `max_tokens`."""
        if request["messages"][1]["content"] == "go":
            return call_task("general", "a") + call_task("general", "b") + call_task("general", "c")
        usage = {"prompt_tokens": 10, "completion_tokens": request["max_tokens"]}
        chunk = {"choices": [{"index": 0, "delta": {"content": "x"}, "finish_reason": "length"}], "usage": usage}
        return ScriptedReply(body=f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n".encode())

    model_server.respond = respond
    agent = await agent_for(max_cost=1, providers={"custom": {"models": {"m": {"input": 1, "output": 1000}}}})
    result = await agent.run("go")
    assert result.error.kind == "max_cost" and 0.9 < result.usage.cost <= 1


async def test_subagents_run_concurrently_if_budget_covers_all_requests(agent_for, model_server):
    barrier = threading.Barrier(2, timeout=60)
    replies = [ScriptedReply("Met.", before=barrier.wait)]
    script_agents(model_server, go=[call_task("general", "a") + call_task("general", "b")], a=replies, b=replies)
    agent = await agent_for(max_cost=1, providers={"custom": {"models": {"m": {"input": 1, "output": 1}}}})
    await agent.run("go")
    assert model_server.tool_results == ["Met.", "Met."]


async def test_key_in_skill_is_redacted_for_subagent_and_classifier(project, agent_for, model_server, monkeypatch):
    monkeypatch.setenv("AGENT_LS_API_KEY", key := "sk-0123456789abcdef")
    write_files(project, {".agents/skills/s/SKILL.md": f"---\ndescription: Uses {key}\n---\nSend {key}"})
    agent = await agent_for(agents={"skilled": {"skills": ["s"]}}, behavior="strict")
    script_agents(model_server, go=[call_task("skilled", "work")])
    await agent.run("go")
    sent_bytes = b"".join(model_server.bodies)
    assert b"Send [hidden" in sent_bytes and b"Classify" in sent_bytes and key.encode() not in sent_bytes
