"""A test driver that runs the packaged extension in VS Code (code-server) and controls it through Chromium."""

import contextlib
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import TimeoutError as PlaywrightTimeout
from playwright.sync_api import expect, sync_playwright

from tests.support.waiting import wait_until

EXTENSION_DIRECTORY = Path(__file__).parents[3] / "editors" / "vscode"
REQUIRED_PROGRAMS = ("code-server", "chromium", "npm")
TIMEOUT_SECONDS = 60
PYTEST_MARKS = [pytest.mark.editor, pytest.mark.registry, pytest.mark.xdist_group("vscode"), pytest.mark.timeout(600)]

_OFFLINE_SETTINGS = {
    "telemetry.telemetryLevel": "off",
    "update.mode": "none",
    "extensions.autoCheckUpdates": False,
    "extensions.autoUpdate": False,
    "extensions.ignoreRecommendations": True,
    "workbench.enableExperiments": False,
    "workbench.settings.enableNaturalLanguageSearch": False,
    "typescript.disableAutomaticTypeAcquisition": True,
    "json.schemaDownload.enable": False,
    "npm.fetchOnlinePackageInfo": False,
    "remote.autoForwardPorts": False,
    "chat.disableAIFeatures": True,
}
_DEFAULT_SETTINGS = {
    "security.workspace.trust.enabled": False,
    "workbench.startupEditor": "none",
    "workbench.secondarySideBar.defaultVisibility": "hidden",
    "files.autoSave": "off",
    "terminal.integrated.gpuAcceleration": "off",
    "editor.quickSuggestions": {"other": "off"},
}
_CHROMIUM_ARGUMENTS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


def _run_command(command, **options):
    """Run `command`, and fail with its output if the exit code is not 0."""
    result = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert result.returncode == 0, result.stdout + result.stderr


def package_extension(vsix):
    """Build the extension and write its package to the path `vsix`."""
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    if not (EXTENSION_DIRECTORY / "node_modules").exists():
        _run_command(["npm", "ci"], cwd=EXTENSION_DIRECTORY)
    _run_command(["npm", "run", "package", "--", "--out", vsix], cwd=EXTENSION_DIRECTORY, env=environment)


