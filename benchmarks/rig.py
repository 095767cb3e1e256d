"""Runs the installed command against a model that replies instantly, so only agent-ls's own overhead is measured."""

import compileall
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import agent_ls
from tests.support.model_server import ModelServer

AGENT_LS = str(Path(sys.executable).with_name("agent-ls"))


class TimedModelServer(ModelServer):
    """Records the `time.perf_counter()` at which each request arrives, and at which its reply has been selected."""

    def __init__(self):
        self.request_times = []
        self.reply_times = []
        super().__init__()

    def take(self, raw, headers):
        self.request_times.append(time.perf_counter())
        reply_and_number = super().take(raw, headers)
        self.reply_times.append(time.perf_counter())
        return reply_and_number

    def clear_times(self):
        self.request_times.clear()
        self.reply_times.clear()


class Rig:
    """An empty project, a model server, and an environment that keeps all of agent-ls's files in `base_directory`."""

    def __init__(self, base_directory):
        self.project = base_directory / "project"
        self.project.mkdir()
        self.server = TimedModelServer()
        self.environment = os.environ | {
            "AGENT_LS_MODEL": "custom/m",
            "AGENT_LS_BASE_URL": self.server.url,
            "AGENT_LS_CONTEXT_WINDOW": "1000000",
            **{f"XDG_{kind.upper()}_HOME": str(base_directory / kind) for kind in ("config", "data", "cache")},
        }
        self.start_time = None
        """The `time.perf_counter()` at which the latest command started."""
        self.first_request_ms = None
        """The time from the start of the process to its first model request, in the latest `measure_turn`."""

    def measure_command(self, *arguments):
        """Run agent-ls with `arguments`, and return the milliseconds from its start to its exit."""
        self.start_time = time.perf_counter()
        subprocess.run([AGENT_LS, *arguments], cwd=self.project, env=self.environment, capture_output=True, check=True)
        return (time.perf_counter() - self.start_time) * 1000

    def measure_turn(self, replies, posture="full"):
        """Run a turn with the scripted `replies`, and return the milliseconds from each reply to the next request."""
        server = self.server
        server.clear_times()
        server.bodies = []
        server.set_replies(*replies)
        self.measure_command("run", "--posture", posture, "go")
        self.first_request_ms = (server.request_times[0] - self.start_time) * 1000
        assert len(server.request_times) == len(replies) + 1
        step_intervals = zip(server.reply_times, server.request_times[1:], strict=False)
        return [(request_time - reply_time) * 1000 for reply_time, request_time in step_intervals]


@contextmanager
def open_rig():
    """Yield a `Rig` in a temporary directory, after one warm-up turn."""
    with tempfile.TemporaryDirectory() as base_directory:
        rig = Rig(Path(base_directory).resolve())
        try:
            compileall.compile_dir(Path(agent_ls.__file__).parent, quiet=1)  # An installer also compiles the bytecode.
            rig.measure_turn([])  # This creates the store and fills the caches.
            yield rig
        finally:
            rig.server.close()


def enter_isolated_namespaces():
    """Re-execute this benchmark in new network and PID namespaces, unless it already runs in them.

    There, a third-party agent can connect only to loopback, and none of its processes can outlive the benchmark.
    """
    if os.getpid() != 1:
        os.execvp(
            "unshare", ["unshare", "--net", "--pid", "--kill-child", "--mount-proc", sys.executable, *sys.orig_argv[1:]]
        )
    interface_names = [name for _, name in socket.if_nameindex()]
    if interface_names != ["lo"]:
        raise SystemExit(f"Expected only the loopback interface in the network namespace, but found {interface_names}.")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)


def print_table(columns, corner_label="ms"):
    """Print a Markdown table. `columns` maps each column heading to that column's numbers by row label."""
    print(f"| {corner_label} | {' | '.join(columns)} |\n|---{'|--:' * len(columns)}|")
    for row_label in next(iter(columns.values())):
        values = [column[row_label] for column in columns.values()]
        cells = [f"{value:,.1f}" if value < 10 else f"{value:,.0f}" for value in values]
        print(f"| {row_label} | {' | '.join(cells)} |", flush=True)
