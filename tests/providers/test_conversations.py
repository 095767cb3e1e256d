"""Tests that a history with tool calls follows each provider's rules, and that each request extends the previous."""

import json
import re
from itertools import pairwise

import pytest

from tests.providers import streams
from tests.providers.request_validation import assert_valid_mistral_request, assert_valid_request
from tests.providers.streams import REASONING_TEXT, build_chat_calls, build_chat_delta, build_chat_text

pytestmark = pytest.mark.usefixtures("key")
CACHE_CONTROL = {"type": "ephemeral"}


def get_history_prefix(body):
    """Return the request `body` up to the bracket that closes its history."""
    text = body.decode()
    start = re.search(r'"(messages|input|contents)":(?=\[)', text).end()
    return text[: json.JSONDecoder().raw_decode(text, start)[1] - 1].encode()


@pytest.fixture
def run_conversation(server, agent_for, project):
    """A function that runs a conversation, and returns its second and last requests.

    The first turn has two replies with the same call ids, and a final answer. A resumed session runs a second turn.
    """
    for path in streams.READ_PATHS:
        (project / path).write_text(f"inside {path}\n")

    async def run_turns(model_id, calls_stream, text, **settings):
        server.set_replies(calls_stream, calls_stream, text)
        for resume in (False, True):
            agent = await agent_for(model=model_id, base_url=server.url, resume=resume, **settings)
            assert (await agent.run("Read both")).text == "Done."
            await agent.aclose()
        assert len(server.requests) == 4
        for previous_body, next_body in pairwise(request.body for request in server.requests):
            prefix = get_history_prefix(previous_body)
            assert next_body.startswith(prefix + b",")
            assert next_body.endswith(previous_body.removeprefix(prefix))
        return server.requests[1], server.requests[-1]

    return run_turns


def get_answered_assistant_message(request):
    """Return the assistant message in the Chat Completions `request`, asserting that its results follow in order."""
    system, _, assistant, *results = request.json["messages"]
    assert system["role"] == "system"
    assert [result["tool_call_id"] for result in results] == [call["id"] for call in assistant["tool_calls"]]
    assert "inside b.txt" in results[1]["content"]
    assert not {"temperature", "tool_choice", "max_tokens", "max_completion_tokens"} & request.json.keys()
    return assistant


def get_assistant_messages(request):
    return [message for message in request.json["messages"] if message["role"] == "assistant"]


@pytest.mark.parametrize(
    ("model_id", "field"),
    [
        ("custom/m", "reasoning_content"),
        ("together/m", "reasoning"),
        ("ollama/m", "reasoning"),
        ("lmstudio/m", "reasoning"),
    ],
)
async def test_reasoning_is_sent_back_in_the_field_in_which_it_arrived(run_conversation, model_id, field):
    second_request, last_request = await run_conversation(
        model_id,
        build_chat_calls(build_chat_delta(**{field: REASONING_TEXT})),
        build_chat_text(),
        context_window=64_000,
    )
    step = second_request.json["messages"][2]
    assert {name: step[name] for name in step if name.startswith("reasoning")} == {field: REASONING_TEXT}
    assert second_request.json["stream_options"] == {"include_usage": True}
    call_ids = [
        call["id"] for message in get_assistant_messages(last_request) for call in message.get("tool_calls", ())
    ]
    assert call_ids[:2] == ["read_0", "read_1"]
    assert len(set(call_ids)) == 4
    assert call_ids == [
        message["tool_call_id"] for message in last_request.json["messages"] if message["role"] == "tool"
    ]
    assert_valid_request(last_request, [field])


@pytest.mark.parametrize(
    ("model_id", "fields"),
    [
        ("moonshot/kimi-k3", {"reasoning_effort": "high"}),
        ("opencode/kimi-k3", {"reasoning_effort": "high"}),
        ("deepseek/deepseek-v4-pro", {"thinking": {"type": "enabled"}, "reasoning_effort": "high"}),
        ("zai/glm-5.3", {"thinking": {"type": "enabled", "clear_thinking": False}, "tool_stream": True}),
    ],
)
async def test_reasoning_content_is_on_every_assistant_message_where_required(run_conversation, model_id, fields):
    second_request, last_request = await run_conversation(model_id, build_chat_calls(), build_chat_text())
    assert get_answered_assistant_message(second_request)["reasoning_content"] == REASONING_TEXT
    assert [message["reasoning_content"] for message in get_assistant_messages(last_request)] == [
        REASONING_TEXT,
        REASONING_TEXT,
        "",
    ]
    assert fields.items() <= second_request.json.items()
    assert_valid_request(last_request, ["reasoning_content", "thinking", "tool_stream"])


