"""Starts processes, and ensures that none of them outlives agent-ls."""

import contextlib
import itertools
import os
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from agent_ls.ids import create_id
from agent_ls.shell import reaper
from agent_ls.shell.process import Process

# Each input line lists the PIDs of the running commands. The pipe closes when agent-ls dies, for whatever reason, and
# only then does the watchdog start Python to run the reaper.
_WATCHDOG_SCRIPT = 'while read -r line; do leaders=$line; done; exec "$@" $leaders'


class Supervisor:
    """Owns a session's processes and its scratch directory. A watchdog cleans up both if agent-ls is killed.

    Each process gets a marker variable, which identifies descendants that have left their parent and process session.
    """

    def __init__(self) -> None:
        self.marker_prefix = f"AGENT_LS_SHELL_{create_id()}="
        """The `NAME=` prefix of the marker variable's entry in a process's environment."""
        self.scratch_directory = os.path.join(os.environ.get("TMPDIR") or "/tmp", f"agent-ls-{create_id()}")
        """Only a path: the code that first needs the directory creates it."""
        self._process_numbers = itertools.count(1)
        self._leader_pids: set[int] = set()
        self._watchdog: subprocess.Popen[bytes] | None = None

    @property
    def marker_variable(self) -> str:
        """The name of the environment variable that makes a process belong to this supervisor."""
        return self.marker_prefix.removesuffix("=")

    def start_process(
        self,
        argv: Sequence[str],
        working_directory: Path,
        environment: Mapping[str, str],
        on_output: Callable[[bytes], None],
        *,
        stdin: int | None = None,
    ) -> Process:
        """Start `argv`, and pass its stdout and stderr to `on_output`. Raises `OSError` if it cannot be started."""
        self.start_watchdog()
        marker_value = f"{next(self._process_numbers)};"  # Without the semicolon, 1 would be a prefix of 10.
        read_fd, write_fd = os.pipe()
        try:
            # In a new session, the process has no terminal to prompt on. Without `preexec_fn`, Python can use vfork.
            child = subprocess.Popen(
                argv,
                cwd=working_directory,
                env={**environment, self.marker_variable: marker_value},
                stdin=subprocess.DEVNULL if stdin is None else stdin,
                stdout=write_fd,
                stderr=write_fd,
                start_new_session=True,
            )
        except BaseException:
            os.close(read_fd)
            raise
        finally:
            os.close(write_fd)

        def unregister_leader() -> None:
            self._set_leader_pids(self._leader_pids - {child.pid})

        self._set_leader_pids(self._leader_pids | {child.pid})
        return Process(child, self.marker_prefix + marker_value, read_fd, on_output, unregister_leader)

    def start_watchdog(self) -> None:
        """Start the watchdog process, unless it has been started."""
        if not self._watchdog:
            self._watchdog = subprocess.Popen(
                ["/bin/sh", "-c", _WATCHDOG_SCRIPT, "agent-ls-watchdog", sys.executable, "-I", "-S", reaper.__file__],
                cwd="/",
                env={"MARKER": self.marker_prefix, "SCRATCH_DIRECTORY": self.scratch_directory},
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                bufsize=0,
                start_new_session=True,
            )

    def close(self) -> None:
        """Terminate every process, remove the scratch directory and stop the watchdog. Blocks until all are dead."""
        watchdog = self._watchdog
        self._watchdog = None
        if watchdog:
            reaper.terminate_processes(self._leader_pids, self.marker_prefix)
            if os.path.exists(self.scratch_directory):
                reaper.remove_tree(self.scratch_directory)
            with watchdog:
                watchdog.kill()

    def _set_leader_pids(self, leader_pids: set[int]) -> None:
        """Store the PIDs of the running commands' session leaders, and send them to the watchdog."""
        self._leader_pids = leader_pids
        if self._watchdog and self._watchdog.stdin:
            with contextlib.suppress(BrokenPipeError):
                self._watchdog.stdin.write(f"{' '.join(map(str, leader_pids))}\n".encode())
