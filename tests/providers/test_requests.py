"""Tests of how malformed histories, images, thinking levels and schemas are sent to each provider."""

import json

import pytest
from msgspec.structs import replace

from agent_ls.messages import AssistantMessage, Image, ToolCall, ToolResult, UserMessage
from agent_ls.providers.formats.schemas import make_portable_schema
from tests.providers import streams
from tests.providers.request_validation import assert_valid_mistral_request, assert_valid_request
from tests.providers.server import RecordingListener, create_prompt

pytestmark = pytest.mark.usefixtures("key")
IMAGE = Image("image/png", "iVBORw0KGgo=")
_TEXT_STREAMS_BY_PROVIDER = {
    model_id.partition("/")[0]: text for model_id, (_, text) in streams.STREAMS_BY_MODEL.items()
}


@pytest.fixture
def send_prompt(server, model_for):
    """A function that requests a reply to messages, and returns the request that `server` received."""

    async def send_request(model_id, *messages, **settings):
        server.set_replies(_TEXT_STREAMS_BY_PROVIDER.get(model_id.partition("/")[0], streams.build_chat_text()))
        await model_for(model_id, **settings).request_reply(create_prompt(*messages), RecordingListener())
        return server.requests[-1]

    return send_request


MALFORMED_HISTORY = [
    UserMessage("A byte that was not UTF-8: \udce9"),
    AssistantMessage(""),
    UserMessage(""),
    AssistantMessage(
        " ",
        (
            ToolCall("functions.read:0|" + "x" * 70, "read", '{"path": "bro'),
            ToolCall("0", "no such<tool>", '{"path": "cut"}', cut_off=True),
            ToolCall("1", "read", '{"path": "raw\nnewline \\ud83d"}'),
        ),
    ),
    ToolResult("functions.read:0|" + "x" * 70, "read", "Invalid JSON", "error"),
    ToolResult("0", "no such<tool>", "Cut off", "error"),
    ToolResult("1", "read", ""),
    UserMessage("[A note.]"),
    UserMessage("Go on"),
]


@pytest.mark.parametrize("model_id", streams.STREAMS_BY_MODEL)
async def test_malformed_history_is_sent_as_a_valid_request(send_prompt, model_id):
    request = await send_prompt(model_id, *MALFORMED_HISTORY)
    assert_valid_request(request)
    text = request.body.decode()
    assert not [part for part in ("bro", '"cut', "x" * 41, "<tool>", '"text":""', '"text":" "') if part in text]
    assert "newline" in text
    assert "not UTF-8: \ufffd" in text


async def test_chat_arguments_are_always_strict_json(send_prompt):
    request = await send_prompt("custom/m", *MALFORMED_HISTORY)
    (assistant,) = [message for message in request.json["messages"] if message["role"] == "assistant"]
    arguments = [json.loads(call["function"]["arguments"]) for call in assistant["tool_calls"]]
    assert arguments == [{}, {}, {"path": "raw\nnewline \ufffd"}]


async def test_mistral_receives_no_user_message_directly_after_a_result(send_prompt):
    request = await send_prompt("mistral/m", *MALFORMED_HISTORY)
    assert [message["role"] for message in request.json["messages"]][-4:] == ["tool", "assistant", "user", "user"]
    assert_valid_mistral_request(request)


HISTORY_WITH_IMAGES = [
    UserMessage("Look", (IMAGE,)),
    AssistantMessage("", (ToolCall("a", "read", "{}"), ToolCall("b", "read", "{}"))),
    ToolResult("a", "read", "An image.", images=(IMAGE,)),
    ToolResult("b", "read", "Text."),
]


@pytest.mark.parametrize("model_id", ["custom/gpt-4o", *list(streams.STREAMS_BY_MODEL)[1:]])
async def test_vision_model_receives_user_and_tool_result_images(send_prompt, model_id):
    request = await send_prompt(model_id, *HISTORY_WITH_IMAGES)
    assert request.body.count(IMAGE.base64.encode()) == 2
    assert_valid_request(request)


async def test_chat_images_follow_the_last_tool_result(send_prompt):
    providers = {"custom": {"models": {"m": {"images": True}}}}
    request = await send_prompt("custom/m", *HISTORY_WITH_IMAGES, providers=providers)
    assert [message["role"] for message in request.json["messages"]][-3:] == ["tool", "tool", "user"]


async def test_text_only_model_receives_a_note_for_each_image(send_prompt):
    request = await send_prompt("deepseek/deepseek-v4-pro", *HISTORY_WITH_IMAGES)
    assert (request.body.count(b"cannot see images"), IMAGE.base64.encode() in request.body) == (2, False)