async def test_groq_receives_no_reasoning(run_conversation):
    second_request, last_request = await run_conversation(
        "groq/openai/gpt-oss-120b", build_chat_calls(build_chat_delta(reasoning=REASONING_TEXT)), build_chat_text()
    )
    assert get_answered_assistant_message(second_request).keys() == {"role", "content", "tool_calls"}
    assert_valid_request(last_request)


async def test_mistral_receives_one_thinking_chunk_and_nine_character_ids(run_conversation):
    def build_thinking_chunk(text):
        return {"type": "thinking", "thinking": [{"type": "text", "text": text}]}

    calls_stream = build_chat_calls(
        build_chat_delta(content=[build_thinking_chunk("One, ")]),
        build_chat_delta(content=[build_thinking_chunk("two.")]),
    )
    second_request, last_request = await run_conversation(
        "mistral/mistral-small-latest", calls_stream, build_chat_text()
    )
    step = get_answered_assistant_message(second_request)
    assert step["content"] == [build_thinking_chunk("One, two.")]
    assert all(re.fullmatch("[a-zA-Z0-9]{9}", call["id"]) for call in step["tool_calls"])
    assert "stream_options" not in second_request.json
    assert last_request.json["prompt_cache_key"] == second_request.headers["x-affinity"]
    assert_valid_mistral_request(last_request)


async def test_openrouter_receives_merged_details_and_cache_control_for_claude(run_conversation):
    text = {"type": "reasoning.text", "index": 0, "format": "anthropic-claude-v1"}
    encrypted_details = [{"type": "reasoning.encrypted", "index": 0, "data": data} for data in "XY"]
    calls_stream = build_chat_calls(
        build_chat_delta(reasoning="One, ", reasoning_details=[text | {"text": "One, ", "signature": ""}]),
        build_chat_delta(reasoning="two.", reasoning_details=[text | {"text": "two."}]),
        build_chat_delta(reasoning_details=[text | {"signature": "SIG"}, *encrypted_details]),
    )
    second_request, last_request = await run_conversation(
        "openrouter/anthropic/claude-sonnet-5.6", calls_stream, build_chat_text()
    )
    step = get_answered_assistant_message(second_request)
    assert step["reasoning_details"] == [text | {"text": "One, two.", "signature": "SIG"}, *encrypted_details]
    assert "reasoning" not in step
    assert second_request.json["reasoning"] == {"effort": "medium"}
    assert (
        second_request.json["cache_control"]
        == second_request.json["messages"][0]["content"][0]["cache_control"]
        == CACHE_CONTROL
    )
    assert second_request.headers["x-session-id"] == last_request.headers["x-session-id"]
    assert_valid_request(last_request, ["reasoning", "reasoning_details", "cache_control"])


async def test_gemini_chat_endpoint_receives_its_signature(run_conversation):
    extra_content = {"google": {"thought_signature": "SIG"}}
    calls_stream = streams.encode_sse(
        streams.build_call_delta("read", '{"path": "a.txt"}', id="x", extra_content=extra_content),
        streams.build_call_delta("read", '{"path": "b.txt"}', id="y"),
        "[DONE]",
    )
    second_request, _ = await run_conversation("custom/m", calls_stream, build_chat_text())
    assert [call.get("extra_content") for call in get_answered_assistant_message(second_request)["tool_calls"]] == [
        extra_content,
        None,
    ]


@pytest.mark.parametrize("provider", ["anthropic", "opencode"])
async def test_anthropic_receives_signed_thinking_in_order_and_results_in_one_message(run_conversation, provider):
    second_request, last_request = await run_conversation(
        f"{provider}/claude-sonnet-5-6", *streams.STREAMS_BY_MODEL["anthropic/claude-sonnet-5-6"]
    )
    _, assistant, results = second_request.json["messages"]
    assert assistant["content"] == [
        {"type": "thinking", "thinking": REASONING_TEXT, "signature": "SIG-1"},
        {"type": "redacted_thinking", "data": "SIG-2"},
        {"type": "thinking", "thinking": "", "signature": "SIG-3"},
        {"type": "tool_use", "id": "read_0", "name": "read", "input": {"path": "a.txt"}},
        {"type": "tool_use", "id": "read_1", "name": "read", "input": {"path": "b.txt"}},
    ]
    assert [block["tool_use_id"] for block in results["content"]] == ["read_0", "read_1"]
    assert second_request.json["cache_control"] == second_request.json["system"][0]["cache_control"] == CACHE_CONTROL
    assert last_request.body.count(b'"cache_control"') == 2
    assert (second_request.path, second_request.headers["anthropic-version"]) == ("/v1/messages", "2023-06-01")
    assert ("x-api-key" in second_request.headers, "authorization" in second_request.headers) == (True, False)
    assert ("x-opencode-session" in second_request.headers) == (provider == "opencode")
    assert_valid_request(last_request)


