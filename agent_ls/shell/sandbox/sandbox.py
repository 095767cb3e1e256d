"""The sandbox of one session: confines commands, and quarantines the protected files that they create."""

import asyncio
import contextlib
import os
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from agent_ls.cancellation import run_uninterrupted
from agent_ls.config import Config
from agent_ls.errors import AgentError
from agent_ls.policy import Decision, Policy
from agent_ls.shell.output import get_output_directory
from agent_ls.shell.sandbox import quarantine
from agent_ls.shell.sandbox.bubblewrap import BubblewrapBackend
from agent_ls.shell.sandbox.caches import ToolCaches
from agent_ls.shell.sandbox.environment import build_sandbox_environment
from agent_ls.shell.sandbox.layout import Layout, LayoutPlanner
from agent_ls.shell.sandbox.probe import clear_probe_cache
from agent_ls.shell.sandbox.seatbelt import SeatbeltBackend
from agent_ls.shell.sandbox.secret_scan import DirectoryScanner
from agent_ls.workspace.snapshot.coverage import IndexSearchResult

type IndexSearch = Callable[[Callable[[str], bool]], Awaitable[IndexSearchResult | None]]
"""Finds the paths in the workspace's index whose file name satisfies a predicate. None means that there is no index."""


class SandboxError(AgentError):
    """The sandbox failed to start. The command is never run without it instead."""

    def __init__(self, cause: object) -> None:
        super().__init__(
            f"The sandbox did not start ({cause}), so the command was not run. "
            "Run it with `unsandboxed`, or have the user run `agent-ls doctor`."
        )


class Confinement(NamedTuple):
    """How to run one command in the sandbox."""

    argv_prefix: list[str]
    environment: dict[str, str]
    layout: Layout