@pytest.mark.parametrize(
    ("model_id", "is_kept"),
    [*((model_id, False) for model_id in list(streams.STREAMS_BY_MODEL)[1:]), ("moonshot/kimi-k3", True)],
)
async def test_compaction_drops_only_reasoning_that_is_bound_to_the_old_prefix(
    server, model_for, send_prompt, model_id, is_kept
):
    server.set_replies(streams.STREAMS_BY_MODEL.get(model_id, streams.STREAMS_BY_MODEL["custom/m"])[0])
    assistant_message = (await model_for(model_id).request_reply(create_prompt(), RecordingListener())).message
    results = [ToolResult(call.id, call.name, "Text.") for call in assistant_message.calls]
    request = await send_prompt(
        model_id, UserMessage("[A handoff note.]"), replace(assistant_message, carried=True), *results
    )
    assert (streams.REASONING_TEXT.encode() in request.body, b"SIG-" in request.body) == (is_kept, False)
    assert_valid_request(request, ["reasoning_content"])


ADAPTIVE_THINKING = {"type": "adaptive", "display": "summarized"}


def build_thinking_config(**fields):
    return {"generationConfig": {"thinkingConfig": {"includeThoughts": True, **fields}}}


@pytest.mark.parametrize(
    ("model_id", "level", "fields"),
    [
        ("anthropic/claude-sonnet-5-6", None, {"thinking": ADAPTIVE_THINKING, "output_config": {"effort": "medium"}}),
        ("anthropic/claude-sonnet-5-6", "off", {"thinking": ADAPTIVE_THINKING, "output_config": {"effort": "low"}}),
        ("anthropic/claude-opus-4-7", "off", {"thinking": {"type": "disabled"}}),
        ("anthropic/claude-haiku-4-5", "low", {"thinking": {"type": "enabled", "budget_tokens": 2048}}),
        ("anthropic/kimi-k2.6", "high", {}),
        ("openai/gpt-6.2-sol", "max", {"reasoning": {"effort": "xhigh", "summary": "auto"}}),
        ("openai/gpt-5.5", "off", {"reasoning": {"effort": "none"}}),
        ("openai/gpt-5-mini", "off", {"reasoning": {"effort": "minimal", "summary": "auto"}}),
        ("openai/gpt-4.1", "high", {}),
        ("google/gemini-4-argon", "max", build_thinking_config(thinkingLevel="HIGH")),
        ("google/gemini-2.5-pro", "off", build_thinking_config(thinkingBudget=2048)),
        ("google/gemini-2.5-flash", "off", build_thinking_config(thinkingBudget=0, includeThoughts=False)),
        ("moonshot/kimi-k3", "off", {"reasoning_effort": "low"}),
        ("deepseek/deepseek-v4-pro", "off", {"thinking": {"type": "disabled"}}),
        ("deepseek/deepseek-flash", "low", {"thinking": {"type": "enabled"}, "reasoning_effort": "low"}),
        ("zai/glm-5.3", "off", {"thinking": {"type": "enabled", "clear_thinking": False}, "reasoning_effort": "low"}),
        ("zai/glm-4.7", "off", {"thinking": {"type": "disabled"}}),
        ("openrouter/openai/gpt-5.5", "high", {"reasoning": {"effort": "high"}}),
        ("custom/m", None, {}),
        ("custom/kimi-k3", None, {}),
        ("custom/m", "low", {"reasoning_effort": "low"}),
    ],
)
async def test_thinking_level_maps_to_supported_request_fields(send_prompt, model_id, level, fields):
    request = await send_prompt(model_id, thinking=level)
    names = ("thinking", "output_config", "reasoning", "reasoning_effort", "generationConfig")
    assert {name: value for name, value in request.json.items() if name in names} == fields
    assert_valid_request(
        request, [] if model_id.startswith(("anthropic", "openai")) else ["thinking", "tool_stream", "reasoning"]
    )


@pytest.mark.parametrize("model_id", streams.STREAMS_BY_MODEL)
@pytest.mark.parametrize(("old", "new"), [(b'"role":"user"', b'"role":"user","extra":1'), (b'"read"', b"[]")])
async def test_request_validation_rejects_an_invalid_request(send_prompt, model_id, old, new):
    request = await send_prompt(model_id)
    request.body = request.body.replace(old, new)
    with pytest.raises((AssertionError, ValueError)):
        assert_valid_request(request)


def test_schema_is_rewritten_into_the_portable_subset():
    schema = {
        "$defs": {"Node": {"properties": {"next": {"$ref": "#/$defs/Node"}}}},
        "properties": {"tree": {"$ref": "#/$defs/Node", "description": "A tree."}, "const": {"const": 1}},
        "anyOf": [{"properties": {"free": {}}, "required": ["free"]}],
    }
    assert make_portable_schema(schema) == {
        "type": "object",
        "properties": {
            "tree": {"type": "object", "description": "A tree.", "properties": {"next": {"type": "object"}}},
            "const": {"type": "integer", "enum": [1]},
            "free": {"type": "string"},
        },
    }
