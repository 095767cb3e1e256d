"""Buffers, review, undo and diagnostics."""

import json
import re

from playwright.sync_api import expect

from tests.e2e.vscode.workbench import PYTEST_MARKS, build_config
from tests.support.model_server import ScriptedReply, call_tool, reply_text
from tests.support.turns import call_bash, call_edit, get_user_texts
from tests.support.waiting import wait_until

pytestmark = PYTEST_MARKS
DIRTY_CLASS = re.compile(r"\bdirty\b")
# VS Code first renders cached code lenses, which are not clickable. Only a script in the page is fast enough to move
# the focus before the real lenses replace them.
FOCUS_CHAT_ON_LENSES_SCRIPT = """() => new MutationObserver((_, observer) => {
    if (!document.querySelector(".monaco-editor.focused .codelens-decoration")) return;
    observer.disconnect();
    document.querySelector("iframe.webview").contentWindow[0].focus();
}).observe(document.body, { subtree: true, childList: true, attributes: true })"""


def test_approve_review_undo_cancel_and_reload(workbench, open_window, project, model_server):
    workbench.reset(build_config(model_server, "ask"))
    app_file = project / "my äpp (1).txt"
    app_file.write_bytes(b"\xef\xbb\xbffirst = 1\r\na\r\nb\r\nc\r\nd\r\nlast = 1\r\n")
    window = open_window()
    window.open_file(app_file.name)
    window.page.keyboard.type("typed ")

    model_server.set_replies(
        call_edit(app_file.name, "typed first = 1", "typed first = 2"),
        call_edit(app_file.name, "last = 1", "last = 2"),
        call_bash("cat *.txt | tee copy.log"),
        reply_text("Both are 2 now."),
    )
    window.send_message("set both to 2")
    expect(window.chat.locator(".dialog .line.added")).to_have_text("typed first = 2")
    expect(window.editor).not_to_contain_text("first = 2")
    window.get_button("Open in the diff editor").click()
    expect(window.diff_editor.locator(".editor.modified")).to_contain_text(re.compile(r"first\s=\s2.*last\s=\s1"))
    window.chat.get_by_role("button", name="Do not ask again").click()
    window.get_button("Allow in this session").click()
    expect(window.chat.get_by_text("Run this command?")).to_be_visible()
    expect(window.tabs).to_have_count(1)
    expect(window.editor).to_contain_text("last = 2")
    expect(window.active_tab).to_have_class(DIRTY_CLASS)
    assert b"2" not in app_file.read_bytes()

    window.message_input.press("Control+Enter")
    window.wait_for_answer("Both are 2 now.")
    assert "typed first = 2" in (project / "copy.log").read_text()
    assert app_file.read_bytes() == b"\xef\xbb\xbftyped first = 2\r\na\r\nb\r\nc\r\nd\r\nlast = 2\r\n"

    changed_files = window.chat.get_by_role("list", name="Changed files")
    expect(changed_files).to_contain_text("+2 -2")
    window.get_button("Revert copy.log").click()
    wait_until(lambda: not (project / "copy.log").exists())
    expect(window.get_code_lenses("Revert")).to_have_count(2)
    window.get_code_lenses("Revert").last.click()
    expect(window.editor).to_contain_text("last = 1")
    expect(window.editor).to_contain_text("first = 2")
    expect(changed_files).to_contain_text("+1 -1")

    changed_files.get_by_text(app_file.name).click()
    expect(window.diff_editor).to_contain_text("typed first = 1")
    window.run_command("View: Close Editor")
    window.run_command("Agent: Undo Last Turn")
    expect(window.editor).to_contain_text("typed first = 1")
    expect(changed_files).to_be_hidden()
    expect(window.chat.get_by_text("Both are 2 now.")).to_be_hidden()
    window.get_button("Redo").click()
    expect(window.editor).to_contain_text("typed first = 2")

    model_server.set_replies(ScriptedReply("Let me think", hang=True))
    window.send_message("think for ever")
    expect(window.turns.last).to_contain_text("Let me think")
    window.send_message("and another thing")
    expect(window.chat.get_by_role("list", name="Queued messages")).to_have_text("and another thing")
    window.send_message("/undo ")
    expect(window.turns.last).to_contain_text("/undo waits for this turn to end.")
    window.stop_button.focus()
    window.press_keys("Escape")
    window.wait_for_answer("Stopped")
    expect(window.message_input).to_have_value("and another thing")

    window.choose_setting("Thinking: default", "high")
    window.choose_setting("Posture: ask", "plan")
    window.run_command("Agent: Add File to Agent Chat")
    expect(window.chat.locator(".composer .chip:not(.implicit)")).to_have_text(app_file.name)
    window.reload()
    expect(window.get_button("Posture: plan")).to_be_visible()
    expect(window.get_button("Thinking: high")).to_be_visible()
    expect(window.chat.locator(".composer .chip:not(.implicit)")).to_have_text(app_file.name)
    expect(window.turns.first).to_contain_text("Both are 2 now.")
    expect(window.turns.first.locator(".line.added").first).to_have_text("typed first = 2")
    expect(window.message_input).to_have_value("and another thing")
    expect(changed_files).to_contain_text("+1 -1")
    window.run_request("go on")
    assert get_user_texts(model_server.requests[-1])[0].startswith("set both to 2")
    window.editor.hover(position={"x": 50, "y": 50})
    # A restored editor keeps line 1 at the top, so code lenses that are added later are above the viewport.
    wait_until(lambda: window.page.mouse.wheel(0, -500) or window.get_code_lenses("Keep").count())
    window.get_code_lenses("Keep").click()
    expect(changed_files).to_be_hidden()
    expect(window.editor).to_contain_text("typed first = 2")


