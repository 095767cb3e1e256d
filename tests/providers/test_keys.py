"""Tests of key lookup, of which hosts receive a key, and of the default and small models."""

import os

import pytest

from agent_ls.config import load_config
from agent_ls.errors import UsageError
from agent_ls.providers.auth import keys
from agent_ls.providers.auth.redaction import SecretRedactor
from agent_ls.providers.base import ProviderError
from agent_ls.providers.catalog.specs import PROVIDERS
from agent_ls.providers.factory import detect_default_model, get_small_model_id, open_model
from tests.providers import streams
from tests.providers.server import API_KEY, RecordingListener, create_json_response, create_prompt


@pytest.fixture
def send_prompt(server, model_for):
    """A function that requests a reply from a model, and returns the request that `server` received."""

    async def send_request(model_id="custom/m", **settings):
        server.set_replies(streams.build_chat_text())
        await model_for(model_id, **settings).request_reply(create_prompt(), RecordingListener())
        return server.requests[-1]

    return send_request


async def test_keys_are_found_in_the_documented_order(send_prompt, project, monkeypatch):
    async def get_sent_key(**settings):
        return (await send_prompt("groq/m", **settings)).headers["authorization"].removeprefix("Bearer ")

    keys.write_saved_keys({"groq": "saved"})
    (project / ".env").write_bytes(b'\xef\xbb\xbfexport GROQ_API_KEY="dotenv"\r\n\r\nnot a line\r\n')
    assert (await get_sent_key(), await get_sent_key(trust=True)) == ("saved", "dotenv")
    assert "GROQ_API_KEY" not in os.environ
    monkeypatch.setenv("AGENT_LS_API_KEY", "generic")
    assert await get_sent_key(trust=True) == "generic"
    monkeypatch.setenv("GROQ_API_KEY", "own\n")
    assert await get_sent_key(trust=True) == "own"


async def test_base_url_never_receives_another_providers_key(send_prompt, project, server, monkeypatch):
    for spec in PROVIDERS.values():
        for name in spec.key_variables:
            monkeypatch.setenv(name, API_KEY)
    keys.write_saved_keys({"openai": API_KEY, "custom https://example.com": API_KEY})
    assert API_KEY not in str((await send_prompt("custom/m")).headers)
    assert API_KEY not in str((await send_prompt("corp/m", providers={"corp": {"like": "groq"}})).headers)

    config = load_config(project, {"model": "custom/m", "base_url": server.url, "small_model": "openai/m"})
    assert get_small_model_id("custom/m", config) == "custom/m"
    with pytest.raises(UsageError, match="base_url is set for custom"):
        open_model("openai/m", config)


def test_generic_key_applies_only_to_the_configured_provider(project, key):
    with pytest.raises(UsageError, match="no key for groq"):
        open_model("groq/m", load_config(project, {"model": "openai/m"}))


async def test_gateway_is_configured_by_a_provider_table(send_prompt, server, monkeypatch):
    monkeypatch.setenv("CORP_SECRET", API_KEY)
    gateway = {"base_url": f"{server.origin}/openai/?api-version=1", "key_env": "CORP_SECRET", "key_header": "api-key"}
    gateway |= {"headers": {"X-Team": "tools"}, "like": "deepseek"}
    request = await send_prompt("corp/m", base_url=None, providers={"corp": gateway})
    assert request.path == "/openai/chat/completions?api-version=1"
    assert (request.headers["api-key"], request.headers["x-team"]) == (API_KEY, "tools")
    assert "authorization" not in request.headers
    assert request.json["thinking"] == {"type": "enabled"}


async def test_zai_reads_its_base_url_and_gateway_headers_from_variables(send_prompt, server, key, monkeypatch):
    assert "x-z-ai-from" not in (await send_prompt("zai/m")).headers
    for name, value in {"BASE_URL": server.url, "TOKEN": "t", "CHAT_ID": "c", "USER_ID": "u"}.items():
        monkeypatch.setenv(f"ZAI_{name}", value)
    headers = (await send_prompt("zai/m", base_url=None)).headers
    assert [headers[name] for name in ("x-token", "x-chat-id", "x-user-id", "x-z-ai-from")] == ["t", "c", "u", "Z"]


async def test_key_command_runs_again_only_after_an_auth_error(server, model_for, project):
    command = "echo run >> runs; echo token-number-$(grep -c run runs)"
    model = model_for(providers={"custom": {"key_command": command}})
    assert not (project / "runs").exists()
    server.set_replies(
        streams.build_chat_text(), create_json_response({"error": "Expired"}, 401), streams.build_chat_text()
    )
    for _ in range(3):
        await model.request_reply(create_prompt(), RecordingListener())
    assert [request.headers["authorization"][-1] for request in server.requests] == list("1122")
    assert "token" not in SecretRedactor(load_config(project)).redact_secrets("token-number-1 token-number-2")


