"""One running command, in the foreground or as a background job."""

import asyncio
import errno
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from agent_ls.errors import AgentError
from agent_ls.shell.output import OutputCapture
from agent_ls.shell.process import LINGER_SECONDS
from agent_ls.shell.reaper import LONG_GRACE_SECONDS, SHORT_GRACE_SECONDS
from agent_ls.shell.supervisor import Supervisor

if TYPE_CHECKING:
    from agent_ls.shell.sandbox.sandbox import Confinement

# The first process in the sandbox. Its stdin is the status pipe, to which it writes S once it has started, and L if
# the command left processes running. On Linux it is PID 1, so `kill -0 -1` tests whether any other process is alive,
# and its exit kills all of them.
_INIT_SCRIPT = 'printf S >&0; exec 3>&2 2>/dev/null; "$@" </dev/null 2>&3 3>&-; code=$?; {}; exit $code'
_TERMINATE_LEFTOVERS_SCRIPT = (
    f"kill -0 -1 && sleep {LINGER_SECONDS} && kill -0 -1 && printf L >&0 && kill -TERM -1 && sleep 0.02"
)
_WAIT_FOR_LEFTOVERS_SCRIPT = "while kill -0 -1; do sleep 0.2; done"
_MAX_STATUS_BYTES = 16
_JOB_POLL_INTERVAL_SECONDS = 0.5


class Command:
    """A started command with its output and outcome. The owner must await `wait_and_close` exactly once."""

    def __init__(
        self,
        supervisor: Supervisor,
        argv: Sequence[str],
        working_directory: Path,
        environment: Mapping[str, str],
        output: OutputCapture,
        confinement: Confinement | None,
        *,
        background: bool,
    ) -> None:
        """Start `argv`, in the sandbox if there is a `confinement`. Raises `AgentError` if it cannot be started."""
        self.output = output
        self.confinement = confinement
        self.exit_code: int | None = None
        """None while the command runs, and after a timeout or a cancellation."""
        self.has_finished = False
        self.timed_out = False
        self.had_leftover_processes = False
        self.sandbox_failed = False
        """Whether the sandbox exited without running the command."""
        self._background = background
        self._status_fd: int | None = None
        stdin_fd = None
        if confinement:
            self._status_fd, stdin_fd = os.pipe()
            # `sh` starts faster than bash, but may drop variables with names like `npm_config_@scope:registry`.
            init_shell = "/bin/sh" if all(map(str.isidentifier, environment)) else argv[0]
            init_script = _build_init_script(background=background)
            argv = [*confinement.argv_prefix, init_shell, "-c", init_script, "sandbox", *argv]
        try:
            self._process = supervisor.start_process(argv, working_directory, environment, output.feed, stdin=stdin_fd)
        except OSError as error:
            self._consume_sandbox_status()
            if error.errno == errno.E2BIG:
                raise AgentError("The command is too long to run. Put its text in a file with `write`.") from None
            raise AgentError(f"Cannot start the command: {error.strerror}: {error.filename}.") from None
        finally:
            if stdin_fd is not None:
                os.close(stdin_fd)

    async def wait_and_close(self, timeout_seconds: float | None) -> None:
        """Wait for the command to exit, record its outcome and release its resources.

        On a timeout or a cancellation, its processes are terminated first. A job runs until its last process exits.
        """
        exited = False
        try:
            async with asyncio.timeout(timeout_seconds):
                exit_code = await self._process.wait()
                while self._background and await self._process.has_live_processes():
                    await asyncio.sleep(_JOB_POLL_INTERVAL_SECONDS)
            self.exit_code = exit_code
            self.had_leftover_processes = await self._process.terminate_leftovers()
            exited = True
        except TimeoutError:
            self.timed_out = True
        finally:
            try:
                if not exited:
                    await self.terminate(LONG_GRACE_SECONDS if self.timed_out else SHORT_GRACE_SECONDS)
            finally:
                self.has_finished = True
                self._process.close()
                self.output.finish()
                self._consume_sandbox_status()

    async def terminate(self, grace_seconds: float) -> None:
        """Send SIGTERM to the command's processes and SIGKILL after `grace_seconds`, and wait until they are dead."""
        await self._process.terminate(grace_seconds, is_wrapper=self.confinement is not None)

    def _consume_sandbox_status(self) -> None:
        """Read and close the status pipe of `_INIT_SCRIPT`, if the command is sandboxed."""
        if self._status_fd is not None:
            os.set_blocking(self._status_fd, False)
            with open(self._status_fd, "rb", buffering=0) as pipe:
                status = pipe.read(_MAX_STATUS_BYTES) or b""
            self.had_leftover_processes |= b"L" in status
            self.sandbox_failed = b"S" not in status and self.exit_code is not None


def _build_init_script(*, background: bool) -> str:
    """Return `_INIT_SCRIPT`. On Linux it waits for a job's leftover processes, and terminates any other command's."""
    if sys.platform != "linux":
        return _INIT_SCRIPT.format(":")
    return _INIT_SCRIPT.format(_WAIT_FOR_LEFTOVERS_SCRIPT if background else _TERMINATE_LEFTOVERS_SCRIPT)
