"""Tests of the agent loop through the SDK."""

import asyncio
import json

import pytest

from agent_ls import AgentError, Answer, UsageError
from agent_ls.config import load_config
from tests.support.model_server import ScriptedReply, call_tool, reply_error, reply_text
from tests.support.trees import read_contents, write_files
from tests.support.turns import assert_calls_answered, call_bash, call_edit, run_scripted_turn


async def test_turn_reports_text_changes_and_usage(project, model_server, agent_for):
    write_files(project, {"app.py": "x = 1\n"})
    model_server.set_replies(reply_text("Looking. ") + call_edit("app.py", "1", "2"), reply_text("Set x to 2."))
    events = []
    agent = await agent_for(on_event=events.append)
    result = await agent.run("Set x to 2")
    assert (result.text, result.reason, result.changed) == ("Set x to 2.", "done", ["app.py"])
    assert result.usage.output_tokens == 20
    assert agent.usage == result.usage
    assert [event.type for event in events] == [
        *("turn_started", "text", "usage", "tool_started", "files_changed", "tool_finished"),
        *("text", "usage", "review_changed", "turn_ended"),
    ]
    assert {event.session for event in events} == {agent.session.id}


async def test_plan_mode_denies_writes_and_mode_change_preserves_request_prefix(project, model_server, agent_for):
    write_files(project, {"app.py": "x = 1\n"})
    agent = await agent_for(posture="plan")
    todos = call_tool("todo_write", todos=[{"content": "Set x", "status": "in_progress"}])
    results = await run_scripted_turn(
        agent, model_server, call_edit("app.py", "1", "2"), call_bash("touch made"), call_bash("cat app.py"), todos
    )
    assert [result.status for result in results] == ["denied", "denied", "ok", "ok"]
    assert read_contents(project) == {"app.py": b"x = 1\n"}

    await agent.run("/posture auto")
    await run_scripted_turn(agent, model_server, call_edit("app.py", "1", "2"))
    assert read_contents(project) == {"app.py": b"x = 2\n"}
    for earlier, later in zip(model_server.requests, model_server.requests[1:], strict=False):
        assert later["tools"] == earlier["tools"]
        assert later["messages"][: len(earlier["messages"])] == earlier["messages"]
    assert b"plan posture has ended" in model_server.bodies[-1]


@pytest.mark.parametrize(
    ("reply", "expected_message"),
    [
        (call_tool("teleport", to="x"), "no tool named 'teleport'"),
        (call_tool("read"), "read takes path, offset?, limit?"),
        (call_tool("read", path=["a"]), "Expected `str`"),
        (call_tool("read", path="a\0b"), "NUL"),
        (call_tool("read", path="x" * 5000), "does not exist"),
        (call_tool("write", path="a", content="\ud800"), "a"),
        (ScriptedReply(calls=[("write", '{"path": "a", "content": "x')]), "not a JSON object"),
        (ScriptedReply(calls=[("write", '["a"]')]), "not a JSON object"),
        (ScriptedReply(calls=[("write", '{"path": "a", "content": "x')], finish="length"), "cut off"),
        (
            call_tool("todo_write", todos=[{"content": content, "status": "in_progress"} for content in "ab"]),
            "Only one item",
        ),
    ],
)
async def test_invalid_call_returns_error_and_is_not_executed(
    reply, expected_message, project, model_server, agent_for
):
    await run_scripted_turn(await agent_for(), model_server, reply)
    assert expected_message in model_server.last_tool_result
    assert read_contents(project) == {}


async def test_repeated_identical_failure_stops_turn(project, model_server, agent_for):
    write_files(project, {"a.txt": "a\n"})
    model_server.respond = lambda request: call_tool("read", path="a.txt") + call_edit("a.txt", "absent", "x")
    result = await (await agent_for()).run("go")
    assert (result.reason, result.error.kind, len(model_server.bodies)) == ("failed", "stuck", 5)


