"""Tests of context window detection, and of the protection against Ollama's silent truncation."""

import pytest

from agent_ls.messages import UserMessage
from agent_ls.providers.base import ProviderError
from tests.providers.server import RecordingListener, create_json_response, create_prompt
from tests.providers.streams import build_chat_text

pytestmark = pytest.mark.usefixtures("key")


@pytest.mark.parametrize(
    ("model_id", "settings", "window"),
    [
        ("groq/openai/gpt-oss-120b", {}, 131_072),
        ("openai/gpt-6.2-sol", {}, 272_000),
        ("opencode/claude-sonnet-5-6", {}, 1_000_000),
        ("openai/unheard-of", {}, 128_000),
        ("custom/gpt-6.2-sol", {}, 128_000),
        ("openai/gpt-6.2-sol", {"context_window": 900_000}, 900_000),
        ("custom/m", {"providers": {"custom": {"models": {"m": {"context_window": 9000}}}}}, 9000),
    ],
)
async def test_window_comes_from_settings_or_price_data_or_the_default(server, model_for, model_id, settings, window):
    model = model_for(model_id, **settings)
    assert 2000 < await model.get_context_window(2000) <= window
    assert await model.get_context_window(100_000) == window
    assert not server.received


async def test_window_in_an_overflow_error_is_remembered(server, model_for):
    server.set_replies(
        create_json_response({"error": "request (9000 tokens) exceeds the available context size (8192 tokens)"}, 400)
    )
    model = model_for()
    with pytest.raises(ProviderError):
        await model.request_reply(create_prompt(), RecordingListener())
    assert await model.get_context_window(100) == 8192


@pytest.fixture
def ollama(server):
    """`server` as Ollama. It loads a requested model with a context window of 4,096 tokens."""
    loaded_models = [{"name": "other:latest", "context_length": 64_000}]

    def load_model(request):
        loaded_models.append({"name": f"{request.json['model']}:latest", "context_length": 4096})
        return create_json_response({"done": True})

    server.responses_by_path |= {
        "/api/ps": lambda request: create_json_response({"models": loaded_models}),
        "/api/generate": load_model,
    }
    server.set_replies(build_chat_text())
    return server


async def test_ollama_window_overrides_a_larger_configured_one(ollama, model_for):
    assert await model_for("ollama/m", context_window=100_000).get_context_window(10) == 4096


async def test_small_ollama_window_warns_once_and_limits_output(ollama, model_for):
    model = model_for("ollama/m")
    listener = RecordingListener()
    for _ in range(2):
        await model.request_reply(create_prompt(), listener)
    (notice,) = listener.notices
    assert "OLLAMA_CONTEXT_LENGTH" in notice
    assert 3500 < ollama.requests[0].json["max_tokens"] < 4096


@pytest.mark.parametrize("text", ["word " * 4100, "7" * 4100, "語" * 2000], ids=["words", "digits", "Chinese"])
@pytest.mark.parametrize("reports_window", [True, False])
async def test_request_that_ollama_might_truncate_is_not_sent(ollama, model_for, text, reports_window):
    if not reports_window:
        ollama.responses_by_path.clear()
    with pytest.raises(ProviderError, match="truncate it silently") as caught:
        await model_for("ollama/m").request_reply(create_prompt(UserMessage(text)), RecordingListener())
    assert (caught.value.kind, ollama.requests) == ("overflow", [])


async def test_lm_studio_window_is_that_of_the_loaded_instance(server, model_for):
    instance = {"id": "m", "config": {"context_length": 12_000}}
    server.responses_by_path["/api/v1/models"] = create_json_response(
        {"models": [{"key": "m", "loaded_instances": [instance]}]}
    )
    assert await model_for("lmstudio/m").get_context_window(10) == 12_000
