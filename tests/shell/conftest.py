"""Fixtures that run shell commands through a real session with a scripted model."""

import os
import signal
import socket
from pathlib import Path

import psutil
import pytest

from agent_ls.events import Answer, ToolFinished
from agent_ls.shell.sandbox import get_sandbox_error
from tests.support.model_server import call_tool
from tests.support.waiting import wait_until_async


class ShellDriver:
    """Makes the scripted model issue one tool call per turn. `open_shell` sets its `agent`."""

    def __init__(self, model_server):
        self._model_server = model_server
        self.events = []
        """The events of the latest turn."""
        self.approvals = []

    async def approve_once(self, approval):
        self.approvals.append(approval)
        return Answer("once")

    async def run_tool(self, tool_name, **arguments):
        """Run a turn with one call of `tool_name`, and return its `ToolFinished` event."""
        self._model_server.set_replies(call_tool(tool_name, **arguments))
        self.events.clear()
        await self.agent.run("Go on.")
        return next(event for event in self.events if isinstance(event, ToolFinished))

    async def run_bash(self, command, **arguments):
        """Run `command` with the `bash` tool, and return the `ToolFinished` event."""
        return await self.run_tool("bash", command=command, **arguments)

    async def check_output(self, command, **arguments):
        """Run `command` with the `bash` tool, assert that it succeeded, and return its output."""
        result = await self.run_bash(command, **arguments)
        assert result.status == "ok", result.output
        return result.output


class SleepProcesses:
    """Finds the processes that run `command`: a `sleep` whose random duration distinguishes it from all others."""

    def __init__(self):
        self.command = f"sleep 999.{int.from_bytes(os.urandom(4), 'big')}"

    def find_pids(self):
        argv = self.command.split()
        return [process.pid for process in psutil.process_iter(["cmdline"]) if process.info["cmdline"] == argv]

    async def wait_for_count(self, expected_count):
        await wait_until_async(
            lambda: len(self.find_pids()) == expected_count,
            timeout_seconds=30,
            describe_state=lambda: f"Expected {expected_count} sleep processes, found {len(self.find_pids())}.",
        )


@pytest.fixture(autouse=True)
def skip_without_sandbox(request):
    """Skips a test with the `sandbox` marker on a machine where no sandbox can start."""
    if request.node.get_closest_marker("sandbox") and (error := get_sandbox_error()):
        pytest.skip(str(error))


@pytest.fixture
def open_shell(agent_for, model_server):
    """A function that opens a session and returns its `ShellDriver`. `approve_all` grants every approval request."""

    async def open_driver(posture="full", *, approve_all=False, **options):
        driver = ShellDriver(model_server)
        approve = driver.approve_once if approve_all else None
        driver.agent = await agent_for(posture=posture, on_event=driver.events.append, approve=approve, **options)
        return driver

    return open_driver


@pytest.fixture(params=["full", pytest.param("auto", marks=pytest.mark.sandbox)], ids=["unsandboxed", "sandboxed"])
def posture(request):
    return request.param


@pytest.fixture
async def shell(open_shell, posture):
    return await open_shell(posture, approve_all=True)


@pytest.fixture
def sleep_processes():
    processes = SleepProcesses()
    yield processes
    for pid in processes.find_pids():
        os.kill(pid, signal.SIGKILL)


@pytest.fixture
def write_script(project):
    """A function that writes shell code to a file, and returns the command that runs it.

    The policy does not analyze the file, so only the sandbox restricts the code.
    """

    def write_file(code, root=project):
        Path(root, "script.sh").write_text(f"set -e\n{code}\n")
        return "bash script.sh"

    return write_file


@pytest.fixture
def home(tmp_path, monkeypatch):
    """An empty directory that is set as HOME."""
    directory = tmp_path.resolve() / "home"
    directory.mkdir()
    monkeypatch.setenv("HOME", str(directory))
    return directory


@pytest.fixture
def listening_port():
    """The port of a TCP server on the loopback interface, outside the sandbox."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server.getsockname()[1]