class Workbench:
    """One code-server and one browser. The only `agent-ls` on code-server's PATH is the symlink `server_link`."""

    def __init__(self, base_directory, browser, closed_port):
        self.base_directory = base_directory
        self._browser = browser
        self.server_link = base_directory / "bin" / "agent-ls"
        self.config_path = base_directory / "config" / "agent-ls" / "config.toml"
        self.storage_directory = base_directory / "user" / "User" / "globalStorage" / "agent-ls.agent-ls"
        for directory in (
            self.server_link.parent,
            base_directory / "home",
            base_directory / "user" / "User",
            base_directory / "user" / "Machine",
        ):
            directory.mkdir(parents=True)
        program = Path(shutil.which("code-server")).resolve()
        path_entries = [directory for directory in os.get_exec_path() if not Path(directory, "agent-ls").exists()]
        excluded_variables = re.compile(r"AGENT_LS_.*|ZAI_.*|VSCODE_.*|.*_(API_KEY|BASE_URL|API_TOKEN)")
        self.environment = {
            **{name: value for name, value in os.environ.items() if not excluded_variables.fullmatch(name)},
            **{f"XDG_{kind.upper()}_HOME": str(base_directory / kind) for kind in ("config", "data", "cache")},
            **dict.fromkeys(("OLLAMA_BASE_URL", "LMSTUDIO_BASE_URL"), closed_port),
            "HOME": str(base_directory / "home"),
            "EXTENSIONS_GALLERY": "{}",
            "VSCODE_CLI": "1",  # Otherwise code-server reads PATH from a login shell.
            # `program.parent` contains code-server's own Node.js.
            "PATH": os.pathsep.join(map(str, [self.server_link.parent, program.parent, *path_entries])),
        }
        self._command = [
            program,
            "--user-data-dir",
            base_directory / "user",
            "--extensions-dir",
            base_directory / "extensions",
        ]

    @contextlib.contextmanager
    def serve(self, vsix):
        """Install `vsix`, and run code-server until the context exits."""
        _run_command([*self._command, "--install-extension", vsix], env=self.environment)
        options = ["--auth", "none", "--bind-addr", "127.0.0.1:0", "--disable-proxy", "--ignore-last-opened"]
        command = [*self._command, *options, "--disable-telemetry", "--disable-update-check"]
        log = self.base_directory / "code-server.log"
        with log.open("w") as output:
            process = subprocess.Popen(
                command, env=self.environment, stdout=output, stderr=output, start_new_session=True
            )
        try:
            self.url = wait_until(lambda: re.search(r"listening on (http://\S+)", log.read_text()))[1]
            self._browser_context = self._browser.new_context(
                locale="en-US",
                viewport={"width": 1280, "height": 900},
                permissions=["clipboard-read", "clipboard-write"],
            )
            self._browser_context.set_default_timeout(TIMEOUT_SECONDS * 1000)
            yield self
        finally:
            os.killpg(process.pid, signal.SIGTERM)
            process.wait()

    def reset(self, config=""):
        """Put agent-ls on PATH, and replace the user's configuration with the TOML text `config`."""
        shutil.rmtree(self.config_path.parent, ignore_errors=True)
        self.config_path.parent.mkdir(parents=True)
        self.config_path.write_text(config)
        self.server_link.unlink(missing_ok=True)
        self.server_link.symlink_to(Path(sys.executable).with_name("agent-ls"))

    def write_settings(self, settings):
        """Write VS Code's user settings: the test defaults, overridden by `settings`."""
        (self.base_directory / "user" / "User" / "settings.json").write_text(
            json.dumps(_OFFLINE_SETTINGS | _DEFAULT_SETTINGS | settings)
        )

    @contextlib.contextmanager
    def open_window(self, workspace_path, settings=None):
        """Yield a `Window` with the chat visible. `workspace_path` is a directory or a .code-workspace file."""
        self.write_settings(settings or {})
        page = self._browser_context.new_page()
        try:
            page.goto(f"{self.url}?{'folder' if workspace_path.is_dir() else 'workspace'}={workspace_path}")
            yield Window(page).show_chat()
        finally:
            page.goto("about:blank")  # Unloading the page stops its extension host and the language server.
            page.close()


@contextlib.contextmanager
def open_workbench(base_directory):
    """Package the extension, and yield a running `Workbench` that keeps its files in `base_directory`."""
    expect.set_options(timeout=TIMEOUT_SECONDS * 1000)
    package_extension(base_directory / "agent-ls.vsix")
    with socket.socket() as unused_socket, sync_playwright() as playwright:
        unused_socket.bind(("127.0.0.1", 0))
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=_CHROMIUM_ARGUMENTS)
        workbench = Workbench(base_directory, browser, f"http://127.0.0.1:{unused_socket.getsockname()[1]}")
        with workbench.serve(base_directory / "agent-ls.vsix"), browser:
            yield workbench


def build_config(model_server, posture="ask"):
    """Return a user configuration that selects the scripted `model_server` and `posture`."""
    return f'model = "custom/m"\nbase_url = "{model_server.url}"\nposture = "{posture}"\n'


