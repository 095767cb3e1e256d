"""The chat panel: how it renders replies, and what it sends to the server."""

import json
import re
import threading

from playwright.sync_api import expect

from tests.e2e.vscode.workbench import PYTEST_MARKS, build_config
from tests.support.model_server import ScriptedReply, call_tool, reply_error, reply_text
from tests.support.turns import call_bash, call_edit, get_user_texts

pytestmark = PYTEST_MARKS

PNG_BASE64 = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
PASTE_IMAGE_SCRIPT = """(textarea, base64) => {
    const clipboardData = new DataTransfer();
    const bytes = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
    clipboardData.items.add(new File([bytes], "image.png", { type: "image/png" }));
    textarea.dispatchEvent(new ClipboardEvent("paste", { clipboardData }));
}"""
LOAD_IMAGE_SCRIPT = """(_, src) => new Promise((resolve) => {
    document.addEventListener("securitypolicyviolation", (event) => resolve(event.violatedDirective));
    Object.assign(new Image(), { src, onerror: () => setTimeout(() => resolve("no policy"), 5000) });
})"""


def build_streamed_reply(text, reasoning=""):
    """Return a model step that streams `reasoning`, then `text` one character per delta."""
    deltas = [{"reasoning_content": reasoning}, *({"content": character} for character in text)]
    choices = [{"index": 0, "delta": delta} for delta in deltas] + [{"index": 0, "delta": {}, "finish_reason": "stop"}]
    chunks = [json.dumps({"choices": [choice]}) for choice in choices]
    return ScriptedReply(body="".join(f"data: {chunk}\n\n" for chunk in [*chunks, "[DONE]"]).encode())


def test_replies_render_as_markdown_and_never_as_html(open_window, project, model_server, closed_port):
    (project / "notes.txt").write_text("one\ntwo\nthree\n")
    window = open_window()
    answer = window.turns.last.locator("> .markdown")

    markup = f'<img src="{closed_port}/a.png"><b>bold</b><script>document.title = "ran"</script>'
    links = f"![pixel]({closed_port}/b.png) [run](command:workbench.action.openSettings) [js](javascript:void(0))"
    model_server.set_replies(
        call_bash("echo '<i>output</i>'"), reply_text(f"{markup}\n\n{links} [notes](notes.txt#L2) `notes.txt:3` `a.b`")
    )
    window.run_request("<u>show me</u>", expected_text=markup)
    window.chat.get_by_role("button", name=re.compile("^Run")).click()
    expect(window.chat.locator(".output")).to_contain_text("<i>output</i>")
    expect(window.chat.locator(".user-message")).to_have_text("<u>show me</u>")
    expect(window.turns.locator("img, b, i, u, script")).to_have_count(0)
    assert answer.evaluate(LOAD_IMAGE_SCRIPT, f"{closed_port}/c.png") == "img-src"
    link_targets = answer.locator("a").evaluate_all("(links) => links.map((a) => a.href)")
    assert link_targets == [f"{closed_port}/a.png", f"{closed_port}/b.png"]
    expect(answer.get_by_role("button")).to_have_text(["notes", "notes.txt:3"])
    window.get_button("notes").click()
    expect(window.page.locator(".statusbar")).to_contain_text("Ln 2, Col 1")

    text = "# Title\n\n1. one\n\n2. two\n\n| a |\n|---|\n| b |\n\n```python\ndef f():\n\n    pass\n```\n\nThe end."
    model_server.set_replies(build_streamed_reply(text, reasoning="Let me see."))
    window.run_request("stream", expected_text="The end.")
    assert answer.evaluate("(e) => [...e.children].map((c) => c.className || c.localName)") == [
        *("h1", "ol", "table", "code-block", "p")
    ]
    expect(answer.locator(".hljs-keyword")).to_have_text(["def", "pass"])
    expect(window.chat.get_by_text("Let me see.")).to_be_hidden()
    window.get_button("Reasoning").click()
    expect(window.chat.get_by_text("Let me see.")).to_be_visible()
    window.get_button("Copy code").click()
    window.message_input.click()
    window.press_keys("Control+v")
    expect(window.message_input).to_have_value("def f():\n\n    pass")

    code = "".join(f"pass  # {n}\n\n" for n in range(3000))
    model_server.set_replies(reply_text(f"- [x] long\n\n```python\n{code}```"))
    window.run_request("a long block", expected_text="2999")
    assert answer.locator("pre").text_content() == code[:-1]
    expect(answer.locator(".hljs-keyword").first).to_have_text("pass")
    expect(answer.get_by_role("img", name="Done")).to_have_count(1)

    model_server.set_replies(reply_error(401, "Unknown key."))
    window.run_request("fail", expected_text="Unknown key.")
    expect(window.get_button("Connect a provider")).to_be_visible()

    chat_hidden = threading.Event()
    question = call_tool("question", question="See [this](command:workbench.action.openSettings)?")
    model_server.set_replies(ScriptedReply(calls=question.calls, before=chat_hidden.wait))
    window.send_message("ask me")
    window.page.get_by_role("tab", name="Explorer").click()
    expect(window.message_input).to_be_hidden()
    chat_hidden.set()
    notification = window.toasts.locator(".notification-list-item-message", has_text="The agent asks: See [this]")
    expect(notification).to_be_visible()
    expect(window.toasts.locator(".notification-list-item-message a")).to_have_count(0)
    window.toasts.get_by_role("button", name="Show").click()
    window.chat.get_by_role("textbox", name="Type an answer").fill("no thanks")
    window.press_keys("Enter")
    window.wait_for_answer("Done.")
    assert "no thanks" in model_server.last_tool_result


