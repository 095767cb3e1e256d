"""Hunk review in buffers, the quickfix list and the side-by-side diff."""

import re

import pytest

from tests.support.model_server import call_tool
from tests.support.turns import call_edit

pytestmark = pytest.mark.editor

_REVIEW_LABEL = "to review"


@pytest.fixture
def neovim(start_neovim, project, model_server):
    """Neovim after a turn that left four hunks: two in an open file, one in a closed file, and a new file."""
    (project / "lib.py").write_text("keep = 0\ngone = 1\n")
    model_server.set_replies(
        call_edit("app.py", "a = 1", "a = 10")
        + call_edit("app.py", "d = 4", "d = 4\nextra = 0")
        + call_edit("lib.py", "gone = 1\n", "")
        + call_tool("write", path="new.py", content="fresh = 1\n")
    )
    neovim = start_neovim()
    neovim.run_turn()
    neovim.wait_until(lambda: f"4 {_REVIEW_LABEL}" in neovim.statusline)
    neovim.run_command("Agent toggle")
    return neovim


def _get_added_lines(neovim):
    """Return the current buffer's lines that are highlighted as added."""
    extmarks = neovim.rpc.api.buf_get_extmarks(0, -1, 0, -1, {"details": True})
    spans = [(row, details["end_row"]) for _, row, _, details in extmarks if details.get("hl_group") == "AgentLsAdded"]
    return [line for start, end in spans for line in neovim.get_lines()[start:end]]


def test_hunks_are_highlighted_navigated_kept_and_reverted(neovim, project):
    neovim.wait_until(lambda: re.match(r" +a = 1\n▎ a = 10 +dp keep  do revert  \]c next\n", neovim.screen_text))
    neovim.send_keys("jo# mine<Esc>gg")
    neovim.wait_until(lambda: "# mine" in neovim.get_lines() and _get_added_lines(neovim) == ["a = 10", "extra = 0"])
    for keys, location in [("]c", ("app.py", 6)), ("]c", ("lib.py", 1))]:
        neovim.send_keys(keys)
        neovim.wait_until(lambda location=location: neovim.cursor_location == location)
    neovim.wait_for_screen_text("gone = 1")
    assert neovim.get_lines() == ["keep = 0"]
    neovim.send_keys("[c")
    neovim.wait_until(lambda: neovim.cursor_location == ("app.py", 6))
    neovim.send_keys("do")
    neovim.wait_until(lambda: f"3 {_REVIEW_LABEL}" in neovim.statusline)
    neovim.send_keys("ggdp")
    neovim.wait_until(lambda: _get_added_lines(neovim) == [])
    assert neovim.get_lines() == ["a = 10", "b = 2", "# mine", "c = 3", "d = 4", "e = 5"]
    assert neovim.rpc.call("maparg", "dp") == ""
    neovim.run_command("hide edit lib.py")
    neovim.wait_for_screen_text("gone = 1")
    neovim.run_command("Agent revert file")
    neovim.wait_until(lambda: neovim.get_lines() == ["keep = 0", "gone = 1"])
    neovim.run_command("Agent keep all")
    neovim.wait_until(lambda: _REVIEW_LABEL not in neovim.statusline)
    assert (project / "new.py").exists()


def test_changed_files_are_listed_diffed_and_reverted(neovim, project):
    neovim.run_command("Agent changes")
    neovim.wait_for_screen_text("app.py|1| modified +2 -1, 2 to review")
    assert "new.py|1| added +1 -0" in neovim.screen_text
    neovim.run_command("cclose | Agent diff")

    def get_diff_lines():
        """Return the first two lines of each diff window in the current tab page."""
        windows = [window for window in neovim.rpc.current.tabpage.windows if window.options["diff"]]
        return [window.buffer[:2] for window in windows]

    neovim.wait_until(lambda: get_diff_lines() == [["a = 1", "b = 2"], ["a = 10", "b = 2"]])
    neovim.send_keys("]q")
    neovim.wait_until(lambda: get_diff_lines() == [["keep = 0", "gone = 1"], ["keep = 0"]])
    neovim.run_command("quit")
    neovim.wait_until(lambda: len(neovim.rpc.tabpages) == 1 and _get_added_lines(neovim))
    assert get_diff_lines() == []
    neovim.run_command("Agent revert all")
    neovim.wait_until(lambda: _REVIEW_LABEL not in neovim.statusline)
    assert neovim.get_lines() == ["a = 1", "b = 2", "c = 3", "d = 4", "e = 5"]
    assert not (project / "new.py").exists()


def test_hunks_persist_across_restart_for_unusual_encodings_and_symlinks(start_neovim, project, model_server):
    files = {
        "bom.py": b"\xef\xbb\xbfx = 1\r\ny = 2\r\n",
        "latin.py": b"x = 1\n# caf\xe9\n",
        "no end é.py": b"\x0c\nx = 1",
        "real.py": b"x = 1\n",
    }
    for name, data in files.items():
        (project / name).write_bytes(data)
    (project / "link.py").symlink_to("real.py")
    (project / "stays closed.py").write_bytes(b"x = 1  # \xff\n")
    model_server.set_replies(*(call_edit(name, "x = 1", "x = 10") for name in [*files, "stays closed.py"]))
    neovim = start_neovim()
    neovim.run_turn()
    neovim.close()
    neovim = start_neovim("link.py")
    neovim.wait_until(lambda: _get_added_lines(neovim) == ["x = 10"])
    for name in files:
        neovim.run_command(f"edit {neovim.rpc.call('fnameescape', name)}")
        neovim.wait_until(lambda: _get_added_lines(neovim) == ["x = 10"])
        neovim.run_command("Agent revert file")
        neovim.wait_until(lambda name=name: (project / name).read_bytes().rstrip() == files[name].rstrip())
