"""Tests of the hook points of a turn, through `Agent.add_hook`."""

import dataclasses

import pytest

from agent_ls import AgentError, Answer
from agent_ls.engine.hooks import TurnHook
from agent_ls.events import Failure, TurnEnded
from agent_ls.tools.base import ToolDeniedError
from tests.support.model_server import ScriptedReply, call_tool, reply_error, reply_text
from tests.support.runs import call_write
from tests.support.trees import create_repository, read_contents, run_git, write_files
from tests.support.turns import assert_calls_answered, call_bash, get_user_texts, run_scripted_turn, script_agents


class RecordingHook(TurnHook):
    """Appends the name and the main arguments of each hook call to `calls`."""

    def __init__(self):
        self.calls = []

    def list_points(self):
        return [point for point, *_ in self.calls]

    def list_arguments(self, point):
        return [call[1:] for call in self.calls if call[0] == point]

    async def before_prompt(self, prompt, agent):
        self.calls.append(("before_prompt", prompt, agent.kind))

    async def before_tool_call(self, call, *, read_only):
        self.calls.append(("before_tool_call", call.id, call.name, call.arguments, read_only))

    async def after_tool_call(self, call, result, *, read_only):
        self.calls.append(("after_tool_call", call.id, result.status, result.output, read_only))

    async def before_compaction(self, agent):
        self.calls.append(("before_compaction", len(agent.conversation.messages)))

    async def before_agent_stop(self, ended, agent, resume):
        self.calls.append(("before_agent_stop", ended.reason, ended.text, agent.kind))
        return ended

    async def before_turn_end(self, ended):
        self.calls.append(("before_turn_end", ended.reason, ended.text))
        return ended

    def after_turn(self):
        self.calls.append(("after_turn",))


class ResumeOnceHook(TurnHook):
    async def before_agent_stop(self, ended, agent, resume):
        return await resume("Also write b.")


@pytest.fixture
def recorder():
    return RecordingHook()


@pytest.fixture
def open_agent(agent_for, recorder):
    """Return a function that opens an agent with `hooks`, followed by `recorder`."""

    async def open_with_hooks(*hooks, **options):
        agent = await agent_for(**options)
        for hook in (*hooks, recorder):
            agent.add_hook(hook)
        return agent

    return open_with_hooks


async def test_hook_points_are_called_in_order_with_their_arguments(open_agent, recorder, model_server):
    replies = call_write("a", "x\n"), call_tool("read", path="a"), reply_text("Wrote a.")
    write_event, read_event = await run_scripted_turn(await open_agent(), model_server, *replies, prompt="Write a")
    assert recorder.calls == [
        ("before_prompt", "Write a", "main"),
        ("before_tool_call", write_event.id, "write", {"path": "a", "content": "x\n"}, False),
        ("after_tool_call", write_event.id, "ok", write_event.output, False),
        ("before_tool_call", read_event.id, "read", {"path": "a"}, True),
        ("after_tool_call", read_event.id, "ok", read_event.output, True),
        ("before_agent_stop", "done", "Wrote a.", "main"),
        ("before_turn_end", "done", "Wrote a."),
        ("after_turn",),
    ]


async def test_before_compaction_receives_uncompacted_conversation(open_agent, recorder, model_server):
    agent = await open_agent()
    for _ in range(4):
        await run_scripted_turn(agent, model_server, reply_text("word " * 2000))
    recorder.calls.clear()
    await agent.compact()
    assert recorder.calls == [
        ("before_compaction", 8),
        ("before_turn_end", "done", "Compacted the conversation."),
        ("after_turn",),
    ]


async def test_before_compaction_is_called_after_overflow_error(open_agent, recorder, model_server):
    agent = await open_agent()
    for _ in range(4):
        await run_scripted_turn(agent, model_server, reply_text("word " * 2000))
    recorder.calls.clear()
    await run_scripted_turn(
        agent, model_server, reply_error(400, "This model's maximum context length is 8000 tokens.")
    )
    assert recorder.list_points()[:3] == ["before_prompt", "before_compaction", "before_agent_stop"]


