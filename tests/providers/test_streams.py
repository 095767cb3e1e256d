"""Tests of unusual response streams that real servers send."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_ls.providers.base import ProviderError
from agent_ls.providers.formats.sse import EventParser, ServerEvent
from tests.providers import streams
from tests.providers.server import RecordingListener, ScriptedResponse, create_json_response, create_prompt
from tests.providers.streams import build_call_delta, build_chat_delta, encode_sse

pytestmark = pytest.mark.usefixtures("key")
_line_strategy = st.text(st.sampled_from("a é:\u2028\u0085\x0c😀"), max_size=8)


@given(st.lists(st.lists(_line_strategy, min_size=1, max_size=3)), st.sampled_from(["\n", "\r\n", "\r"]), st.data())
def test_events_are_parsed_with_any_line_ending_and_chunking(events, newline, data):
    lines = [line for event in events for line in (": ping", "event: e", *(f"data: {text}" for text in event), "")]
    body = newline.join(lines).encode(data.draw(st.sampled_from(["utf-8", "utf-8-sig"])))
    split_indexes = sorted(data.draw(st.lists(st.integers(0, len(body)))))
    parser = EventParser()
    parsed_events = [
        event
        for start, end in zip([0, *split_indexes], [*split_indexes, None], strict=True)
        for event in parser.feed(body[start:end])
    ]
    assert parsed_events + parser.close() == [ServerEvent("e", "\n".join(event)) for event in events]


FIRST_ARGUMENTS = '{"path": "a"}'
SECOND_ARGUMENTS = '{"path": "b"}'


@pytest.mark.parametrize(
    "fragments",
    [
        pytest.param(
            [build_call_delta("read", FIRST_ARGUMENTS, id="x"), build_call_delta("read", SECOND_ARGUMENTS, id="y")],
            id="no index",
        ),
        pytest.param(
            [
                build_call_delta("read", FIRST_ARGUMENTS, id="x", index=0),
                build_call_delta("read", SECOND_ARGUMENTS, id="y", index=0),
            ],
            id="one index",
        ),
        pytest.param(
            [
                build_call_delta("read", FIRST_ARGUMENTS, id="0", index=0),
                build_call_delta("read", SECOND_ARGUMENTS, id="0", index=1),
            ],
            id="one id",
        ),
        pytest.param(
            [build_call_delta("read", FIRST_ARGUMENTS), build_call_delta("read", SECOND_ARGUMENTS)], id="neither"
        ),
        pytest.param(
            [
                build_call_delta("read", json.loads(FIRST_ARGUMENTS), index=0),
                build_call_delta("read", SECOND_ARGUMENTS, index=1),
            ],
            id="an object",
        ),
        pytest.param(
            [
                build_call_delta("read", FIRST_ARGUMENTS[:4], id="x", index=0),
                build_call_delta("read", SECOND_ARGUMENTS[:4], id="y", index=1),
                build_call_delta("read", FIRST_ARGUMENTS[4:], id="x", index=0),
                build_call_delta("", SECOND_ARGUMENTS[4:], id="", index=1),
            ],
            id="interleaved, with the name repeated",
        ),
        pytest.param(
            [
                build_call_delta("read", id="x"),
                build_call_delta("read", id="y"),
                build_call_delta(None, FIRST_ARGUMENTS, id="x"),
                build_call_delta(None, SECOND_ARGUMENTS, id="y"),
            ],
            id="distinguished only by id",
        ),
        pytest.param(
            [
                build_call_delta("read", id="x", index=0),
                build_call_delta(None, FIRST_ARGUMENTS, id="z", index=0),
                build_call_delta("read", SECOND_ARGUMENTS, index=1),
            ],
            id="a new id on every fragment",
        ),
    ],
)
async def test_calls_are_assembled_from_fragments(server, model_for, fragments):
    server.set_replies(encode_sse(*fragments, build_chat_delta("stop"), "[DONE]"))
    reply = await model_for().request_reply(create_prompt(), RecordingListener())
    calls = reply.message.calls
    assert [(call.name, call.parse_arguments()) for call in calls] == [("read", {"path": "a"}), ("read", {"path": "b"})]
    assert len({call.id for call in calls} - {""}) == 2
    assert reply.stop_reason == "tool_calls"


async def test_only_the_last_call_is_truncated_at_the_token_limit(server, model_for):
    server.set_replies(
        encode_sse(
            build_call_delta("read", FIRST_ARGUMENTS, index=0),
            build_call_delta("ls", "", index=1),
            build_chat_delta("length"),
            "[DONE]",
        )
    )
    reply = await model_for().request_reply(create_prompt(), RecordingListener())
    assert (reply.stop_reason, [call.parse_arguments() for call in reply.message.calls]) == (
        "length",
        [{"path": "a"}, None],
    )


async def test_unfinished_responses_call_has_no_arguments(server, model_for):
    added_event = {"type": "response.output_item.added", "item": streams.build_call_items()[0] | {"arguments": ""}}
    server.set_replies(encode_sse(added_event) + streams.build_responses_stream(status="incomplete"))
    reply = await model_for("openai/m").request_reply(create_prompt(), RecordingListener())
    assert (reply.stop_reason, [call.parse_arguments() for call in reply.message.calls]) == ("length", [None])


async def test_text_is_valid_unicode_when_a_surrogate_pair_is_split(server, model_for):
    text_deltas = [
        build_chat_delta(content="a\ud83d"),
        build_chat_delta(content="\ude00b\udc00"),
        build_chat_delta(content="\ud83d"),
    ]
    arguments = [build_call_delta("read", '{"path": "\ud83d', index=0), build_call_delta(None, '\ude00"}', index=0)]
    server.set_replies(encode_sse(*text_deltas, *arguments, "[DONE]"))
    listener = RecordingListener()
    reply = await model_for().request_reply(create_prompt(), listener)
    assert listener.streamed_text == reply.message.text == "a😀b\ufffd\ufffd"
    assert reply.message.calls[0].parse_arguments() == {"path": "😀"}


async def test_non_streaming_json_response_is_parsed(server, model_for):
    server.set_replies(create_json_response({"choices": [{"message": {"content": "Hi."}, "finish_reason": "stop"}]}))
    assert (await model_for().request_reply(create_prompt(), RecordingListener())).message.text == "Hi."


async def test_html_response_is_an_error(server, model_for):
    server.set_replies(ScriptedResponse(b"<html>Sign in</html>", headers={"content-type": "text/html"}))
    with pytest.raises(ProviderError, match="Check the base URL"):
        await model_for().request_reply(create_prompt(), RecordingListener())
    assert len(server.requests) == 1


@pytest.mark.parametrize("end", ["hang", "drop"])
@pytest.mark.parametrize("model_id", list(streams.STREAMS_BY_MODEL)[:3])
async def test_complete_reply_succeeds_if_the_connection_then_hangs_or_drops(server, model_for, model_id, end):
    server.set_replies(ScriptedResponse(streams.STREAMS_BY_MODEL[model_id][1], end=end))
    listener = RecordingListener()
    assert (await model_for(model_id).request_reply(create_prompt(), listener)).message.text == "Done."
    assert not listener.retries


@pytest.mark.parametrize("model_id", streams.STREAMS_BY_MODEL)
async def test_connection_is_reused_across_requests(server, model_for, model_id):
    server.set_replies(streams.STREAMS_BY_MODEL[model_id][1] + b": ping\n\n")
    model = model_for(model_id)
    for _ in range(3):
        await model.request_reply(create_prompt(), RecordingListener())
    assert len({request.client_port for request in server.requests}) == 1


@pytest.mark.parametrize(
    ("model_id", "body"),
    [
        ("custom/m", encode_sse(build_chat_delta("content_filter"), "[DONE]")),
        ("anthropic/m", streams.build_anthropic_stream(stop="refusal")),
        (
            "openai/m",
            streams.build_responses_stream(status="incomplete", incomplete_details={"reason": "content_filter"}),
        ),
        ("google/m", streams.build_gemini_stream(finish_reason="SAFETY")),
        ("google/m", encode_sse({"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}})),
    ],
)
async def test_safety_stop_is_a_non_retryable_error(server, model_for, model_id, body):
    server.set_replies(body)
    with pytest.raises(ProviderError, match="declined the request"):
        await model_for(model_id).request_reply(create_prompt(), RecordingListener())
    assert len(server.requests) == 1


async def test_refusal_text_becomes_the_reply(server, model_for):
    server.set_replies(
        encode_sse(build_chat_delta(refusal="I can't help with that."), build_chat_delta("stop"), "[DONE]")
    )
    assert (
        await model_for().request_reply(create_prompt(), RecordingListener())
    ).message.text == "I can't help with that."
