"""Drives a real Neovim, with an attached UI, the plugin and the real server, through key presses."""

import contextlib
import os
import re
from pathlib import Path

import pynvim
import pytest

from tests.conftest import AGENT_LS
from tests.support.waiting import wait_until

REPOSITORY_ROOT = Path(__file__).parents[3]
PLUGIN_DIRECTORY = REPOSITORY_ROOT / "editors" / "neovim"
ACTIVITY_HINT = "Ctrl-C stops"
"""Text that the chat shows only while a turn is running or a message is pending."""

_RECORD_NOTIFICATIONS_COMMAND = (
    "lua notifications = {}; vim.notify = function(text) table.insert(notifications, text) end"
)
_READ_SCREEN_LUA = """
vim.cmd.redraw()
local rows = {}
for row = 1, vim.o.lines do
  local cells = {}
  for column = 1, vim.o.columns do cells[column] = vim.fn.screenstring(row, column) end
  rows[row] = table.concat(cells):gsub("%s+$", "")
end
return table.concat(rows, "\\n")
"""


class Neovim:
    """An embedded Neovim process, controlled over RPC."""

    def __init__(self, executable, directory, init_path, arguments=(), size=(160, 50)):
        """Start `executable` in `directory` with the config file `init_path`. `size` is (columns, rows)."""
        self.rpc = pynvim.attach(
            "child",
            argv=[
                *("env", "-C", str(directory), f"PATH={Path(AGENT_LS).parent}{os.pathsep}{os.environ['PATH']}"),
                *(executable, "--embed", "-n", "-u", str(init_path)),
                *("--cmd", _RECORD_NOTIFICATIONS_COMMAND),
                *arguments,
            ],
        )
        self.is_closed = False
        self.rpc.ui_attach(*size, ext_linegrid=True)
        self.wait_until(lambda: self.rpc.vvars["vim_did_enter"])

    def exec_lua(self, code, *arguments):
        return self.rpc.exec_lua(code, *arguments)

    def send_keys(self, keys):
        self.rpc.input(keys)

    def run_command(self, command):
        """Type the Ex `command` from any mode, without waiting for it to finish."""
        self.send_keys(f"<C-\\><C-n>:{command.replace('<', '<lt>')}<CR>")

    def wait_until(self, condition):
        """Poll `condition` and return its first truthy value.

        `condition` is not called while Neovim is blocked, so a hit-enter prompt causes a timeout.
        """
        return wait_until(
            lambda: not self.rpc.api.get_mode()["blocking"] and condition(), describe_state=self._describe_state
        )

    def _describe_state(self):
        mode = self.mode
        self.send_keys("<Esc>")
        screen = "\n".join(row for row in self.screen_text.split("\n") if row.strip("~│ "))
        return f"Mode: {mode}\n{screen}\n{self.notifications}\n{self.message_history}"

    def wait_for_screen_text(self, text):
        self.wait_until(lambda: text in self.screen_text)

    def wait_for_notification(self, text):
        """Wait for a `vim.notify` message that contains `text`, and return it."""
        return self.wait_until(lambda: next((message for message in self.notifications if text in message), None))

    def run_turn(self, command="Agent go"):
        """Run `command`, which must start a turn, and wait for that turn to end."""
        previous_count = self.ended_turn_count
        self.run_command(command)
        self.wait_for_turn_end(previous_count + 1)

    def wait_for_turn_end(self, turn_count=1):
        """Wait until `turn_count` turns have ended since startup and the chat shows no activity."""
        self.wait_until(lambda: self.ended_turn_count >= turn_count and ACTIVITY_HINT not in self.chat_text)

    def get_lines(self, buffer_name="%"):
        return self.rpc.call("getbufline", buffer_name, 1, "$")

    def move_to_chat_line(self, text):
        """Wait for `text` in the transcript, and move the cursor to the first line that contains it."""
        self.wait_until(lambda: text in self.chat_text)
        self.run_command("call win_gotoid(bufwinid('agent-ls://chat'))")
        row = next(row for row, line in enumerate(self.chat_text.split("\n"), 1) if text in line)
        self.send_keys(f"{row}G")

    def wait_for_dialog_focus(self):
        self.wait_until(lambda: self.filetype == "agent-ls-dialog" and self.mode == "n")

    @property
    def ended_turn_count(self):
        return self.exec_lua("return ended_turn_count")

    @property
    def screen_text(self):
        return self.exec_lua(_READ_SCREEN_LUA)

    @property
    def chat_text(self):
        return "\n".join(self.get_lines("agent-ls://chat"))

    @property
    def input_text(self):
        return "\n".join(self.get_lines("agent-ls://input"))

    @property
    def notifications(self):
        """The messages passed to `vim.notify`."""
        return self.exec_lua("return notifications")

    @property
    def message_history(self):
        return self.rpc.call("execute", "messages")

    @property
    def mode(self):
        return self.rpc.api.get_mode()["mode"]

    @property
    def filetype(self):
        return self.rpc.eval("&filetype")

    @property
    def cursor_location(self):
        """The current file's base name and the cursor's 1-based line."""
        return self.rpc.eval("expand('%:t')"), self.rpc.call("line", ".")

    @property
    def statusline(self):
        return self.exec_lua("return require('agent-ls').statusline()")

    def close(self, command="qall!"):
        """Quit with `command`. Fail if Neovim keeps running, or if its message history contains an error."""
        self.is_closed = True
        self.send_keys("<Esc><C-\\><C-n>")
        messages = self.message_history
        with contextlib.closing(self.rpc), pytest.raises((EOFError, OSError)):
            self.rpc.command(command)
        assert not re.search(r"traceback|\bE\d+:|LSP\[", messages), messages


def write_init(path, config="", *, load_plugin=True):
    """Write an init.lua that counts ended turns and then runs the Lua code `config`. Return `path`."""
    path.write_text(
        (f"vim.opt.runtimepath:prepend([[{PLUGIN_DIRECTORY}]])\n" if load_plugin else "")
        + """
        ended_turn_count = 0
        vim.api.nvim_create_autocmd("User", { pattern = "AgentLsEvent", callback = function(event)
          if event.data.type == "turn_ended" and not event.data.parent then ended_turn_count = ended_turn_count + 1 end
        end })
        """
        + config
    )
    return path