async def test_agent_hook_points_are_also_called_for_subagents(open_agent, recorder, model_server):
    task_call = call_tool("task", agent="explore", prompt="look")
    script_agents(model_server, go=[task_call], look=[call_tool("ls"), reply_text("Empty.")])
    await (await open_agent()).run("go")
    assert recorder.list_arguments("before_prompt") == [("go", "main"), ("look", "subagent")]
    assert [name for _, name, *_ in recorder.list_arguments("before_tool_call")] == ["task", "ls"]
    assert recorder.list_arguments("before_agent_stop") == [("done", "Empty.", "subagent"), ("done", "Done.", "main")]
    assert recorder.list_arguments("before_turn_end") == [("done", "Done.")]


async def test_workflow_node_runs_as_step_agent(project, open_agent, recorder):
    write_files(project, {"one.toml": "[nodes.work]\n"})
    await (await open_agent()).workflow("one.toml", "go")
    assert recorder.list_arguments("before_agent_stop") == [("done", "Done.", "step")]


async def test_before_prompt_is_called_for_joined_message(open_agent, recorder, model_server):
    async def join_and_approve(approval):
        await agent.try_join_turn("also")
        return Answer("once")

    agent = await open_agent(posture="ask", approve=join_and_approve)
    await run_scripted_turn(agent, model_server, call_write("a", "x"))
    assert recorder.list_arguments("before_prompt") == [("go", "main"), ("also", "main")]


async def test_error_in_before_prompt_fails_turn_and_discards_prompt(open_agent, model_server):
    class RejectingHook(TurnHook):
        async def before_prompt(self, prompt, agent):
            if prompt == "forbidden":
                raise AgentError("The prompt is not allowed.")

    agent = await open_agent(RejectingHook())
    result = await agent.run("forbidden")
    assert (result.reason, result.error.message) == ("failed", "The prompt is not allowed.")
    await run_scripted_turn(agent, model_server, prompt="allowed")
    assert [get_user_texts(request) for request in model_server.requests] == [["allowed"]]


async def test_hook_denies_call_before_approval_is_requested(project, open_agent, recorder, model_server):
    class DenyBashHook(TurnHook):
        async def before_tool_call(self, call, *, read_only):
            if call.name == "bash":
                raise ToolDeniedError("Use the write tool.")

    requested_tools = []

    async def approve(approval):
        requested_tools.append(approval.tool)
        return Answer("once")

    agent = await open_agent(DenyBashHook(), posture="ask", approve=approve)
    bash_event, write_event = await run_scripted_turn(agent, model_server, call_bash("touch a"), call_write("b", "x"))
    assert (bash_event.status, write_event.status) == ("denied", "ok")
    assert model_server.tool_results[0] == "Use the write tool."
    assert requested_tools == ["write"]
    assert read_contents(project) == {"b": b"x"}
    assert recorder.list_arguments("after_tool_call")[0] == (bash_event.id, "denied", "Use the write tool.", False)


async def test_hook_resumes_stopped_agent_within_same_turn(project, open_agent, recorder, model_server):
    agent = await open_agent(ResumeOnceHook())
    model_server.set_replies(call_write("a", "x"), reply_text("Wrote a."), call_write("b", "x"), reply_text("Wrote b."))
    result = await agent.run("go")
    assert (result.reason, result.text, result.changed) == ("done", "Wrote b.", ["a", "b"])
    assert get_user_texts(model_server.requests[-1]) == ["go", "Also write b."]
    assert recorder.list_arguments("before_agent_stop") == [("done", "Wrote b.", "main")]
    await agent.undo()
    assert read_contents(project) == {}


async def test_changes_after_resume_are_verified(open_agent, model_server):
    agent = await open_agent(ResumeOnceHook(), checks=["test ! -e b"])
    model_server.set_replies(call_write("a", "x"), reply_text("Wrote a."), call_write("b", "x"))
    result = await agent.run("go")
    assert (result.reason, result.verification["status"]) == ("failed", "failed")


async def test_resume_does_not_exceed_step_limit(open_agent, model_server):
    result = await (await open_agent(ResumeOnceHook(), max_steps=1)).run("go")
    assert (result.reason, result.error.kind, len(model_server.bodies)) == ("limit", "max_steps", 1)