class Sandbox:
    """Starts the platform's backend on first use, and computes each command's confinement from the current workspace.

    A writer is a sandboxed command that may write. Use `guard_command` for a writer that finishes within a block. For a
    background job, call `prepare_confinement` and `track_writer`, and later `scan_and_quarantine`.
    """

    def __init__(
        self,
        config: Config,
        policy: Policy,
        environment: Mapping[str, str],
        scratch_directory: str,
        search_index: IndexSearch,
    ) -> None:
        """`scratch_directory` must be empty. It becomes the temporary directory of the commands."""
        self._settings = config.settings.sandbox
        self._scratch_directory = scratch_directory
        self._search_index = search_index
        self._host_environment = environment
        self._home = environment.get("HOME") or os.path.expanduser("~")
        self._planner = LayoutPlanner(config, policy, self._home)
        self._root = Path(self._planner.root)
        self._environment = build_sandbox_environment(environment, self._settings)
        self._environment |= {"TMPDIR": scratch_directory, "UV_LINK_MODE": "copy"}
        self._backend: BubblewrapBackend | SeatbeltBackend | None = None
        self._backend_lock = asyncio.Lock()
        self._scanner = DirectoryScanner(self._planner.is_candidate_name)
        self._candidate_paths: set[Path] = set()
        """The result of the last scan: the workspace paths that may be secret or protected."""
        self._writers: set[Callable[[], bool]] = set()
        """The `has_finished` function of each writer that is running, or has finished since the last scan began."""
        self._snapshot_protected_files()

    @contextlib.asynccontextmanager
    async def guard_command(
        self,
        decision: Decision,
        approved_paths: Collection[str],
        warn: Callable[[str], None],
        *,
        end_checkpoint: Callable[[], Awaitable[None]] | None = None,
    ) -> AsyncIterator[Confinement]:
        """Yield the result of `prepare_confinement`, and on exit quarantine the protected files created in the block.

        The command's processes must be dead by then. `warn` gets a message for each quarantined file. If the block
        runs inside a checkpoint, `end_checkpoint` must record that checkpoint. The exit steps, which also follow an
        error or a cancellation, are then:

        1. Quarantine what can be found without a scan, so that the checkpoint records such files by their new names.
        2. Call `end_checkpoint`.
        3. Scan the workspace, and quarantine the rest.
        """
        confinement = await self.prepare_confinement(decision, approved_paths)
        finished = asyncio.Event()
        self.track_writer(finished.is_set)
        try:
            yield confinement
        finally:
            finished.set()
            try:
                if end_checkpoint:
                    for message in self._quarantine_new_files():
                        warn(message)
                    await end_checkpoint()
            finally:
                await run_uninterrupted(self.scan_and_quarantine(warn))

    async def prepare_confinement(self, decision: Decision, approved_paths: Collection[str]) -> Confinement:
        """Scan the workspace, and return the confinement of one command, which may also read `approved_paths`.

        Also snapshots the protected files, unless a tracked writer could have created some of them.
        Raises `SandboxError` if the backend cannot be started.
        """
        try:
            async with self._backend_lock:
                if not (self._backend and self._backend.is_alive):
                    self._backend = await asyncio.to_thread(self._start_backend)
        except (OSError, AgentError) as error:
            clear_probe_cache()
            raise SandboxError(error) from None
        await self._scan_workspace()
        layout = self._planner.build_layout(
            self._candidate_paths, writes=decision.writes, approved_paths=approved_paths
        )
        argv_prefix = self._backend.build_argv_prefix(layout, hide_as_empty=decision.kind == "read")
        if not self._writers:
            self._snapshot_protected_files()
        return Confinement(argv_prefix, self._environment | self._backend.cache_variables, layout)

    def track_writer(self, has_finished: Callable[[], bool]) -> None:
        """Attribute new protected files to a command, up to the first scan that begins after `has_finished()`."""
        self._writers.add(has_finished)

    async def scan_and_quarantine(self, warn: Callable[[str], None]) -> None:
        """Quarantine the protected files that tracked writers have created, and call `warn` with a message for each."""
        if not self._writers:
            return
        finished_writers = {has_finished for has_finished in self._writers if has_finished()}
        await self._scan_workspace()
        self._writers -= finished_writers
        for message in self._quarantine_new_files():
            warn(message)

    async def accept_current_files(self) -> None:
        """Snapshot the protected files again, so that an unsandboxed command's are not attributed to a running job."""
        if self._writers:
            await self._scan_workspace()
            self._snapshot_protected_files()

    def close(self) -> None:
        if self._backend:
            self._backend.close()

    async def _scan_workspace(self) -> None:
        """Update `_candidate_paths` from the workspace's index, and from the directories that it does not cover."""
        search_result = await self._search_index(self._planner.is_candidate_name)
        indexed_paths, unindexed_directories = search_result or IndexSearchResult([], [self._planner.root])
        unindexed_paths = await asyncio.to_thread(self._scanner.find_matches, unindexed_directories)
        self._candidate_paths = {*indexed_paths, *unindexed_paths}

    def _snapshot_protected_files(self) -> None:
        """Record the protected files that are known from the last scan as the user's, which exempts them."""
        self._snapshot = quarantine.create_snapshot(self._root, self._candidate_paths)

    def _quarantine_new_files(self) -> list[str]:
        """Quarantine the protected files that are new since the snapshot, and return a message for each.

        Below the workspace root, this finds only what the last scan found.
        """
        current_snapshot = quarantine.create_snapshot(self._root, self._candidate_paths)
        return quarantine.quarantine_new_files(self._root, self._snapshot, current_snapshot)

    def _start_backend(self) -> BubblewrapBackend | SeatbeltBackend:
        get_output_directory().mkdir(mode=0o700, parents=True, exist_ok=True)
        caches = ToolCaches(self._root, self._host_environment, self._home, self._planner.resolve_writable_paths())
        has_network = self._settings.network
        if sys.platform == "darwin":
            return SeatbeltBackend(self._scratch_directory, caches, has_network=has_network)
        return BubblewrapBackend(
            self._root, self._scratch_directory, caches, self._host_environment, has_network=has_network
        )