class Window:
    """A page object with the locators and user actions of one VS Code window."""

    def __init__(self, page):
        self.page = page
        self.chat = page.frame_locator("iframe.webview").frame_locator("#active-frame")
        self.message_input = self.chat.get_by_role("textbox", name="Message")
        self.stop_button = self.get_button("Stop")
        self.turns = self.chat.locator(".turn")
        self.editor = page.locator(".editor-instance .view-lines")
        self.diff_editor = page.locator(".monaco-diff-editor")
        self.active_tab = page.locator(".tab.active")
        self.tabs = page.locator(".tabs-container .tab")
        self.quick_input = page.locator(".quick-input-widget")
        self.toasts = page.locator(".notifications-toasts")
        self.status_item = page.locator('.statusbar-item[id="agent-ls.agent-ls.agentLs"]')

    def show_chat(self):
        self.status_item.click()
        expect(self.chat.locator("main")).to_be_visible()
        return self

    def get_button(self, name):
        return self.chat.get_by_role("button", name=name, exact=True)

    def send_message(self, text):
        self.message_input.fill(text)
        self.message_input.press("Enter")

    def run_request(self, text, expected_text="Done."):
        """Send `text`, and wait until its turn contains `expected_text` and has ended."""
        self.send_message(text)
        expect(self.turns.last).to_contain_text(text)
        self.wait_for_answer(expected_text)

    def wait_for_answer(self, text):
        """Wait until the last turn contains `text` and has ended."""
        expect(self.turns.last).to_contain_text(text)
        expect(self.stop_button).to_be_hidden()

    def pick_item(self, text):
        """Select the first item that contains `text` in the open quick pick."""
        self.quick_input.locator("input").fill(text)
        self.quick_input.locator(".monaco-list-row", has_text=text).first.click()

    def choose_setting(self, button_name, value):
        """Pick `value` with the picker button `button_name`, and check that the focus returns to the chat."""
        self.get_button(button_name).click()
        self.pick_item(value)
        expect(self.get_button(f"{button_name.partition(':')[0]}: {value}")).to_be_visible()
        expect(self.message_input).to_be_focused()

    def shift_tab_to(self, name):
        """Press Shift+Tab until the button or text box `name` has the focus."""
        control = self.get_button(name).or_(self.chat.get_by_role("textbox", name=name))
        expect(control).to_be_visible()
        for _ in range(20):
            self.press_keys("Shift+Tab")
            if control.evaluate("(control) => control === document.activeElement"):
                return
        raise AssertionError(f"{name!r} was not focused after 20 presses of Shift+Tab.")

    def submit_input(self, prompt, text):
        """Wait for an input box that shows `prompt`, and submit `text`."""
        expect(self.quick_input).to_contain_text(prompt)
        self.quick_input.locator("input").fill(text)
        self.page.keyboard.press("Enter")

    def run_command(self, title):
        """Run the command `title` from the command palette."""
        self._select_in_quick_open(title, f">{title}")

    def _select_in_quick_open(self, text, query):
        """Type `query` into Quick Open, and click the row that contains `text`.

        Retries, because Quick Open closes if a view that was still opening takes the focus.
        """
        row = self.quick_input.locator(".monaco-list-row", has_text=text).first

        def try_hover_row():
            if self.quick_input.is_hidden():
                self.page.locator(".command-center-quick-pick").click()
            with contextlib.suppress(PlaywrightTimeout):
                self.quick_input.locator("input").fill(query, timeout=5000)
                row.hover(timeout=5000)
                return True

        wait_until(try_hover_row)
        row.click()

    def show_quick_fix(self, title):
        """Open the Quick Fix menu, and wait until it offers `title`.

        Retries, because VS Code cancels a slow code action request when its own request for the light bulb follows.
        """

        def try_open_menu():
            self.press_keys("Control+.")
            with contextlib.suppress(PlaywrightTimeout):
                self.page.locator(".action-widget", has_text=title).first.wait_for(timeout=10_000)
                return True

        wait_until(try_open_menu)

    def get_code_lenses(self, title):
        return self.page.locator(".codelens-decoration a", has_text=title).locator("visible=true")

    def run_in_terminal(self, line):
        """Run the shell command `line` in a new terminal, and return the locator of its output."""
        self.run_command("Terminal: Create New Terminal")
        expect(self.page.locator(".terminal.xterm.focus")).to_be_visible()
        self.page.keyboard.type(f"{line}\n")
        return self.page.locator(".xterm-rows")

    def open_file(self, name):
        self._select_in_quick_open(name, name)
        expect(self.active_tab).to_contain_text(name)
        expect(self.page.locator(".editor-instance .monaco-editor.focused")).to_be_visible()

    def press_keys(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def reload(self):
        with self.page.expect_navigation():
            self.run_command("Developer: Reload Window")
        expect(self.message_input).to_be_visible()
