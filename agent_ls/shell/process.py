"""A running process tree: streams its output, waits for its exit and terminates it."""

import asyncio
import contextlib
import os
import subprocess
import threading
from collections.abc import Callable

from agent_ls.cancellation import run_uninterrupted
from agent_ls.shell import reaper

LINGER_SECONDS = 0.05
"""How long an exited command's children may still run, so that `tee` in `cmd > >(tee log)` can finish."""
_READ_CHUNK_BYTES = 1 << 16
_MAX_DRAIN_CHUNKS = 16


class Process:
    """A child process and its descendants, created by `Supervisor.start_process`. The owner must call `close`."""

    def __init__(
        self,
        child: subprocess.Popen[bytes],
        marker: str,
        output_fd: int,
        on_output: Callable[[bytes], None],
        on_close: Callable[[], None],
    ) -> None:
        """`marker` is the `NAME=VALUE` entry in the environment of `child` that identifies its descendants."""
        self._child = child
        self._marker = marker
        self._output_fd = output_fd
        self._on_output = on_output
        self._on_close = on_close
        self._loop = asyncio.get_running_loop()
        self._exited = asyncio.Event()
        self._reached_eof = False
        os.set_blocking(output_fd, False)
        self._loop.add_reader(output_fd, self._read_chunk)
        self._watch_for_exit()

    async def wait(self) -> int:
        """Wait for the child to exit, and return its exit code, or 128 + N if signal N killed it.

        Does not wait for descendants that still have the output pipe open.
        """
        await self._exited.wait()
        return_code = self._child.returncode
        return return_code if return_code >= 0 else 128 - return_code

    async def terminate_leftovers(self) -> bool:
        """Terminate what the exited child left running with `&`, and return whether there was any such process.

        Daemons, which have left the child's process session, run until the supervisor is closed.
        """
        self._drain_output()
        deadline = self._loop.time() + LINGER_SECONDS
        while not self._reached_eof or reaper.send_signal(-self._child.pid, 0):
            if self._loop.time() >= deadline:
                return await asyncio.to_thread(reaper.terminate_processes, [self._child.pid])
            await asyncio.sleep(reaper.POLL_INTERVAL_SECONDS)
        return False

    async def has_live_processes(self) -> bool:
        """Return whether the child or any descendant, daemons included, is still running."""
        return bool(await asyncio.to_thread(reaper.find_processes, [self._child.pid], self._marker))

    async def terminate(self, grace_seconds: float = reaper.SHORT_GRACE_SECONDS, *, is_wrapper: bool = False) -> None:
        """Terminate the whole tree and wait until it is dead, even if the caller is cancelled.

        `is_wrapper` means that the child is the sandbox launcher, which must not receive SIGTERM.
        """
        pid = self._child.pid
        wrapper_pid = pid if is_wrapper else None
        await run_uninterrupted(
            asyncio.to_thread(
                reaper.terminate_processes, [pid], self._marker, grace_seconds=grace_seconds, wrapper_pid=wrapper_pid
            )
        )

    def close(self) -> None:
        """Deliver the remaining output, close the pipe and call `on_close`."""
        self._drain_output()
        self._loop.remove_reader(self._output_fd)
        os.close(self._output_fd)
        self._on_close()

    def _drain_output(self) -> None:
        """Read what the pipe contains. The limit of 1 MB stops a process that keeps writing from blocking this."""
        for _ in range(_MAX_DRAIN_CHUNKS):
            if self._reached_eof or not self._read_chunk():
                return

    def _read_chunk(self) -> bool:
        """Pass one chunk from the pipe to `on_output`. Return False if the pipe is empty or at end of file."""
        try:
            data = os.read(self._output_fd, _READ_CHUNK_BYTES)
        except BlockingIOError:
            return False
        if data:
            self._on_output(data)
        else:
            self._loop.remove_reader(self._output_fd)
            self._reached_eof = True
        return bool(data)

    def _watch_for_exit(self) -> None:
        """Arrange for `_exited` to be set, through a pidfd if the system has them, else from a thread."""
        try:
            pidfd = os.pidfd_open(self._child.pid)
        except AttributeError, OSError:
            threading.Thread(target=self._reap_child_in_thread, daemon=True).start()
        else:
            self._loop.add_reader(pidfd, self._reap_child, pidfd)

    def _reap_child(self, pidfd: int) -> None:
        self._loop.remove_reader(pidfd)
        os.close(pidfd)
        self._child.wait()
        self._exited.set()

    def _reap_child_in_thread(self) -> None:
        self._child.wait()
        with contextlib.suppress(RuntimeError):  # The event loop may be closed by now.
            self._loop.call_soon_threadsafe(self._exited.set)
