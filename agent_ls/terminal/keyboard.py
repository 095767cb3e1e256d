"""Reads the terminal's input: keys, pastes and the OSC 11 report of its background color."""

import re
import select
import sys
from collections.abc import Callable

from prompt_toolkit.input.posix_utils import PosixStdinReader
from prompt_toolkit.input.vt100 import Vt100Input
from prompt_toolkit.key_binding import KeyPress
from prompt_toolkit.keys import Keys

ESCAPE = Keys.ControlF24
"""A lone Esc. As `Keys.Escape`, prompt_toolkit would wait for the rest of a possible Alt sequence."""
_BACKGROUND_REPORT_PATTERN = r"\x1b\]11;rgba?:(\w\w)\w*/(\w\w)\w*/(\w\w)[\w/]*(?:\x07|\x1b\\)"
_SHIFT_ENTER_PATTERN = r"\x1b\[(?:13;2u|27;2;13~)"
_PASTE_START = "\x1b[200~"
_PASTE_END = "\x1b[201~"
_READ_TIMEOUT_SECONDS = 0.03


class KeyboardInput(Vt100Input):
    def __init__(self, on_background: Callable[[bool], None]) -> None:
        """`on_background` is called with whether the reported background color is light."""
        super().__init__(sys.stdin)
        self.stdin_reader = _StdinReader(on_background)

    def flush_keys(self) -> list[KeyPress]:
        return [KeyPress(ESCAPE, "") if press.key == Keys.Escape else press for press in super().flush_keys()]


class _StdinReader(PosixStdinReader):
    """Brackets pastes, removes background color reports, and converts Shift+Enter to a newline."""

    def __init__(self, on_background: Callable[[bool], None]) -> None:
        super().__init__(sys.stdin.fileno(), errors="replace", encoding=sys.stdin.encoding)
        self._on_background = on_background
        self._in_paste = False

    def read(self, count: int = 1 << 16) -> str:
        text = super().read(count)
        if _PASTE_START in text or self._in_paste:
            self._in_paste = text.rfind(_PASTE_END) <= text.rfind(_PASTE_START)
        elif _is_unbracketed_paste(text):
            return _PASTE_START + text + self._read_remaining() + _PASTE_END
        if "\x1b]11;" in text and not re.search(_BACKGROUND_REPORT_PATTERN, text):
            text += self._read_remaining()
        if color := re.search(_BACKGROUND_REPORT_PATTERN, text):
            red, green, blue = (int(part, 16) for part in color.groups())
            self._on_background(0.299 * red + 0.587 * green + 0.114 * blue > 128)
        return re.sub(_SHIFT_ENTER_PATTERN, "\n", re.sub(_BACKGROUND_REPORT_PATTERN, "", text))

    def _read_remaining(self) -> str:
        """Read until no input arrives for `_READ_TIMEOUT_SECONDS`."""
        parts = []
        while not self.closed and select.select([self.stdin_fd], [], [], _READ_TIMEOUT_SECONDS)[0]:
            parts.append(super().read(1 << 16))
        return "".join(parts)


def _is_unbracketed_paste(text: str) -> bool:
    """Return whether `text`, from a single read, looks pasted: it has an Enter followed by more text.

    Not every terminal brackets a paste. Text that starts with a slash command is treated as type-ahead.
    """
    return "\r" in text.strip("\r\n") and not text.startswith("/") and not re.search(r"[\x00-\x08\x0e-\x1f\x7f]", text)