def test_code_lenses_work_when_chat_takes_focus_during_rendering(open_window, project, model_server):
    (project / "changed.txt").write_text("kept\nold\n")
    (project / "other.txt").write_text("")
    window = open_window({"workbench.editor.enablePreview": False})
    window.open_file("changed.txt")
    model_server.set_replies(call_edit("changed.txt", "old", "new"))
    window.run_request("renew it")
    expect(window.get_code_lenses("Revert")).to_be_visible()
    window.open_file("other.txt")
    expect(window.get_code_lenses("Revert")).to_be_hidden()

    window.page.evaluate(FOCUS_CHAT_ON_LENSES_SCRIPT)
    window.press_keys("Alt+1")
    expect(window.active_tab).to_contain_text("changed.txt")
    wait_until(lambda: window.message_input.evaluate("() => document.hasFocus()"))
    window.get_code_lenses("Revert").click()
    expect(window.editor).to_contain_text("old")


def test_typescript_errors_reach_model_and_agent_edits_are_not_formatted(open_window, project, model_server):
    (project / "tsconfig.json").write_text("{}\n")
    (project / "closed.ts").write_text("export const count: number = 1;\n")
    (project / "huge.ts").write_text("export const size: number = 1;\n" + f"// {'.' * 1000}\n" * 2000)
    (project / "shown.ts").write_text("export const wrong: string = 1;\n")
    background_file = project / "background.ts"
    background_file.write_text("export const a = 1;\n")
    (project / "typed.txt").write_text("\nold\n")
    format_settings = {"editor.formatOnSave": True, "files.trimTrailingWhitespace": True}
    auto_save_settings = {"[plaintext]": {"files.autoSave": "afterDelay"}, "files.autoSaveDelay": 3_600_000}
    window = open_window({**format_settings, **auto_save_settings, "workbench.editor.enablePreview": False})
    window.open_file("typed.txt")
    window.page.keyboard.type("mine")
    window.open_file("background.ts")
    window.open_file("shown.ts")
    expect(window.page.locator(".squiggly-error")).to_be_visible()

    window.get_button("Add context").click()
    window.pick_item("Problems")
    expect(window.get_button("Remove 1 problem")).to_be_visible()
    model_server.set_replies(call_edit("huge.ts", "= 1", '= "one"'), call_edit("closed.ts", "= 1", '= "one"'))
    window.run_request("break a file that is not open", expected_text="new errors")
    error_phrase = "not assignable"
    assert f"Type 'string' is {error_phrase} to type 'number'" in model_server.last_tool_result
    assert '"one"' in (project / "huge.ts").read_text()
    assert error_phrase not in model_server.tool_results[0]
    assert "shown.ts:1: error" in str(get_user_texts(model_server.requests[0]))
    assert '"one"' in (project / "closed.ts").read_text()
    expect(window.tabs).to_have_count(3)

    model_server.set_replies(
        call_edit("background.ts", "a = 1;", "a   =   2;  "),
        call_edit("typed.txt", "old", "new  "),
        reply_text("Untidy."),
    )
    window.run_request("edit a file in the background", expected_text="Untidy.")
    window.run_command("File: Save All Files")
    wait_until(lambda: "2" in background_file.read_text() and "new" in (project / "typed.txt").read_text())
    assert (project / "typed.txt").read_text() == "mine\nnew  \n"
    assert background_file.read_text() == "export const a   =   2;  \n"
    expect(window.active_tab).to_contain_text("shown.ts")

    model_server.set_replies(
        call_edit("shown.ts", "= 1;", '=   "1";') + call_tool("write", path="new.txt", content="new\n"),
        reply_text("Fixed."),
    )
    window.editor.get_by_text("wrong").click()
    expect(window.page.locator(".lightBulbWidget")).to_be_visible()
    window.show_quick_fix("Fix with agent")
    window.press_keys("Enter")
    window.wait_for_answer("Fixed.")
    assert "not assignable to type 'string'" in get_user_texts(model_server.requests[-1])[-1]
    expect(window.get_code_lenses("Keep")).to_have_count(1)
    window.editor.get_by_text("wrong").click()
    window.press_keys("Control+End", *"//", "Control+s")
    wait_until(lambda: "//" in (project / "shown.ts").read_text())
    assert '=   "1";' in (project / "shown.ts").read_text()

    window.get_button("Undo all").click()
    expect(window.get_button("Undo all")).to_be_hidden()
    wait_until(lambda: background_file.read_text() == "export const a = 1;\n")
    wait_until(lambda: (project / "shown.ts").read_text() == "export const wrong: string = 1;\n//")
    wait_until(lambda: (project / "closed.ts").read_text() == "export const count: number = 1;\n")
    wait_until(lambda: not (project / "new.txt").exists())


