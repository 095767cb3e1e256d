"""Runs the shell commands of one session, and owns what they share: environment, sandbox and background jobs."""

import asyncio
import contextlib
import os
import re
from collections.abc import Awaitable, Callable, Collection
from typing import TYPE_CHECKING, NamedTuple

from agent_ls.config import Config
from agent_ls.errors import AgentError
from agent_ls.policy import Decision, Policy
from agent_ls.policy.patterns import is_under
from agent_ls.shell import reaper
from agent_ls.shell.command import Command
from agent_ls.shell.environment import add_read_only_git_config, build_command_environment
from agent_ls.shell.login_path import LoginPathResolver
from agent_ls.shell.output import OutputCapture
from agent_ls.shell.sandbox.probe import find_program, is_sandbox_available
from agent_ls.shell.supervisor import Supervisor
from agent_ls.workspace import Workspace

if TYPE_CHECKING:
    from agent_ls.shell.sandbox.sandbox import Confinement, Sandbox


class CommandRequest(NamedTuple):
    """A command that the policy or the user has authorized."""

    command_line: str
    decision: Decision
    approved_paths: Collection[str]
    """The real paths of files that the sandbox normally hides, but that the user has let this command read."""
    timeout_seconds: float | None


class BackgroundJob(NamedTuple):
    """A background command, and the task that waits for it. Cancelling `task` terminates the command."""

    command_line: str
    command: Command
    task: asyncio.Task[None]


