import pytest

from tests.acp.client import Client


@pytest.fixture
async def start_client(cli, project):
    """Return a function that starts `agent-ls acp` with the scripted model, and opens a session in `directory`."""
    clients = []

    async def start_client(*arguments, directory=project, initialize=True, open_session=True, **capabilities):
        client = Client(directory)
        clients.append(client)
        await client.start_agent(*arguments)
        if initialize:
            client.initialize_result = await client.send_request(
                "initialize", protocolVersion=1, clientCapabilities=capabilities
            )
        if initialize and open_session:
            client.new_session_result = await client.open_session()
        return client

    yield start_client
    for client in clients:
        stderr = await client.stop_agent()
        assert not stderr, stderr
