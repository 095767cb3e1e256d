"""Tests of which failures are retried, and after what delay."""

import asyncio
import time
from email.utils import formatdate

import pytest

from agent_ls.messages import AssistantMessage, UserMessage
from agent_ls.providers.base import ProviderError
from tests.providers import streams
from tests.providers.server import API_KEY, RecordingListener, ScriptedResponse, create_json_response, create_prompt
from tests.providers.streams import build_chat_delta, build_chat_text, encode_sse
from tests.support.waiting import wait_until_async

pytestmark = pytest.mark.usefixtures("key")


def build_error_body(message="No.", **fields):
    return {"error": {"message": message, **fields}}


@pytest.mark.parametrize("end", ["clean", "drop"])
@pytest.mark.parametrize("model_id", streams.STREAMS_BY_MODEL)
async def test_incomplete_stream_is_retried_and_its_text_discarded(server, model_for, model_id, end):
    calls_stream, text_stream = streams.STREAMS_BY_MODEL[model_id]
    server.set_replies(ScriptedResponse(calls_stream[: len(calls_stream) * 2 // 3], end=end), text_stream)
    listener = RecordingListener()
    reply = await model_for(model_id).request_reply(create_prompt(), listener)
    assert (listener.streamed_text, listener.streamed_reasoning, reply.message.calls, len(listener.retries)) == (
        "Done.",
        "",
        (),
        1,
    )
    assert server.requests[0].body == server.requests[1].body


@pytest.mark.parametrize(
    ("model_id", "event"),
    [
        ("custom/m", encode_sse(build_chat_delta(content="Do"), build_error_body(code=502))),
        ("custom/m", encode_sse(build_chat_delta("error"), "[DONE]")),
        ("custom/m", b"event: error\ndata: upstream went away\n\n"),
        ("anthropic/claude-sonnet-5-6", encode_sse({"type": "error", **build_error_body(type="overloaded_error")})),
        (
            "openai/gpt-6.2-sol",
            streams.build_responses_stream(status="failed", **build_error_body(code="server_error")),
        ),
        ("openai/gpt-6.2-sol", ScriptedResponse(encode_sse("[DONE]"), end="hang")),
        ("google/gemini-3.8-flash", encode_sse(build_error_body(code=503, status="UNAVAILABLE"))),
    ],
)
async def test_error_event_in_a_200_response_is_retried(server, model_for, model_id, event):
    server.set_replies(event, streams.STREAMS_BY_MODEL[model_id][1])
    listener = RecordingListener()
    await model_for(model_id).request_reply(create_prompt(), listener)
    assert (listener.streamed_text, [failure.kind for _, failure in listener.retries]) == ("Done.", ["server"])


async def cancel_at_first_retry(model):
    """Request a reply from `model`, cancel it during the first retry delay, and return that delay and error."""
    listener = RecordingListener()
    task = asyncio.create_task(model.request_reply(create_prompt(), listener))
    await wait_until_async(lambda: listener.retries or task.done())
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    return listener.retries[0]


@pytest.mark.parametrize(
    ("response", "delay"),
    [
        (create_json_response(build_error_body(), 429, retry_after="30"), 30),
        (create_json_response(build_error_body(), 503, retry_after="30", retry_after_ms="20500"), 20.5),
        (create_json_response(build_error_body(details=[{"retryDelay": "48s"}]), 429), 48),
        (create_json_response(build_error_body(), 400, x_should_retry="true", retry_after="9"), 9),
    ],
)
async def test_server_retry_delay_is_used_and_cancellable(server, model_for, response, delay):
    server.set_replies(response)
    assert (await cancel_at_first_retry(model_for()))[0] == delay
    assert len(server.requests) == 1


async def test_retry_after_accepts_an_http_date(server, model_for):
    server.set_replies(
        create_json_response(build_error_body(), 429, retry_after=formatdate(time.time() + 110, usegmt=True))
    )
    assert 10 < (await cancel_at_first_retry(model_for()))[0] <= 110


async def test_request_fails_after_five_retries(server, model_for):
    server.set_replies(create_json_response(build_error_body("Overloaded"), 529, retry_after="0"))
    with pytest.raises(ProviderError, match=r"^custom: Overloaded\. Try again later"):
        await model_for().request_reply(create_prompt(), RecordingListener())
    assert len(server.requests) == 6


@pytest.mark.parametrize(
    ("response", "kind"),
    [
        (create_json_response(build_error_body(), 401), "auth"),
        (create_json_response([build_error_body("API key not valid. Please pass a valid API key.")], 400), "auth"),
        (create_json_response(build_error_body(), 404), "not_found"),
        (create_json_response({"message": "Invalid model: x", "type": "invalid_model"}, 400), "not_found"),
        (ScriptedResponse(b"", 307, {"location": "/elsewhere"}), "not_found"),
        (ScriptedResponse(b"not JSON", 400), "bad_request"),
        (create_json_response(build_error_body(), 402), "quota"),
        (create_json_response(build_error_body(code="insufficient_quota"), 429), "quota"),
        (create_json_response(build_error_body(code="1308"), 429), "quota"),
        (create_json_response(build_error_body(type="FreeUsageLimitError"), 429), "quota"),
        (create_json_response(build_error_body("Your credit balance is too low"), 400), "quota"),
        (
            create_json_response(
                build_error_body(details=[{"violations": [{"quotaId": "RequestsPerDayPerProject"}]}]), 429
            ),
            "quota",
        ),
        (create_json_response(build_error_body(), 429, retry_after="3600"), "rate_limit"),
        (create_json_response(build_error_body("Request too large", code="rate_limit_exceeded"), 413), "rate_limit"),
        (create_json_response(build_error_body(), 500, x_should_retry="false"), "server"),
        (create_json_response(build_error_body(code="tool_use_failed"), 400), "bad_tool_call"),
        (create_json_response(build_error_body(type="request_too_large"), 413), "overflow"),
        (create_json_response(build_error_body(code="1261"), 400), "overflow"),
        *(
            (create_json_response({"error": message}, 400), "overflow")
            for message in (
                "The input token count (9) exceeds the maximum number of tokens allowed (8).",
                "This model's maximum prompt length is 8",
                "Please reduce the length of the messages or completion.",
                "Prompt contains 9 tokens, too large for model with 8 maximum context length",
                "The input (9 tokens) is longer than the model's context length (8 tokens).",
                "Your request exceeded model token limit: 8",
                "The number of tokens to keep is greater than the context length",
                "prompt too long; exceeded max context length by 1 tokens",
            )
        ),
    ],
)
async def test_non_retryable_failure_raises_immediately_with_its_kind(server, model_for, response, kind):
    server.set_replies(response)
    with pytest.raises(ProviderError) as caught:
        await model_for().request_reply(create_prompt(), RecordingListener())
    assert (caught.value.kind, len(server.received)) == (kind, 1)


async def test_auth_error_redacts_the_key_and_names_its_source(server, model_for):
    server.set_replies(create_json_response(build_error_body(f"Incorrect API key provided: {API_KEY}"), 401))
    with pytest.raises(ProviderError) as caught:
        await model_for().request_reply(create_prompt(), RecordingListener())
    assert str(caught.value) == (
        "custom: Incorrect API key provided: [hidden key 0d3b]. Check the key, which came from AGENT_LS_API_KEY."
    )


async def test_unreachable_server_fails_without_retries(model_for, closed_port):
    listener = RecordingListener()
    with pytest.raises(ProviderError, match=rf"^Cannot reach {closed_port} \(connection refused\): check"):
        await model_for(base_url=closed_port).request_reply(create_prompt(), listener)
    assert not listener.retries


async def test_cancelled_stream_reports_usage_and_the_model_stays_usable(server, model_for):
    full_stream = streams.build_anthropic_text()
    server.set_replies(
        ScriptedResponse(full_stream[: full_stream.index(b'data: {"type": "content_block_stop"')], end="hang"),
        full_stream,
    )
    model = model_for("anthropic/m")
    listener = RecordingListener()
    task = asyncio.create_task(model.request_reply(create_prompt(), listener))
    await wait_until_async(lambda: listener.streamed_text)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert [usage.input_tokens for usage in listener.usages] == [100]
    assert (await model.request_reply(create_prompt(), RecordingListener())).message.text == "Done."


async def test_rejected_reasoning_is_dropped_and_the_request_retried(server, model_for):
    thinking = [{"type": "thinking", "thinking": "", "signature": "SIG"}]
    signed_stream = streams.build_anthropic_stream(thinking, [{"type": "text", "text": "Hi."}])
    server.set_replies(
        signed_stream,
        create_json_response(build_error_body("The block is bound to a different conversation"), 400),
        signed_stream,
    )
    model = model_for("anthropic/m")
    history = [UserMessage("1")]
    for _ in range(3):
        history += [
            (await model.request_reply(create_prompt(*history), RecordingListener())).message,
            UserMessage("Go on"),
        ]
    assert [request.body.count(b"SIG") for request in server.requests] == [0, 1, 0, 1]

    await model.request_reply(
        create_prompt(UserMessage("A new epoch"), history[-2], UserMessage("Go on")), RecordingListener()
    )
    assert b"SIG" in server.requests[-1].body


async def test_reasoning_error_is_not_retried_if_no_reasoning_was_sent(server, model_for):
    server.set_replies(
        create_json_response(build_error_body("bound to a different conversation"), 400), build_chat_text()
    )
    with pytest.raises(ProviderError):
        await model_for().request_reply(
            create_prompt(UserMessage("1"), AssistantMessage("2"), UserMessage("3")), RecordingListener()
        )
    assert len(server.requests) == 1
