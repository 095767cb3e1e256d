"""A real terminal: a private tmux server with one window, which runs a shell."""

import os
import subprocess
import tempfile

from tests.support.waiting import wait_until

PROMPT = "shell$"
BUSY_HINT = "esc interrupts"


class Terminal:
    def __init__(self, directory, command="bash --norc", columns=100, rows=36, **variables):
        self._socket_directory = tempfile.TemporaryDirectory()  # A socket's path must be short.
        inherited = {name: value for name, value in os.environ.items() if "COLOR" not in name and name != "TMUX"}
        self._environment = inherited | {"PS1": f"{PROMPT} ", "LC_ALL": "C.UTF-8", "HISTFILE": os.devnull} | variables
        size = ("-x", str(columns), "-y", str(rows))
        options = ("set", "-g", "history-limit", "20000", ";", "set", "-g", "status", "off", ";")
        self.run_tmux("-f", os.devnull, *options, "new-session", "-d", *size, "-c", str(directory), *command.split())

    def run_tmux(self, *arguments, input=None):
        command = ["tmux", "-u", "-S", f"{self._socket_directory.name}/socket", *arguments]
        result = subprocess.run(
            command, env=self._environment, input=input, capture_output=True, text=True, check=False
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    def close(self):
        self.run_tmux("kill-server")
        self._socket_directory.cleanup()

    def type_text(self, text):
        self.run_tmux("send-keys", "-l", "--", text)

    def press_keys(self, *keys):
        self.run_tmux("send-keys", *keys)

    def enter_line(self, text):
        self.type_text(f"{text}\r")

    def paste_text(self, text, *, bracketed=True):
        self.run_tmux("load-buffer", "-", input=text)
        self.run_tmux("paste-buffer", *(["-p"] if bracketed else []))

    def resize(self, columns, rows=36):
        """Resize the window and wait until programs can read the new size, which tmux may apply late."""
        self.run_tmux("resize-window", "-x", str(columns), "-y", str(rows))
        with open(os.open(self.get_variable("pane_tty"), os.O_RDONLY | os.O_NOCTTY)) as tty:
            self.wait_until(lambda _: os.get_terminal_size(tty.fileno()) == (columns, rows))

    def get_variable(self, name):
        return self.run_tmux("display", "-p", f"#{{{name}}}").strip()

    def capture_screen(self, *flags):
        return self.run_tmux("capture-pane", "-p", *flags).rstrip()

    def capture_scrollback(self, *flags):
        """Return the scrollback and the screen."""
        return self.capture_screen("-S", "-", *flags)

    def wait_until(self, condition):
        """Wait until `condition` accepts the screen's text, and return that text."""

        def capture_matching_screen():
            screen = self.capture_screen()
            return [screen] if condition(screen) else None  # A list is truthy even if the screen is empty.

        return wait_until(capture_matching_screen, describe_state=self.capture_screen)[0]

    def wait_for_text(self, *texts, without=()):
        """Wait until the screen contains all of `texts` and none of `without`, and return it."""
        return self.wait_until(lambda screen: all(t in screen for t in texts) and not any(t in screen for t in without))

    def wait_for_shell_prompt(self):
        return self.wait_until(lambda screen: screen.endswith(PROMPT))
