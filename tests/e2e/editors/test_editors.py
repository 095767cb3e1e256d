"""End-to-end tests in Helix, Emacs and Neovim, without a plugin."""

import threading

import pytest

from tests.e2e.editors.screens import Emacs, Helix, Neovim
from tests.support.model_server import ScriptedReply, call_tool, reply_text
from tests.support.trees import write_files
from tests.support.turns import call_bash, call_edit

pytestmark = [pytest.mark.editor, pytest.mark.terminal]

ASCII_SOURCE = (
    'def greet(name):\n    return "hi " + name\n\n\ndef part(name):\n    return "bye " + name\n\n\nimport os\n'
)
CRLF_UNICODE_SOURCE = (
    ASCII_SOURCE.replace('"hi "', '"😀" + "hi "').replace("\n\n\ndef", "\n\f\n\ndef").replace("\n", "\r\n")
)
BUSY_LABEL = "working…"


@pytest.fixture(params=[Helix, Emacs, Neovim])
def open_editor(request, project, cli):
    editors = []

    def start(name):
        editor = request.param(project, name)
        editors.append(editor)
        editor.wait_for_server()
        return editor

    write_files(project, {".git/HEAD": "ref: refs/heads/main\n"})
    yield start
    for editor in editors:
        editor.close()


@pytest.mark.parametrize(
    "saved_text", [ASCII_SOURCE, CRLF_UNICODE_SOURCE], ids=["plain", "CRLF, emoji and a form feed"]
)
def test_comment_request_approval_revert_undo_and_save(saved_text, open_editor, project, model_server):
    write_files(project, {"app.py": saved_text.encode()})
    user_line = "mine = 'é'" + ("\r\n" if "\r" in saved_text else "\n")
    model_server.set_replies(
        call_edit("app.py", "hi ", "hello "), call_edit("app.py", "bye ", "farewell "), call_bash("cp app.py seen.txt")
    )
    editor = open_editor("app.py")
    editor.insert_line_above(1, user_line.strip())
    editor.insert_line_above(2, "# agent: be more polite")
    editor.select_code_action("Agent: be more polite")
    editor.approve_tool_call("edit")
    editor.wait_for_text("hello ", without=["# agent:"])
    editor.wait_until(lambda _: len(model_server.bodies) == 2)
    editor.approve_tool_call("edit")
    editor.approve_tool_call("bash")
    editor.wait_for_text("Unsaved in the editor: app.py")
    assert "be more polite" in model_server.requests[0]["messages"][1]["content"]
    edited_text = saved_text.replace("hi ", "hello ").replace("bye ", "farewell ")
    assert (project / "seen.txt").read_bytes() == (user_line + edited_text).encode()
    assert (project / "app.py").read_bytes() == saved_text.encode()

    editor.go_to_line(4)
    editor.go_to_next_diagnostic()
    editor.select_code_action("Revert hunk")
    editor.wait_for_text("hello ", '"bye "')
    editor.press_agent_key("u")
    editor.wait_for_text("Undid turn 1", '"hi "')
    editor.save_buffer()
    assert (project / "app.py").read_bytes() == (user_line + saved_text).encode()
    assert not (project / "seen.txt").exists()
    if editor.has_ruff_server:
        editor.go_to_line(9)
        editor.go_to_next_diagnostic()
        editor.wait_for_text("`os` imported but unused")


def test_edit_preserves_the_cursor_and_is_one_undo_step(open_editor, project, model_server, monkeypatch):
    monkeypatch.setenv("AGENT_LS_POSTURE", "full")
    write_files(project, {"a.md": "one x\ntwo\nthree\nfour x\n"})
    model_server.set_replies(call_tool("edit", path="a.md", old_string="x", new_string="y\nand more", replace_all=True))
    editor = open_editor("a.md")
    editor.go_to_line(3)
    editor.submit_prompt("go")
    editor.wait_for_text("four y", "Done.")
    editor.undo_edit()
    editor.wait_for_text("one x", "four x", without=["and more"])
    model_server.set_replies(call_edit("a.md", "one x", "zero\none x"))
    editor.go_to_line(3)
    editor.submit_prompt("again")
    editor.wait_for_text("zero", "Done.")
    editor.insert_text("!")
    editor.wait_until(lambda screen: any("!" in line and "three" in line for line in screen.split("\n")))


def test_chat_streams_while_the_user_types(open_editor, project, model_server):
    write_files(project, {"a.md": "one\n"})
    draft_typed = threading.Event()
    edit_call = call_edit("a.md", "one", "1")
    model_server.set_replies(
        ScriptedReply("Let me see.", edit_call.calls, before=draft_typed.wait), reply_text("First.\n\nSecond.")
    )
    editor = open_editor("a.md")
    editor.press_agent_key("o")
    editor.wait_for_text("Write below")
    editor.insert_text("count for me")
    editor.select_code_action("Send")
    editor.wait_for_text("## You", BUSY_LABEL)
    editor.insert_text("my next")
    draft_typed.set()
    editor.wait_for_text("Let me see.", "+1", "Approve or deny it")
    editor.press_agent_key("y")
    editor.wait_for_text("✓ edit", "Second.", without=[BUSY_LABEL])
    editor.insert_text(" message")
    editor.press_agent_key("s")
    editor.wait_until(lambda _: len(model_server.bodies) == 3)
    assert model_server.requests[-1]["messages"][-1]["content"] == "my next message"


def test_each_long_answer_is_scrolled_into_view(open_editor, project, model_server):
    write_files(project, {"a.md": "one\n"})
    model_server.set_replies(*(reply_text("\n".join(f"{word} {n}." for n in range(120))) for word in ("Early", "Late")))
    editor = open_editor("a.md")
    editor.submit_prompt("go")
    editor.wait_for_text("Early 0.")
    editor.submit_prompt("again")
    editor.wait_until(lambda _: len(model_server.bodies) == 2)
    if not isinstance(editor, Helix):  # Helix can only show a document in a new, focused split.
        editor.wait_for_text("Late 0.")
        editor.insert_text("mine")
        editor.wait_until(lambda screen: "onemine" in screen or "mineone" in screen)
    else:
        editor.wait_for_text("The answer is in the chat")
    editor.press_agent_key("o")
    editor.wait_for_text("Late 119.", "Write below")
    editor.insert_text("thanks")
    editor.press_agent_key("s")
    editor.wait_until(lambda _: len(model_server.bodies) == 3)
    assert model_server.requests[-1]["messages"][-1]["content"] == "thanks"


@pytest.mark.parametrize("open_editor", [Emacs], indirect=True)
def test_emacs_keeps_another_server_and_reports_a_dismissed_dialog(open_editor, project, model_server):
    write_files(project, {"run.sh": "echo 1\n"})
    model_server.set_replies(call_edit("run.sh", "1", "2"))
    editor = open_editor("run.sh")
    editor.press_keys("M-x")
    editor.enter_line("eglot")
    editor.wait_for_text("Connected! Server `ruff'")
    editor.submit_prompt("go")
    editor.wait_for_text("Choose an option")
    editor.press_keys("C-g")
    editor.wait_for_text("Answer with a code action")
    editor.press_agent_key("y")
    editor.wait_for_text("Done.")
    assert (project / "run.sh").read_text() == "echo 2\n"
