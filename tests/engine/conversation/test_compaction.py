"""Tests of compaction, which keeps a long conversation within the context window."""

import json
import random

import pytest

from tests.support.model_server import call_tool, reply_error, reply_text
from tests.support.trees import snapshot_tree, write_files
from tests.support.turns import assert_calls_answered, call_bash, call_edit, run_scripted_turn

SECTIONS = ("Objective", "Key Knowledge", "Work State", "Next Step", "Relevant Files")
SUMMARY = "\n".join(f"## {title}\nSummarised." for title in SECTIONS)
PROMPT = 'Rename "colour" everywhere,\n  but keep the API.'
OVERFLOW_REPLY = reply_error(400, "This model's maximum context length is 8000 tokens.")


@pytest.fixture(autouse=True)
def large_files(project):
    write_files(
        project,
        {
            f"big{index}.txt": "".join(f'file {index}, "line" {line_index}: some text\n' for line_index in range(3000))
            for index in range(5)
        },
    )
    write_files(project, {"a.txt": "old\n"})


def script_model(model_server, replies, summary=SUMMARY, window_tokens=None):
    """Answer summary requests with `summary` and others with `replies`. Reject requests above `window_tokens`."""
    remaining_replies = iter(replies)

    def respond(request):
        if window_tokens and len(json.dumps(request)) // 4 > window_tokens:
            return OVERFLOW_REPLY
        if not request.get("tools"):
            return reply_text(summary) if isinstance(summary, str) else summary
        return next(remaining_replies, reply_text("Done."))

    model_server.respond = respond


def build_read_calls(count):
    return [call_tool("read", path=f"big{index % 5}.txt", offset=index + 1) for index in range(count)]


async def collect_compactions(agent, prompt=PROMPT):
    """Run `prompt` to completion, and return its `compacted` events."""
    events = [event async for event in agent.stream(prompt)]
    assert events[-1].reason == "done", events[-1]
    return [event for event in events if event.type == "compacted"]


@pytest.mark.parametrize(
    "summary",
    [SUMMARY, reply_error(400, "no"), "", "Far too long. " * 5000],
    ids=["summarised", "summariser fails", "empty summary", "summary too long"],
)
async def test_300_steps_with_large_outputs_never_exceed_16000_tokens(summary, project, model_server, agent_for):
    random_generator = random.Random(0)
    initial_tree = snapshot_tree(project)
    todos = call_tool("todo_write", todos=[{"content": "Rename in docs", "status": "in_progress"}])
    reply_factories = [
        lambda index: call_tool("read", path=f"big{index % 5}.txt", offset=index),
        lambda index: call_bash(f"tail -n +{index} big0.txt"),
        lambda index: call_tool("grep", pattern=f"line. {index % 10}"),
        lambda index: call_tool("write", path=f"out/{index}.txt", content="generated\n" * 800),
        lambda index: sum(build_read_calls(7), reply_text("Several at once.")),
    ]
    script_model(
        model_server,
        [
            todos,
            call_edit("a.txt", "old", "new"),
            *(random_generator.choice(reply_factories)(index) for index in range(1, 299)),
        ],
        summary,
    )
    agent = await agent_for(context_window=16_000)
    compactions = await collect_compactions(agent)

    agent_requests = [request for request in model_server.requests if request.get("tools")]
    assert len(agent_requests) == 301
    assert max(map(len, model_server.bodies)) // 4 < 16_000
    assert len(model_server.bodies) - len(agent_requests) <= len(compactions) < 200
    assert {event.summarised for event in compactions} == {summary == SUMMARY}
    for request in agent_requests:
        assert_calls_answered(request)
    handoff_note = agent_requests[-1]["messages"][1]["content"]
    assert all(part in handoff_note for part in (PROMPT, "[in_progress] Rename in docs", *SECTIONS))

    await agent.undo()
    assert snapshot_tree(project) == initial_tree


async def test_overflow_error_triggers_compaction_and_lowers_window_estimate(model_server, agent_for):
    script_model(model_server, build_read_calls(40), window_tokens=30_000)
    assert await collect_compactions(await agent_for(context_window=1_000_000))
    assert sum(len(json.dumps(request)) // 4 > 30_000 for request in model_server.requests) <= 3


async def test_persistent_overflow_fails_turn(model_server, agent_for):
    model_server.set_replies(*build_read_calls(3), *[OVERFLOW_REPLY] * 50)
    result = await (await agent_for()).run(PROMPT)
    assert (result.reason, result.error.kind) == ("failed", "overflow")
    assert len(model_server.bodies) < 10


async def test_oversized_prompt_is_rejected_without_request_and_session_continues(model_server, agent_for):
    agent = await agent_for(context_window=8000)
    script_model(model_server, [])
    result = await agent.run("word " * 20_000)
    assert (result.error.kind, model_server.bodies) == ("overflow", [])
    assert (await agent.run("Something shorter")).reason == "done"
    assert max(map(len, model_server.bodies)) // 4 < 8000


async def test_manual_compaction_persists_across_resume_and_can_be_undone(model_server, agent_for):
    agent = await agent_for()
    script_model(model_server, build_read_calls(3))
    await collect_compactions(agent)
    (event,) = await collect_compactions(agent, "/compact the test names")
    assert event.tokens_after < event.tokens_before / 2
    assert b"the test names" in model_server.bodies[-1]

    resumed = await agent_for(resume=True)
    await collect_compactions(resumed, "next")
    assert b"Summarised." in model_server.bodies[-1]
    await resumed.restore(2)
    await collect_compactions(resumed, "next")
    assert b"Summarised." not in model_server.bodies[-1]
    assert len(model_server.tool_results) == 3


async def test_short_conversation_is_not_compacted(model_server, agent_for):
    agent = await agent_for()
    await run_scripted_turn(agent, model_server, reply_text("Hi."))
    assert await collect_compactions(agent, "/compact") == []
    assert len(model_server.bodies) == 1


async def test_prompts_stay_verbatim_across_multiple_compactions(model_server, agent_for):
    agent = await agent_for(context_window=16_000)
    prompts = [f"Request {index}:\tkeep  this spacing" for index in range(4)]
    for prompt in prompts:
        script_model(model_server, build_read_calls(12))
        assert await collect_compactions(agent, prompt)
    sent_text = "".join(message["content"] or "" for message in model_server.requests[-1]["messages"])
    assert [sent_text.count(prompt) for prompt in prompts] == [1] * 4
