"""The guarantees of `FileLock` that the store, the run lock and the chat document depend on."""

import contextlib
import errno
import fcntl
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from agent_ls.store.locks import FileLock

ACQUIRE_LOCK = """
import os, pathlib, subprocess, sys
from agent_ls.store.locks import FileLock
lock = FileLock(pathlib.Path(sys.argv[1]))
assert lock.acquire()
"""
WAIT_FOR_STDIN_EOF = "print('ready', flush=True); sys.stdin.read()"


@pytest.fixture
def lock_path(tmp_path):
    return tmp_path / "test.lock"


@contextlib.contextmanager
def start_holder(lock_path, script):
    """Yield a process that has acquired `lock_path` and runs `script`, once that has printed "ready"."""
    command = [sys.executable, "-c", ACQUIRE_LOCK + script, lock_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "ready\n"
        yield process


def test_lock_is_released_when_holder_is_killed(lock_path):
    with start_holder(lock_path, WAIT_FOR_STDIN_EOF) as holder:
        assert FileLock(lock_path).is_held_elsewhere()
        holder.kill()
        holder.wait()
        assert not FileLock(lock_path).is_held_elsewhere()


@pytest.mark.parametrize(
    "start_child",
    [
        f"subprocess.run([sys.executable, '-c', {f'import sys; {WAIT_FOR_STDIN_EOF}'!r}], close_fds=False)",
        f"if os.fork(): os.wait()\nelse: {WAIT_FOR_STDIN_EOF}",
    ],
    ids=["exec", "fork"],
)
def test_child_process_does_not_inherit_lock(start_child, lock_path):
    with start_holder(lock_path, start_child) as holder:
        assert FileLock(lock_path).is_held_elsewhere()
        holder.kill()
        holder.wait()
        # The child runs until its stdin is closed at the end of this block.
        assert not FileLock(lock_path).is_held_elsewhere()


def test_lock_excludes_other_holders_in_same_process(lock_path):
    first_lock = FileLock(lock_path)
    second_lock = FileLock(lock_path)
    assert first_lock.acquire()
    assert not first_lock.acquire()
    assert not second_lock.acquire()
    assert not first_lock.is_held_elsewhere()
    assert second_lock.is_held_elsewhere()
    first_lock.release()
    assert second_lock.acquire()
    second_lock.release()


def test_lock_can_be_released_from_another_thread(lock_path):
    lock = FileLock(lock_path)
    assert lock.acquire(blocking=True)
    with ThreadPoolExecutor() as pool:
        pool.submit(lock.release).result()
    assert not FileLock(lock_path).is_held_elsewhere()
    with FileLock(lock_path):
        assert lock.is_held_elsewhere()


def test_lock_interoperates_with_flock_of_earlier_releases(lock_path):
    lock = FileLock(lock_path)
    with lock_path.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        assert not lock.acquire()
        fcntl.flock(file, fcntl.LOCK_UN)
        assert lock.acquire()
        with pytest.raises(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        lock.release()
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def test_lock_file_is_never_truncated_or_deleted(lock_path):
    lock_path.write_text("holder")
    with FileLock(lock_path):
        assert FileLock(lock_path).is_held_elsewhere()
        assert lock_path.read_text() == "holder"
    assert not FileLock(lock_path).is_held_elsewhere()
    assert lock_path.read_text() == "holder"


def test_only_acquire_creates_lock_file_and_it_is_private(lock_path):
    assert not FileLock(lock_path).is_held_elsewhere()
    assert not lock_path.exists()
    with FileLock(lock_path):
        assert stat.S_IMODE(lock_path.stat().st_mode) == 0o600


def test_acquire_fails_on_file_system_without_flock(lock_path, monkeypatch):
    def raise_unsupported(*_):
        raise OSError(errno.ENOSYS, "flock is not supported")

    monkeypatch.setattr(fcntl, "flock", raise_unsupported)
    with pytest.raises(OSError, match="flock is not supported"):
        FileLock(lock_path).acquire()
