"""The chat's transcript and input."""

import json
import re

import pytest

from tests.e2e.neovim.driver import ACTIVITY_HINT
from tests.support.model_server import ScriptedReply, call_tool, reply_error, reply_text
from tests.support.turns import call_bash, call_edit

pytestmark = pytest.mark.editor

_QUEUED_LABEL = "queued"


def _build_streamed_reply(*deltas):
    """Return a model reply that streams each of `deltas` as one server-sent event."""
    chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    chunks.append({"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]})
    return ScriptedReply(
        body=("".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks) + "data: [DONE]\n\n").encode()
    )


def _get_highlight_groups(neovim, text):
    """Return the highlight groups at the first occurrence of `text` in the transcript."""
    row, line = next((row, line) for row, line in enumerate(neovim.chat_text.split("\n")) if text in line)
    position = [row, len(line[: line.index(text)].encode())]
    chat_buffer = neovim.rpc.call("bufnr", "agent-ls://chat")
    extmarks = neovim.rpc.api.buf_get_extmarks(chat_buffer, -1, position, position, {"details": True, "overlap": True})
    return {extmark[3].get("hl_group") for extmark in extmarks}


def test_reply_renders_as_markdown_with_folded_reasoning(start_neovim, model_server):
    reply = "# Title\n- **bold** `items[0]`\n> __init__.py has 2*3*4\n\n| a | long |\n|---|---|\n| wider | b |\n\n"
    reply += "```python\nimport os\n```\n```lua\nlocal x\n```\nSee app.py:4."
    content_deltas = ({"content": reply[start : start + 3]} for start in range(0, len(reply), 3))
    model_server.set_replies(
        _build_streamed_reply({"reasoning_content": "First thought.\nLast thought."}, *content_deltas)
    )
    neovim = start_neovim()
    neovim.run_turn("2,3Agent keep it simple")
    request = str(model_server.requests[0]["messages"][-1])
    assert "keep it simple" in request
    assert "c = 3" in request
    assert "d = 4" not in request
    assert neovim.cursor_location == ("app.py", 1)
    for text in (
        "│ Title\n",
        "• bold items[0]",
        "│ __init__.py has 2*3*4",
        "a      long",
        "wider  b",
        "▸ Thinking  Last thought.",
    ):
        assert text in neovim.screen_text
    assert "pythonInclude" in _get_highlight_groups(neovim, "import")
    assert "@keyword.lua" in _get_highlight_groups(neovim, "local")
    assert "First thought." not in neovim.chat_text
    neovim.move_to_chat_line("Thinking")
    neovim.send_keys("za")
    neovim.wait_for_screen_text("First thought.")
    neovim.send_keys("Ggy")
    neovim.wait_until(lambda: neovim.rpc.call("getreg") == "local x\n")
    neovim.move_to_chat_line("See app.py")
    neovim.send_keys("<CR>")
    neovim.wait_until(lambda: neovim.cursor_location == ("app.py", 4))


def test_turn_shows_plan_live_output_tool_calls_and_queue(start_neovim, project, model_server):
    todos = [{"content": "Count", "status": "in_progress"}, {"content": "Rest", "status": "pending"}]
    blocking_command = r"seq 101 130; printf '10%%\r\033[1m99%%\033[0m\n'; until [ -e go ]; do sleep 0.05; done"
    model_server.set_replies(
        call_tool("todo_write", todos=todos), call_edit("app.py", "d = 4", "d = 40"), call_bash(blocking_command)
    )
    neovim = start_neovim()
    neovim.run_command("Agent chat")
    neovim.send_keys("first<C-j>second<CR>")
    neovim.wait_until(lambda: "\n  130\n  99%\n" in neovim.chat_text)
    assert "\u203a first\n  second" in neovim.chat_text
    assert "● Count\n○ Rest" in neovim.chat_text
    assert re.search(r"✓ Edit app.py  \+1 -1\n(.*\n)* +- d = 4\n +4 \+ d = 40", neovim.chat_text)
    assert "  105" not in neovim.chat_text
    assert ACTIVITY_HINT in neovim.chat_text
    assert neovim.statusline.startswith("working · m · full")
    neovim.send_keys("also ths<CR>")
    neovim.wait_for_screen_text(f"{_QUEUED_LABEL} also ths")
    neovim.send_keys("<Up>")
    neovim.wait_until(lambda: neovim.input_text == "also ths" and _QUEUED_LABEL not in neovim.chat_text)
    neovim.send_keys("<BS>is<CR>")
    neovim.wait_for_screen_text(f"{_QUEUED_LABEL} also this")
    (project / "go").touch()
    neovim.wait_for_turn_end()
    assert "\u203a also this" in neovim.chat_text
    assert "also this" in str(model_server.requests[-1]["messages"])
    assert "also ths" not in str(model_server.requests[-1]["messages"])
    neovim.wait_until(lambda: re.search(r"custom/m · full · [\d.]+k?/\d+k", neovim.screen_text))
    neovim.move_to_chat_line("Run seq")
    neovim.send_keys("<Tab>")
    neovim.wait_until(lambda: "  105" in neovim.chat_text)
    neovim.move_to_chat_line("Edit app.py")
    neovim.send_keys("<CR>")
    neovim.wait_until(lambda: neovim.cursor_location == ("app.py", 4))


def test_answer_and_file_stay_visible_in_small_terminal(start_neovim, model_server):
    todos = [{"content": f"Step {number}", "status": "completed"} for number in range(8)]
    model_server.set_replies(
        call_tool("todo_write", todos=todos), call_edit("app.py", "d = 4", "d = 40"), reply_text("The answer.")
    )
    neovim = start_neovim(size=(80, 24))
    neovim.run_turn()
    neovim.wait_for_screen_text("1 change to review")
    assert "The answer." in neovim.screen_text
    neovim.move_to_chat_line("Plan  8/8 done")
    neovim.send_keys("za")
    neovim.wait_until(lambda: "✓ Step 7" in neovim.chat_text)
    neovim.run_command("Agent changes")
    neovim.wait_for_screen_text("app.py|4| modified")
    assert "d = 40" in neovim.screen_text
    assert neovim.rpc.eval("winheight(bufwinnr('app.py'))") > 15


def test_input_supports_completion_attachments_and_history(start_neovim, project, model_server):
    (project / "zebra notes.txt").write_text("stripes\n")
    neovim = start_neovim()
    assert neovim.rpc.call("getcompletion", "Agent res", "cmdline") == ["restart", "restore", "resume"]
    assert neovim.rpc.call("getcompletion", "Agent posture a", "cmdline") == ["ask", "auto"]
    neovim.send_keys("jV<Plug>(agent-ls-chat)")
    neovim.wait_for_screen_text("+app.py:2-2")
    neovim.send_keys("read @zeb")
    neovim.wait_until(lambda: neovim.rpc.call("pumvisible"))
    neovim.send_keys("<Tab><CR>")
    neovim.wait_until(lambda: neovim.input_text == 'read @"zebra notes.txt"')
    neovim.send_keys("<CR>")
    neovim.wait_for_turn_end()
    assert "stripes" in str(model_server.requests[0]["messages"])
    assert "b = 2" in str(model_server.requests[0]["messages"])
    neovim.send_keys("/vers")
    neovim.wait_until(lambda: neovim.rpc.call("pumvisible"))
    neovim.send_keys("<Tab><CR><CR>")
    neovim.wait_until(lambda: re.search(r"\u203a /version\n\nagent-ls \d", neovim.chat_text))
    neovim.send_keys("half<Up><Up>")
    neovim.wait_until(lambda: neovim.input_text.startswith("read @"))
    neovim.send_keys("<Down><Down>")
    neovim.wait_until(lambda: neovim.input_text == "half")
    neovim.close("wincmd t | quit")

    neovim = start_neovim()
    neovim.run_command("Agent resume")
    neovim.move_to_chat_line("read @")
    assert "Done." in neovim.chat_text
    neovim.send_keys("cc")
    neovim.wait_until(lambda: neovim.input_text.startswith("read @") and "Done." not in neovim.chat_text)
    neovim.send_keys("<Up><Up>")
    neovim.wait_until(lambda: neovim.input_text == "/version")


def test_long_reply_is_complete_and_scroll_position_is_preserved(start_neovim, model_server):
    rows = [f"- line {n} with `code`" for n in range(5000)]
    model_server.set_replies(
        _build_streamed_reply(*({"content": row + "\n"} for row in rows)), ScriptedReply("Thinking hard", hang=True)
    )
    neovim = start_neovim()
    neovim.run_turn()
    assert neovim.chat_text.split("\n")[2:5002] == rows
    assert "• line 4999 with code" in neovim.screen_text
    neovim.run_command("Agent again")
    neovim.wait_for_screen_text("Thinking hard")
    neovim.move_to_chat_line("line 2500 ")
    neovim.wait_for_screen_text("• line 2500 with code")
    neovim.send_keys("<C-c>")
    neovim.wait_for_turn_end(2)
    assert "Stopped." in neovim.chat_text
    assert "line 2500" in neovim.screen_text


def test_error_is_shown_and_rejected_prompt_returns_to_input(start_neovim, project, model_server):
    model_server.set_replies(reply_error(400, "100% %{wrong}"))
    neovim = start_neovim()
    neovim.run_turn()
    assert re.search(r"✗ .*100% %\{wrong\}", neovim.chat_text)
    (project / "agent-ls.toml").write_text("not toml")
    neovim.run_turn("Agent my long prompt")
    assert "agent-ls.toml" in neovim.chat_text
    assert neovim.input_text == "my long prompt"


def test_code_action_sends_prompt_with_unnamed_buffer_attached(start_neovim, project, model_server):
    (project / "app.py").write_text("# agent: double it\na = 1\n")
    neovim = start_neovim(config="vim.ui.select = function(items, _, on_choice) on_choice(items[1]) end")
    neovim.wait_until(lambda: neovim.exec_lua("return #vim.lsp.get_clients({ bufnr = 0 })"))
    neovim.run_command("new | call setline(1, 'a pasted log') | Agent add")
    neovim.run_turn("wincmd p | lua vim.lsp.buf.code_action()")
    assert "\u203a double it" in neovim.chat_text
    assert neovim.get_lines("app.py") == ["a = 1"]
    assert "a pasted log" in str(model_server.requests[0]["messages"])


def test_chat_and_dialog_reopen_after_window_and_buffer_commands(start_neovim, project, model_server):
    model_server.set_replies(reply_text("Hello.") + call_bash("touch made"))
    neovim = start_neovim(posture="ask")
    neovim.run_command("Agent go")
    neovim.wait_for_dialog_focus()
    for command in ("wincmd t | only", "tabnew", "bwipeout! agent-ls://chat", "wincmd b | bdelete", "tabonly"):
        neovim.run_command(command)
        neovim.run_command("Agent chat")
        neovim.wait_for_screen_text("Hello.")
        neovim.run_command("wincmd t")
    neovim.rpc.ui_try_resize(30, 10)
    neovim.run_command("Agent")
    neovim.wait_for_dialog_focus()
    neovim.send_keys("y")
    neovim.wait_for_turn_end()
    assert (project / "made").exists()
    neovim.rpc.ui_try_resize(160, 50)
    neovim.run_command("Agent chat")
    neovim.run_command("only")
    neovim.wait_until(lambda: len(neovim.rpc.windows) == 1 and not neovim.filetype)
    assert neovim.rpc.eval("[&winbar, &statuscolumn, &winfixbuf, &conceallevel]") == ["", "", 0, 0]
