"""Fixtures for tests that send requests to a `ProviderServer`."""

import pytest

from agent_ls.config import load_config
from agent_ls.providers.factory import open_model
from tests.providers.server import API_KEY, ProviderServer


@pytest.fixture
def servers():
    """A function that starts a `ProviderServer`. The servers are closed after the test."""
    started_servers = []

    def start_server(**options):
        started_servers.append(ProviderServer(**options))
        return started_servers[-1]

    yield start_server
    for server in started_servers:
        server.close()


@pytest.fixture
def server(servers):
    return servers()


@pytest.fixture
def key(monkeypatch):
    monkeypatch.setenv("AGENT_LS_API_KEY", API_KEY)


@pytest.fixture
async def model_for(project, server):
    """A function that opens a model whose base URL is `server`. The models are closed after the test."""
    opened_models = []

    def open_test_model(model_id="custom/m", *, trust=False, **settings):
        config = load_config(project, {"model": model_id, "base_url": server.url, **settings}, trust=trust)
        opened_models.append(open_model(model_id, config))
        return opened_models[-1]

    yield open_test_model
    for model in opened_models:
        await model.aclose()
