"""Byte-exact reads and writes of single paths on disk."""

import contextlib
import errno
import hashlib
import os
import stat
from pathlib import Path

from msgspec import Struct

from agent_ls.edits.errors import MAX_EDITED_BYTES
from agent_ls.errors import AgentError

MAX_FILE_BYTES = MAX_EDITED_BYTES
"""Larger files are neither edited nor checkpointed."""
MAX_READ_BYTES = 50_000_000


class FileAccessError(AgentError):
    """A path cannot be read or changed, for example because of its type, its size or an unsaved buffer."""


class FileContent(Struct, frozen=True):
    """The state of a path. `data` is a file's bytes, a symlink's target, or empty for a directory."""

    data: bytes
    mode: int
    """The type and permission bits, as in `st_mode`."""
    in_buffer: bool = False
    """Whether `data` is the UTF-8 text of an editor buffer, and not bytes from disk."""

    @property
    def is_file(self) -> bool:
        return stat.S_ISREG(self.mode)

    @property
    def is_directory(self) -> bool:
        return stat.S_ISDIR(self.mode)


def _get_umask() -> int:
    mask = os.umask(0o022)
    os.umask(mask)
    return mask


_UMASK = _get_umask()
NEW_FILE_MODE = stat.S_IFREG | (0o666 & ~_UMASK)
NEW_DIRECTORY = FileContent(b"", stat.S_IFDIR | (0o777 & ~_UMASK))


def lstat(path: Path | str) -> os.stat_result | None:
    """Return `os.lstat(path)`, or None if `path` does not exist."""
    try:
        return os.lstat(path)
    except FileNotFoundError, NotADirectoryError:
        return None


def read_content(path: Path | str, max_bytes: int = MAX_FILE_BYTES) -> FileContent | None:
    """Return the content of `path` without following a final symlink, or None if it does not exist.

    Raises `FileAccessError` for a special file, or a file larger than `max_bytes`.
    """
    status = lstat(path)
    if status is None:
        return None
    if stat.S_ISLNK(status.st_mode):
        return FileContent(os.fsencode(os.readlink(path)), stat.S_IFLNK)
    if stat.S_ISDIR(status.st_mode):
        return FileContent(b"", status.st_mode)
    if not stat.S_ISREG(status.st_mode):
        raise FileAccessError(f"{path} is a device, socket or pipe, not a file.")
    if status.st_size > max_bytes:
        raise FileAccessError(f"{path} has {status.st_size:,} bytes; the limit is {max_bytes / 1e6:g} MB.")
    with open(path, "rb", buffering=0) as file:
        return FileContent(file.readall(), status.st_mode)


def has_real_parent(path: Path) -> bool:
    """Return whether the parent of `path` is its own real path, so that no ancestor is a symlink."""
    return os.path.realpath(path.parent) == str(path.parent)


def get_temporary_path(path: Path) -> Path:
    """Return the temporary file for writes to `path`. It is deterministic, so that crash recovery can delete it."""
    return path.with_name(f".agent-ls-{hashlib.sha256(os.fsencode(path.name)).hexdigest()[:12]}.tmp")


def remove_path(path: Path) -> None:
    """Delete a file, symlink or empty directory. A non-empty directory is kept: its entries may be the user's."""
    status = lstat(path)
    if status is None:
        return
    if not stat.S_ISDIR(status.st_mode):
        path.unlink()
        return
    try:
        path.rmdir()
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
            raise


def write_content(path: Path, content: FileContent) -> None:
    """Make `path` the file, symlink or directory `content`. Raises `OSError` if an ancestor is a symlink.

    A file is replaced atomically, unless that would lose its hard links or owner.
    """
    if not has_real_parent(path):
        raise OSError(errno.ELOOP, "a parent directory has become a symlink", str(path))
    status = lstat(path)
    if status and stat.S_ISDIR(status.st_mode) != content.is_directory:
        remove_path(path)
        status = None
    if content.is_directory:
        path.mkdir(exist_ok=True)
        set_directory_mode(path, content.mode)
    elif status and content.is_file and stat.S_ISREG(status.st_mode) and _requires_in_place_write(status):
        _write_and_close(os.open(path, os.O_WRONLY | os.O_TRUNC | os.O_NOFOLLOW), content)
    else:
        _replace_atomically(path, content, status)


def set_directory_mode(path: Path, mode: int) -> None:
    """Set the permissions of `path` to those of `mode`, if `path` is a directory."""
    status = lstat(path)
    if status and stat.S_ISDIR(status.st_mode) and status.st_mode != mode:
        path.chmod(stat.S_IMODE(mode))


def _requires_in_place_write(status: os.stat_result) -> bool:
    """Return whether renaming another file over this one would break its hard links or change its owner."""
    return status.st_nlink > 1 or (os.geteuid() != 0 and status.st_uid != os.geteuid())


def _replace_atomically(path: Path, content: FileContent, old_status: os.stat_result | None) -> None:
    """Create the file or symlink `content` at a temporary path, and rename it to `path`."""
    temporary_path = get_temporary_path(path)
    temporary_path.unlink(missing_ok=True)
    try:
        if content.is_file:
            descriptor = os.open(temporary_path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
            if old_status and stat.S_ISREG(old_status.st_mode):
                _copy_attributes(path, old_status, descriptor)
            _write_and_close(descriptor, content)
        else:
            os.symlink(content.data, os.fsencode(temporary_path))
        temporary_path.replace(path)
    except OSError:
        temporary_path.unlink(missing_ok=True)
        raise


def _copy_attributes(source_path: Path, source_status: os.stat_result, descriptor: int) -> None:
    """Copy the owner and extended attributes of `source_path` to `descriptor`, as far as that is permitted."""
    with contextlib.suppress(OSError):
        os.fchown(descriptor, source_status.st_uid, source_status.st_gid)
    with contextlib.suppress(OSError, AttributeError):  # `os` has the xattr functions, which cover ACLs, only on Linux.
        for name in os.listxattr(source_path):
            os.setxattr(descriptor, name, os.getxattr(source_path, name))


def _write_and_close(descriptor: int, content: FileContent) -> None:
    """Write the data and permissions of `content` to `descriptor`, then fsync and close it."""
    with open(descriptor, "wb") as file:
        file.write(content.data)
        file.flush()
        if os.fstat(descriptor).st_mode != content.mode:
            os.fchmod(descriptor, stat.S_IMODE(content.mode))
        os.fsync(descriptor)