class ShellSession:
    """Runs each command in a new bash process at the workspace root, sandboxed if its decision requires that."""

    def __init__(
        self, config: Config, policy: Policy, key_variable_names: frozenset[str], redact: Callable[[str], str]
    ) -> None:
        """No command receives the variables in `key_variable_names`. `redact` is applied to all output."""
        self.config = config
        self.jobs: dict[int, BackgroundJob] = {}
        self.sandbox: Sandbox | None = None
        """None until a command needs it."""
        self._policy = policy
        self._redact = redact
        self._supervisor = Supervisor()
        self.scratch_directory = self._supervisor.scratch_directory
        self._environment = build_command_environment(key_variable_names) | {"PWD": str(config.root)}
        self._login_path_resolver = LoginPathResolver(self._environment, self._supervisor)
        self._bash_path = find_program("bash", str(config.root)) or "/bin/bash"
        self._project_path_entries: list[str] = []
        """The directories on PATH in which a sandboxed command could create a program."""
        self._trusted_path: str | None = None
        """PATH without `_project_path_entries`. None until the first command."""

    async def run_command(
        self,
        request: CommandRequest,
        workspace: Workspace,
        *,
        on_output: Callable[[str], None],
        warn: Callable[[str], None],
        end_checkpoint: Callable[[], Awaitable[None]],
    ) -> Command:
        """Run `request` in the foreground, and return the finished command. Raises `AgentError` if it cannot start.

        Call this inside the workspace's command scope. `end_checkpoint` must leave that scope: it is called after a
        command that may write, before the workspace is scanned again. `warn` gets a message for each quarantined file.
        """
        decision = request.decision
        sandbox, environment = await self._select_sandbox_and_environment(request, workspace)
        async with contextlib.AsyncExitStack() as stack:
            confinement = None
            if sandbox and decision.writes:
                guard = sandbox.guard_command(decision, request.approved_paths, warn, end_checkpoint=end_checkpoint)
                confinement = await stack.enter_async_context(guard)
            elif sandbox:
                confinement = await sandbox.prepare_confinement(decision, request.approved_paths)
            command = self._start_command(request, environment, confinement, background=False)
            command.output.stream_to(on_output)
            await command.wait_and_close(request.timeout_seconds)
        if decision.writes and not sandbox:
            await end_checkpoint()
            if self.sandbox:
                await self.sandbox.accept_current_files()
        return command

    async def start_job(self, request: CommandRequest, workspace: Workspace) -> int:
        """Start `request` in the background, and return its key in `jobs`. Raises `AgentError` if it cannot start."""
        sandbox, environment = await self._select_sandbox_and_environment(request, workspace)
        confinement = await sandbox.prepare_confinement(request.decision, request.approved_paths) if sandbox else None
        command = self._start_command(request, environment, confinement, background=True)
        if sandbox and request.decision.writes:
            sandbox.track_writer(lambda: command.has_finished)
        job_id = len(self.jobs) + 1
        task = asyncio.create_task(command.wait_and_close(request.timeout_seconds))
        self.jobs[job_id] = BackgroundJob(request.command_line, command, task)
        return job_id

    async def quarantine_job_files(self, warn: Callable[[str], None]) -> None:
        """Quarantine the protected files that sandboxed jobs have created, and call `warn` with a message for each."""
        if self.sandbox:
            await self.sandbox.scan_and_quarantine(warn)

    async def aclose(self) -> None:
        """Terminate every job and daemon, quarantine the jobs' protected files, and remove the temporary files."""
        try:
            await self._login_path_resolver.aclose()
            await asyncio.sleep(0)  # A task that is cancelled before its first step would not clean up.
            for job in self.jobs.values():
                job.task.cancel()
            await asyncio.gather(*(job.task for job in self.jobs.values()), return_exceptions=True)
            await self.quarantine_job_files(warn=lambda message: None)
        finally:
            for job in self.jobs.values():
                job.command.output.close()
            self.jobs.clear()
            await asyncio.to_thread(self._release_resources)

    async def _select_sandbox_and_environment(
        self, request: CommandRequest, workspace: Workspace
    ) -> tuple[Sandbox | None, dict[str, str]]:
        """Return the sandbox for `request`, or None, and the environment that it gets if it runs without one."""
        if self._trusted_path is None:
            await self._resolve_path_variable()
        is_sandboxed = request.decision.sandboxed
        environment = self._environment
        if not (request.decision.writes or is_sandboxed) and self._project_path_entries:
            # A program in the project must not shadow the `ls` or `git` that the policy classified as read-only.
            if self._may_use_project_program(request.command_line):
                is_sandboxed = self._policy.posture == "auto" and is_sandbox_available()
            else:
                environment = {**environment, "PATH": self._trusted_path or os.defpath}
        sandbox = self._open_sandbox(workspace) if is_sandboxed else None
        return sandbox, environment

    def _start_command(
        self, request: CommandRequest, environment: dict[str, str], confinement: Confinement | None, *, background: bool
    ) -> Command:
        """Start bash for `request`. The environment of `confinement`, if there is one, replaces `environment`."""
        if confinement:
            environment = confinement.environment
        if not request.decision.writes:
            environment = add_read_only_git_config(environment)
        argv = [self._bash_path, "-c", request.command_line, "bash"]
        output = OutputCapture(self._redact)
        return Command(
            self._supervisor, argv, self.config.root, environment, output, confinement, background=background
        )

    async def _resolve_path_variable(self) -> None:
        """Merge the login shell's PATH into the environment, and separate its project entries from the trusted ones."""
        directories = await self._login_path_resolver.get_directories()
        root = os.path.realpath(self.config.root)
        root_contains_home = is_under(os.path.realpath(self._environment.get("HOME", "/")), root)
        self._project_path_entries = [
            directory
            for directory in directories
            if not os.path.isabs(directory) or (is_under(os.path.realpath(directory), root) and not root_contains_home)
        ]
        self._environment["PATH"] = os.pathsep.join(directories)
        self._trusted_path = os.pathsep.join(path for path in directories if path not in self._project_path_entries)

    def _may_use_project_program(self, command_line: str) -> bool:
        """Return whether a word of `command_line` is PATH, or names an executable in `_project_path_entries`."""
        words = set(re.findall(r"\w[\w.+-]*", command_line))
        paths = (os.path.join(self.config.root, entry, word) for entry in self._project_path_entries for word in words)
        return "PATH" in words or any(os.path.isfile(path) and os.access(path, os.X_OK) for path in paths)

    def _open_sandbox(self, workspace: Workspace) -> Sandbox:
        """Return the session's sandbox, creating it and the scratch directory on first use."""
        if not self.sandbox:
            from agent_ls.shell.sandbox.sandbox import Sandbox

            self._supervisor.start_watchdog()
            try:
                os.mkdir(self.scratch_directory, 0o700)
            except OSError as error:
                raise AgentError(
                    f"Cannot create the directory {self.scratch_directory}: {error.strerror}. Check TMPDIR."
                ) from None
            self.sandbox = Sandbox(
                self.config, self._policy, self._environment, self.scratch_directory, workspace.find_indexed_paths
            )
        return self.sandbox

    def _release_resources(self) -> None:
        """Close the supervisor. If a sandbox was used, close it and delete all expired sandbox caches."""
        self._supervisor.close()
        sandbox = self.sandbox
        self.sandbox = None
        if sandbox:
            from agent_ls.shell.sandbox.caches import find_expired_caches

            sandbox.close()
            for directory in find_expired_caches():
                reaper.remove_tree(directory)