async def test_key_command_failure_omits_its_output(send_prompt):
    with pytest.raises(ProviderError) as caught:
        await send_prompt(providers={"custom": {"key_command": f"echo {API_KEY}; echo {API_KEY} >&2; exit 3"}})
    assert str(caught.value) == "custom: The key_command exited with status 3. Run it in a terminal to see why."


def test_keys_from_all_sources_are_collected_for_redaction(project, monkeypatch):
    monkeypatch.setenv("CORP_SECRET", "from-a-variable")
    monkeypatch.setenv("OLLAMA_API_KEY", "none")
    (project / ".env").write_text("XAI_API_KEY=from-dotenv\nHOST=not-a-provider-key\n")
    keys.write_saved_keys({"groq": "from-connect"})
    corp_settings = {
        "key_env": "CORP_SECRET",
        "headers": {"Authorization": "Bearer from-a-header", "X-Team": "the-tools-team"},
    }
    config = load_config(project, {"providers": {"corp": corp_settings}}, trust=True)
    assert {"CORP_SECRET", "AGENT_LS_API_KEY", "LM_API_TOKEN", "ZAI_TOKEN"} <= keys.get_key_variables(config)
    assert keys.collect_key_values(config) == {
        "none",
        "from-a-variable",
        "from-dotenv",
        "from-connect",
        "from-a-header",
    }


@pytest.mark.parametrize(
    ("model_id", "settings", "message"),
    [
        ("gpt", {}, "PROVIDER/NAME"),
        ("nope/m", {}, "There is no provider 'nope'. Use one of anthropic, "),
        ("anthropic/m", {}, "Set ANTHROPIC_API_KEY or run `agent-ls connect anthropic`"),
        ("custom/m", {}, "Pass --base-url"),
        ("custom/m", {"base_url": "localhost:1"}, "not a valid HTTP URL"),
        ("custom/m", {"base_url": "http://h:port"}, "not a valid HTTP URL"),
        ("custom/m", {"base_url": f"http://me:{API_KEY}@h"}, "user name or password"),
        ("corp/m", {"providers": {"corp": {"like": "nope"}}}, "providers.corp.like"),
        ("groq/m", {"providers": {"groq": {"headers": {"x-key": f"{API_KEY}\nx"}}}}, "line break"),
        ("local/./missing", {}, "contains no config.json|`local` extra"),
    ],
)
def test_invalid_model_configuration_raises_an_actionable_error(project, model_id, settings, message):
    with pytest.raises(UsageError, match=message) as caught:
        open_model(model_id, load_config(project, settings))
    assert API_KEY not in str(caught.value)


def test_small_model_is_configured_else_the_providers_else_the_main_model(project):
    assert get_small_model_id("openai/m", load_config(project, {"small_model": "groq/s"})) == "groq/s"
    assert get_small_model_id("openai/m", load_config(project)) == "openai/gpt-6-luna"
    assert get_small_model_id("ollama/m", load_config(project)) == "ollama/m"


async def test_default_model_prefers_a_provider_with_a_key_to_a_local_server(project, servers, monkeypatch):
    config = load_config(project)
    with pytest.raises(UsageError, match=r"agent-ls connect.*--model local/"):
        await detect_default_model(config)
    for provider in ("lmstudio", "ollama"):
        local_server = servers()
        local_server.responses_by_path["/v1/models"] = create_json_response(
            {"data": [{"id": "nomic-embed-text"}, {"id": "qwen3"}]}
        )
        monkeypatch.setenv(f"{provider.upper()}_BASE_URL", local_server.origin)
        assert await detect_default_model(config) == f"{provider}/qwen3"
    monkeypatch.setenv("GOOGLE_API_KEY", API_KEY)
    assert await detect_default_model(config) == "google/gemini-3.8-flash"


async def test_remote_base_url_does_not_receive_an_auto_detected_key(project, server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", API_KEY)
    monkeypatch.setenv("OLLAMA_BASE_URL", server.url)
    with pytest.raises(UsageError, match="--model custom/NAME"):
        await detect_default_model(load_config(project, {"base_url": "https://gateway.invalid/v1"}))
    assert not server.received


def test_run_imports_only_the_modules_that_it_uses(cli, monkeypatch):
    monkeypatch.setenv("PYTHONVERBOSE", "1")
    modules = [line.split("'")[1] for line in cli("run", "Hello").stderr.splitlines() if line.startswith("import '")]
    assert {name for name in modules if ".formats." in name} == {
        f"agent_ls.providers.formats.{name}" for name in ("chat", "reader", "schemas", "sse", "stream", "writer")
    }
    assert not set(modules) & {"genai_prices", "dotenv", "huggingface_hub", "mistralrs"}
    # httpx imports these for its command line. A package is logged after everything that it imports.
    del modules[modules.index("httpx.__version__") : modules.index("httpx")]
    assert not set(modules) & {"click", "rich", "pygments"}
