"""The lock that allows one file-modifying `agent-ls run` per workspace. It is released if its process dies."""

import contextlib
import os
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec

from agent_ls.config.paths import get_workspace_state_directory
from agent_ls.errors import AgentError
from agent_ls.store.locks import FileLock
from agent_ls.text import to_one_line, to_valid_unicode

_MAX_ACQUIRE_ATTEMPTS = 10
_RETRY_DELAY_SECONDS = 0.02
_MAX_TASK_CHARACTERS = 72


class LockHolder(msgspec.Struct, frozen=True):
    """The contents of the lock file, which `agent-ls status` also prints."""

    pid: int
    task: str
    started: float
    """The Unix time at which the lock was acquired."""

    def __str__(self) -> str:
        start_time = time.strftime("%H:%M:%S", time.localtime(self.started))
        return f'process {self.pid}, which began "{self.task}" at {start_time}'


def get_lock_holder(root: Path) -> LockHolder | None:
    """Return the holder of the lock of the workspace `root`, or None if it is free or has no valid contents yet."""
    lock = _create_lock(root)
    if not lock.is_held_elsewhere():
        return None
    try:
        return msgspec.json.decode(lock.path.read_bytes(), type=LockHolder)
    except msgspec.DecodeError:
        return None


@contextlib.contextmanager
def hold_run_lock(root: Path, task: str) -> Iterator[None]:
    """Hold the lock of the workspace `root`, whose state directory must exist. Raise `AgentError` if it is taken.

    `task` appears in the error of any other run that tries to acquire the lock.
    """
    lock = _create_lock(root)
    for _ in range(_MAX_ACQUIRE_ATTEMPTS):
        if lock.acquire():
            break
        time.sleep(_RETRY_DELAY_SECONDS)  # `get_lock_holder` acquires the lock briefly to test whether it is free.
    else:
        raise AgentError(
            f"Another run is changing this workspace: {get_lock_holder(root) or 'one that has just started'}.",
            fix="Wait for it to finish, or use a separate git worktree for this run.",
        )
    try:
        task_summary = to_valid_unicode(to_one_line(task, _MAX_TASK_CHARACTERS))
        with lock.path.open("r+b") as file:  # Truncating a file before writing it makes ext4 flush it on close.
            file.write(msgspec.json.encode(LockHolder(os.getpid(), task_summary, time.time())))
            file.truncate()
        yield
    finally:
        lock.release()


def _create_lock(root: Path) -> FileLock:
    return FileLock(get_workspace_state_directory(root) / "run.lock")
