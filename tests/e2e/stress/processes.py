"""Starts and kills agent-ls processes, and inspects processes through Linux's /proc."""

import os
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from tests.conftest import AGENT_LS
from tests.support.waiting import wait_until


class ResourceUsage(NamedTuple):
    anonymous_memory_kib: int
    open_file_count: int


@contextmanager
def run_and_kill(project, *arguments):
    """Start agent-ls with `arguments` in `project`, yield its process, and send it SIGKILL when the block ends."""
    null_streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    with subprocess.Popen([AGENT_LS, *arguments], cwd=project, **null_streams) as process:
        try:
            yield process
        finally:
            process.kill()


def assert_no_leftover_processes(*directories):
    """Wait for the exit of every process whose working directory or environment refers to one of `directories`."""
    wait_until(
        lambda: not _find_processes(directories),
        timeout_seconds=30,
        describe_state=lambda: f"These processes are still running: {_find_processes(directories)}",
    )


def _find_processes(directories):
    """Return the command lines, by PID, of the other processes that refer to one of `directories`."""
    prefixes = [os.fsencode(directory) + b"/" for directory in directories]
    command_lines = {}
    for proc_directory in Path("/proc").glob("[0-9]*"):
        pid = int(proc_directory.name)
        with suppress(OSError):
            working_directory = os.fsencode((proc_directory / "cwd").readlink()) + b"/"
            environment = (proc_directory / "environ").read_bytes()
            if pid != os.getpid() and any(prefix in working_directory + environment for prefix in prefixes):
                command_lines[pid] = (proc_directory / "cmdline").read_bytes()
    return command_lines


def get_resource_usage(pid):
    """Return the resident anonymous memory and the number of open files of the process `pid`."""
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return ResourceUsage(int(status["RssAnon"].split()[0]), len(os.listdir(f"/proc/{pid}/fd")))