@pytest.mark.parametrize("model_id", ["openai/gpt-6.2-sol", "xai/grok-4.7", "opencode/gpt-6.2-sol"])
async def test_responses_receives_encrypted_items_and_phases(run_conversation, model_id):
    second_request, last_request = await run_conversation(model_id, *streams.STREAMS_BY_MODEL["openai/gpt-6.2-sol"])
    *step, first_result, second_result = second_request.json["input"][2:]
    reasoning = streams.build_reasoning_item(encrypted_content="SIG-1")
    assert step == [reasoning, streams.build_message_item("Reading.", "commentary"), *streams.build_call_items()]
    assert [first_result["call_id"], second_result["call_id"]] == ["read_0", "read_1"]
    assert (second_request.json["store"], second_request.json["include"]) == (False, ["reasoning.encrypted_content"])
    assert {tool["strict"] for tool in second_request.json["tools"]} == {False}
    assert second_request.json["prompt_cache_key"] == last_request.json["prompt_cache_key"]
    assert last_request.json["input"][-2] == {
        "type": "message",
        "role": "assistant",
        "content": "Done.",
        "phase": "final_answer",
    }
    assert_valid_request(last_request)


async def test_responses_receives_no_item_that_needs_server_storage(run_conversation):
    calls_stream = streams.build_responses_stream(streams.build_reasoning_item(), *streams.build_call_items())
    text = streams.build_responses_stream(
        streams.build_message_item("Done."), streams.build_reasoning_item(encrypted_content="LAST")
    )
    _, last_request = await run_conversation("openai/gpt-6.2-sol", calls_stream, text)
    assert not [item for item in last_request.json["input"] if "id" in item]
    assert_valid_request(last_request)


@pytest.mark.parametrize("provider", ["google", "opencode"])
async def test_gemini_receives_each_signature_on_its_original_part(run_conversation, provider):
    second_request, last_request = await run_conversation(
        f"{provider}/gemini-3.8-flash", *streams.STREAMS_BY_MODEL["google/gemini-3.8-flash"]
    )
    _, model, results = second_request.json["contents"]
    assert model["parts"] == [
        {"functionCall": {"name": "read", "args": {"path": "a.txt"}, "id": "read_0"}, "thoughtSignature": "SIG-1"},
        {"functionCall": {"name": "read", "args": {"path": "b.txt"}, "id": "read_1"}},
    ]
    assert [part["functionResponse"]["id"] for part in results["parts"]] == ["read_0", "read_1"]
    assert last_request.json["contents"][-2]["parts"] == [{"text": "Done."}, {"text": "", "thoughtSignature": "SIG-2"}]
    assert second_request.path == "/v1/models/gemini-3.8-flash:streamGenerateContent?alt=sse"
    assert "x-goog-api-key" in second_request.headers
    assert_valid_request(last_request)


async def test_gemini_2_5_receives_no_call_ids(run_conversation):
    text = streams.build_gemini_stream({"text": "Done."})
    _, last_request = await run_conversation(
        "google/gemini-2.5-flash", streams.build_gemini_calls(include_ids=False), text
    )
    assert '"id"' not in json.dumps(last_request.json["contents"])
    assert_valid_request(last_request)


@pytest.mark.parametrize("target", streams.STREAMS_BY_MODEL)
@pytest.mark.parametrize("source", streams.STREAMS_BY_MODEL)
async def test_another_model_receives_the_calls_without_the_reasoning(server, agent_for, source, target):
    server.set_replies(*streams.STREAMS_BY_MODEL[source], streams.STREAMS_BY_MODEL[target][1])
    for model_id, resume in ((source, False), (f"{target}-next", True)):
        agent = await agent_for(model=model_id, base_url=server.url, resume=resume)
        assert (await agent.run("Read both")).text == "Done."
        await agent.aclose()
    last_request = server.requests[-1]
    assert b"b.txt" in last_request.body
    assert not re.search(rf"SIG-|{REASONING_TEXT}|fc_0|msg_", last_request.body.decode())
    assert (b"skip_thought_signature_validator" in last_request.body) == target.startswith("google")
    assert_valid_request(last_request)
