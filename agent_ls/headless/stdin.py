"""Reads piped input, and decides whether stdin is meant for this run.

A stdin that is inherited from the caller is left unread. An idle one is waited for only if it is part of a pipeline.
"""

import contextlib
import fcntl
import os
import select
import stat
import sys
import termios
import time
from pathlib import Path

from agent_ls.errors import UsageError
from agent_ls.headless.output import write_and_flush

_MAX_INPUT_BYTES = 10_000_000
_POLL_TIMEOUT_SECONDS = 0.05
_WAIT_NOTICE_DELAY_SECONDS = 3
_MAX_SELECT_TIMEOUT_SECONDS = 1e6


def read_until_eof(descriptor: int, name: str, timeout_seconds: float) -> str:
    """Return the text from `descriptor`, which messages call `name`.

    Raises `UsageError` if it is binary, is too large, or does not end within `timeout_seconds`.
    """
    data = bytearray()
    start_time = time.monotonic()
    notice_delay_seconds = min(_WAIT_NOTICE_DELAY_SECONDS, timeout_seconds)
    for limit_seconds in (notice_delay_seconds, min(timeout_seconds, _MAX_SELECT_TIMEOUT_SECONDS)):
        while select.select([descriptor], [], [], max(start_time + limit_seconds - time.monotonic(), 0))[0]:
            if not (chunk := os.read(descriptor, 1 << 16)):
                if b"\0" in data[:1024]:
                    raise UsageError(
                        f"{name} is not UTF-8 text.", fix="Convert it, or attach it as a file with --file."
                    )
                return data.decode("utf-8-sig", "replace")
            data += chunk
            if len(data) > _MAX_INPUT_BYTES:
                raise UsageError(
                    f"{name} exceeds {_MAX_INPUT_BYTES // 10**6} MB.", fix="Pass less, or let the agent search a file."
                )
        if limit_seconds == _WAIT_NOTICE_DELAY_SECONDS:
            write_and_flush(sys.stderr, f"{name} is still open. Waiting for it to end.\n")
    raise UsageError(f"{name} did not end within {timeout_seconds:g} seconds.", fix="Close it, or raise --timeout.")


def should_attach() -> bool:
    """Return whether stdin has input for this run, or is a pipeline that will provide some."""
    try:
        stdin_stat = os.fstat(0)
    except OSError:
        return False
    if stat.S_ISCHR(stdin_stat.st_mode) or stat.S_ISDIR(stdin_stat.st_mode):
        return False
    if stat.S_ISREG(stdin_stat.st_mode) and os.lseek(0, 0, os.SEEK_CUR):
        return False  # The caller is reading the file, as in `while read name; do agent-ls run ...; done <list`.
    try:
        caller = _find_caller_process()
        if _refers_to_file(caller / "fd/0", stdin_stat):
            return False
        # A caller that keeps the write end may never write. If only another process has it, this is a pipeline.
        is_pipeline = not any(_has_write_end(process, stdin_stat) for process in (caller, Path("/proc/self")))
    except OSError:  # /proc exists only on Linux, and is readable only for the user's own processes.
        is_pipeline = os.isatty(2)  # In a terminal, the user sees the notice that the run is waiting.
    if is_pipeline and stat.S_ISFIFO(stdin_stat.st_mode):
        return True
    return bool(select.select([0], [], [], _POLL_TIMEOUT_SECONDS)[0])


def has_unread_input() -> bool:
    """Return whether a non-terminal stdin has bytes available, without consuming them."""
    try:
        return not os.isatty(0) and any(fcntl.ioctl(0, termios.FIONREAD, bytes(4)))
    except OSError:
        return False


def _find_caller_process() -> Path:
    """Return the /proc directory of the nearest ancestor that is not a wrapper such as `timeout` or `uv run`.

    A wrapper is a process whose command line ends with the arguments of this one.
    """
    arguments = b"".join(b"\0" + os.fsencode(argument) for argument in sys.argv[1:]) + b"\0"
    process = Path(f"/proc/{os.getppid()}")
    while (process / "cmdline").read_bytes().endswith(arguments):
        parent_pid = (process / "stat").read_bytes().rpartition(b")")[2].split()[1].decode()
        process = process.with_name(parent_pid)
    return process


def _refers_to_file(descriptor: Path, file_stat: os.stat_result) -> bool:
    with contextlib.suppress(FileNotFoundError):
        return os.path.samestat(descriptor.stat(), file_stat)
    return False


def _has_write_end(process: Path, pipe_stat: os.stat_result) -> bool:
    for descriptor in (process / "fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if _refers_to_file(descriptor, pipe_stat) and descriptor.lstat().st_mode & stat.S_IWUSR:
                return True
    return False
