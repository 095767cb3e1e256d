"""Reads file creation times, which distinguish a file that a command created from one that it moved in."""

import ctypes
import os
import struct
import sys
import time

from agent_ls.workspace.snapshot.watcher import is_remote_file_system

_AT_FDCWD = -100
_AT_SYMLINK_NOFOLLOW = 0x100
_STATX_BTIME = 0x800
_STATX_STRUCT = struct.Struct("I76xqI164x")
"""The `stx_mask` and `stx_btime` fields of `struct statx`."""
_CLOCK_REALTIME_COARSE = 5
"""The clock of file timestamps. The precise clock runs ahead of it."""


class BirthTimeReader:
    """Compares creation times with a reference time.

    It works only on local Linux file systems: macOS backdates copied files, and a remote one uses another clock.
    """

    def __init__(self, root: str) -> None:
        is_supported = sys.platform == "linux" and not is_remote_file_system(root)
        self._statx = getattr(ctypes.CDLL(None), "statx", None) if is_supported else None
        self._reference_time_ns = 0

    def reset_reference_time(self) -> None:
        """Set the reference time to the current time."""
        if self._statx:
            self._reference_time_ns = time.clock_gettime_ns(_CLOCK_REALTIME_COARSE)

    def predates_reference_time(self, path: str) -> bool:
        """Return whether `path` was created before the reference time. False if its creation time is unknown."""
        buffer = ctypes.create_string_buffer(_STATX_STRUCT.size)
        if not self._statx or self._statx(_AT_FDCWD, os.fsencode(path), _AT_SYMLINK_NOFOLLOW, _STATX_BTIME, buffer):
            return False
        field_mask, seconds, nanoseconds = _STATX_STRUCT.unpack(buffer)
        birth_time_ns = seconds * 1_000_000_000 + nanoseconds
        return bool(field_mask & _STATX_BTIME and 0 < birth_time_ns < self._reference_time_ns)
