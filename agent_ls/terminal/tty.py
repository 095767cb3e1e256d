"""Context managers that change the terminal's modes, and restore them even after an exception."""

import contextlib
import os
import sys
import termios
from collections.abc import Iterator

_QUERY_BACKGROUND = b"\x1b]11;?\x1b\\"
_RESET_MODES = b"\x1b[0m\x1b[?7h\x1b[?25h\x1b[?2004l"


@contextlib.contextmanager
def disable_echo(*, unbuffered: bool = False) -> Iterator[None]:
    """Disable echo. With `unbuffered`, also disable line buffering and the conversion of CR to LF."""
    stdin_fd = sys.stdin.fileno()
    original_attributes = termios.tcgetattr(stdin_fd)
    attributes = termios.tcgetattr(stdin_fd)
    attributes[3] &= ~termios.ECHO
    if unbuffered:
        attributes[0] &= ~termios.ICRNL
        attributes[3] &= ~termios.ICANON
        attributes[6][termios.VMIN] = 1
        attributes[6][termios.VTIME] = 0
    termios.tcsetattr(stdin_fd, termios.TCSANOW, attributes)
    try:
        yield
    finally:
        with contextlib.suppress(termios.error):  # The terminal may have been closed.
            termios.tcsetattr(stdin_fd, termios.TCSAFLUSH, original_attributes)


@contextlib.contextmanager
def acquire_terminal(*, query_background: bool) -> Iterator[None]:
    """Disable echo and line buffering, optionally query the background color, and reset the display modes on exit.

    Enter it before the slow imports, so that early key presses and the terminal's response are not echoed.
    """
    with disable_echo(unbuffered=True):
        try:
            if query_background:
                os.write(sys.stdout.fileno(), _QUERY_BACKGROUND)
            yield
        finally:
            with contextlib.suppress(OSError):
                os.write(sys.stdout.fileno(), _RESET_MODES)
