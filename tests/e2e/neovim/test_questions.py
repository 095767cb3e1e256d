"""Approval dialogs, the model's questions, pickers and API key entry."""

import pytest

from tests.support.model_server import call_tool
from tests.support.turns import call_bash, call_edit

pytestmark = pytest.mark.editor

_WAITING_LABEL = "waiting for you"
# Selects the first item whose label contains the Lua global `label_to_select`.
_PICKER_CONFIG = """
vim.ui.select = function(items, options, on_choice)
  picker_labels = vim.tbl_map(options.format_item, items)
  on_choice(vim.iter(items):find(function(item) return options.format_item(item):find(label_to_select, 1, true) end))
end
"""
# The dialog calls `state("mo")` when it checks whether to take focus, but only after its idle time has elapsed.
_FOCUS_CHECK_SPY_CONFIG = """
local get_state = vim.fn.state
vim.fn.state = function(flags)
  checked_focus_since_last_key = checked_focus_since_last_key or flags == "mo"
  return get_state(flags)
end
vim.on_key(function() checked_focus_since_last_key = false end)
"""


def test_one_key_answers_each_approval(start_neovim, project, model_server):
    model_server.set_replies(
        call_edit("app.py", "b = 2", "b = 20"), call_bash("touch no"), call_bash("touch one"), call_bash("touch one")
    )
    neovim = start_neovim(posture="ask", size=(80, 24))
    neovim.run_command("Agent chat")
    neovim.send_keys("go<CR>")
    neovim.wait_for_dialog_focus()
    assert "- b = 2 " in neovim.screen_text
    assert "+ b = 20" in neovim.screen_text
    neovim.send_keys("y")
    neovim.wait_until(lambda: "touch no" in neovim.get_lines())
    neovim.send_keys("r")
    neovim.wait_until(lambda: neovim.mode == "c")
    neovim.send_keys("use another name<CR>")
    neovim.wait_until(lambda: "touch one" in neovim.get_lines())
    neovim.send_keys("a")
    neovim.wait_for_turn_end()
    assert "use another name" in model_server.tool_results[1]
    assert sorted(path.name for path in project.iterdir()) == ["app.py", "one"]
    assert neovim.get_lines("app.py")[1] == "b = 20"
    assert (neovim.filetype, neovim.mode) == ("agent-ls-input", "i")


def test_approval_does_not_take_focus_while_user_edits(start_neovim, project, model_server):
    model_server.set_replies(call_bash("touch made"), call_bash("touch never"))
    neovim = start_neovim(posture="ask", config=_FOCUS_CHECK_SPY_CONFIG)
    neovim.run_command("Agent go")
    neovim.send_keys("A")
    neovim.wait_for_screen_text("Run this command?")
    for keys in (" # yes", " any<Esc>", "yyp"):
        neovim.wait_until(lambda: neovim.exec_lua("return checked_focus_since_last_key"))
        neovim.send_keys(keys)
    neovim.wait_until(lambda: neovim.get_lines()[:2] == ["a = 1 # yes any"] * 2)
    assert _WAITING_LABEL in neovim.statusline
    assert not (project / "made").exists()
    neovim.run_command("Agent")
    neovim.send_keys("y")
    neovim.wait_until(lambda: "touch never" in neovim.get_lines())
    neovim.send_keys("q")
    neovim.wait_until(lambda: neovim.filetype == "python")
    neovim.run_command("Agent cancel")
    neovim.wait_for_turn_end()
    assert _WAITING_LABEL not in neovim.statusline
    assert [(project / name).exists() for name in ("made", "never")] == [True, False]


def test_message_typed_in_dialog_goes_to_chat_input(start_neovim, project, model_server):
    model_server.set_replies(call_bash("touch made"))
    neovim = start_neovim(posture="ask")
    neovim.run_command("Agent chat")
    neovim.send_keys("go<CR>")
    for message in ("also lint", "Then rest"):
        neovim.wait_for_dialog_focus()
        neovim.send_keys(message)
        neovim.wait_until(lambda message=message: neovim.input_text == message)
        neovim.send_keys("<C-u>")
    neovim.wait_for_dialog_focus()
    neovim.send_keys("n")
    neovim.wait_for_turn_end()
    assert not (project / "made").exists()


def test_trust_prompt_and_model_questions_use_dialogs(start_neovim, project, model_server):
    (project / "agent-ls.toml").write_text('[permissions]\nallow = ["bash(touch *)"]\n')
    question = call_tool("question", question="Which one?", options=["tabs", "spaces"])
    model_server.set_replies(call_bash("touch made"), question, call_tool("question", question="And why?"))
    neovim = start_neovim(posture="ask")
    neovim.run_command("Agent go")
    for text, keys in [("2 Trust this project", "2"), ("2 spaces", "2"), ("And why?", "ihabit<CR>")]:
        neovim.wait_until(lambda text=text: text in neovim.get_lines())
        neovim.send_keys(keys)
    neovim.wait_for_turn_end()
    assert (project / "made").exists()
    assert "spaces" in model_server.tool_results[1]
    assert "habit" in model_server.tool_results[2]


def test_pickers_select_posture_session_and_turn(start_neovim, model_server):
    neovim = start_neovim(config=_PICKER_CONFIG)
    model_server.set_replies(call_edit("app.py", "a = 1", "a = 10"))
    neovim.run_turn("Agent the first task")
    neovim.run_turn("Agent new")
    neovim.wait_until(lambda: "first task" not in neovim.chat_text)
    neovim.exec_lua("label_to_select = 'first task'")
    neovim.run_command("Agent sessions")
    neovim.wait_until(lambda: "\u203a the first task" in neovim.chat_text)
    neovim.run_command("Agent restore")
    neovim.wait_until(lambda: neovim.get_lines()[0] == "a = 1" and "first task" not in neovim.chat_text)
    neovim.exec_lua("label_to_select = 'plan'")
    neovim.run_command("Agent posture")
    neovim.wait_for_screen_text("custom/m · plan")
    assert any(
        line.startswith("full") and line.endswith("(current)") for line in neovim.exec_lua("return picker_labels")
    )
    neovim.run_turn("Agent model custom/other please")
    assert model_server.requests[-1]["model"] == "m"
    neovim.run_command("Agent model custom/other")
    neovim.wait_for_screen_text("custom/other · plan")


def test_connect_hides_api_key_from_screen_and_history(start_neovim, model_server, tmp_path):
    model_server.key = "sk-very-secret"
    neovim = start_neovim(config=_PICKER_CONFIG + "label_to_select = 'custom'; vim.env.AGENT_LS_MODEL = nil")
    neovim.run_command("Agent chat")
    neovim.wait_for_screen_text(":Agent connect")
    neovim.run_command("Agent connect")
    neovim.wait_until(lambda: neovim.mode == "c" and "key" in neovim.rpc.call("getcmdprompt"))
    neovim.send_keys("sk-very-secret")
    neovim.wait_for_screen_text("**************")
    neovim.send_keys("<CR>")
    neovim.wait_for_screen_text("Connected to custom")
    neovim.run_turn()
    assert "Bearer sk-very-secret" in model_server.headers[-1].values()
    assert "very-secret" not in neovim.chat_text + neovim.message_history + neovim.rpc.call("execute", "history all")
    neovim.close()
    assert not any(b"very-secret" in path.read_bytes() for path in (tmp_path / "state").rglob("*") if path.is_file())
