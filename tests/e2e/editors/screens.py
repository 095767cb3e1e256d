"""Drivers for Helix, Emacs and Neovim in tmux, each configured with the output of `agent-ls setup`."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.conftest import AGENT_LS
from tests.terminal.tmux import Terminal

SEARCH_PATH = f"{Path(AGENT_LS).parent}{os.pathsep}{os.environ['PATH']}"


def get_setup_output(*arguments):
    environment = os.environ | {"PATH": SEARCH_PATH}
    return subprocess.run([AGENT_LS, "setup", *arguments], env=environment, capture_output=True, check=True).stdout


class TerminalEditor(Terminal):
    """An editor that has the file `name` open in a terminal.

    A subclass sets `program`, and `has_ruff_server` if Ruff is a second language server for Python files. Its
    `write_config` writes the configuration files and returns the command-line arguments that load them.
    """

    def __init__(self, project, name):
        for program in ("tmux", self.program):
            if not shutil.which(program):
                pytest.skip(f"{program} is not on PATH")
        self.home = project.with_name("home")
        self.home.mkdir(exist_ok=True)
        environment = {"HOME": str(self.home), "PATH": SEARCH_PATH, "XDG_STATE_HOME": str(self.home)}
        super().__init__(project, f"{self.program} {self.write_config()} {name}", columns=170, rows=50, **environment)


class ModalEditor(TerminalEditor):
    """The keys that Helix and Neovim have in common."""

    def go_to_next_diagnostic(self):
        self.type_text("]d")

    def undo_edit(self):
        self.type_text("u")

    def save_buffer(self):
        self.enter_line(":write")
        self.wait_for_text("written")


class Helix(ModalEditor):
    program = "hx"
    has_ruff_server = True

    def write_config(self):
        config_directory = Path(os.environ["XDG_CONFIG_HOME"], "helix")
        config_directory.mkdir(parents=True, exist_ok=True)
        with open(config_directory / "languages.toml", "ab") as file:
            file.write(b'[[language]]\nname = "python"\nlanguage-servers = ["ruff"]\n')
            file.flush()
            file.write(get_setup_output("helix", "--only", "languages"))
        (config_directory / "config.toml").write_bytes(get_setup_output("helix", "--only", "keys"))
        return ""

    def wait_for_server(self):
        self.wait_for_text("NOR")

        def probe_server(screen):
            """Resend the cancel command on each poll, because the server may not be attached yet."""
            self.press_agent_key("c")
            return "Nothing is running" in screen

        self.wait_until(probe_server)

    def press_agent_key(self, letter):
        self.type_text(f" A{letter}")

    def submit_prompt(self, prompt):
        self.press_agent_key("a")
        self.wait_for_text('agent-ls.ask ""')
        self.enter_line(prompt)

    def go_to_line(self, line):
        self.type_text(f"{line}gg")

    def insert_line_above(self, line, text):
        self.go_to_line(line)
        self.type_text("O")
        self._type_and_leave_insert_mode(text)

    def insert_text(self, text):
        self.type_text("i")
        self._type_and_leave_insert_mode(text)

    def _type_and_leave_insert_mode(self, text):
        self.wait_for_text("INS")
        self.paste_text(text)
        self.wait_for_text(text)
        self.press_keys("Escape")
        self.wait_for_text(without=["INS"])

    def select_code_action(self, title):
        """Select `title` by its row offset from the first entry, because Helix does not number the menu."""
        self.type_text(" a")
        entry = f" {title}"
        rows = self.wait_for_text(entry).split("\n")
        column, row = next((line.index(entry), index) for index, line in enumerate(rows) if entry in line)
        entry_pattern = re.compile("Agent|Keep|Revert|Show|Approve|Deny|Al[lw]|Send|Cancel|Fix with|Ruff|Answer")
        first_row = next(index for index, line in enumerate(rows) if entry_pattern.search(line, column, column + 12))
        self.press_keys(*["Down"] * (row - first_row), "Enter")

    def approve_tool_call(self, subject):
        self.wait_for_text(f"Allow {subject}")
        self.select_code_action(f"Approve: {subject}"[:30])


class Neovim(ModalEditor):
    program = "nvim"
    has_ruff_server = True

    def write_config(self):
        ruff_config = b'vim.lsp.config("ruff", { cmd = { "ruff", "server" }, filetypes = { "python" } })\n'
        ruff_config += b'vim.lsp.enable("ruff")\nvim.diagnostic.config({ virtual_text = true })\n'
        (self.home / "init.lua").write_bytes(ruff_config + get_setup_output("neovim"))
        return f"--clean -n -u {self.home}/init.lua"

    def wait_for_server(self):
        self.wait_for_text("~")
        self.press_agent_key("c")
        self.wait_for_text("Nothing is running")

    def press_agent_key(self, letter):
        self.type_text(f"\\a{letter}")

    def submit_prompt(self, prompt):
        self.press_agent_key("a")
        self.enter_line(prompt)

    def go_to_line(self, line):
        self.type_text(f"{line}G")

    def insert_line_above(self, line, text):
        self.go_to_line(line)
        self.type_text("O")
        self._type_and_leave_insert_mode(text)

    def insert_text(self, text):
        self.type_text("A")
        self._type_and_leave_insert_mode(text)

    def _type_and_leave_insert_mode(self, text):
        self.type_text(text)
        self.wait_for_text(text, "INSERT")
        self.press_keys("Escape")
        self.wait_for_text(without=["INSERT"])

    def select_code_action(self, title):
        self.type_text("gra")
        self._select_menu_item(title)

    def approve_tool_call(self, subject):
        self.wait_for_text(f"Allow {subject}")
        self._select_menu_item("Allow once")

    def _select_menu_item(self, title):
        screen = self.wait_until(lambda screen: f": {title}" in screen and screen.endswith("cancels):"))
        self.enter_line(re.findall(rf"(\d+): {re.escape(title)}", screen)[-1])


class Emacs(TerminalEditor):
    program = "emacs"
    has_ruff_server = False

    def write_config(self):
        early_config = b"(setq native-comp-jit-compilation nil inhibit-startup-screen t make-backup-files nil)\n"
        server_config = b"""(setq eglot-server-programs '((python-mode "not-installed") (sh-mode "ruff" "server")))\n"""
        (self.home / "init.el").write_bytes(get_setup_output("emacs") + server_config)
        (self.home / "early-init.el").write_bytes(early_config)
        return f"-nw --no-site-file --init-directory {self.home}"

    def wait_for_server(self):
        self.wait_for_text(" L1 ")
        self.press_agent_key("c")
        self.wait_for_text("Nothing is running")

    def press_agent_key(self, letter):
        self.press_keys("C-c", "A", letter)

    def submit_prompt(self, prompt):
        self.press_agent_key("a")
        self.enter_line(prompt)

    def go_to_line(self, line):
        self.press_keys("M-g", "g")
        self.enter_line(str(line))

    def insert_line_above(self, line, text):
        self.go_to_line(line)
        self.press_keys("C-o")
        self.insert_text(text)

    def insert_text(self, text):
        self.paste_text(text)
        self.wait_for_text(text)

    def select_code_action(self, title):
        self.press_agent_key(".")
        self.wait_for_text("Pick an action")
        self._submit_completion(title)

    def approve_tool_call(self, subject):
        self.wait_for_text(f"Allow {subject}", "Choose an option: Deny")
        self.press_keys("C-a", "C-k")
        self._submit_completion("Allow once")

    def _submit_completion(self, title):
        self.paste_text(title)  # A typed space would trigger minibuffer completion.
        self.press_keys("Enter")

    def go_to_next_diagnostic(self):
        self.press_keys("M-x")
        self.enter_line("flymake-goto-next-error")

    def undo_edit(self):
        self.press_keys("C-_")

    def save_buffer(self):
        self.press_keys("C-x", "C-s")
        self.wait_for_text("Wrote ")
