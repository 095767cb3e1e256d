import pytest

from tests.support.model_server import ScriptedReply, reply_text
from tests.support.turns import call_bash, call_edit


def test_piped_conversation_prints_plain_ascii(cli, project, model_server):
    (project / "app.py").write_text("x = 1\n")
    table = "| Name | Value |\n|---|---|\n| x | 2 \x1b[41m |"
    model_server.set_replies(
        call_edit("app.py", "1", "2"), call_bash("touch a"), reply_text(table), reply_text("Goodbye.")
    )
    result = cli("chat", input="\ufeffSet x\r\nYes\r\nuse no files\r\n\r\n/posture\r\nplan\r\nthanks")

    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.isascii() and "\x1b" not in result.stdout
    for line in ("Needs approval: Edit app.py", "Done: Edit app.py - +1 -1", "Denied: Bash touch a", "Name: x"):
        assert line in result.stdout
    assert model_server.requests[0]["messages"][-1]["content"] == "Set x"
    assert model_server.last_tool_result == "The user denied this: use no files"
    assert (project / "app.py").read_text() == "x = 2\n"
    assert "plan" in result.stdout.partition("Name: x")[2] and "Goodbye." in result.stdout


def test_resuming_shows_the_last_five_turns(cli):
    cli("chat", input="".join(f"request {number}\n" for number in range(8)))
    output = cli("chat", "-c").stdout
    assert "Earlier turns are not shown." in output
    assert [number for number in range(8) if f"request {number}" in output] == [3, 4, 5, 6, 7]


def test_the_end_of_input_approves_nothing(cli, project, model_server, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.delenv("NO_COLOR", raising=False)
    model_server.set_replies(call_bash("touch a"))
    result = cli("chat", "go")
    assert "\x1b[33mDenied:" in result.stdout
    assert not (project / "a").exists()


@pytest.mark.terminal
def test_a_dumb_terminal_gets_the_plain_chat(open_terminal, model_server):
    model_server.set_replies(ScriptedReply("Half\n", hang=True), reply_text("Whole."))
    terminal = open_terminal()
    terminal.enter_line("TERM=dumb agent-ls")
    terminal.wait_for_text("You:")
    terminal.paste_text("one\ntwo\n", bracketed=False)
    terminal.wait_for_text("Half")
    assert model_server.requests[0]["messages"][-1]["content"] == "one\ntwo"
    terminal.press_keys("C-c")
    terminal.wait_until(lambda screen: "Interrupted." in screen and screen.endswith("You:"))
    terminal.enter_line("again")
    terminal.wait_until(lambda screen: "Whole." in screen and screen.endswith("You:"))
    terminal.press_keys("C-d")
    terminal.wait_for_shell_prompt()
