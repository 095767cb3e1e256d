"""Fixtures for all tests: isolated user state, a project directory, the scripted model, the CLI and SDK agents."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support.model_server import ModelServer
from tests.support.shared import MISSING_DATA_REASON

pytest_plugins = ["tests.support.real_project"]

AGENT_LS = str(Path(sys.executable).with_name("agent-ls"))

# Property tests use the same examples in every run, and have no time limit, so that a busy machine cannot fail them.
settings.register_profile("deterministic", derandomize=True, database=None, deadline=None, max_examples=300)
settings.load_profile("deterministic")


@pytest.fixture(autouse=True)
def private_state(tmp_path_factory, monkeypatch, request):
    """Isolate the test from the developer's config, keys, skills and sessions. Return the state directory."""
    state_directory = tmp_path_factory.mktemp("state")
    monkeypatch.setenv("HF_HOME", os.environ.get("HF_HOME", str(Path.home() / ".cache" / "huggingface")))
    if not any(map(request.node.get_closest_marker, ("model", "registry"))):  # Downloads use the real caches.
        (state_directory / "home").mkdir()
        monkeypatch.setenv("HOME", str(state_directory / "home"))
    for kind in ("config", "data", "cache"):
        monkeypatch.setenv(f"XDG_{kind.upper()}_HOME", str(state_directory / kind))
    for name in list(os.environ):
        if name.startswith(("AGENT_LS_", "ZAI_")) or name.endswith(("_API_KEY", "_BASE_URL", "_API_TOKEN")):
            monkeypatch.delenv(name)
    return state_directory


@pytest.fixture
def closed_port():
    """Yield the URL of a loopback port that is bound but not listening, so it refuses every connection."""
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{bound_socket.getsockname()[1]}"


@pytest.fixture(autouse=True)
def no_default_ports(private_state, closed_port, monkeypatch, request):
    """Point the local model servers at `closed_port`, and unset the proxy variables."""
    monkeypatch.setenv("OLLAMA_BASE_URL", closed_port)
    monkeypatch.setenv("LMSTUDIO_BASE_URL", closed_port)
    if not any(map(request.node.get_closest_marker, ("model", "registry"))):  # Downloads may need the proxy.
        for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
            monkeypatch.delenv(name)


@pytest.fixture
def project(tmp_path):
    root = tmp_path.resolve() / "project"
    root.mkdir()
    return root


@pytest.fixture
def model_server():
    server = ModelServer()
    yield server
    server.close()


@pytest.fixture
def cli(project, model_server, monkeypatch):
    """Return a function that runs the installed `agent-ls` in `project` against `model_server`."""
    monkeypatch.setenv("AGENT_LS_MODEL", "custom/m")
    monkeypatch.setenv("AGENT_LS_BASE_URL", model_server.url)

    def run_cli(*arguments, cwd=project, input=""):
        command = [AGENT_LS, *map(str, arguments)]
        return subprocess.run(command, cwd=cwd, input=input, capture_output=True, text=True, check=False)

    return run_cli


@pytest.fixture
async def agent_for(project, model_server):
    """Yield a function that opens an `Agent` on `project` and `model_server`. All are closed after the test."""
    from agent_ls import Agent

    open_agents = []

    async def open_agent(root=project, **options):
        agent = Agent(root, **{"model": "custom/m", "base_url": model_server.url, "posture": "full", **options})
        open_agents.append(await agent.__aenter__())
        return agent

    yield open_agent
    for agent in open_agents:
        await agent.aclose()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """If `REQUIRE_ALL_TESTS` is set, report a skip as a failure unless its reason is `MISSING_DATA_REASON`."""
    report = yield
    if report.skipped and os.environ.get("REQUIRE_ALL_TESTS") and MISSING_DATA_REASON not in str(report.longrepr):
        report.outcome = "failed"
        report.longrepr = f"{item.nodeid} must not be skipped in CI: {report.longrepr}"
    return report
