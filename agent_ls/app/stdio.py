"""Reserves stdin and stdout for a protocol, so that neither `print` nor a child process can reach them."""

import asyncio
import contextlib
import os
import queue
import sys
import threading

_FLUSH_TIMEOUT_SECONDS = 1
_READ_BYTES = 1 << 18


class ProtocolStreams:
    """Private copies of stdin and stdout. Creating it points descriptor 0 at /dev/null and descriptor 1 at stderr.

    Threads do the reading and writing, so a busy client cannot block the event loop, and any kind of file works.
    """

    def __init__(self) -> None:
        self._input_descriptor = os.dup(0)
        self._output_descriptor = os.dup(1)
        with open(os.devnull, "rb") as null_device:
            os.dup2(null_device.fileno(), 0)
        os.dup2(2, 1)
        sys.stdout = sys.stderr
        self._output_queue: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._writer_thread = threading.Thread(target=self._write_output, daemon=True)
        self._writer_thread.start()

    def start_reading(self, reader: asyncio.StreamReader) -> asyncio.StreamReader:
        """Feed the input into `reader` from now on, and return `reader`."""
        threading.Thread(target=self._read_input, args=(asyncio.get_running_loop(), reader), daemon=True).start()
        return reader

    def write(self, data: bytes) -> None:
        self._output_queue.put(data)

    def close(self) -> None:
        """Flush the pending output, for at most `_FLUSH_TIMEOUT_SECONDS`."""
        self._output_queue.put(b"")
        self._writer_thread.join(_FLUSH_TIMEOUT_SECONDS)

    def _read_input(self, loop: asyncio.AbstractEventLoop, reader: asyncio.StreamReader) -> None:
        with contextlib.suppress(RuntimeError):  # The event loop has closed.
            with contextlib.suppress(OSError):
                while data := os.read(self._input_descriptor, _READ_BYTES):
                    loop.call_soon_threadsafe(reader.feed_data, data)
            loop.call_soon_threadsafe(reader.feed_eof)

    def _write_output(self) -> None:
        with contextlib.suppress(OSError), open(self._output_descriptor, "wb") as stream:  # The client has exited.
            while data := self._output_queue.get():
                stream.write(data)
                if self._output_queue.empty():
                    stream.flush()
