"""Model replies that are truncated, or that stall, at an arbitrary byte."""

import asyncio
import json
import re
import signal
import threading
from dataclasses import replace

import pytest

from agent_ls.config import load_config
from agent_ls.messages import UserMessage
from agent_ls.providers.base import RetryableProviderError
from agent_ls.providers.catalog.endpoint import resolve_model_endpoint
from agent_ls.providers.http import ProviderConnection
from tests.e2e.stress.processes import run_and_kill
from tests.e2e.stress.sizes import create_rng, select_by_size
from tests.e2e.stress.versions import (
    MAX_VERSION,
    TASK,
    assert_session_recovers,
    call_version_bump,
    create_initial_tree,
    detect_version,
)
from tests.providers.server import RecordingListener, ScriptedResponse, create_prompt
from tests.providers.streams import READ_PATHS, REASONING_TEXT, STREAMS_BY_MODEL
from tests.support.waiting import wait_until_async

MAX_TRUNCATION_FRACTION = 0.9
"""A prefix of a `call_version_bump` reply up to this fraction never contains the event that finishes the reply."""


@pytest.mark.usefixtures("key")
@pytest.mark.parametrize("model_id", STREAMS_BY_MODEL)
async def test_truncated_reply_is_retried_without_duplicate_output(model_id, server, model_for):
    body = STREAMS_BY_MODEL[model_id][0]
    model = model_for(model_id)
    offsets = select_by_size(quick=create_rng().sample(range(len(body)), 30), full=range(len(body)))
    truncated_responses = {
        f"<{offset} {ending}>": ScriptedResponse(body[:offset], end=ending)
        for offset in offsets
        for ending in ("clean", "drop")
    }

    def select_response(request):
        """Return the truncated response for the first request with each label, and the whole body for its retry."""
        label = re.search("<.*?>", request.body.decode())[0]
        return truncated_responses.pop(label, ScriptedResponse(body))

    server.select_response = select_response
    # First attempts run sequentially, to limit the server's load. The delays before their retries overlap.
    first_attempt_lock = asyncio.Lock()

    async def request_and_count_retries(label):
        listener = RecordingListener()
        async with first_attempt_lock:
            request_task = asyncio.create_task(model.request_reply(create_prompt(UserMessage(label)), listener))
            await wait_until_async(lambda: listener.retries or request_task.done())
        message = (await request_task).message
        assert [json.loads(call.arguments) for call in message.calls] == [{"path": path} for path in READ_PATHS], label
        assert listener.streamed_reasoning.count(REASONING_TEXT) == message.reasoning.count(REASONING_TEXT) == 1, label
        return len(listener.retries)

    retry_counts = await asyncio.gather(*map(request_and_count_retries, list(truncated_responses)))
    assert not truncated_responses
    assert sum(retry_counts) > len(retry_counts) / 2


@pytest.mark.parametrize("trial", range(select_by_size(quick=1, full=20)))
def test_each_patch_is_applied_once_if_its_first_reply_is_truncated(trial, project, cli, model_server):
    initial_snapshot = create_initial_tree(project)
    rng = create_rng(trial)
    replies = []
    for version in range(MAX_VERSION):
        reply = call_version_bump(version)
        replies += [replace(reply, cut=rng.uniform(0, MAX_TRUNCATION_FRACTION)), reply]
    model_server.set_replies(*replies)
    process = cli("run", TASK)
    assert (process.returncode, detect_version(project)) == (0, MAX_VERSION), process.stderr
    assert ["Updated src/" in result for result in model_server.tool_results] == [True] * MAX_VERSION
    assert_session_recovers(project, cli, model_server, initial_snapshot)


@pytest.mark.parametrize("trial", range(select_by_size(quick=1, full=10)))
@pytest.mark.parametrize("interruption", ["--timeout", "SIGINT"])
def test_call_in_an_interrupted_stalled_reply_never_runs(interruption, trial, project, cli, model_server):
    initial_snapshot = create_initial_tree(project)
    request_received = threading.Event()
    sent_fraction = create_rng(trial).uniform(0, MAX_TRUNCATION_FRACTION)
    stalled_reply = replace(call_version_bump(1), cut=sent_fraction, hang=True, before=request_received.set)
    model_server.set_replies(call_version_bump(0))
    assert cli("run", TASK).returncode == 0
    model_server.set_replies(stalled_reply)
    timeout_argument = "2" if interruption == "--timeout" else "600"
    with run_and_kill(project, "run", "--continue", "--timeout", timeout_argument, TASK) as process:
        if interruption == "SIGINT":
            assert request_received.wait(60)
            process.send_signal(signal.SIGINT)
        assert process.wait(60) == (130 if interruption == "SIGINT" else 4)
    assert detect_version(project) == 1
    assert_session_recovers(project, cli, model_server, initial_snapshot)


async def test_read_timeout_is_a_retryable_error(project, server):
    server.set_replies(ScriptedResponse(b"data: {", end="hang"))
    config = load_config(project, {"base_url": server.url})
    connection = ProviderConnection(resolve_model_endpoint("custom", "m", config))
    url = f"{server.url}/chat/completions"
    with pytest.raises(RetryableProviderError, match="timed out"):
        async with connection.send_request(url, {}, b"{}", timeout_seconds=0.5) as response:
            [chunk async for chunk in response.chunks]
    assert await asyncio.to_thread(server.client_disconnected.wait, 30)
