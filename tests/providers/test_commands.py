"""Tests of `agent-ls connect` and `agent-ls models`."""

import json
import os
import pty
import stat
import subprocess

import pytest

from agent_ls.providers.auth import keys
from tests.conftest import AGENT_LS
from tests.providers.server import API_KEY, create_json_response
from tests.providers.streams import build_chat_text


@pytest.fixture
def plain_cli(cli, monkeypatch):
    """`cli` without a configured model or base URL."""
    monkeypatch.delenv("AGENT_LS_MODEL")
    monkeypatch.delenv("AGENT_LS_BASE_URL")
    return cli


@pytest.fixture
def groq(server, monkeypatch):
    """`server` as the groq provider. Its model list requires `API_KEY`."""

    def list_models(request):
        authorization = request.headers.get("authorization")
        listing = {"data": [{"id": "openai/gpt-oss-120b"}, {"id": "whisper-1"}, {"id": "new", "context_window": 7}]}
        return (
            create_json_response(listing)
            if authorization == f"Bearer {API_KEY}"
            else create_json_response({"error": f"Bad key: {authorization}"}, 401)
        )

    monkeypatch.setenv("GROQ_BASE_URL", server.url)
    server.responses_by_path["/v1/models"] = list_models
    server.set_replies(build_chat_text())
    return server


def test_key_is_verified_saved_used_listed_and_removed(plain_cli, groq):
    connect_result = plain_cli("connect", "groq", input=f"\ufeff{API_KEY}\r\n")
    assert (connect_result.returncode, len(groq.received)) == (0, 1)
    assert stat.S_IMODE(keys.get_saved_keys_path().stat().st_mode) == 0o600

    assert plain_cli("run", "Hello").stdout.strip() == "Done."
    assert groq.requests[0].headers["authorization"] == f"Bearer {API_KEY}"
    list_output = plain_cli("connect", "--list", "--json").stdout
    assert json.loads(list_output) == [{"provider": "groq", "source": "`agent-ls connect`", "saved": True}]
    assert (
        API_KEY
        not in connect_result.stdout + connect_result.stderr + list_output + plain_cli("connect", "--list").stdout
    )

    assert [plain_cli("connect", "--remove", "groq").returncode for _ in range(2)] == [0, 2]
    assert keys.read_saved_keys() == {}


def test_rejected_key_is_not_saved_or_printed(plain_cli, groq):
    keys.write_saved_keys({"groq": API_KEY})
    result = plain_cli("connect", "groq", input="a-wrong-key")
    assert (result.returncode, keys.read_saved_keys()) == (1, {"groq": API_KEY})
    assert "Bad key: Bearer [hidden key " in result.stderr


def test_public_model_list_does_not_verify_a_key(plain_cli, server):
    server.responses_by_path |= {
        "/v1/models": create_json_response({"data": []}),
        "/v1/key": create_json_response({"error": "No such user"}, 401),
    }
    assert plain_cli("connect", "openrouter", "--base-url", server.url, input=API_KEY).returncode == 1


@pytest.mark.parametrize("provider", ["opencode", "zai"])
def test_key_is_verified_with_a_short_reply_if_there_is_no_free_request(plain_cli, server, provider):
    for response, exit_code in ((create_json_response({"error": "Bad key"}, 401), 1), (build_chat_text(), 0)):
        server.set_replies(response)
        assert plain_cli("connect", provider, "--base-url", server.url, input=API_KEY).returncode == exit_code
    assert [request.json["max_tokens"] for request in server.requests] == [16, 16]


def test_configured_base_url_does_not_receive_another_providers_key(cli, groq, model_server):
    assert cli("connect", "groq", input=API_KEY).returncode == 0
    assert len(groq.received) == 1


def test_no_verify_saves_the_key_without_a_request(plain_cli, groq):
    assert plain_cli("connect", "groq", "--no-verify", input="unchecked").returncode == 0
    assert (keys.read_saved_keys(), groq.received) == ({"groq": "unchecked"}, [])


