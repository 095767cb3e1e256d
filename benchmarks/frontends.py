"""One driver for each frontend, all with the same interface.

A driver is a context manager that takes a `Rig` and yields a function `send_prompt(prompt, expected_text)`. That
function returns once the frontend has delivered a reply that contains `expected_text` to the user.
"""

import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager

from benchmarks.lsp_client import BenchmarkClient
from benchmarks.rig import AGENT_LS
from benchmarks.terminal import PtyProcess
from tests.e2e.neovim.driver import Neovim, write_init
from tests.e2e.vscode.workbench import build_config, open_workbench

_SDK_SCRIPT = """
import asyncio, sys
from agent_ls import Agent

async def main():
    async with Agent(".") as agent:
        print(flush=True)
        while prompt := await asyncio.to_thread(sys.stdin.readline):
            print(repr((await agent.run(prompt.strip())).text), flush=True)

asyncio.run(main())
"""
# Playwright's text search reads the whole page on each poll, which would dominate the measurement.
_WAIT_FOR_TEXT_SCRIPT = """async (turns, text) => {
    const getLastItems = () => [...turns.querySelector(".turn:last-of-type")?.children ?? []].slice(-4);
    while (!getLastItems().some((item) => item.textContent.includes(text))) await new Promise(requestAnimationFrame);
}"""


def _start_process(rig, *command):
    """Start `command` in the project of `rig`, with line-buffered text pipes for stdin and stdout."""
    pipe_options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    return subprocess.Popen(command, cwd=rig.project, env=rig.environment, **pipe_options)


@contextmanager
def open_cli(rig):
    """Each prompt starts a new process, so its time includes the startup."""

    def send_prompt(prompt, expected_text):
        flags = ["--continue"] if prompt.startswith("/") else []
        options = {"cwd": rig.project, "env": rig.environment, "stdin": subprocess.DEVNULL, "text": True}
        process = subprocess.run([AGENT_LS, "run", *flags, prompt], capture_output=True, check=False, **options)
        assert expected_text in process.stdout, process.stderr[-1000:]

    yield send_prompt


@contextmanager
def open_sdk(rig):
    def send_prompt(prompt, expected_text):
        print(prompt, file=process.stdin)
        assert expected_text in process.stdout.readline()

    with _start_process(rig, sys.executable, "-c", _SDK_SCRIPT) as process:
        process.stdout.readline()
        yield send_prompt


@contextmanager
def open_language_server(rig):
    def send_prompt(prompt, expected_text):
        client.measure_command("turn_ended", "ask", prompt)
        assert expected_text in client.last_result["text"], client.last_result

    with BenchmarkClient(rig, extensions=["events"]) as client:
        client.measure_code_actions(rig.project / "none")
        yield send_prompt


@contextmanager
def open_acp(rig):
    def send_request(method, **params):
        """Return the request's result, and the messages that were received before it."""
        print(json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}), file=process.stdin)
        earlier_messages = []
        for line in process.stdout:
            if "method" not in (message := json.loads(line)):
                return message["result"], earlier_messages
            earlier_messages.append(message)
        raise EOFError(f"The ACP server closed its stdout before responding to {method}.")

    def send_prompt(prompt, expected_text):
        content_blocks = [{"type": "text", "text": prompt}]
        _, updates = send_request("session/prompt", sessionId=session["sessionId"], prompt=content_blocks)
        assert any(expected_text in str(update) for update in reversed(updates))

    with _start_process(rig, AGENT_LS, "acp") as process:
        send_request("initialize", protocolVersion=1, clientCapabilities={})
        session, _ = send_request("session/new", cwd=str(rig.project), mcpServers=[])
        yield send_prompt


@contextmanager
def open_terminal(rig):
    def send_prompt(prompt, expected_text):
        chat.type_text(f"{prompt}\r")
        chat.wait_for_text(expected_text)

    with PtyProcess([AGENT_LS], rig.project, rig.environment) as chat:
        chat.wait_for_text("Describe")
        chat.type_text("§")  # The echo of a key shows that the startup is complete.
        chat.wait_for_text("§")
        chat.type_text("\b")
        yield send_prompt


@contextmanager
def open_neovim(rig):
    def send_prompt(prompt, expected_text):
        previous_turn_count = editor.ended_turn_count
        editor.run_command(f"Agent {prompt}")
        editor.wait_until(lambda: editor.ended_turn_count > previous_turn_count)
        editor.wait_until(
            lambda: expected_text in editor.screen_text or any(expected_text in text for text in editor.notifications)
        )

    os.environ.update(rig.environment, XDG_STATE_HOME=str(rig.project.with_name("state")))
    editor = Neovim("nvim", rig.project, write_init(rig.project.with_name("init.lua")), ["notes.txt"])
    try:
        editor.run_turn("Agent /version")
        yield send_prompt
    finally:
        editor.close()


@contextmanager
def open_vscode(rig):
    def send_prompt(prompt, expected_text):
        window.send_message(prompt)
        window.chat.locator(".turns").evaluate(_WAIT_FOR_TEXT_SCRIPT, expected_text)

    base_directory = rig.project.with_name("vscode")
    base_directory.mkdir()
    limits = {key: rig.environment.get(f"AGENT_LS_{key.upper()}") for key in ("context_window", "max_steps")}
    limits_toml = "".join(f"{key} = {value}\n" for key, value in limits.items() if value)
    with open_workbench(base_directory) as workbench:
        workbench.reset(build_config(rig.server, "full") + limits_toml)
        with workbench.open_window(rig.project) as window:
            send_prompt("/version", "installed")
            yield send_prompt


def get_available_drivers():
    """Return the drivers by frontend name. An editor is included only if its program is on PATH."""
    drivers = {
        "cli": open_cli,
        "sdk": open_sdk,
        "lsp": open_language_server,
        "acp": open_acp,
        "terminal": open_terminal,
    }
    if shutil.which("nvim"):
        drivers["neovim"] = open_neovim
    if shutil.which("code-server"):
        drivers["vscode"] = open_vscode
    return drivers
