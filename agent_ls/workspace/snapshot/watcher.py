"""Reports changed directory entries through inotify. Where that is unavailable, every scan covers the whole tree."""

import contextlib
import ctypes
import errno
import os
import struct
import sys
from collections import defaultdict

# From <sys/inotify.h>.
_IN_MODIFY = 0x2
_IN_ATTRIB = 0x4
_IN_CLOSE_WRITE = 0x8
_IN_MOVE = 0xC0
_IN_CREATE = 0x100
_IN_DELETE = 0x200
_IN_Q_OVERFLOW = 0x4000
_IN_IGNORED = 0x8000
_IN_ONLYDIR = 0x1000000
_IN_DONT_FOLLOW = 0x2000000
_EVENT_HEADER = struct.Struct("iIII")

_WATCH_MASK = (
    _IN_MODIFY | _IN_ATTRIB | _IN_CLOSE_WRITE | _IN_MOVE | _IN_CREATE | _IN_DELETE | _IN_ONLYDIR | _IN_DONT_FOLLOW
)
_READ_BUFFER_BYTES = 65_536
_REMOTE_TYPE_PREFIXES = ("nfs", "cifs", "smb", "9p", "fuse", "virtiofs", "vboxsf", "ceph", "lustre", "afs")
"""The file system types on which a change by another machine causes no event."""


class InotifyWatcher:
    """Watches directories. It is disabled unless `root` is on a local Linux file system."""

    def __init__(self, root: str) -> None:
        self._descriptor = -1
        self._directories_by_watch_id: dict[int, str] = {}
        if sys.platform == "linux" and not is_remote_file_system(root):
            self._libc = ctypes.CDLL(None, use_errno=True)
            self._descriptor = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)

    def add_watch(self, directory: str) -> None:
        """Watch the entries of `directory`. Call this before listing it, so that no change is missed in between."""
        if self._descriptor >= 0:
            watch_id = self._libc.inotify_add_watch(self._descriptor, os.fsencode(directory), _WATCH_MASK)
            if watch_id >= 0:
                self._directories_by_watch_id[watch_id] = directory
            elif ctypes.get_errno() not in (errno.ENOENT, errno.ENOTDIR, errno.EACCES):
                self.close()  # The watch limit is reached, so events would be incomplete.

    def read_changed_names(self) -> dict[str, set[str]] | None:
        """Return the names that changed in each directory since the last call. None if disabled or events were lost."""
        if self._descriptor < 0:
            return None
        changed_names: dict[str, set[str]] = defaultdict(set)
        has_overflowed = False
        with contextlib.suppress(BlockingIOError):
            while data := os.read(self._descriptor, _READ_BUFFER_BYTES):
                offset = 0
                while offset < len(data):
                    watch_id, mask, _, name_length = _EVENT_HEADER.unpack_from(data, offset)
                    offset += _EVENT_HEADER.size + name_length
                    if mask & _IN_Q_OVERFLOW:
                        has_overflowed = True
                    elif mask & _IN_IGNORED:
                        self._directories_by_watch_id.pop(watch_id, None)
                    elif name_length and watch_id in self._directories_by_watch_id:
                        name = os.fsdecode(data[offset - name_length : offset].rstrip(b"\0"))
                        changed_names[self._directories_by_watch_id[watch_id]].add(name)
        return None if has_overflowed else changed_names

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
            self._descriptor = -1


def is_remote_file_system(path: str) -> bool:
    """Return whether `path` is on a network or FUSE file system. True if the mount table cannot be read."""
    device = os.stat(path).st_dev
    device_id = f"{os.major(device)}:{os.minor(device)}"
    try:
        with open("/proc/self/mountinfo", errors="replace") as mounts:
            return any(
                line.split()[2] == device_id and line.partition(" - ")[2].startswith(_REMOTE_TYPE_PREFIXES)
                for line in mounts
            )
    except OSError:
        return True