async def test_failures_between_edits_do_not_stop_turn(project, model_server, agent_for):
    write_files(project, {"a.txt": "0\n"})
    replies = [
        reply
        for number in range(7)
        for reply in (call_bash("grep 7 a.txt"), call_edit("a.txt", str(number), str(number + 1)))
    ]
    await run_scripted_turn(await agent_for(), model_server, *replies)
    assert read_contents(project) == {"a.txt": b"7\n"}


async def test_read_only_calls_run_concurrently_and_results_keep_order(project, model_server, agent_for):
    write_files(project, {"a": "A\n", "b": "B\n"})
    model_server.set_replies(
        call_bash("cat a") + call_tool("read", path="b") + call_edit("a", "A", "Z") + call_tool("read", path="a")
    )
    event_types = [
        event.type
        async for event in (await agent_for()).stream("go")
        if event.type in ("tool_started", "tool_finished")
    ]
    assert event_types[:2] == ["tool_started"] * 2
    assert [text.strip() for text in model_server.tool_results] == ["A", "1\tB", "Edited a.", "1\tZ"]


async def test_calls_of_last_step_run_at_step_limit(project, model_server, agent_for):
    model_server.set_replies(*(call_tool("write", path=name, content="x") for name in "abc"))
    result = await (await agent_for(max_steps=2)).run("go")
    assert (result.reason, result.changed) == ("limit", ["a", "b"])


async def test_timeout_is_paused_during_approval_and_stops_command(model_server, agent_for, monkeypatch):
    timeout_seconds = 60
    loop = asyncio.get_running_loop()
    outputs = []

    def advance_clock_past_timeout():
        get_time = loop.time
        monkeypatch.setattr(loop, "time", lambda: get_time() + timeout_seconds + 1)

    async def approve_after_timeout(approval):
        advance_clock_past_timeout()
        timer_fired = asyncio.Event()
        loop.call_later(0, timer_fired.set)  # Timers fire in order, so any expired one fires before this one.
        await timer_fired.wait()
        return Answer("once")

    def expire_on_output(event):
        if event.type == "tool_output":
            outputs.append(event.delta)
            advance_clock_past_timeout()

    long_command = call_tool("bash", command="echo ready; sleep 600", timeout=600)
    model_server.set_replies(call_tool("write", path="a", content="x"), long_command)
    agent = await agent_for(
        timeout=timeout_seconds, posture="ask", approve=approve_after_timeout, on_event=expire_on_output
    )
    result = await agent.run("go")
    assert outputs == ["ready\n"]
    assert (result.reason, result.error.kind, result.changed) == ("limit", "timeout", ["a"])


@pytest.mark.parametrize(
    ("reply", "cancel_event_type"),
    [
        (ScriptedReply("Half a thou", hang=True), "text"),
        (reply_error(503, "busy", Retry_After="50"), "retry"),
        (call_bash("echo ready; sleep 60") + call_tool("write", path="never", content=""), "tool_output"),
        (call_tool("write", path="never", content=""), "usage"),
        (reply_text("x"), "turn_started"),
    ],
)
async def test_session_continues_after_cancel_at_any_event(reply, cancel_event_type, project, model_server, agent_for):
    agent = await agent_for()
    model_server.set_replies(reply, ScriptedReply("never", hang=True))
    async for event in agent.stream("first"):
        if event.type == cancel_event_type:
            agent.cancel()
    assert (event.type, event.reason) == ("turn_ended", "cancelled")
    model_server.set_replies()
    model_server.respond = lambda request: reply_text("Fine.")
    assert (await agent.run("second")).text == "Fine."
    assert_calls_answered(model_server.requests[-1])
    assert cancel_event_type == "usage" or read_contents(project) == {}


async def test_cancel_during_approval_changes_nothing(project, model_server, agent_for):
    async def cancel_and_block(approval):
        agent.cancel()
        await asyncio.Event().wait()

    agent = await agent_for(posture="ask", approve=cancel_and_block)
    model_server.set_replies(call_tool("write", path="a", content=""))
    assert (await agent.run("go")).reason == "cancelled"
    assert read_contents(project) == {}


