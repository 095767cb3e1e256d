"""Runs the process of an external agent, which writes one JSON object per line to its stdout."""

import asyncio
import contextlib
import os
import re
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path

import msgspec

from agent_ls.cancellation import run_uninterrupted
from agent_ls.errors import AgentError
from agent_ls.messages import Json
from agent_ls.shell.process import Process
from agent_ls.shell.reaper import LONG_GRACE_SECONDS
from agent_ls.shell.supervisor import Supervisor
from agent_ls.text import to_one_line

_MAX_LINE_BYTES = 1 << 28
_SHUTDOWN_TIMEOUT_SECONDS = 2
_STDERR_TAIL_BYTES = 2000
_STDERR_TAIL_LINES = 3
_MAX_REASON_LENGTH = 500
_COLOR_CODE_PATTERN = r"\x1b\[[\d;]*m"


class ChildProcess:
    """The standard streams and exit status of a running external agent."""

    def __init__(
        self, process: Process, stdin: asyncio.WriteTransport, stdout: asyncio.StreamReader, stderr_path: Path
    ) -> None:
        self._process = process
        self._stdin = stdin
        self._stdout = stdout
        self._stderr_path = stderr_path

    def write(self, data: bytes) -> None:
        """Write `data` to the process's stdin without blocking."""
        self._stdin.write(data)

    def close_input(self) -> None:
        self._stdin.close()

    async def read_line(self) -> bytes:
        """Return the next line of stdout, or b"" once the process has exited."""
        return await self._stdout.readline()

    async def read_message(self) -> Json | None:
        """Return the next JSON object on stdout, skipping other lines, or None once the process has exited."""
        while line := await self.read_line():
            with contextlib.suppress(msgspec.DecodeError, UnicodeError):
                return msgspec.json.decode(line, type=dict)
        return None

    async def wait_for_exit(self) -> int:
        """Wait for the process to exit, and return its exit code."""
        return await self._process.wait()

    async def build_exit_error(self, program_name: str) -> AgentError:
        """Wait for the process to exit, and return an error that quotes its exit code and the end of its stderr."""
        exit_code = await self.wait_for_exit()
        stderr_tail = self._stderr_path.read_bytes()[-_STDERR_TAIL_BYTES:].decode(errors="replace")
        last_lines = re.sub(_COLOR_CODE_PATTERN, "", stderr_tail).strip().splitlines()[-_STDERR_TAIL_LINES:]
        reason = to_one_line(" ".join(last_lines), _MAX_REASON_LENGTH).rstrip(".") or "it printed no error message"
        return AgentError(
            f"{program_name} stopped with exit code {exit_code}: {reason}.",
            fix="Run it in a terminal to see what it needs.",
        )

    async def shut_down(self) -> None:
        """Close stdin, and give the process `_SHUTDOWN_TIMEOUT_SECONDS` to save its session and exit."""
        self.close_input()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._process.wait(), _SHUTDOWN_TIMEOUT_SECONDS)


def create_scratch_directory(supervisor: Supervisor) -> Path:
    """Create the scratch directory of `supervisor` if it does not exist, and return it."""
    supervisor.start_watchdog()
    directory = Path(supervisor.scratch_directory)
    directory.mkdir(0o700, exist_ok=True)
    return directory


@contextlib.asynccontextmanager
async def start_child_process(
    supervisor: Supervisor, argv: Sequence[str], working_directory: Path, environment: Mapping[str, str]
) -> AsyncIterator[ChildProcess]:
    """Start `argv` and yield its process. Leaving the block terminates the process and all of its descendants."""
    stderr_path = create_scratch_directory(supervisor) / "stderr"
    stdout = asyncio.StreamReader(_MAX_LINE_BYTES)
    stdin_read_fd, stdin_write_fd = os.pipe()
    with open(stdin_read_fd, "rb", buffering=0), contextlib.ExitStack() as on_failure:
        stdin_pipe = on_failure.enter_context(open(stdin_write_fd, "wb", buffering=0))
        stdin, _ = await asyncio.get_running_loop().connect_write_pipe(asyncio.Protocol, stdin_pipe)
        redirected_argv = ["/bin/sh", "-c", 'exec "$@" 2>"$0"', str(stderr_path), *argv]
        process = supervisor.start_process(
            redirected_argv, working_directory, environment, stdout.feed_data, stdin=stdin_read_fd
        )
        on_failure.pop_all()

    async def close_stdout_on_exit() -> None:
        await process.wait()
        process.close()
        stdout.feed_eof()

    async def terminate_process() -> None:
        await process.terminate(LONG_GRACE_SECONDS)
        await exit_task

    exit_task = asyncio.create_task(close_stdout_on_exit())
    try:
        yield ChildProcess(process, stdin, stdout, stderr_path)
    finally:
        stdin.close()
        await run_uninterrupted(terminate_process())
