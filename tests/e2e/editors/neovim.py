"""Runs a Lua script in headless Neovim, configured with the snippet in docs/editors.md."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.conftest import AGENT_LS

_EDITORS_DOC_PATH = Path(__file__).parents[3] / "docs" / "editors.md"
_LUA_HELPERS = """
local messages = {}
vim.notify = function(message) table.insert(messages, message) end

local function wait_until(condition) assert(vim.wait(30000, condition, 5), vim.inspect(messages)) end
local function get_lines() return vim.api.nvim_buf_get_lines(0, 0, -1, true) end
local function feed_keys(keys) vim.api.nvim_feedkeys(vim.keycode(keys), "ntx", false) end
local function open_file(name)
  vim.cmd.edit(name)
  wait_until(function() return vim.lsp.get_clients({ bufnr = 0 })[1] end)
end
local function run_command(command)
  local message_count = #messages
  vim.cmd(command)
  wait_until(function() return #messages > message_count end)
end
"""


def run_neovim_script(project, script):
    """Run the Lua `script` in `project`, and return its JSON-decoded return value."""
    if not shutil.which("nvim"):
        pytest.skip("Neovim is not on PATH")
    setup_snippet = re.search(r"```lua\n(.*?)```", _EDITORS_DOC_PATH.read_text(), re.DOTALL)[1]
    script_path = project.with_name("test.lua")
    script_path.write_text(f"{setup_snippet}{_LUA_HELPERS}io.write(vim.json.encode((function() {script} end)()))")
    search_path = f"{Path(AGENT_LS).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": search_path, "XDG_STATE_HOME": str(project.with_name("nvim"))}
    command = ["nvim", "--clean", "--headless", "-n", "-l", script_path]
    process = subprocess.run(command, cwd=project, env=environment, stdin=subprocess.DEVNULL, capture_output=True)
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout.decode(errors="surrogateescape"))
