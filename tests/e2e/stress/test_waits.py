"""Each tool that can block ends after its timeout, and reports that to the model. The tests inject a short timeout."""

import os
import sys
import threading
import time
from contextlib import contextmanager

import pytest

from agent_ls.tools.builtin import shell_commands
from agent_ls.tools.mcp import server as mcp_server
from agent_ls.tools.mcp import server_pool
from agent_ls.tools.web import download
from agent_ls.workspace.search import text_search
from tests.support.model_server import call_tool
from tests.support.trees import write_files
from tests.support.turns import call_bash
from tests.tools.web.test_webfetch import open_site  # noqa: F401

INJECTED_TIMEOUT_SECONDS = 0.5
BLOCKING_MCP_SERVER = """import threading
from mcp.server.mcpserver import MCPServer
server = MCPServer("blocking")
server.tool(name="ping")(lambda: "pong")
server.tool(name="block")(lambda: threading.Event().wait())
server.run()"""


def call_mcp_tool(tool_name):
    return call_tool("mcp_call", tool=f"mcp__s__{tool_name}", arguments={})


@contextmanager
def expect_short_timeout(monkeypatch, module, constant_name):
    """Shorten a timeout constant, and assert that the block lasts at least that long, but less than the default."""
    # The default is a generous upper bound, which still proves that the injected value ended the call.
    default_timeout_seconds = getattr(module, constant_name)
    monkeypatch.setattr(module, constant_name, INJECTED_TIMEOUT_SECONDS)
    start_time = time.monotonic()
    yield
    assert INJECTED_TIMEOUT_SECONDS <= time.monotonic() - start_time < default_timeout_seconds


async def run_tool_call(agent, model_server, call):
    """Run a turn with one tool call, assert that the turn ends normally, and return the tool result."""
    model_server.set_replies(call)
    events = [event async for event in agent.stream("go")]
    assert events[-1].reason == "done", events
    return model_server.last_tool_result


def test_default_timeouts_have_their_documented_values():
    assert text_search._TIMEOUT_SECONDS == 30  # docs/tools.md
    assert download.DOWNLOAD_TIMEOUT_SECONDS == 30  # docs/tools.md
    assert shell_commands._DEFAULT_TIMEOUT_SECONDS == 120  # docs/security.md
    assert mcp_server.START_TIMEOUT_SECONDS == 60  # docs/mcp.md
    assert mcp_server.CALL_TIMEOUT_SECONDS == 600  # docs/mcp.md


async def test_grep_times_out(project, tmp_path, agent_for, model_server, monkeypatch):
    write_files(project, {"a": "a"})
    write_files(tmp_path, {"bin/rg": "#!/bin/sh\nexec sleep 3600\n"})
    (tmp_path / "bin/rg").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    agent = await agent_for()
    with expect_short_timeout(monkeypatch, text_search, "_TIMEOUT_SECONDS"):
        result = await run_tool_call(agent, model_server, call_tool("grep", pattern="x"))
    assert "The search timed out after 0.5 seconds" in result


async def test_download_times_out_although_bytes_keep_arriving(open_site, agent_for, model_server, monkeypatch):  # noqa: F811
    turn_finished = threading.Event()

    def generate_endless_body():
        while not turn_finished.wait(INJECTED_TIMEOUT_SECONDS / 10):
            yield b"x"

    site = open_site()
    agent = await agent_for(webfetch={"allow_private": [site.host]})
    call = call_tool("webfetch", url=site.serve(generate_endless_body(), "text/plain"))
    try:
        with expect_short_timeout(monkeypatch, download, "DOWNLOAD_TIMEOUT_SECONDS"):
            result = await run_tool_call(agent, model_server, call)
    finally:
        turn_finished.set()
    assert "The download from 127.0.0.1 timed out after 0.5 seconds" in result


async def test_command_times_out(agent_for, model_server, monkeypatch):
    agent = await agent_for()
    with expect_short_timeout(monkeypatch, shell_commands, "_DEFAULT_TIMEOUT_SECONDS"):
        result = await run_tool_call(agent, model_server, call_bash("sleep 3600"))
    assert "Timed out after 0.5 s" in result


@pytest.mark.parametrize("catalog_timeout_seconds", [0, 60], ids=["during the call", "before the first request"])
async def test_mcp_server_startup_times_out(catalog_timeout_seconds, agent_for, model_server, monkeypatch):
    monkeypatch.setattr(server_pool, "_FIRST_CATALOG_TIMEOUT_SECONDS", catalog_timeout_seconds)
    with expect_short_timeout(monkeypatch, mcp_server, "START_TIMEOUT_SECONDS"):
        # The agent starts its servers in the background, so it is opened after the timeout has been injected.
        agent = await agent_for(mcp={"s": {"command": "sleep", "args": ["3600"]}})
        result = await run_tool_call(agent, model_server, call_mcp_tool("block"))
    assert "its startup timed out after 0.5 seconds" in result


@pytest.mark.timeout(300)
async def test_mcp_call_times_out(agent_for, model_server, monkeypatch):
    # A real server starts slowly on a loaded machine, so it starts in an earlier turn, with a long timeout.
    monkeypatch.setattr(mcp_server, "START_TIMEOUT_SECONDS", 240)
    agent = await agent_for(mcp={"s": {"command": sys.executable, "args": ["-c", BLOCKING_MCP_SERVER]}})
    assert "pong" in await run_tool_call(agent, model_server, call_mcp_tool("ping"))
    with expect_short_timeout(monkeypatch, mcp_server, "CALL_TIMEOUT_SECONDS"):
        result = await run_tool_call(agent, model_server, call_mcp_tool("block"))
    assert "The tool block of the MCP server s timed out after 0.5 seconds" in result
