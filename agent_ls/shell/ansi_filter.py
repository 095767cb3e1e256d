"""Converts a command's raw output to the text that a terminal would finally display."""

import codecs
import re
from collections.abc import Callable

_MAX_PENDING_LENGTH = 1 << 16
_MAX_SECRET_LENGTH = 4096
_CONTROL_CHARACTERS = "".join(map(chr, [*range(9), 11, 12, *range(14, 32), 127]))
_SPECIAL_BYTES = (_CONTROL_CHARACTERS + "\r").encode()
_PLAIN_BYTES = bytes(sorted(set(range(256)) - set(_SPECIAL_BYTES)))
# These are compiled on first use, because most output is plain and needs none of them.
_MOVE_TO_LINE_START_PATTERN = r"\x1b\[[01]?G"
_ESCAPE_SEQUENCE_PATTERN = r"\x1b(?:\[[0-?]*[ -/]*[@-~]|[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)|[ -/]*[0-~])"
_OVERWRITTEN_TEXT_PATTERN = r"(?m)^.*\r(?=[^\r\n])"


class AnsiFilter:
    """Decodes a byte stream, removes escape sequences and overwritten text, and redacts secrets.

    Text is returned in whole lines, so that a chunk boundary cannot split an escape sequence or a secret.
    """

    def __init__(self, redact: Callable[[str], str]) -> None:
        self._redact = redact
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._pending_line = ""
        self._is_plain = True

    def feed(self, data: bytes) -> str:
        """Consume `data`, and return the filtered text that later input can no longer change."""
        self._is_plain = self._is_plain and not data.translate(None, _PLAIN_BYTES)
        text = self._pending_line + self._decoder.decode(data)
        pending_start = text.rfind("\n") + 1
        final_text = self._filter_text(text[:pending_start])
        self._pending_line = text[pending_start:]
        if len(self._pending_line) > _MAX_PENDING_LENGTH:
            final_text += self._shorten_pending_line()
        return final_text

    def finish(self) -> str:
        """End the stream, and return the filtered text of its unterminated last line."""
        line = self._pending_line + self._decoder.decode(b"", final=True)
        self._pending_line = ""
        return self._filter_text(line)

    def preview_pending_line(self) -> str:
        """Return the unterminated line without its last word, which could be the start of a secret."""
        if not self._pending_line:
            return ""
        prefix, space, last_word = self._filter_text(self._pending_line[:_MAX_SECRET_LENGTH]).rpartition(" ")
        return prefix + space + re.split(r"\w", last_word, maxsplit=1)[0]

    def _shorten_pending_line(self) -> str:
        """Remove the start of an overlong pending line and return it, or return "" if it has been overwritten.

        The last `_MAX_SECRET_LENGTH` characters stay pending, and so does a possibly incomplete escape sequence.
        """
        if (carriage_return_index := self._pending_line.rfind("\r", 0, -_MAX_SECRET_LENGTH)) > 0:
            self._pending_line = self._pending_line[carriage_return_index:]
            return ""
        head = self._pending_line[:-_MAX_SECRET_LENGTH]
        tail = self._pending_line[-_MAX_SECRET_LENGTH:]
        before_escape, escape, after_escape = tail.rpartition("\x1b")
        text = self._filter_text(head + (before_escape if escape else tail))
        self._pending_line = text[-_MAX_SECRET_LENGTH:] + (escape + after_escape if escape else "")
        return text[:-_MAX_SECRET_LENGTH]

    def _filter_text(self, text: str) -> str:
        """Return `text` with carriage returns and backspaces applied, other controls removed and secrets redacted."""
        if not self._is_plain:
            if "\x1b" in text:
                text = re.sub(_ESCAPE_SEQUENCE_PATTERN, "", re.sub(_MOVE_TO_LINE_START_PATTERN, "\r", text))
            if "\r" in text:
                text = re.sub(_OVERWRITTEN_TEXT_PATTERN, "", text.replace("\r\n", "\n")).replace("\r", "")
            if "\b" in text:
                text = re.sub(r"[^\n\x08]\x08", "", text)
            # NUL separates names in the output of `find -print0` and `git -z`; dropping it would join them.
            text = text.encode().translate(bytes.maketrans(b"\0", b"\n"), _CONTROL_CHARACTERS[1:].encode()).decode()
        return self._redact(text) if text else ""