def test_long_turn_hides_older_steps(open_window, project, model_server):
    (project / "notes.txt").write_text("line\n" * 120)
    window = open_window()
    model_server.set_replies(*(call_tool("read", path="notes.txt", offset=number, limit=1) for number in range(1, 121)))
    window.run_request("read on")
    expect(window.turns.locator(".tool")).to_have_count(70)
    window.get_button("Show 50 earlier steps").click()
    expect(window.turns.locator(".tool")).to_have_count(120)


def test_attachments_planning_questions_and_history(workbench, open_window, project, model_server):
    workbench.reset(build_config(model_server, "auto") + "[providers.custom.models.m]\nimages = true\n")
    notes = project / "notes.txt"
    notes.write_text("alpha\nbeta\n")
    (project / "other.txt").write_text("gamma\n")
    window = open_window()

    window.open_file("notes.txt")
    window.press_keys("Shift+End", "Control+Alt+a")
    expect(window.message_input).to_be_focused()
    expect(window.get_button("Remove notes.txt:1")).to_have_count(1)
    window.page.keyboard.type("compare with @oth")
    expect(window.chat.get_by_role("option")).to_have_text(["@other.txt"])
    window.press_keys("Enter")
    expect(window.message_input).to_have_value("compare with @other.txt ")
    window.message_input.evaluate(PASTE_IMAGE_SCRIPT, PNG_BASE64)
    expect(window.get_button("Remove image.png")).to_be_visible()
    window.press_keys("Enter")
    window.wait_for_answer("Done.")
    request_text = str(get_user_texts(model_server.requests[-1]))
    assert (
        "alpha" in request_text
        and "gamma" in request_text
        and PNG_BASE64 in request_text
        and "beta" not in request_text
    )

    expect(window.run_in_terminal("echo $((1000 + 337))")).to_contain_text("1337")
    window.run_command("Terminal: Select All")
    window.run_command("Agent: Add Terminal Selection")
    expect(window.get_button("Remove Terminal selection")).to_be_visible()
    window.run_request("/cost", expected_text="tokens")
    expect(window.get_button("Remove Terminal selection")).to_be_visible()
    window.run_request("what is this number?")
    assert "1337" in str(get_user_texts(model_server.requests[-1])[-1])
    window.run_command("Terminal: Kill All Terminals")

    window.run_command("Agent: New Session")
    expect(window.chat.get_by_text("compare with")).to_be_hidden()
    window.get_button("Remove notes.txt:1").click()
    window.choose_setting("Posture: auto", "plan")
    model_server.set_replies(
        call_tool("question", question="Which word?", options=["delta", "omega"]), reply_text("Here is the plan.")
    )
    window.send_message("plan a rename")
    expect(window.status_item).to_contain_text("needs an answer")
    window.get_button("omega").click()
    window.wait_for_answer("Here is the plan.")
    assert "omega" in model_server.last_tool_result
    assert "notes.txt" not in str(get_user_texts(model_server.requests[-1]))

    todos = [{"content": "Rename it", "status": "completed"}, {"content": "Tell the team", "status": "pending"}]
    model_server.set_replies(call_tool("todo_write", todos=todos) + call_edit("other.txt", "gamma", "omega"))
    window.get_button("Approve the plan and build").click()
    window.wait_for_answer("Done.")
    expect(window.chat.get_by_role("button", name="Plan 1/2")).to_be_visible()
    assert (project / "other.txt").read_text() == "omega\n"

    (project / "other.txt").write_text("mine\n")
    window.get_button("Restore to here").last.click()
    expect(window.get_button("Overwrite my changes")).to_be_visible()
    window.run_request("/cost", expected_text="tokens")
    expect(window.get_button("Overwrite my changes")).to_be_hidden()
    window.get_button("Restore to here").last.click()
    window.get_button("Overwrite my changes").click()
    expect(window.get_button("Restore to here")).to_have_count(1)
    assert (project / "other.txt").read_text() == "gamma\n"
    window.get_button("Edit and resend").click()
    expect(window.message_input).to_have_value("plan a rename")

    window.run_command("Agent: Show Sessions")
    window.pick_item("compare with")
    expect(window.turns.first).to_contain_text("compare with @other.txt")
