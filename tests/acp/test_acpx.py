"""Tests with the real acpx client, which prints the messages of both directions."""

import json
import shlex
import shutil
import subprocess

import pytest

from tests.acp import schema
from tests.conftest import AGENT_LS
from tests.support.model_server import ScriptedReply, reply_text
from tests.support.turns import call_edit
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.peer, pytest.mark.skipif(not shutil.which("acpx"), reason="acpx is not on PATH")]
ORIGINAL_CONTENT = b"x = 1\r\ny = 1\r\n"
EDITED_CONTENT = b"x = 2\r\ny = 1\r\n"
_CLIENT_METHODS = ("initialize", "session/new", "session/load", "session/resume", "session/prompt", "session/cancel")


class Acpx:
    def __init__(self, project, has_file_access):
        self.has_file_access = has_file_access
        self._command = ["acpx", "--agent", shlex.join([AGENT_LS, "acp"]), "--cwd", project, "--format", "json"]
        self._command += ["--timeout", "90", "--ttl", "1"]
        if not has_file_access:
            self._command.append("--no-fs")

    def start_command(self, *arguments):
        return subprocess.Popen([*self._command, *arguments], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)

    def wait_for_command(self, process):
        """Return the exit code of `process`, after validating the agent's messages and storing them in `messages`."""
        self.messages = []
        agent_request_ids = set()
        client_request_methods = {}
        output = process.communicate()[0].decode()
        print(output)  # Shown if a test fails.
        for message in map(json.loads, output.splitlines()):
            method = message.get("method")
            request_id = message.get("id")
            if "jsonrpc" not in message:
                continue
            if method in _CLIENT_METHODS:
                client_request_methods[request_id] = method
            elif not method and request_id in agent_request_ids:
                agent_request_ids.remove(request_id)
            elif method or request_id in client_request_methods:
                if method and request_id is not None:
                    agent_request_ids.add(request_id)
                schema.validate_agent_message(message, client_request_methods.get(request_id))
                self.messages.append(message)
        self.client_methods = set(client_request_methods.values())
        return process.returncode

    def run_command(self, *arguments):
        return self.wait_for_command(self.start_command(*arguments))

    def wait_for_agent_exit(self):
        """Wait until acpx stops the idle agent (`--ttl`), so that the next prompt must reload the session."""
        wait_until(lambda: json.loads(self.start_command("status").communicate()[0])["status"] != "alive")

    def get_received_params(self, method):
        return [message["params"] for message in self.messages if message.get("method") == method]

    def get_stop_reason(self):
        results = (message.get("result", {}) for message in self.messages)
        return next(result["stopReason"] for result in results if "stopReason" in result)


@pytest.fixture(params=["files", "disk"])
def acpx(request, cli, project):
    assert schema.load_definitions(), "Install @agentclientprotocol/sdk 2 beside acpx."
    (project / "a.py").write_bytes(ORIGINAL_CONTENT)
    client = Acpx(project, request.param == "files")
    yield client
    client.run_command("sessions", "close")


def test_denied_edit_leaves_file_unchanged(acpx, project, model_server):
    model_server.set_replies(call_edit("a.py", "x = 1", "x = 2"))
    assert acpx.run_command("--deny-all", "exec", "Set x to 2") == 5
    assert acpx.get_stop_reason() == "end_turn"
    assert "denied" in model_server.last_tool_result
    assert (project / "a.py").read_bytes() == ORIGINAL_CONTENT


def test_cancel_then_edit_then_undo_across_agent_restarts(acpx, project, model_server):
    model_server.set_replies(
        ScriptedReply("Thinking", hang=True), call_edit("a.py", "x = 1", "x = 2"), reply_text("Changed.")
    )
    assert acpx.run_command("sessions", "new") == 0
    prompt_process = acpx.start_command("--approve-all", "prompt", "Think")
    wait_until(lambda: model_server.bodies)
    acpx.run_command("cancel")
    acpx.wait_for_command(prompt_process)
    assert acpx.get_stop_reason() == "cancelled"

    acpx.wait_for_agent_exit()
    assert acpx.run_command("--approve-all", "prompt", "Set x to 2") == 0
    assert (project / "a.py").read_bytes() == EDITED_CONTENT
    [diff] = acpx.get_received_params("session/request_permission")[0]["toolCall"]["content"]
    assert (diff["oldText"], diff["newText"]) == (ORIGINAL_CONTENT.decode(), EDITED_CONTENT.decode())
    assert bool(acpx.get_received_params("fs/write_text_file")) == acpx.has_file_access

    acpx.wait_for_agent_exit()
    assert acpx.run_command("--approve-all", "prompt", "/undo") == 0
    assert {"session/load", "session/resume"} & acpx.client_methods
    assert (project / "a.py").read_bytes() == ORIGINAL_CONTENT
    assert bool(acpx.get_received_params("fs/write_text_file")) == acpx.has_file_access