async def test_closing_stream_cancels_turn(model_server, agent_for):
    agent = await agent_for()
    model_server.set_replies(ScriptedReply("Half", hang=True), reply_text("Next."))
    async for event in agent.stream("first"):
        if event.type == "text":
            break
    assert (await agent.run("second")).text == "Next."
    assert {"role": "assistant", "content": "Half"} in model_server.requests[-1]["messages"]


async def test_session_lock_rejects_second_writer(model_server, agent_for):
    first_agent = await agent_for()
    model_server.set_replies(ScriptedReply("Half", hang=True))
    async for event in first_agent.stream("go"):
        if event.type == "text":
            second_agent = await agent_for(resume=True)
            for operation in (second_agent.run("me too"), second_agent.undo()):
                with pytest.raises(AgentError, match="in the middle of a turn"):
                    await operation
            first_agent.cancel()


async def test_denial_includes_reason_and_session_grant_skips_later_approvals(project, model_server, agent_for):
    answers = [Answer("deny", "use the docs directory"), Answer("session")]
    approvals = []

    async def approve(approval):
        approvals.append(approval)
        return answers.pop(0)

    agent = await agent_for(posture="ask", approve=approve)
    results = await run_scripted_turn(
        agent, model_server, call_bash("mkdir a"), call_bash("mkdir docs"), call_bash("mkdir docs")
    )
    assert (results[0].status, results[0].output) == ("denied", "The user denied this: use the docs directory")
    assert len(approvals) == 2
    assert [path.name for path in project.iterdir()] == ["docs"]


async def test_always_answer_saves_edited_rule(project, model_server, agent_for):
    async def approve(approval):
        return Answer("always", rules=("edit(docs/**)",))

    await run_scripted_turn(
        await agent_for(posture="ask", approve=approve), model_server, call_tool("write", path="docs/a", content="")
    )
    model_server.set_replies(call_tool("write", path="docs/b", content=""), call_tool("write", path="c", content=""))
    result = await (await agent_for(posture="ask")).run("go")
    assert (result.reason, result.changed) == ("needs_input", ["docs/b"])


async def test_request_is_retried_after_provider_rejects_tool_call(model_server, agent_for):
    body = json.dumps({"error": {"message": "Tool call validation failed", "code": "tool_use_failed"}}).encode()
    model_server.set_replies(ScriptedReply(status=400, body=body), reply_text("Better."))
    assert (await (await agent_for()).run("go")).text == "Better."
    assert "rejected" in model_server.requests[-1]["messages"][-1]["content"]


async def test_only_selected_tools_are_offered_or_executed(project, model_server, agent_for):
    (result,) = await run_scripted_turn(await agent_for(tools=["read", "grep"]), model_server, call_bash("touch made"))
    assert [tool["function"]["name"] for tool in model_server.requests[0]["tools"]] == ["read", "grep"]
    assert (result.status, read_contents(project)) == ("error", {})


async def test_mentions_attach_files_but_not_secrets(project, model_server, agent_for):
    write_files(project, {"a.py": "MARK = 1\n", ".env": "PASSWORD=swordfish\n"})
    assert (await (await agent_for(posture="auto")).run("Compare @a.py, @.env and @property")).reason == "done"
    sent_text = model_server.requests[0]["messages"][-1]["content"]
    assert sent_text == 'Compare @a.py, @.env and @property\n\n<file path="a.py">\n1\tMARK = 1\n</file>'


async def test_api_key_never_reaches_model_or_store(project, monkeypatch, model_server, agent_for):
    monkeypatch.setenv("AGENT_LS_API_KEY", "sk-very-secret-key")
    write_files(project, {"notes.txt": "key: sk-very-secret-key\n"})
    agent = await agent_for()
    await run_scripted_turn(agent, model_server, call_tool("read", path="notes.txt"), call_bash("env; cat notes.txt"))
    assert b"sk-very-secret" not in b"".join(model_server.bodies)
    assert "sk-very-secret" not in agent.workspace.database.query_value("SELECT group_concat(body) FROM entries")


