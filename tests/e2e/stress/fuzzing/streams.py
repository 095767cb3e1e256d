"""The fuzz target for response streams.

The first byte of an input selects the API format and the chunk size. The rest is the response body.
"""

import asyncio
import re
from pathlib import Path

import msgspec

from agent_ls.config import load_config
from agent_ls.messages import AssistantMessage, ToolResult, Usage, UserMessage
from agent_ls.providers.base import ProviderError
from agent_ls.providers.catalog.endpoint import resolve_model_endpoint, split_model_id
from agent_ls.providers.formats import load_api_format
from agent_ls.providers.formats.sse import EventParser
from agent_ls.providers.formats.stream import read_reply
from agent_ls.providers.http_response import StreamedResponse
from tests.providers.server import RecordingListener, create_prompt
from tests.providers.streams import STREAMS_BY_MODEL, build_chat_calls, build_chat_delta, build_chat_text, encode_sse

_CONFIG = load_config(Path.cwd(), {"base_url": "http://unused.invalid"})
_ENDPOINTS = [resolve_model_endpoint(*split_model_id(model_id), _CONFIG) for model_id in STREAMS_BY_MODEL]
_API_FORMATS = [load_api_format(endpoint) for endpoint in _ENDPOINTS]
_CHAT_VARIANT_BODIES = [
    build_chat_calls(
        build_chat_delta(reasoning_details=[{"type": "reasoning.text", "index": 0, "text": "So", "signature": "S"}])
    ),
    build_chat_calls(build_chat_delta(content=[{"thinking": [{"text": "So"}]}])),
    build_chat_text("\ud83d", cost=0.5, is_byok=True, cost_details={"upstream_inference_cost": 1}),
    encode_sse({"error": {"message": "No.", "code": 429, "details": [{"retryDelay": "1s"}]}}),
]

SEED_INPUTS = [bytes([index]) + body for index, bodies in enumerate(STREAMS_BY_MODEL.values()) for body in bodies]
SEED_INPUTS += [b"\0" + body for body in _CHAT_VARIANT_BODIES]
JSON_VALUES = ["null", "true", "-1", "0.5", "1e999", "NaN", "9" * 30, '""', '"\\ud83d"', "[]", "[1]", "{}", '{"a":1}']
# Inserted after a colon, each of these tokens replaces the field's value and moves the old value to the key "_".
DICTIONARY_TOKENS = [f'{value},"_":' for value in JSON_VALUES]
DICTIONARY_TOKENS += ["data: ", "event: error\n", "[DONE]", "\r", "\n\n", "\ufeff"]


def check_input(data):
    """Assert that the body in `data` gives the same events for any chunk size, and that its reply is usable."""
    if not data:
        return
    size_selector, format_index = divmod(data[0], len(_ENDPOINTS))
    chunk_size = size_selector**2 or len(data)
    body = data[1:]
    chunks = [body[offset : offset + chunk_size] for offset in range(0, len(body), chunk_size)]
    parser = EventParser()
    payloads = [event.data for chunk in chunks for event in parser.feed(chunk)]
    payloads += [event.data for event in parser.close()]
    assert payloads == _parse_reference_payloads(body)
    asyncio.run(_check_reply(format_index, chunks))


def _parse_reference_payloads(body):
    """Return the data of each event in `body`. This is a non-incremental reference for `EventParser`."""
    text = "\n".join(line.removeprefix("\ufeff") for line in re.split("\r\n|\r|\n", body.decode(errors="replace")))
    data_lines_by_event = (re.findall("(?m)^data(?:: ?(.*))?$", block) for block in text.split("\n\n"))
    return ["\n".join(data_lines) for data_lines in data_lines_by_event if data_lines]


async def _check_reply(format_index, chunks):
    """Assert that `chunks` raise `ProviderError`, or give a reply that can be stored, loaded and sent in a request."""

    async def iterate_chunks():
        for chunk in chunks:
            yield chunk

    endpoint = _ENDPOINTS[format_index]
    writer_class, reader_class = _API_FORMATS[format_index]
    listener = RecordingListener()
    reader = reader_class(listener)
    try:
        await read_reply(StreamedResponse(200, {"content-type": "text/event-stream"}, iterate_chunks()), reader)
        message = reader.build_reply(endpoint.id).message
    except ProviderError as error:
        assert str(error).encode()
    else:
        assert (listener.streamed_text, listener.streamed_reasoning) == (message.text, message.reasoning)
        assert msgspec.json.decode(msgspec.json.encode(message), type=AssistantMessage) == message
        results = [ToolResult(call.id, call.name, "ok", "ok") for call in message.calls]
        prompt = create_prompt(UserMessage("Hello"), message, *results, UserMessage("More"))
        assert msgspec.json.decode(writer_class(endpoint).build_body(prompt, None))
    reader.get_output_text()
    if usage := reader.usage:  # The usage of a failed attempt is also recorded.
        assert msgspec.json.decode(msgspec.json.encode(usage), type=Usage) == usage
        assert all(0 <= (value or 0) < 1 << 53 for value in msgspec.structs.astuple(usage))
