"""Tests in which the real SmolLM2 model edits a file: embedded, and through each of llama.cpp's API formats."""

import json
import os
import shutil
import socket
import subprocess
from pathlib import Path

import httpx
import pytest

from agent_ls.messages import AssistantMessage, UserMessage
from agent_ls.providers.base import Prompt, ProviderError
from agent_ls.providers.catalog.specs import DEFAULT_EMBEDDED_MODEL
from tests.providers.server import RecordingListener
from tests.support.waiting import wait_until

TIMEOUT_SECONDS = 900
pytestmark = [pytest.mark.model, pytest.mark.xdist_group("model"), pytest.mark.timeout(TIMEOUT_SECONDS)]
REQUEST = "In examples/hello.py replace 'Helo' with 'Hello'"
ORIGINAL_CONTENT = b'print("Helo, world!")\r\n'


@pytest.fixture
def hello_file(project):
    path = project / "examples" / "hello.py"
    path.parent.mkdir()
    path.write_bytes(ORIGINAL_CONTENT)
    return path


def test_embedded_model_edits_a_file_and_undo_restores_it(cli, hello_file):
    pytest.importorskip("mistralrs")
    result = cli("run", "--json", "--model", f"local/{DEFAULT_EMBEDDED_MODEL}", REQUEST)
    events = [json.loads(line) for line in result.stdout.splitlines()]
    assert (result.returncode, hello_file.read_bytes()) == (0, b'print("Hello, world!")\r\n'), events
    assert [event["name"] for event in events if event["type"] == "tool_started"] == ["edit"]
    assert "tool_call" not in "".join(event["delta"] for event in events if event["type"] == "text")
    assert "mistralrs" not in result.stderr
    assert (cli("undo").returncode, hello_file.read_bytes()) == (0, ORIGINAL_CONTENT)


@pytest.fixture(scope="module")
def llama_server():
    """The base URL of a llama.cpp server that runs SmolLM2."""
    if not shutil.which("llama-server"):
        pytest.skip("llama-server is not on PATH")
    pytest.importorskip("huggingface_hub")
    from tests.providers.gguf_file import get_smollm2_gguf

    command = [
        "llama-server",
        "-m",
        get_smollm2_gguf(),
        "-np",
        "1",
        "-c",
        "4096",
        "--temp",
        "0",
        "--offline",
        "--jinja",
    ]
    command += ["--chat-template-file", Path(__file__).with_name("smollm2.jinja"), "--no-webui"]
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    # Busy-waiting OpenMP threads make the server many times slower on a busy machine.
    popen_options = {
        "stdout": subprocess.DEVNULL,
        "stderr": subprocess.DEVNULL,
        "env": os.environ | {"OMP_WAIT_POLICY": "passive"},
    }
    with subprocess.Popen([*command, "--host", "127.0.0.1", "--port", str(port)], **popen_options) as process:
        try:
            health_url = f"http://127.0.0.1:{port}/health"
            wait_until(lambda: process.poll() is not None or _is_healthy(health_url), timeout_seconds=TIMEOUT_SECONDS)
            assert process.poll() is None, "llama-server did not start"
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            process.kill()


def _is_healthy(url):
    try:
        return httpx.get(url, trust_env=False).is_success
    except httpx.TransportError:
        return False


@pytest.mark.parametrize("api_format", ["openai-chat", "openai-responses", "anthropic"])
async def test_llama_cpp_completes_a_tool_turn(llama_server, agent_for, hello_file, api_format):
    events = []
    settings = {
        "base_url": llama_server,
        "providers": {"custom": {"wire": api_format}},
        "tools": ["edit"],
        "max_steps": 3,
    }
    agent = await agent_for(on_event=events.append, **settings)
    result = await agent.run(REQUEST)
    assert (result.reason, hello_file.read_bytes()) == ("done", b'print("Hello, world!")\r\n'), events
    assert result.text
    assert result.usage.cached_tokens > 0
    assert not [event for event in events if event.type == "retry"]


@pytest.mark.parametrize("api_format", ["openai-chat", "openai-responses", "anthropic"])
async def test_llama_cpp_reports_an_overflow_and_its_window(llama_server, model_for, api_format):
    model = model_for(base_url=llama_server, providers={"custom": {"wire": api_format}})
    with pytest.raises(ProviderError) as caught:
        await model.request_reply(
            Prompt("s", "Be brief.", (), [UserMessage("Hi"), AssistantMessage("Hello"), UserMessage("word " * 5000)]),
            RecordingListener(),
        )
    assert (caught.value.kind, await model.get_context_window(100)) == ("overflow", 4096)
