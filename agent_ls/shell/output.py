"""Captures a command's output in bounded memory: the head and the tail for the model, and long output in a file."""

import asyncio
import contextlib
import os
import time
from collections.abc import Callable
from io import FileIO
from pathlib import Path

from agent_ls.config.paths import get_user_cache_directory
from agent_ls.ids import create_id
from agent_ls.messages import MAX_RESULT_BYTES
from agent_ls.shell.ansi_filter import AnsiFilter

MAX_OUTPUT_FILE_BYTES = 32_000_000
_MAX_OUTPUT_DIRECTORY_BYTES = 256_000_000
_MAX_OUTPUT_FILE_AGE_SECONDS = 7 * 24 * 3600
_STREAM_INTERVAL_SECONDS = 0.05
_MAX_STREAM_DELTA_LENGTH = 8000


def get_output_directory() -> Path:
    """Return the directory for output that is too long for a tool result."""
    return get_user_cache_directory() / "output"


def create_output_file(path: Path) -> FileIO:
    """Create the private file `path` and open it for writing.

    First deletes the files in its directory that are too old, and the oldest ones beyond the directory's size limit.
    """
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with contextlib.suppress(FileNotFoundError):  # Another process is deleting the same files.
        total_bytes = 0
        for entry in sorted(os.scandir(path.parent), key=lambda entry: -entry.stat().st_mtime):
            total_bytes += entry.stat().st_size
            is_expired = entry.stat().st_mtime < time.time() - _MAX_OUTPUT_FILE_AGE_SECONDS
            if entry.is_file() and (total_bytes > _MAX_OUTPUT_DIRECTORY_BYTES or is_expired):
                os.unlink(entry)
    return FileIO(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w")


class OutputCapture:
    """Filters one command's output, buffers it until it is read, and optionally streams it."""

    def __init__(self, redact: Callable[[str], str]) -> None:
        self._filter = AnsiFilter(redact)
        self._stream: _ThrottledStream | None = None
        self._unread = _HeadTailBuffer()

    def stream_to(self, emit: Callable[[str], None]) -> None:
        """Also pass all further output to `emit`, at a limited rate."""
        self._stream = _ThrottledStream(emit, self._filter.preview_pending_line)

    @property
    def is_empty(self) -> bool:
        """Whether there is no unread output, apart from an unterminated line."""
        return not self._unread.total_bytes

    def feed(self, data: bytes) -> None:
        """Add a chunk of raw output."""
        self._append_text(self._filter.feed(data))

    def finish(self) -> None:
        """Flush the unterminated last line and the stream, once the output has ended."""
        self._append_text(self._filter.finish())
        if self._stream:
            self._stream.flush()

    def read_new_text(self, max_bytes: int) -> str:
        """Return the output since the last call, with its middle omitted if it exceeds `max_bytes`."""
        unread = self._unread
        self._unread = _HeadTailBuffer()
        unread.append(self._filter.preview_pending_line().encode())
        return unread.render(max_bytes)

    def close(self) -> None:
        """Close the output file of the unread output, if it has one."""
        self._unread.close()

    def _append_text(self, text: str) -> None:
        self._unread.append(text.encode())
        if self._stream:
            self._stream.append(text)


class _HeadTailBuffer:
    """Keeps the first and the last `MAX_RESULT_BYTES` in memory, and writes longer output to a file."""

    def __init__(self) -> None:
        self.total_bytes = 0
        self._saved_bytes = 0
        self._head = b""
        self._tail = b""
        self._path: Path | None = None
        self._file: FileIO | None = None

    def append(self, data: bytes) -> None:
        if self.total_bytes + len(data) > MAX_RESULT_BYTES:
            self._write_to_file(data)
        self.total_bytes += len(data)
        self._head += data[: MAX_RESULT_BYTES - len(self._head)]
        self._tail = (self._tail + data[-MAX_RESULT_BYTES:])[-MAX_RESULT_BYTES:]

    def render(self, max_bytes: int) -> str:
        """Return all the text if it fits in `max_bytes`, else its head and tail around a notice that names the file."""
        if self.total_bytes <= min(max_bytes, MAX_RESULT_BYTES):
            return self._head.decode()
        self._write_to_file(b"")
        self.close()
        if self._saved_bytes == self.total_bytes:
            location = f"All of it is in {self._path}"
        elif self._saved_bytes:
            location = f"Only the first {self._saved_bytes:,} bytes are in {self._path}"
        else:
            location = f"It could not be saved in {get_output_directory()}"
        notice = f"\n[... cut: the output has {self.total_bytes:,} bytes. {location} ...]\n"
        available_bytes = max(max_bytes - len(notice.encode()), 3)
        # The tail gets two thirds, because errors are usually printed last.
        head_bytes = available_bytes // 3
        head = self._head[:head_bytes]
        tail = self._tail[-(available_bytes - head_bytes) :]
        # Cut at line boundaries, unless that would discard half of the part or more.
        if (last_newline := head.rfind(b"\n")) > len(head) // 2:
            head = head[:last_newline]
        if 0 <= (first_newline := tail.find(b"\n")) < len(tail) // 2:
            tail = tail[first_newline + 1 :]
        return head.decode(errors="ignore") + notice + tail.decode(errors="ignore")

    def close(self) -> None:
        if self._file:
            self._file.close()
            self._file = None

    def _write_to_file(self, data: bytes) -> None:
        """Append `data` to the output file, which the first call creates with the output so far.

        An I/O error, such as a full disk, closes the file and does not fail the command.
        """
        try:
            if not self._path:
                self._path = get_output_directory() / f"{create_id()}.log"
                self._file = create_output_file(self._path)
                data = self._head + data
            if self._file:
                self._saved_bytes += self._file.write(data[: MAX_OUTPUT_FILE_BYTES - self._saved_bytes])
                if self._saved_bytes >= MAX_OUTPUT_FILE_BYTES:
                    self.close()
        except OSError:
            self.close()


class _ThrottledStream:
    """Emits the most recent text at intervals, so that fast output cannot overload a frontend."""

    def __init__(self, emit: Callable[[str], None], preview_pending_line: Callable[[], str]) -> None:
        self._emit = emit
        self._preview_pending_line = preview_pending_line
        self._buffer = ""
        self._has_dropped_text = False
        self._emitted_preview = ""
        """The part of the unterminated line that has been emitted."""
        self._timer: asyncio.TimerHandle | None = None

    def append(self, text: str) -> None:
        """Buffer `text` and schedule a flush. Only the last `_MAX_STREAM_DELTA_LENGTH` characters are kept."""
        self._has_dropped_text |= len(self._buffer) + len(text) > _MAX_STREAM_DELTA_LENGTH
        self._buffer = (self._buffer + text[-_MAX_STREAM_DELTA_LENGTH:])[-_MAX_STREAM_DELTA_LENGTH:]
        if not self._timer:
            self._timer = asyncio.get_running_loop().call_later(_STREAM_INTERVAL_SECONDS, self.flush)

    def flush(self) -> None:
        """Emit the buffered text, and the new part of the unterminated line."""
        if self._timer:
            self._timer.cancel()
        preview = self._preview_pending_line()
        text = ("[...]\n" if self._has_dropped_text else "") + self._buffer + preview
        if text.startswith(self._emitted_preview):
            delta = text[len(self._emitted_preview) :]
            self._emitted_preview = preview
        elif self._buffer:
            delta = "\n" + text
            self._emitted_preview = preview
        else:
            delta = ""  # A line that is being overwritten is emitted once it is terminated.
        self._buffer = ""
        self._has_dropped_text = False
        self._timer = None
        if delta:
            self._emit(delta)
