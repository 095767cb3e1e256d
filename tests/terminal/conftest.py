import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from tests.terminal.tmux import Terminal


@pytest.fixture
def open_terminal(project, cli, tmp_path):
    """Return a function that opens a terminal in `project`, with a temporary HOME and the scripted model."""
    if not shutil.which("tmux"):
        pytest.skip("tmux is not on PATH")
    terminals = []

    def create_terminal(*arguments, **options):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        terminals.append(Terminal(project, *arguments, **{"HOME": str(tmp_path), "PATH": path, **options}))
        terminals[-1].wait_for_shell_prompt()
        return terminals[-1]

    yield create_terminal
    for terminal in terminals:
        terminal.close()


@pytest.fixture
def start_chat(open_terminal):
    """Return a function that starts the chat from a shell and waits until the agent is open."""

    def start_in_new_terminal(arguments="", **options):
        terminal = open_terminal(**options)
        terminal.enter_line(f"agent-ls {arguments}")
        terminal.wait_until(lambda screen: "Describe a task" in screen and re.search(r" \$\d|cost unknown", screen))
        return terminal

    return start_in_new_terminal
