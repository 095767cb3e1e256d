"""Exceptions in a session's background tasks. These tests run in process, so that they can inject the failure."""

from unittest.mock import Mock

import pytest

from agent_ls.acp.client import Client
from agent_ls.acp.params import TextBlock
from agent_ls.acp.session import AcpSession
from agent_ls.config import load_config
from tests.support.waiting import wait_until_async


@pytest.mark.parametrize("failing_update", ["available_commands_update", "session_info_update", "agent_message_chunk"])
async def test_failed_update_is_logged_and_session_continues(failing_update, cli, project, caplog):
    error = RuntimeError("injected failure")

    def send_update(session_id, kind, /, **fields):
        if kind == failing_update:
            raise error

    client = Mock(Client, send_update=send_update, has_capability=lambda *key_path: False)
    client.name = "test client"
    session = AcpSession(client, load_config(project), project, {}, None)
    await session.open()
    try:
        session.schedule_initial_updates()
        assert await session.run_prompt([TextBlock("First")]) == "end_turn"
        await wait_until_async(lambda: caplog.records)
        record = caplog.records[0]
        assert (record.name, record.levelname, record.exc_info[1]) == ("agent_ls.acp.session", "ERROR", error)
        assert await session.run_prompt([TextBlock("Second")]) == "end_turn"
    finally:
        await session.aclose()
