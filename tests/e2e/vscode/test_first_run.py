"""First use on a machine without agent-ls. Opening a window is slow, so one test covers the whole scenario."""

import json
import os
import signal
import subprocess

from playwright.sync_api import expect

from tests.e2e.vscode.workbench import PYTEST_MARKS, TIMEOUT_SECONDS
from tests.support.model_server import reply_text
from tests.support.waiting import wait_until

pytestmark = PYTEST_MARKS


def find_server_pids(directory):
    """Return the pids of the language servers whose executable is under `directory`."""
    listing = subprocess.run(["ps", "-ww", "-eo", "pid,args"], capture_output=True, text=True, check=True).stdout
    return [
        int(line.split()[0]) for line in listing.splitlines() if f"{directory}/" in line and "agent-ls --stdio" in line
    ]


def test_trust_install_connect_and_recover_from_crash(workbench, open_window, project, model_server, closed_port):
    workbench.reset(config="")
    workbench.server_link.unlink()
    fake_server = project / "fake-server"
    fake_server.write_text(f"#!/bin/sh\ntouch {project}/ran\n")
    fake_server.chmod(0o755)
    (project / ".vscode").mkdir()
    workspace_settings = {
        "agentLs.serverPath": str(fake_server),
        "agentLs.baseUrl": closed_port,
        "agentLs.posture": "full",
    }
    (project / ".vscode" / "settings.json").write_text(json.dumps(workspace_settings))
    window = open_window({"security.workspace.trust.enabled": True, "security.workspace.trust.startupPrompt": "never"})

    window.get_button("Manage Workspace Trust").click()
    window.page.locator(".workspace-trust-editor .monaco-button", has_text="Trust").first.click()
    window.page.locator(".monaco-modal-editor-block .codicon-close").first.click()
    window.get_button("Install the server").click()
    expect(window.get_button("Connect a provider")).to_be_visible(timeout=5 * TIMEOUT_SECONDS * 1000)

    model_server.key = "right-key"
    window.get_button("Connect a provider").click()
    window.pick_item("custom")
    window.submit_input("base URL", model_server.url)
    window.submit_input("model's name", "m")
    window.submit_input("Paste the key", "wrong-key")
    expect(window.quick_input.locator("input")).to_have_attribute("type", "password")
    window.submit_input("not saved", "right-key")
    expect(window.get_button("Model: custom/m")).to_be_visible()

    model_server.set_replies(reply_text("Hello from the model."))
    window.run_request("hello", expected_text="Hello from the model.")
    assert model_server.headers[-1]["authorization"] == "Bearer right-key"
    expect(window.get_button("Posture: ask")).to_be_visible()
    assert not (project / "ran").exists()

    expect(window.run_in_terminal("agent-ls status")).to_contain_text("custom/m")
    window.run_command("Terminal: Kill All Terminals")

    window.choose_setting("Posture: ask", "plan")
    [server_pid] = wait_until(lambda: find_server_pids(workbench.storage_directory))
    os.kill(server_pid, signal.SIGKILL)
    expect(window.turns.last).to_contain_text("The server stopped")
    expect(window.turns.first).to_contain_text("Hello from the model.")
    expect(window.get_button("Posture: plan")).to_be_visible()
    window.run_request("again")
    assert "Hello from the model." in str(model_server.requests[-1]["messages"])
