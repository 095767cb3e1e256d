"""Finds and terminates the processes of commands, including those that changed their parent, group or session.

The watchdog also runs this file with `python -I -S` after agent-ls is killed, so it imports only the standard library.
psutil would also take at least three times as long to scan the process table, which each termination does repeatedly.
"""

import contextlib
import os
import signal
import sys
import time
from collections.abc import Collection

SHORT_GRACE_SECONDS = 0.08
"""The time between SIGTERM and SIGKILL when a user may be waiting, as after a cancellation."""
LONG_GRACE_SECONDS = 1.0
"""The time between SIGTERM and SIGKILL otherwise."""
POLL_INTERVAL_SECONDS = 0.002
_KILL_TIMEOUT_SECONDS = 2.0
"""How long to wait after SIGKILL. A process that is blocked in the kernel may never exit."""
_RESCAN_DELAYS_SECONDS = (0.2, 2.0)
# Indexes in the result of `_read_stat_fields`.
_PARENT_PID_INDEX = 1
_SESSION_ID_INDEX = 3
_START_TIME_INDEX = 19


def find_processes(leader_pids: Collection[int], marker: str | None = None) -> set[int]:
    """Return the live processes in the sessions of `leader_pids` or with `marker` in their environment.

    Their descendants are included, and processes older than this one are not. On a system without /proc, returns the
    process groups of `leader_pids` instead, as the negative numbers that `os.kill` accepts.
    """
    if not (self_fields := _read_stat_fields(os.getpid())):
        return {-leader_pid for leader_pid in leader_pids if send_signal(-leader_pid, 0)}
    min_start_time = int(self_fields[_START_TIME_INDEX])
    children_by_parent: dict[int, list[int]] = {}
    matching_pids = []
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        if (fields := _read_stat_fields(pid)) and int(fields[_START_TIME_INDEX]) >= min_start_time:
            children_by_parent.setdefault(int(fields[_PARENT_PID_INDEX]), []).append(pid)
            is_in_session = int(fields[_SESSION_ID_INDEX]) in leader_pids
            if is_in_session or (marker and marker.encode() in _read_proc_file(pid, "environ")):
                matching_pids.append(pid)
    for pid in matching_pids:  # The list grows during the loop, which makes this a breadth-first traversal.
        matching_pids += children_by_parent.pop(pid, ())
    return set(matching_pids) - {os.getpid()}


def terminate_processes(
    leader_pids: Collection[int],
    marker: str | None = None,
    *,
    grace_seconds: float = SHORT_GRACE_SECONDS,
    wrapper_pid: int | None = None,
) -> bool:
    """Terminate the processes that `find_processes` returns, wait for their exit, and return whether there were any.

    They get `grace_seconds` between SIGTERM and SIGKILL, for example to remove lock files. `wrapper_pid` gets no
    SIGTERM, because its exit would kill the others immediately.
    """
    target_pids = find_processes(leader_pids, marker)
    if not target_pids:
        return False
    # Parents first: a script whose child dies first would exit without running its trap.
    for pid in sorted(target_pids):
        if pid != wrapper_pid:
            send_signal(pid, signal.SIGTERM)
    target_pids = _wait_for_exit(target_pids, time.monotonic() + grace_seconds)
    deadline = time.monotonic() + _KILL_TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        # Each iteration scans again, to find processes that were forked in the meantime.
        target_pids |= find_processes(leader_pids, marker)
        target_pids = {pid for pid in target_pids if send_signal(pid, signal.SIGKILL)}
        if not target_pids:
            break
        target_pids = _wait_for_exit(target_pids, deadline)
    return True


def send_signal(pid: int, signal_number: int) -> bool:
    """Send a signal as `os.kill` does. Return False if `pid` does not exist or permission is denied."""
    try:
        os.kill(pid, signal_number)
    except ProcessLookupError, PermissionError:
        return False
    return True


def remove_tree(directory: str) -> None:
    """Remove `directory` recursively, including subdirectories that a command made read-only. Ignores errors."""
    import shutil

    for parent, subdirectory_names, _ in os.walk(directory):
        for path in (os.path.join(parent, name) for name in subdirectory_names):
            if not os.path.islink(path):
                with contextlib.suppress(OSError):
                    os.chmod(path, 0o700)
    shutil.rmtree(directory, ignore_errors=True)


def _wait_for_exit(pids: set[int], deadline: float) -> set[int]:
    """Wait until `pids` have exited or `time.monotonic()` reaches `deadline`, and return those still alive."""
    while pids := set(filter(_is_alive, pids)):
        if time.monotonic() >= deadline:
            break
        time.sleep(POLL_INTERVAL_SECONDS)
    return pids


def _is_alive(pid: int) -> bool:
    """Return whether the process `pid` is running. A negative `pid` denotes a process group."""
    return bool(_read_stat_fields(pid)) if pid > 0 else send_signal(pid, 0)


def _read_stat_fields(pid: int) -> list[bytes]:
    """Return the fields of /proc/PID/stat after the program name, or [] if the process is gone or a zombie."""
    fields = _read_proc_file(pid, "stat").rpartition(b")")[2].split()
    return [] if fields[:1] in ([b"Z"], [b"X"]) else fields


def _read_proc_file(pid: int, name: str) -> bytes:
    """Return the content of /proc/PID/NAME, or b"" if it cannot be read."""
    try:
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""


if __name__ == "__main__":
    terminate_processes([int(argument) for argument in sys.argv[1:]], os.environ["MARKER"])
    remove_tree(os.environ["SCRATCH_DIRECTORY"])
    # A command that was just being started is not among the arguments, and has no marker until its `exec` completes.
    for delay_seconds in _RESCAN_DELAYS_SECONDS:
        time.sleep(delay_seconds)
        terminate_processes([], os.environ["MARKER"])
