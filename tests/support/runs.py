"""Helpers for tests of `agent-ls run` and its reports."""

import json
import subprocess
import threading
from contextlib import contextmanager
from pathlib import Path

import msgspec

from agent_ls.workflows.reports.report import Report
from tests.conftest import AGENT_LS
from tests.support.model_server import ScriptedReply, call_tool


def call_route(name, message="Because."):
    return call_tool("route", route=name, message=message)


def call_write(path, content):
    return call_tool("write", path=path, content=content)


def load_report(report_directory):
    """Return the parsed report.json, after asserting that it is valid and that each listed artifact exists."""
    data = (report_directory / "report.json").read_bytes()
    artifacts = msgspec.json.decode(data, type=Report).artifacts
    assert {"report.json", "summary.md", "changes.patch"} <= artifacts.keys()
    assert all(Path(path).is_file() for path in artifacts.values())
    return json.loads(data)


def get_routes(report):
    return [(node["name"], node["route"]) for node in report["nodes"]]


def get_user_text(request):
    """Return the content of all user messages in `request`, joined by newlines."""
    return "\n".join(str(message["content"]) for message in request["messages"] if message["role"] == "user")


@contextmanager
def start_stalled_run(project, model_server, replies, *arguments):
    """Yield an `agent-ls run` process that has consumed `replies` and is blocked on the next one."""
    request_arrived = threading.Event()
    model_server.set_replies(*replies, ScriptedReply("thinking", before=request_arrived.set, hang=True))
    command = [AGENT_LS, "run", *map(str, arguments)]
    with subprocess.Popen(command, cwd=project, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:
        try:
            assert request_arrived.wait(60)
            yield process
        finally:
            process.kill()