async def test_each_hook_receives_result_of_previous_hook(open_agent):
    class SuffixHook(TurnHook):
        def __init__(self, suffix):
            self.suffix = suffix

        async def before_turn_end(self, ended):
            return dataclasses.replace(ended, text=ended.text + self.suffix)

    assert (await (await open_agent(SuffixHook(" 1"), SuffixHook(" 2"))).run("go")).text == "Done. 1 2"


async def test_failure_from_hook_is_emitted_and_stored_and_prevents_auto_commit(project, open_agent, model_server):
    failure = Failure("review", "The change was rejected.")

    class FailingHook(TurnHook):
        async def before_turn_end(self, ended):
            return TurnEnded("failed", ended.text, failure)

    create_repository(project, {"README": "text\n"})
    events = []
    agent = await open_agent(FailingHook(), auto_commit=True, on_event=events.append)
    model_server.set_replies(call_write("a", "x"))
    result = await agent.run("go")
    for outcome in (result, events[-1], (await agent.replay_history())[-1]):
        assert (outcome.reason, outcome.error) == ("failed", failure)
    assert run_git(project, "log", "--format=%s") == "start\n"


@pytest.mark.parametrize(
    ("cancel_event_type", "expected_points"),
    [("turn_started", ["after_turn"]), ("text", ["before_prompt", "after_turn"])],
)
async def test_after_turn_is_called_after_cancel(
    cancel_event_type, expected_points, open_agent, recorder, model_server
):
    agent = await open_agent(on_event=lambda event: event.type == cancel_event_type and agent.cancel())
    model_server.set_replies(ScriptedReply("Partial", hang=True))
    assert (await agent.run("go")).reason == "cancelled"
    assert recorder.list_points() == expected_points


async def test_after_turn_is_called_after_provider_error(open_agent, recorder, model_server):
    model_server.set_replies(reply_error(400, "invalid request"))
    assert (await (await open_agent()).run("go")).reason == "failed"
    assert recorder.list_points() == ["before_prompt", "after_turn"]


async def test_exception_in_tool_hook_fails_turn_and_session_continues(open_agent, model_server):
    class BrokenHook(TurnHook):
        async def before_tool_call(self, call, *, read_only):
            raise ValueError("broken hook")

    agent = await open_agent(BrokenHook())
    model_server.set_replies(call_tool("ls"))
    result = await agent.run("go")
    assert (result.reason, result.error.kind) == ("failed", "internal")
    await run_scripted_turn(agent, model_server)
    assert_calls_answered(model_server.requests[-1])


async def test_hook_remains_registered_in_new_session(open_agent, recorder):
    agent = await open_agent()
    await agent.new_session()
    await agent.run("go")
    assert recorder.list_arguments("before_prompt") == [("go", "main")]


@pytest.mark.parametrize("error_type", [ValueError, AgentError])
async def test_exception_in_after_turn_still_ends_and_stores_turn(error_type, open_agent, recorder):
    class BrokenHook(TurnHook):
        def after_turn(self):
            raise error_type("broken hook")

    events = []
    agent = await open_agent(BrokenHook(), on_event=events.append)
    result = await agent.run("go")
    assert events[-1].type == "turn_ended"
    assert (await agent.replay_history())[-1].reason == result.reason
    assert recorder.list_points()[-1] == "after_turn"


async def test_rejection_of_joined_message_is_not_handled_as_attachment_error(open_agent, model_server):
    prompts = []

    class RejectingHook(TurnHook):
        async def before_prompt(self, prompt, agent):
            prompts.append(prompt)
            if prompt == "forbidden":
                raise AgentError("The prompt is not allowed.")

    async def join_and_approve(approval):
        await agent.try_join_turn("forbidden")
        return Answer("once")

    agent = await open_agent(RejectingHook(), posture="ask", approve=join_and_approve)
    model_server.set_replies(call_write("a", "x"))
    events = [event async for event in agent.stream("go")]
    assert [event.text for event in events if event.type == "notice" and "was sent" in event.text] == []
    assert prompts == ["go", "forbidden"]
