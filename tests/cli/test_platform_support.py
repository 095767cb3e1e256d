"""The command on native Windows, simulated in a subprocess."""

import json
import subprocess
import sys

import pytest

from agent_ls.cli import _COMMANDS

# `shutil` is imported first because it needs `_winapi` if `sys.platform` is "win32".
WINDOWS_LAUNCHER = """
import runpy, shutil, sys
sys.platform = "win32"
sys.modules.update(fcntl=None, termios=None, pwd=None)
runpy.run_module("agent_ls", run_name="__main__")
"""


@pytest.fixture
def run_on_windows(cli, project):
    def run_command(*arguments):
        command = [sys.executable, "-c", WINDOWS_LAUNCHER, *arguments]
        return subprocess.run(command, cwd=project, input="", capture_output=True, text=True, check=False)

    return run_command


@pytest.mark.parametrize("arguments", [*_COMMANDS, "--stdio", "-p task", "--plain", "run --help", "-C . status"])
def test_command_requires_wsl(arguments, run_on_windows):
    process = run_on_windows(*arguments.split())
    assert (process.returncode, process.stdout) == (2, "")
    [message] = process.stderr.splitlines()
    assert "WSL 2" in message


def test_json_run_reports_the_error_as_an_event(run_on_windows):
    process = run_on_windows("run", "--json", "task")
    error = json.loads(process.stdout)["error"]
    assert (process.returncode, error["kind"]) == (2, "usage")
    assert "WSL 2" in error["message"]


@pytest.mark.parametrize("flag", ["--version", "--help"])
def test_version_and_help_work(flag, run_on_windows):
    process = run_on_windows(flag)
    assert (process.returncode, process.stderr) == (0, "")
    assert "agent-ls" in process.stdout


def test_sdk_import_requires_wsl():
    code = WINDOWS_LAUNCHER.replace('runpy.run_module("agent_ls", run_name="__main__")', "from agent_ls import Agent")
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert process.stderr.splitlines()[-1].startswith("agent_ls.errors.UsageError")
    assert "WSL 2" in process.stderr
