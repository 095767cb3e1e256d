"""An incremental parser for server-sent events."""

from typing import NamedTuple


class ServerEvent(NamedTuple):
    name: str
    data: str


class EventParser:
    """Parses events from chunks that may end at any byte.

    It splits lines before decoding: `str.splitlines` also splits at U+2028 and U+0085, which JSON strings may contain.
    """

    def __init__(self) -> None:
        self._line_parts: list[bytes] = []
        self._ended_with_cr = False
        self._event_name = ""
        self._data_lines: list[str] = []

    def feed(self, chunk: bytes) -> list[ServerEvent]:
        """Return the events that `chunk` completes."""
        if not chunk:
            return []
        lines = chunk.splitlines(keepends=True)
        if self._ended_with_cr and lines[0] == b"\n":
            del lines[0]
        self._ended_with_cr = chunk.endswith(b"\r")

        events = []
        for line in lines:
            self._line_parts.append(line)
            if line.endswith((b"\n", b"\r")):
                text = b"".join(self._line_parts).decode(errors="replace").rstrip("\r\n")
                self._line_parts.clear()
                if event := self._parse_line(text.removeprefix("\ufeff")):
                    events.append(event)
        return events

    def close(self) -> list[ServerEvent]:
        """Return the unterminated event, if any. Some servers omit the blank line after their last event."""
        return self.feed(b"\r\r")

    def _parse_line(self, line: str) -> ServerEvent | None:
        """Add `line` to the current event. If `line` is blank, end the event and return it, unless it has no data."""
        if not line:
            event = ServerEvent(self._event_name, "\n".join(self._data_lines)) if self._data_lines else None
            self._event_name = ""
            self._data_lines = []
            return event
        field, _, value = line.partition(":")
        if field == "data":
            self._data_lines.append(value.removeprefix(" "))
        elif field == "event":
            self._event_name = value.strip()
        return None
