"""Tests of the SDK's function tools, workflows, compaction and provider queries."""

import asyncio
import json
import threading
from dataclasses import dataclass
from typing import Literal

import pytest

from agent_ls import AgentError, Answer, Root
from tests.support.model_server import call_tool, reply_error, reply_text
from tests.support.runs import call_route, call_write
from tests.support.trees import read_contents
from tests.support.turns import run_scripted_turn


@dataclass
class Point:
    x: int
    y: int


async def test_function_tool_gets_schema_from_signature(agent_for, model_server):
    async def move_point(point: Point, direction: Literal["up", "down"], divisor: int = 1) -> Point:
        """Move a point."""
        return Point(point.x, point.y + 10 // divisor * (1 if direction == "up" else -1))

    agent = await agent_for(posture="plan")
    agent.tool(move_point, read_only=True)
    origin = {"x": 0, "y": 0}
    calls = [
        call_tool("move_point", point=origin, direction=direction, **extra_arguments)
        for direction, extra_arguments in [("up", {}), ("left", {}), ("up", {"divisor": 0})]
    ]
    valid_call, invalid_call, failing_call = await run_scripted_turn(agent, model_server, *calls)
    assert (valid_call.status, json.loads(valid_call.output)) == ("ok", {"x": 0, "y": 10})
    assert invalid_call.status == "error"
    assert "`direction`" in invalid_call.output
    assert failing_call.status == "error"
    assert "ZeroDivisionError" in failing_call.output
    (spec,) = (
        tool["function"] for tool in model_server.requests[0]["tools"] if tool["function"]["name"] == "move_point"
    )
    assert (spec["description"], spec["parameters"]["required"]) == ("Move a point.", ["point", "direction"])


def write_stamp(root: Root, text: str) -> None:
    (root / "stamp").write_text(text)


async def test_writing_function_tool_needs_approval_and_can_be_undone(project, agent_for, model_server):
    answers = [Answer("deny"), Answer("once")]
    requested_tools = []

    async def approve(approval):
        requested_tools.append(approval.tool)
        return answers.pop(0)

    agent = await agent_for(posture="ask", approve=approve)
    agent.tool(write_stamp)
    finished_events = await run_scripted_turn(
        agent, model_server, call_tool("write_stamp", text="no"), call_tool("write_stamp", text="yes")
    )
    assert ([event.status for event in finished_events], requested_tools) == (["denied", "ok"], ["write_stamp"] * 2)
    assert read_contents(project) == {"stamp": b"yes"}
    (checkpoint,) = await agent.checkpoints()
    await agent.restore(checkpoint.turn)
    assert read_contents(project) == {}

    await agent.choose(posture="plan")
    (denied_call,) = await run_scripted_turn(agent, model_server, call_tool("write_stamp", text="no"))
    assert (denied_call.status, read_contents(project)) == ("denied", {})


async def test_blocked_function_tool_does_not_delay_cancel(agent_for, model_server):
    has_started = threading.Event()
    may_return = threading.Event()

    def block_thread() -> None:
        has_started.set()
        may_return.wait()

    agent = await agent_for()
    agent.tool(block_thread, read_only=True)
    model_server.set_replies(call_tool("block_thread"))
    turn_task = asyncio.create_task(agent.run("go"))
    assert await asyncio.to_thread(has_started.wait, 60)
    agent.cancel()
    assert (await turn_task).reason == "cancelled"
    may_return.set()


async def test_workflow_pauses_for_input_and_resumes_with_reply(agent_for, model_server):
    agent = await agent_for()
    assert agent.workflows().keys() == {"turn", "flow", "plan"}
    model_server.set_replies(
        call_write("a", "x"),
        reply_text("Wrote."),
        reply_text("Fine."),
        call_route("needs_input", "Ship?"),
        call_route("approve", "OK"),
    )
    paused = await agent.workflow("flow", "Write a")
    resumed = await agent.workflow("flow", "Yes, ship it")
    assert (paused.reason, paused.text) == ("needs_input", "Ship?")
    assert (resumed.reason, resumed.changed) == ("done", ["a"])
    assert b"Yes, ship it" in model_server.bodies[-1]
    assert (len(await agent.checkpoints()), len(agent.sessions())) == (1, 1)


async def test_setup_queries_send_no_model_request(agent_for, model_server, monkeypatch):
    monkeypatch.setenv("GROQ_API_KEY", "gsk-0123456789")
    agent = await agent_for(posture="ask", providers={"custom": {"models": {"m": {}}}})
    sources = {provider.name: provider.key_source for provider in agent.providers()}
    assert (sources["groq"], sources["openai"]) == ("GROQ_API_KEY", None)
    assert [model.name for model in await agent.models("custom", offline=True)] == ["m"]
    assert [bool(model.context_window) for model in await agent.models("local")] == [True]
    assert [(await agent.judge(line)).verdict for line in ("git log | head", "make")] == ["allow", "ask"]
    assert {finding.name: finding.status for finding in await agent.doctor()}["model"] == "ok"
    assert model_server.bodies == []


async def test_verify_key_sends_given_key_and_raises_if_rejected(agent_for, model_server):
    agent = await agent_for(model="opencode/glm-5", providers={"opencode": {"key_command": "echo saved-key"}})
    model_server.set_replies(reply_text("Hi."), reply_error(401, "no such key"))
    await agent.verify_key("opencode", "the-right-key")
    with pytest.raises(AgentError, match="no such key"):
        await agent.verify_key("opencode", "the-wrong-key")
    assert [
        {name.lower(): value for name, value in headers.items()}["authorization"] for headers in model_server.headers
    ] == [
        "Bearer the-right-key",
        "Bearer the-wrong-key",
    ]


async def test_compact_replaces_history_with_summary(agent_for, model_server):
    agent = await agent_for(context_window=20_000)
    for _ in range(4):
        model_server.set_replies(reply_text("word " * 2000))
        await agent.run("talk")
    initial_body_size = len(model_server.bodies[-1])
    model_server.set_replies(reply_text("A summary."))
    assert (await agent.compact()).reason == "done"
    await agent.run("more")
    assert b"A summary." in model_server.bodies[-1]
    assert len(model_server.bodies[-1]) < initial_body_size
