"""Resizing tmux while the chat is running."""

import re

import pytest

from tests.support.model_server import reply_text
from tests.terminal.tmux import BUSY_HINT

pytestmark = pytest.mark.terminal

ECHOED_PROMPT = "\N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK} go\n\n"
WORDS = [f"word{number}" for number in range(40)]
# Stalls a frame that has just read the terminal's size, as a busy machine can, while the file `held` exists.
STALL_RENDER_SCRIPT = """
import os, time, traceback

def get_terminal_size(*arguments, read=os.get_terminal_size):
    size = read(*arguments)
    if os.path.exists("hold") and any(call.name == "render" for call in traceback.extract_stack()):
        os.rename("hold", "held")
        while os.path.exists("held"):
            time.sleep(0.01)
    return size

os.get_terminal_size = get_terminal_size
"""


@pytest.fixture
def terminal(start_chat, model_server, tmp_path):
    """Return a 160-column terminal with a chat that is longer than one screen and has an unsent draft."""
    (tmp_path / "sitecustomize.py").write_text(STALL_RENDER_SCRIPT)
    model_server.set_replies(
        *[reply_text(f"Filler {number}.\n" * 12) for number in range(3)], reply_text(" ".join(WORDS))
    )
    terminal = start_chat(columns=160, PYTHONPATH=str(tmp_path))
    for expected_text in ("Filler 0.", "Filler 1.", "Filler 2.", "word39"):
        terminal.enter_line("go")
        terminal.wait_for_text(expected_text, "Describe a task", without=[BUSY_HINT])
    terminal.type_text("a draft")
    terminal.wait_for_text("a draft")
    return terminal


def assert_rewrapped(terminal, columns):
    rule = "\n" + "─" * (columns - 1) + "\n"
    words_per_row = (min(columns - 1, 120) - 1) // 7
    first_row_pattern = re.compile(
        rf"^  word0 .*word({words_per_row - 1}|{words_per_row}|{words_per_row + 1})$", re.MULTILINE
    )
    terminal.wait_until(lambda screen: screen.count(rule) == 2 and first_row_pattern.search(screen))
    scrollback = terminal.capture_scrollback()
    assert re.findall(r"word\d+", scrollback) == WORDS
    assert (scrollback.count("a draft"), scrollback.count("─"), scrollback.count("Filler")) == (
        1,
        2 * (columns - 1),
        36,
    )
    turns = "".join(ECHOED_PROMPT + f"  Filler {number}.\n" * 12 + "\n" for number in range(3))
    assert scrollback[scrollback.index(ECHOED_PROMPT) : scrollback.index("  word0")] == turns + ECHOED_PROMPT


def test_resize_rewraps_text_without_stale_lines(terminal):
    for columns in (60, 160, 45):
        terminal.resize(columns)
        assert_rewrapped(terminal, columns)


@pytest.mark.parametrize("cause", ["key", "drag"])
def test_resize_during_a_frame_leaves_no_stale_lines(terminal, project, cause):
    (project / "hold").touch()
    if cause == "key":
        terminal.type_text("!")
    else:
        terminal.resize(80)
    terminal.wait_until(lambda _: (project / "held").exists())
    terminal.resize(30)
    (project / "held").unlink()
    assert_rewrapped(terminal, 30)