async def test_max_cost_is_enforced_and_requires_price(project, model_server, agent_for):
    with pytest.raises(UsageError, match="price of custom/m is unknown"):
        await (await agent_for(max_cost=1)).run("go")
    assert model_server.bodies == []

    prices = {"custom": {"models": {"m": {"input": 10, "output": 10}}}}
    model_server.respond = lambda request: call_tool("ls")
    agent = await agent_for(max_cost=0.1, providers=prices)
    result = await agent.run("go")
    assert (result.reason, result.error.kind) == ("limit", "max_cost")
    assert 0.05 < result.usage.cost <= 0.1
    assert (await agent.checkpoints())[0].usage.cost == pytest.approx(result.usage.cost)


async def test_slash_commands_send_no_request(model_server, agent_for):
    agent = await agent_for()
    assert "/undo" in (await agent.run("/help")).text
    with pytest.raises(UsageError, match="no command /frobnicate"):
        await agent.run("/frobnicate")
    assert model_server.bodies == []
    await agent.run("/login returns 500")
    await agent.run("/model custom/other")
    await agent.run("again")
    await agent.run("/new")
    await agent.run("afresh")
    assert [(request["model"], len(request["messages"])) for request in model_server.requests] == [
        ("m", 2),
        ("other", 4),
        ("other", 2),
    ]


async def test_reconfigure_preserves_session_choices(project, model_server, agent_for):
    answers = [Answer("session")]

    async def approve(approval):
        return answers.pop()

    agent = await agent_for(approve=approve)
    for command in ("/posture ask", "/model custom/other"):
        await agent.run(command)
    await run_scripted_turn(agent, model_server, call_bash("touch a"))
    options = {"model": "custom/m", "base_url": model_server.url, "posture": "full", "max_steps": 9}
    await agent.reconfigure(load_config(project, options))
    (result,) = await run_scripted_turn(agent, model_server, call_bash("touch a"))
    assert (result.status, agent.session.policy.posture, model_server.requests[-1]["model"]) == ("ok", "ask", "other")


async def test_command_without_changes_does_not_reset_failure_count(project, model_server, agent_for):
    write_files(project, {"a.txt": "a\n"})
    model_server.respond = lambda request: call_edit("a.txt", "absent", "x") + call_bash("sh -c :; touch -c nothing")
    assert (await (await agent_for(max_steps=20)).run("go")).error.kind == "stuck"


async def test_failures_that_change_files_or_share_reply_do_not_stop_turn(model_server, agent_for):
    duplicate_calls = sum([call_tool("read", path="absent")] * 6, reply_text(""))
    results = await run_scripted_turn(
        await agent_for(), model_server, duplicate_calls, *[call_bash("echo x >> log; false")] * 7
    )
    assert len(results) == 13


@pytest.mark.parametrize("answer", [Answer("no"), True, "once"])
async def test_invalid_approval_answer_is_denial(answer, project, model_server, agent_for):
    async def approve(approval):
        return answer

    (result,) = await run_scripted_turn(
        await agent_for(posture="ask", approve=approve), model_server, call_bash("touch a")
    )
    assert (result.status, read_contents(project)) == ("denied", {})


async def test_listener_can_cancel_at_first_event(model_server, agent_for):
    agent = await agent_for(on_event=lambda event: event.type == "turn_started" and agent.cancel())
    assert ((await agent.run("go")).reason, model_server.bodies) == ("cancelled", [])


async def test_cost_is_unknown_if_reply_has_no_usage(model_server, agent_for):
    chunk = {"choices": [{"delta": {"content": "Hi."}, "finish_reason": "stop"}]}
    model_server.set_replies(ScriptedReply(body=f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n".encode()))
    agent = await agent_for(providers={"custom": {"models": {"m": {"input": 1, "output": 1}}}})
    assert ((await agent.run("go")).usage.cost, agent.usage.cost) == (None, None)


async def test_system_prompt_and_mentions_use_start_directory(project, model_server, agent_for):
    write_files(project, {"agent-ls.toml": "", "a": "top\n", "sub/a": "inner\n"})
    await (await agent_for(project / "sub")).run("See @a")
    system, request = model_server.requests[0]["messages"]
    assert "The user started in sub/." in system["content"]
    assert '<file path="sub/a">' in request["content"]
