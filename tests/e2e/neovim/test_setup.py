"""Installation, startup, and a server that is missing or crashes."""

import os
import shutil
import signal
import subprocess

import pytest

from tests.e2e.neovim.driver import PLUGIN_DIRECTORY, REPOSITORY_ROOT
from tests.support.model_server import ScriptedReply, reply_text

pytestmark = pytest.mark.editor

_HEALTH_ERROR_LABEL = "ERROR"
_LIST_LOADED_MODULES_LUA = (
    "return vim.tbl_filter(function(name) return name:find('^agent%-ls') end, vim.tbl_keys(package.loaded))"
)
_COUNT_ATTACHED_CLIENTS_LUA = "return #vim.lsp.get_clients({ name = 'agent-ls', bufnr = vim.fn.bufnr(...) })"


@pytest.mark.parametrize("neovim_executable", ["nvim"], indirect=True)
def test_vim_pack_installs_plugin_from_repository(start_neovim, model_server, tmp_path):
    origin = tmp_path / "agent-ls"
    shutil.copytree(
        PLUGIN_DIRECTORY, origin / PLUGIN_DIRECTORY.relative_to(REPOSITORY_ROOT), ignore=shutil.ignore_patterns("tags")
    )
    for name in ("plugin", "lua", "doc"):
        shutil.copy(REPOSITORY_ROOT / name, origin, follow_symlinks=False)
    for command in ("init -q", "add .", "-c user.name=t -c user.email=t@example.com commit -qm plugin"):
        subprocess.run(["git", *command.split()], cwd=origin, check=True)
    model_server.set_replies(reply_text("It works."))
    config = f"""
        vim.pack.add({{ "{origin.as_uri()}" }}, {{ confirm = false }})
        require("agent-ls").setup({{ settings = {{ posture = "plan" }} }})
    """
    neovim = start_neovim(config=config, load_plugin=False)
    neovim.run_turn()
    assert "It works." in neovim.chat_text
    neovim.wait_until(lambda: "plan" in neovim.statusline)
    neovim.run_command("help agent-ls-keys")
    neovim.wait_until(lambda: neovim.cursor_location[0] == "agent-ls.txt")


def test_startup_loads_no_modules_and_maps_only_plug_keys(start_neovim):
    neovim = start_neovim("--")
    assert neovim.exec_lua(_LIST_LOADED_MODULES_LUA) == []
    plugin_keys = [
        key["lhs"] for mode in "nxi" for key in neovim.rpc.api.get_keymap(mode) if "Agent" in key.get("rhs", "")
    ]
    assert "<Plug>(agent-ls-toggle)" in plugin_keys
    assert all(key.startswith("<Plug>") for key in plugin_keys)
    assert neovim.statusline == ""


def test_client_attaches_to_every_file_and_chat_switches_project(start_neovim, project, model_server, tmp_path):
    other_project = tmp_path / "other é"
    subprocess.run(["git", "init", "-q", other_project], check=True)
    (other_project / "notes").write_text("text\n")
    neovim = start_neovim()
    neovim.wait_until(lambda: neovim.exec_lua(_COUNT_ATTACHED_CLIENTS_LUA, "app.py"))
    assert neovim.exec_lua("return vim.lsp.get_clients()[1].config.init_options") is None
    model_server.set_replies(reply_text("About the first."), reply_text("About the second."))
    neovim.run_turn()
    neovim.run_command(f"edit {neovim.rpc.call('fnameescape', str(other_project / 'notes'))}")
    neovim.run_turn()
    assert str(other_project) in model_server.requests[-1]["messages"][0]["content"]
    assert "second" in neovim.chat_text
    assert "first" not in neovim.chat_text
    assert neovim.exec_lua("return #vim.lsp.get_clients()") == 1
    assert (
        neovim.exec_lua(_COUNT_ATTACHED_CLIENTS_LUA, "notes"),
        neovim.exec_lua(_COUNT_ATTACHED_CLIENTS_LUA, "agent-ls://input"),
    ) == (1, 0)
    neovim.run_command("edit app.py | Agent chat")
    neovim.wait_for_screen_text("About the first.")


def test_missing_executable_and_invalid_options_are_reported(start_neovim):
    neovim = start_neovim(config="require('agent-ls').setup({ cmd = { 'no-such-agent' } })")
    neovim.run_command("Agent hello")
    neovim.wait_for_notification("was not found")
    assert neovim.notifications == [
        f"agent-ls: `no-such-agent` was not found. Install it with: uv tool install --reinstall '{REPOSITORY_ROOT}'"
    ]
    neovim.run_command("checkhealth agent-ls")
    neovim.wait_for_screen_text("Install it with: uv tool install")
    assert _HEALTH_ERROR_LABEL in neovim.screen_text
    with pytest.raises(Exception, match="no option `model`"):
        neovim.exec_lua("require('agent-ls').setup({ model = 'x' })")
    with pytest.raises(Exception, match=r'`position` must be .*, got "middle"'):
        neovim.exec_lua("require('agent-ls').setup({ position = 'middle' })")


def test_prompt_returns_to_input_when_server_fails_to_start(start_neovim):
    neovim = start_neovim("--", config="require('agent-ls').setup({ cmd = { 'sh', '-c', 'exit 3' } })")
    neovim.run_command("Agent hello")
    neovim.wait_until(lambda: "The server stopped (exit code 3)" in neovim.chat_text and neovim.input_text == "hello")


def test_session_resumes_after_server_crash(start_neovim, model_server):
    model_server.set_replies(reply_text("First answer."), ScriptedReply("Half", hang=True), reply_text("Back again."))
    neovim = start_neovim()
    neovim.run_turn("Agent remember this")
    neovim.run_command("Agent posture plan")
    neovim.wait_for_screen_text("custom/m · plan")
    neovim.run_command("Agent more")
    neovim.wait_for_screen_text("Half")
    [server_pid] = neovim.rpc.api.get_proc_children(neovim.rpc.call("getpid"))
    os.kill(server_pid, signal.SIGKILL)
    neovim.wait_until(lambda: "The server stopped (signal 9)" in neovim.chat_text)
    assert "uv tool install" in neovim.chat_text
    neovim.run_turn("Agent go on")
    assert "First answer." in neovim.chat_text
    assert "Back again." in neovim.chat_text
    assert "custom/m · plan" in neovim.screen_text
    assert "remember this" in str(model_server.requests[-1]["messages"])
    neovim.run_command("checkhealth agent-ls")
    neovim.wait_for_screen_text("Model: custom/m")
    assert _HEALTH_ERROR_LABEL not in neovim.screen_text
    neovim.exec_lua("require('agent-ls').setup({ settings = { posture = 'ask' } })")
    neovim.wait_until(lambda: neovim.statusline == "")
    neovim.run_command("Agent chat")
    neovim.wait_for_screen_text("custom/m · ask")
