"""Tests that recorded responses of real providers give their expected results, however they are chunked."""

import json
import random

import pytest

from agent_ls.providers.base import ProviderError
from tests.providers.server import RecordingListener, ScriptedResponse, create_prompt
from tests.support.shared import MISSING_DATA_REASON, SHARED_DIRECTORY

_PROVIDERS_BY_FORMAT = {
    "openai-chat": "custom",
    "openai-responses": "openai",
    "anthropic": "anthropic",
    "gemini": "google",
}
RECORDINGS = [
    pytest.param(path, id=f"{path.parent.name}/{path.stem}")
    for path in sorted(SHARED_DIRECTORY.glob("streams/*/*.json"))
]
RECORDINGS = RECORDINGS or [pytest.param(None, marks=pytest.mark.skip(reason=f"{MISSING_DATA_REASON}: streams"))]
# A recorded failure is not retried. test_retries.py covers retries.
_NO_RETRY_HEADERS = {"x-should-retry": "false"}


def generate_chunkings(body):
    """Yield `body` as lists of chunks: unsplit, with single bytes at both ends, and split at random indexes."""
    yield [body]
    edge_bytes = 150
    head = body[:edge_bytes]
    middle = body[edge_bytes:][:-edge_bytes]
    tail = body[edge_bytes:][-edge_bytes:]
    yield [*(bytes([byte]) for byte in head), middle, *(bytes([byte]) for byte in tail)]
    split_indexes = sorted(random.Random(len(body)).sample(range(len(body)), len(body) // 25))
    yield [body[start:end] for start, end in zip([0, *split_indexes], [*split_indexes, None], strict=True)]


async def collect_outcome(model):
    """Request a reply from `model`, and return the result with the keys of a recording's JSON file."""
    listener = RecordingListener()
    try:
        reply = await model.request_reply(create_prompt(), listener)
    except ProviderError as error:
        actual = {"stop": "error", "tool_calls": [], "error_kind": error.kind, "error_message": str(error)}
    else:
        calls = [{"name": call.name, "arguments": call.parse_arguments()} for call in reply.message.calls]
        actual = {"stop": reply.stop_reason, "tool_calls": calls}
        assert (reply.message.text, reply.message.reasoning) == (listener.streamed_text, listener.streamed_reasoning)
    assert len(listener.usages) <= 1
    for name in ("input_tokens", "cached_tokens", "output_tokens"):
        actual[name] = getattr(listener.usages[0], name) if listener.usages else None
    return actual | {"text": listener.streamed_text, "reasoning": listener.streamed_reasoning}


@pytest.mark.parametrize("path", RECORDINGS)
async def test_recording_gives_its_expected_result(path, server, model_for, key):
    expected = json.loads(path.read_bytes())
    model = model_for(f"{_PROVIDERS_BY_FORMAT[path.parent.name]}/{expected['model'] or 'm'}")
    for chunks in generate_chunkings(path.with_suffix(".sse").read_bytes()):
        server.set_replies(ScriptedResponse(chunks, expected["status"], _NO_RETRY_HEADERS))
        actual = await collect_outcome(model)
        assert expected.get("error_message", "") in actual.pop("error_message", "")
        assert actual == {name: expected[name] for name in actual}
