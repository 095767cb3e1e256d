"""Exclusive file locks, which the operating system releases when the holding process dies."""

from pathlib import Path

import filelock

_POLL_INTERVAL_SECONDS = 0.01


class FileLock:
    """A non-reentrant `flock` on `path`. As a context manager, it blocks until the lock is acquired.

    It excludes other holders in this process too. Child processes do not inherit it, and any thread may release it.
    The lock file is never truncated or deleted, so the holder may store data in it.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._held_lock: filelock.BaseFileLock | None = None

    def acquire(self, *, blocking: bool = False) -> bool:
        """Return whether the lock was acquired. If `blocking` is true, wait until it is available."""
        # A filelock instance is reentrant, so each attempt uses a new one. A soft lock would outlive a killed holder.
        lock = filelock.UnixFileLock(
            self.path, mode=0o600, thread_local=False, fallback_to_soft=False, preserve_lock_file=True
        )
        try:
            lock.acquire(blocking=blocking, poll_interval=_POLL_INTERVAL_SECONDS)
        except filelock.Timeout:
            return False
        self._held_lock = lock
        return True

    def release(self) -> None:
        """Release the lock if this instance holds it."""
        if self._held_lock is not None:
            self._held_lock.release()
            self._held_lock = None

    def is_held_elsewhere(self) -> bool:
        """Return whether another holder has the lock, by acquiring it briefly. A missing lock file is not created."""
        if self._held_lock is not None or not self.path.exists():
            return False
        is_available = self.acquire()
        self.release()
        return not is_available

    def __enter__(self) -> None:
        self.acquire(blocking=True)

    def __exit__(self, *_: object) -> None:
        self.release()