@pytest.mark.parametrize(
    ("arguments", "text"),
    [([], API_KEY), (["nope"], API_KEY), (["local"], API_KEY), (["groq"], ""), (["groq"], "two\nlines")],
)
def test_invalid_connect_input_prints_a_one_line_error(plain_cli, groq, arguments, text):
    result = plain_cli("connect", *arguments, input=text)
    assert (result.returncode, result.stderr.count("\n"), groq.received) == (2, 1, [])


def test_interactive_connect_prompts_for_the_provider_and_does_not_echo_the_key(plain_cli, groq, project):
    primary_fd, secondary_fd = pty.openpty()
    output = b""
    options = {"stdin": secondary_fd, "stdout": secondary_fd, "stderr": secondary_fd, "start_new_session": True}
    with (
        subprocess.Popen([AGENT_LS, "connect"], cwd=project, **options) as process,
        open(primary_fd, "r+b", 0) as terminal,
    ):
        os.close(secondary_fd)
        for expected_output, user_input in (
            (b"Provider: ", "7\n"),
            (b"Key for groq: ", f"{API_KEY}\n"),
            (b"your config", ""),
        ):
            while expected_output not in output:
                output += terminal.read(4096)
            terminal.write(user_input.encode())
        assert process.wait() == 0
    assert keys.read_saved_keys() == {"groq": API_KEY}
    assert API_KEY.encode() not in output


def test_models_lists_live_models_with_windows_and_prices(plain_cli, groq, monkeypatch):
    monkeypatch.setenv("GROQ_API_KEY", API_KEY)
    priced_model, unpriced_model = json.loads(plain_cli("models", "--json").stdout)
    assert (priced_model["id"], priced_model["context_window"], priced_model["input"] > 0) == (
        "groq/openai/gpt-oss-120b",
        131_072,
        True,
    )
    assert unpriced_model == {"id": "groq/new", "context_window": 7, "input": None, "output": None, "source": "live"}
    assert "131,072 tokens" in plain_cli("models", "groq").stdout


def test_models_reads_every_page(plain_cli, server, key):
    chat_fields = {"supportedGenerationMethods": ["generateContent"]}
    server.responses_by_path = {
        "/v1/models?limit=1000": create_json_response({"data": [{"id": "a"}], "has_more": True, "last_id": "a"}),
        "/v1/models?limit=1000&after_id=a": create_json_response({"data": [{"id": "b"}], "has_more": False}),
        "/v1/models?pageSize=1000": create_json_response(
            {"models": [{"name": "models/a", **chat_fields}], "nextPageToken": "t"}
        ),
        "/v1/models?pageSize=1000&pageToken=t": create_json_response(
            {"models": [{"name": "models/b", **chat_fields}, {"name": "models/c", "supportedGenerationMethods": []}]}
        ),
        "/v1/models": create_json_response([{"id": "a"}, {"id": "b"}]),
    }
    for provider in ("anthropic", "google", "together"):
        rows = json.loads(plain_cli("models", provider, "--json", "--base-url", server.url).stdout)
        assert [row["id"] for row in rows] == [f"{provider}/a", f"{provider}/b"]


def test_models_falls_back_to_the_offline_list_with_a_notice(plain_cli, closed_port, key):
    result = plain_cli("models", "anthropic", "--json", "--base-url", closed_port)
    first_model = json.loads(result.stdout)[0]
    assert (result.returncode, first_model["id"], first_model["source"]) == (
        0,
        "anthropic/claude-sonnet-5-6",
        "offline",
    )
    assert "offline list" in result.stderr
    assert plain_cli("models", "ollama").returncode == 1


def test_models_lists_the_defaults_if_no_provider_is_configured(plain_cli):
    result = plain_cli("models")
    assert "agent-ls connect" in result.stderr
    assert {"openai/gpt-6.2-sol", "local/HuggingFaceTB/SmolLM2-1.7B-Instruct"} <= set(result.stdout.split())
