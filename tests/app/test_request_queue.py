"""Tests of `Agent.submit` and of the queue that runs an agent's requests one at a time."""

import asyncio
import threading
from functools import partial

import pytest

from agent_ls import Excerpt, UsageError
from agent_ls.app.request_queue import RequestQueue
from tests.support.model_server import ScriptedReply
from tests.support.runs import call_write
from tests.support.trees import read_contents
from tests.support.turns import get_user_texts
from tests.support.waiting import wait_until_async


@pytest.fixture
def queue():
    return RequestQueue()


@pytest.fixture
def events():
    return []


@pytest.fixture
async def agent(agent_for, queue, events):
    return await agent_for(queue=queue, on_event=events.append)


@pytest.fixture
async def finish_first_turn(agent, model_server):
    """Start the turn "first", and yield a function that unblocks its reply and returns its result."""
    may_reply = threading.Event()
    model_server.set_replies(ScriptedReply("First reply.", before=may_reply.wait))
    task = asyncio.create_task(submit_prompt(agent, "first"))
    await wait_until_async(lambda: model_server.bodies)

    async def finish_turn():
        may_reply.set()
        return await task

    yield finish_turn
    await finish_turn()


async def submit_prompt(agent, prompt, **options):
    return await agent.submit(prompt, partial(agent.run, prompt), **options)


async def enqueue_prompt(agent, prompt, *, may_join=False):
    """Submit `prompt` in a new task, and return that task once the prompt is waiting in the queue."""
    is_queued = asyncio.Event()
    task = asyncio.create_task(submit_prompt(agent, prompt, may_join=may_join, on_queued=is_queued.set))
    await is_queued.wait()
    return task


def list_started_prompts(events):
    return [event.prompt for event in events if event.type == "turn_started"]


async def test_submit_runs_prompt_if_agent_is_idle(agent, queue):
    assert (await submit_prompt(agent, "go")).text == "Done."
    assert not queue.is_busy
    assert queue.waiting_prompts == []


async def test_submit_joins_running_turn_with_its_files(agent, events, finish_first_turn, model_server):
    async def load_files():
        return [Excerpt("log", "excerpt text")]

    on_queued = partial(pytest.fail, "on_queued was called for a prompt that joined the turn.")
    assert await submit_prompt(agent, "also", load_files=load_files, on_queued=on_queued) is None
    await finish_first_turn()
    assert list_started_prompts(events) == ["first"]
    assert get_user_texts(model_server.requests[-1]) == [
        "first",
        'also\n\n<excerpt label="log">\nexcerpt text\n</excerpt>',
    ]


async def test_prompt_is_queued_if_turn_ends_while_its_files_load(agent, events, finish_first_turn):
    async def load_files():
        await finish_first_turn()
        return []

    assert (await submit_prompt(agent, "second", load_files=load_files)).reason == "done"
    assert list_started_prompts(events) == ["first", "second"]


async def test_queued_prompts_run_in_submission_order(agent, queue, events, finish_first_turn):
    prompts = ["second", "third", "second"]
    tasks = [await enqueue_prompt(agent, prompt) for prompt in prompts]
    assert queue.is_busy
    assert queue.waiting_prompts == prompts
    await finish_first_turn()
    assert [result.reason for result in await asyncio.gather(*tasks)] == ["done"] * 3
    assert list_started_prompts(events) == ["first", *prompts]
    assert queue.waiting_prompts == []


async def test_instant_command_runs_during_turn_and_other_command_waits(agent, queue, finish_first_turn):
    undo_task = await enqueue_prompt(agent, "/undo", may_join=True)
    assert await submit_prompt(agent, "/posture plan") is None
    assert (await agent.get_status()).posture == "plan"
    assert queue.waiting_prompts == ["/undo"]
    await finish_first_turn()
    assert (await undo_task).text.startswith("Undid turn 1")


async def test_withdrawn_prompts_do_not_run(agent, queue, events, finish_first_turn):
    withdrawn_tasks = [await enqueue_prompt(agent, prompt) for prompt in ("second", "third")]
    assert queue.withdraw_prompts() == ["second", "third"]
    later_task = await enqueue_prompt(agent, "fourth")
    assert (await finish_first_turn()).reason == "done"
    assert await asyncio.gather(*withdrawn_tasks) == [None, None]
    await later_task
    assert list_started_prompts(events) == ["first", "fourth"]


async def test_withdrawn_joining_prompt_is_not_sent(agent, finish_first_turn, model_server):
    await submit_prompt(agent, "also")
    assert agent.withdraw_joining_prompts() == ["also"]
    await finish_first_turn()
    assert [get_user_texts(request) for request in model_server.requests] == [["first"]]


async def test_cancelled_waiter_leaves_queue_and_does_not_affect_other_requests(
    agent, queue, events, finish_first_turn
):
    cancelled_task = await enqueue_prompt(agent, "second")
    later_task = await enqueue_prompt(agent, "third")
    cancelled_task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await cancelled_task
    assert queue.waiting_prompts == ["third"]
    assert (await finish_first_turn()).reason == "done"
    await later_task
    assert list_started_prompts(events) == ["first", "third"]
    assert not queue.is_busy


async def test_cancelled_holder_ends_its_turn_and_releases_queue(agent, events, model_server):
    model_server.set_replies(ScriptedReply("Partial", hang=True))
    holder_task = await enqueue_prompt(agent, "first")
    await wait_until_async(lambda: any(event.type == "text" for event in events))
    waiter_task = await enqueue_prompt(agent, "second")
    holder_task.cancel()
    await waiter_task
    assert holder_task.cancelled()
    assert [event.reason for event in events if event.type == "turn_ended"] == ["cancelled", "done"]


async def test_failed_request_releases_queue(agent, finish_first_turn):
    failing_task = await enqueue_prompt(agent, "/unknown")
    later_task = await enqueue_prompt(agent, "second")
    await finish_first_turn()
    with pytest.raises(UsageError, match="no command /unknown"):
        await failing_task
    assert (await later_task).reason == "done"


async def test_holder_reenters_queue_while_other_requests_wait(project, agent, queue, events, model_server):
    async def run_two_turns_and_undo():
        waiter_task = await enqueue_prompt(agent, "waiter")
        await agent.run("first")
        model_server.set_replies(call_write("a", "x"))
        await agent.run("second")
        assert (await agent.undo()).changed == ["a"]
        assert queue.waiting_prompts == ["waiter"]
        return waiter_task

    waiter_task = await agent.submit("batch", run_two_turns_and_undo)
    await waiter_task
    assert list_started_prompts(events) == ["first", "second", "waiter"]
    assert read_contents(project) == {}


async def test_stream_waits_for_queue_and_yields_only_its_own_events(agent, finish_first_turn):
    async def collect_events():
        return [event async for event in agent.stream("second")]

    stream_task = asyncio.create_task(collect_events())
    await finish_first_turn()
    assert [event.text for event in await stream_task if event.type == "turn_ended"] == ["Done."]