def test_untitled_buffer_keyboard_navigation_and_second_workspace_folder(workbench, open_window, project, model_server):
    workbench.reset(build_config(model_server, "ask"))
    second_root = project.with_name("second")
    second_root.mkdir()
    (second_root / "notes.txt").write_text("alpha\n")
    (second_root / "agent-ls.toml").write_text('thinking = "low"\n')
    workspace_file = project.with_name("both.code-workspace")
    workspace_file.write_text(json.dumps({"folders": [{"path": str(project)}, {"path": str(second_root)}]}))
    window = open_window(workspace_path=workspace_file)

    window.run_command("File: New Untitled Text File")
    expect(window.active_tab).to_contain_text("Untitled-1")
    window.editor.click()
    window.page.keyboard.type("draft\n")
    window.press_keys("Control+Alt+a")
    expect(window.message_input).to_be_focused()
    model_server.set_replies(
        call_edit("Untitled-1.untitled", "draft", "final"), call_bash("touch one"), call_bash("touch two")
    )
    window.page.keyboard.type("finish it\n")
    window.shift_tab_to("Allow")
    window.press_keys("Enter")
    expect(window.editor).to_contain_text("final")
    assert "Untitled-1.untitled" in get_user_texts(model_server.requests[0])[0]

    expect(window.chat.locator(".dialog")).to_contain_text("touch one")
    window.get_button("Allow").click()
    expect(window.chat.locator(".dialog")).to_contain_text("touch two")
    window.get_button("Allow").dispatch_event("click", {"detail": 2})  # The second click of a double click.
    window.message_input.dispatch_event("keydown", {"key": "Enter", "ctrlKey": True, "repeat": True})
    window.shift_tab_to("Or say what to do instead")
    window.page.keyboard.type("one is enough\n")
    window.wait_for_answer("Done.")
    assert "one is enough" in model_server.last_tool_result
    assert [path.name for path in project.iterdir()] == ["one"]

    window.run_command("Agent: Go to Next Change")
    expect(window.page.locator(".editor-instance .monaco-editor.focused")).to_be_visible()
    window.run_command("Agent: Revert Changes in File")
    expect(window.editor).to_contain_text("draft")

    window.open_file("notes.txt")
    window.run_command("Agent: Explain")
    window.get_button("Trust this project").click()
    window.wait_for_answer("Done.")
    expect(window.get_button("Thinking: low")).to_be_visible()
    assert "alpha" in str(get_user_texts(model_server.requests[-1]))
    window.reload()
    expect(window.get_button("Folder: second")).to_be_visible()
    expect(window.turns).to_have_text([re.compile("^Explain")])
