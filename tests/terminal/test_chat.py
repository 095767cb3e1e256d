"""End-to-end tests of the interactive chat in tmux."""

import json
import os
import re
import signal
import threading

import pytest

from tests.support.model_server import ScriptedReply, call_tool, reply_error, reply_text
from tests.support.turns import assert_calls_answered, call_bash, call_edit
from tests.terminal.tmux import BUSY_HINT

pytestmark = pytest.mark.terminal

IDLE_PLACEHOLDER = "Describe a task"
QUEUED = "queued"
APPROVAL_PROMPT = "Allow it?"
SEARCH_TITLE = "Search earlier messages"
COLLAPSED_LINES = "earlier lines"
WAIT_FOR_GO_FILE = "echo started; until [ -e go ]; do sleep 0.05; done"


def get_user_messages(model_server):
    return [message["content"] for message in model_server.requests[-1]["messages"] if message["role"] == "user"]


def build_sse_body(*deltas, is_complete=True):
    chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    payloads = [json.dumps(chunk) for chunk in chunks]
    if is_complete:
        payloads += [json.dumps({"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}), "[DONE]"]
    return "".join(f"data: {payload}\n\n" for payload in payloads).encode()


def test_each_approval_answer_is_applied(start_chat, project, model_server):
    (project / "app.py").write_text("x = 1\n")
    steps = (
        call_edit("app.py", "1", "2"),
        call_bash("touch a"),
        call_bash("touch b"),
        call_bash("rm b"),
        call_bash("mkdir c"),
        reply_text("All set."),
    )
    model_server.set_replies(*steps)
    terminal = start_chat()
    terminal.enter_line("Set x")
    terminal.wait_for_text("? Edit app.py", "1 - x = 1", "1 + x = 2", APPROVAL_PROMPT)
    assert (project / "app.py").read_text() == "x = 1\n"
    terminal.type_text("y")
    terminal.wait_for_text("? Bash touch a", "allow bash(touch *) for this session")
    terminal.type_text("a")
    terminal.wait_for_text("? Bash rm b", APPROVAL_PROMPT)
    terminal.type_text("n")
    terminal.wait_for_text("? Bash mkdir c", APPROVAL_PROMPT)
    terminal.enter_line("r")
    terminal.wait_for_text("What should it do instead?")
    terminal.enter_line("leave it")
    terminal.wait_for_text("All set.", IDLE_PLACEHOLDER)

    scrollback = terminal.capture_scrollback()
    assert (
        scrollback.count("Edit app.py") == 1 and "✓ Edit app.py · +1 -1" in scrollback and "⊘ Bash rm b" in scrollback
    )
    assert (project / "app.py").read_text() == "x = 2\n"
    assert {path.name for path in project.iterdir()} == {"app.py", "a", "b"}
    assert model_server.last_tool_result == "The user denied this: leave it"


def test_typing_does_not_answer_an_approval_that_opens_meanwhile(start_chat, project, model_server):
    typing_started = threading.Event()
    model_server.set_replies(ScriptedReply(calls=call_bash("touch a").calls, before=typing_started.wait))
    terminal = start_chat()
    terminal.enter_line("go")
    terminal.wait_for_text(BUSY_HINT)
    terminal.type_text("s")
    typing_started.set()
    terminal.wait_until(lambda screen: terminal.type_text("y") or "? Bash touch a" in screen)
    terminal.wait_for_text(APPROVAL_PROMPT)
    assert not (project / "a").exists()
    terminal.press_keys("Escape")
    terminal.wait_for_text("Interrupted.", " sy")
    assert not (project / "a").exists()


def test_a_message_sent_during_a_turn_is_queued_and_joins_it(start_chat, project, model_server):
    model_server.set_replies(call_bash(WAIT_FOR_GO_FILE), reply_text("Both done."))
    terminal = start_chat("--yolo")
    terminal.enter_line("first")
    terminal.wait_for_text("│ started")
    terminal.enter_line("secnod")
    terminal.wait_for_text("↳ secnod", f"1 {QUEUED}")
    terminal.press_keys("Up")
    terminal.wait_for_text("secnod", without=[QUEUED])
    terminal.press_keys("C-u")
    terminal.enter_line("second")
    terminal.wait_for_text("↳ second")
    (project / "go").touch()
    terminal.wait_for_text("Both done.", "second", without=[QUEUED])
    assert get_user_messages(model_server) == ["first", "second"]


def test_escape_interrupts_the_turn_and_keeps_file_changes(start_chat, project, model_server):
    model_server.set_replies(
        call_tool("write", path="kept.txt", content="kept\n"), call_bash(WAIT_FOR_GO_FILE), reply_text("Going on.")
    )
    terminal = start_chat("--yolo")
    terminal.enter_line("go")
    terminal.wait_for_text("│ started")
    terminal.enter_line("never taken")
    terminal.wait_for_text(f"1 {QUEUED}", BUSY_HINT)
    terminal.press_keys("Escape")
    terminal.wait_for_text("Interrupted.", "never taken", without=[QUEUED, BUSY_HINT])
    terminal.press_keys("Escape")
    terminal.wait_for_text(IDLE_PLACEHOLDER, without=["never taken"])
    terminal.enter_line("go on")
    terminal.wait_for_text("Going on.")
    assert (project / "kept.txt").read_text() == "kept\n"
    assert_calls_answered(model_server.requests[-1])


def test_ctrl_c_interrupts_then_clears_then_exits(start_chat, model_server):
    model_server.set_replies(
        ScriptedReply(body=build_sse_body({"reasoning_content": "Weighing the options"}), hang=True)
    )
    terminal = start_chat()
    terminal.enter_line("go")
    terminal.wait_for_text("Weighing the options", "Thinking")
    terminal.type_text("draft")
    terminal.press_keys("C-c")
    terminal.wait_for_text("Interrupted.", "draft", without=["Weighing"])
    terminal.press_keys("C-c")
    terminal.wait_for_text(IDLE_PLACEHOLDER, without=["draft"])
    terminal.press_keys("C-c", "C-c")
    assert re.search(r"agent-ls -r \w+", terminal.wait_for_shell_prompt())


def test_command_completion_pickers_and_file_mentions(start_chat, project, model_server, private_state):
    (project / "notes_on_pricing.md").write_text("Prices are in cents.\n")
    terminal = start_chat()
    terminal.type_text("/postu")
    terminal.wait_for_text("/posture", without=["/undo"])
    terminal.press_keys("Enter")
    terminal.wait_for_text("Type to filter", "current")
    terminal.enter_line("auto")
    terminal.wait_for_text("auto · custom/m", IDLE_PLACEHOLDER)
    terminal.press_keys("BTab")
    terminal.wait_for_text("plan · custom/m")

    terminal.enter_line("/theme")
    terminal.wait_for_text("gruvbox")
    terminal.enter_line("drac")
    terminal.wait_for_text("The theme is now dracula.")
    assert (private_state / "config/agent-ls/config.toml").read_text() == 'theme = "dracula"\n'

    terminal.type_text("read @pric")
    terminal.wait_for_text("@notes_on_pricing.md")
    terminal.press_keys("Enter")
    terminal.wait_for_text("read @notes_on_pricing.md")
    terminal.press_keys("Enter")
    terminal.wait_for_text("Done.")
    assert "Prices are in cents." in get_user_messages(model_server)[0]


def test_multiline_input_pastes_history_and_external_editor(start_chat, model_server, tmp_path):
    editor = tmp_path / "my editor"
    editor.write_text('#!/bin/sh\nprintf " and edited\\r\\n" >> "$2"\n')
    editor.chmod(0o755)
    terminal = start_chat(VISUAL=f"'{editor}' --wait")

    def send_message():
        request_count = len(model_server.bodies)
        terminal.press_keys("Enter")
        terminal.wait_until(lambda screen: len(model_server.bodies) > request_count and IDLE_PLACEHOLDER in screen)
        return get_user_messages(model_server)[-1]

    terminal.press_keys("a", "C-j", "b", "M-Enter", "c d", "M-b", "C-k")
    assert send_message() == "a\nb\nc "
    pasted = "".join(f"line {number} é\n" for number in range(3000))
    for number, bracketed in enumerate((True, False), 1):
        terminal.paste_text(pasted, bracketed=bracketed)
        terminal.wait_for_text(f"[Paste #{number}: 3,000 lines]")
        assert send_message() == pasted
    terminal.type_text("written")
    terminal.press_keys("C-g")
    terminal.wait_for_text("written and edited")
    assert send_message() == "written and edited"
    terminal.press_keys("C-r")
    terminal.wait_for_text(SEARCH_TITLE)
    terminal.enter_line("a b c")
    terminal.wait_for_text(without=[SEARCH_TITLE, IDLE_PLACEHOLDER])
    assert send_message() == "a\nb\nc "


def test_tool_output_expands_and_the_plan_toggles(start_chat, model_server):
    todos = [{"content": "Count", "status": "completed"}, {"content": "Report", "status": "completed"}]
    model_server.set_replies(call_tool("todo_write", todos=todos), call_bash("seq 101 112"))
    terminal = start_chat("--yolo")
    terminal.enter_line("go")
    terminal.wait_for_text(f"7 {COLLAPSED_LINES} (ctrl+o)", "│ 112", "Done.", IDLE_PLACEHOLDER, without=["│ 101"])
    terminal.press_keys("C-o")
    terminal.wait_for_text("│ 101", without=[COLLAPSED_LINES])
    terminal.press_keys("C-o", "C-t")
    terminal.wait_until(lambda screen: screen.count("Plan · 2/2 done") == 2 and "│ 101" not in screen)
    assert terminal.capture_scrollback().count("Bash seq") == 1


def test_resuming_shows_the_recent_history(start_chat, cli, model_server):
    model_server.set_replies(call_tool("write", path="a.txt", content="one\n"), reply_text("Wrote **it**."))
    session = json.loads(cli("run", "--json", "Write a file").stdout.splitlines()[-1])["session"]
    terminal = start_chat("-c")
    terminal.wait_for_text("Write a file", "✓ Write a.txt", "Wrote it.")
    terminal.enter_line("/new")
    terminal.wait_for_text(IDLE_PLACEHOLDER, "agent-ls 0", without=["Wrote it."])
    assert "Wrote it." in terminal.capture_scrollback()
    terminal.enter_line("/sessions")
    terminal.wait_for_text("Type to filter", session)
    terminal.press_keys("Enter")
    terminal.wait_for_text("Wrote it.", IDLE_PLACEHOLDER)
    terminal.enter_line("/quit")
    terminal.wait_for_shell_prompt()

    for command in (f"agent-ls -r {session}", "AGENT_LS_AUTO_RESUME=true agent-ls"):
        terminal.enter_line(f"clear; {command}")
        terminal.wait_for_text("Wrote it.", IDLE_PLACEHOLDER)
        terminal.press_keys("C-d")
        terminal.wait_for_shell_prompt()
    terminal.enter_line("agent-ls -r nothing; echo status $?")
    terminal.wait_for_text("status 2")


@pytest.mark.parametrize(("signal_number", "exit_code"), [(signal.SIGUSR1, 1), (signal.SIGTERM, 143)])
def test_the_terminal_is_restored_after_a_crash(
    open_terminal, project, model_server, tmp_path, signal_number, exit_code
):
    (tmp_path / "sitecustomize.py").write_text("import signal\nsignal.signal(signal.SIGUSR1, lambda *_: 1 / 0)\n")
    model_server.set_replies(call_bash("touch a"))
    terminal = open_terminal(PYTHONPATH=str(tmp_path))
    terminal.enter_line(
        "stty -g > before; sh -c 'echo $$ > pid; exec agent-ls chat go'; echo status $?; stty -g > after"
    )
    terminal.wait_for_text(APPROVAL_PROMPT)
    assert terminal.get_variable("cursor_flag") == "0"
    os.kill(int((project / "pid").read_text()), signal_number)
    terminal.wait_for_text(f"status {exit_code}")
    terminal.wait_for_shell_prompt()
    assert ("ZeroDivisionError" in terminal.capture_scrollback()) == (signal_number == signal.SIGUSR1)
    assert APPROVAL_PROMPT not in terminal.capture_scrollback()
    assert (project / "before").read_text() == (project / "after").read_text()
    assert (terminal.get_variable("cursor_flag"), terminal.get_variable("wrap_flag")) == ("1", "1")


def test_escape_sequences_never_reach_the_terminal(start_chat, project, model_server):
    escapes = "\x1b]2;taken\x07\x1b[41m\x1b[2J\x9b41m"
    (project / "f.txt").write_text(f"old {escapes}\n")
    todos = [{"content": escapes, "status": "completed"}]
    reply = f"# {escapes}\n&#27;[41m [a]({escapes})\n\n|a|\n|-|\n|{escapes}|\n```sh\n{escapes}\n```\nThe end."
    steps = (
        call_edit("f.txt", "old", escapes),
        call_bash(f"cat f.txt > g # {escapes}"),
        call_tool(escapes),
        call_tool("todo_write", todos=todos),
    )
    model_server.set_replies(*steps, reply_text(reply))
    terminal = start_chat()
    terminal.enter_line("go")
    for subject in ("? Edit", "? Bash"):
        terminal.wait_for_text(subject, APPROVAL_PROMPT)
        terminal.type_text("y")
    terminal.wait_for_text("The end.", IDLE_PLACEHOLDER)
    assert terminal.get_variable("pane_title") != "taken"
    assert "\x1b[41m" not in terminal.capture_scrollback("-e")
    assert "\ufffd]2;taken" in terminal.capture_scrollback()


def test_a_retried_reply_is_shown_once(start_chat, model_server):
    truncated_reply = ScriptedReply(body=build_sse_body({"content": "First line.\nSecond"}, is_complete=False))
    model_server.set_replies(
        truncated_reply, reply_text("First line.\nSecond line."), reply_error(400, "No such model")
    )
    terminal = start_chat()
    terminal.enter_line("go")
    terminal.wait_for_text("Trying again", "Second line.", IDLE_PLACEHOLDER)
    assert terminal.capture_scrollback().count("First line.") == 1
    terminal.enter_line("again")
    terminal.wait_for_text("✗", "No such model", IDLE_PLACEHOLDER)


def test_scrollback_contains_every_line_of_a_long_reply(start_chat, model_server):
    lines = [f"Line {number} of the reply." for number in range(5000)]
    model_server.set_replies(ScriptedReply(body=build_sse_body(*({"content": f"{line}\n"} for line in lines))))
    terminal = start_chat()
    terminal.enter_line("go")
    terminal.wait_for_text(lines[-1], IDLE_PLACEHOLDER)
    assert re.findall(r"Line \d+ of the reply\.", terminal.capture_scrollback()) == lines


def test_question_dialog_and_subagent_calls_are_displayed(start_chat, project, model_server):
    (project / "a.txt").write_text("text\n")
    question = call_tool("question", question="Which colour?", options=["red", "blue"])
    task = call_tool("task", agent="explore", prompt="Look around")
    model_server.set_replies(
        question, task, call_tool("read", path="a.txt"), reply_text("Inner report."), reply_text("Outer answer.")
    )
    terminal = start_chat()
    terminal.enter_line("go")
    terminal.wait_for_text("Which colour?", "blue", "Type an answer")
    terminal.press_keys("Down", "Enter")
    screen = terminal.wait_for_text("Outer answer.", IDLE_PLACEHOLDER)
    assert "blue" in model_server.tool_results[0]
    assert re.search(r"✓ Task .*Inner report.\n  ✓ Read a.txt", screen) and screen.count("Inner report.") == 1


def test_a_launch_with_no_model_connects_and_hides_the_key(open_terminal, model_server, private_state, monkeypatch):
    monkeypatch.delenv("AGENT_LS_MODEL")
    monkeypatch.delenv("AGENT_LS_BASE_URL")
    terminal = open_terminal()
    terminal.enter_line("agent-ls")
    terminal.wait_for_text("No model is set up yet.", "anthropic", "Type to filter")
    terminal.enter_line("custom")
    terminal.wait_for_text("The address of custom")
    terminal.enter_line(model_server.url)
    terminal.wait_for_text("it stays hidden")
    terminal.paste_text("sk-a-secret-value")
    terminal.wait_for_text("*" * 17)
    terminal.press_keys("Enter")
    terminal.wait_for_text(IDLE_PLACEHOLDER)
    assert "sk-a-secret" not in terminal.capture_scrollback()
    assert not any(b"sk-a-secret" in file.read_bytes() for file in private_state.rglob("prompts"))


def test_colors_depend_on_the_background_and_the_environment(start_chat):
    light_accent = "38;5;25m"
    terminal = start_chat()
    assert "\x1b[36m" in terminal.capture_screen("-e")
    terminal.type_text("\x1b]11;rgb:ffff/ffff/ffff\x1b\\")  # The OSC 11 report of a white background.
    terminal.wait_until(lambda _: light_accent in terminal.capture_screen("-e"))
    terminal.wait_for_text(IDLE_PLACEHOLDER, without=["rgb"])

    terminal = start_chat("--ascii --theme dracula", NO_COLOR="1")
    assert terminal.capture_screen().isascii()
    assert not re.search(r"\x1b\[(3[0-8]|4[0-8]|9\d)", terminal.capture_screen("-e"))
