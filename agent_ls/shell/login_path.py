"""Finds the PATH of the user's login shell, which a process started by an editor or a desktop does not inherit."""

import asyncio
import contextlib
import os
import time
from collections.abc import Mapping
from pathlib import Path

from agent_ls.config.paths import get_user_cache_directory, write_private_file
from agent_ls.shell.supervisor import Supervisor

_QUERY_TIMEOUT_SECONDS = 5
_MAX_CACHE_AGE_SECONDS = 600
_MAX_OUTPUT_BYTES = 1 << 18
_SYSTEM_DIRECTORIES = frozenset(
    {"/snap/bin", *(f"{prefix}/{name}" for prefix in ("", "/usr", "/usr/local") for name in ("bin", "sbin", "games"))}
)
_STARTUP_FILES = (
    ".profile",
    ".bash_profile",
    ".bash_login",
    ".bashrc",
    ".zshenv",
    ".zprofile",
    ".zshrc",
    ".config/fish/config.fish",
)


class LoginPathResolver:
    """Merges the inherited PATH with the login shell's.

    Querying the shell can take a second, so its PATH is cached on disk and refreshed in the background.
    """

    def __init__(self, environment: Mapping[str, str], supervisor: Supervisor) -> None:
        self._environment = environment
        self._supervisor = supervisor
        self._home = Path(environment.get("HOME") or os.path.expanduser("~"))
        self._inherited_directories = environment.get("PATH", os.defpath).split(os.pathsep)
        self._login_path: str | None = None
        self._query_task: asyncio.Task[None] | None = None

    async def get_directories(self) -> list[str]:
        """Return the directories of the merged PATH, without duplicates.

        The inherited ones come first, unless all of them are system directories: /usr/bin/node must not shadow nvm's.
        """
        if self._login_path is None and not self._query_task:
            self._load_cache_or_start_query()
        if self._login_path is None and self._query_task:
            await asyncio.shield(self._query_task)
        login_directories = filter(os.path.isabs, (self._login_path or "").split(os.pathsep))
        if _SYSTEM_DIRECTORIES.issuperset(self._inherited_directories):
            return list(dict.fromkeys([*login_directories, *self._inherited_directories]))
        return list(dict.fromkeys([*self._inherited_directories, *login_directories]))

    async def aclose(self) -> None:
        """Cancel a running query, and wait for its shell to exit."""
        if self._query_task:
            self._query_task.cancel()
            await asyncio.wait([self._query_task])

    def _load_cache_or_start_query(self) -> None:
        """Load the cached login PATH, and start a query if it is missing, invalid or old.

        Neither is needed if a shell started this process with a PATH that has a directory under the home directory.
        """
        started_by_shell = self._environment.get("SHLVL", "0") != "0"
        if started_by_shell and any(path.startswith(f"{self._home}/") for path in self._inherited_directories):
            self._login_path = ""
            return
        shell = self._environment.get("SHELL") or _get_account_shell()
        cache_key = ascii([shell, self._home, *(_get_mtime(self._home / name) for name in _STARTUP_FILES)])
        cache_file = get_user_cache_directory() / "login-path"
        with contextlib.suppress(OSError, ValueError):
            stored_key, stored_path = cache_file.read_text(encoding="utf-8").split("\n")
            if stored_key == cache_key:
                self._login_path = stored_path
        if self._login_path is None or time.time() - _get_mtime(cache_file) > _MAX_CACHE_AGE_SECONDS:
            self._query_task = asyncio.create_task(self._query_shell(shell, cache_key, cache_file))

    async def _query_shell(self, shell: str, cache_key: str, cache_file: Path) -> None:
        """Run `shell` as a login shell, and store its PATH in memory and in `cache_file`."""
        output = bytearray()

        def append_output(data: bytes) -> None:
            output[:] = (output + data)[-_MAX_OUTPUT_BYTES:]

        # The shell is interactive, because nvm and similar tools extend PATH in .bashrc or .zshrc.
        argv = [shell, "-l", "-i", "-c", "echo; /usr/bin/env"]
        with contextlib.suppress(OSError):  # A shell that is missing or times out adds no directories.
            process = self._supervisor.start_process(argv, self._home, self._environment, append_output)
            try:
                await asyncio.wait_for(process.wait(), _QUERY_TIMEOUT_SECONDS)
            finally:
                await process.terminate()
                process.close()
        _, separator, remainder = os.fsdecode(bytes(output)).rpartition("\nPATH=")
        self._login_path = remainder.partition("\n")[0] if separator else ""
        with contextlib.suppress(OSError, UnicodeError):
            write_private_file(cache_file, f"{cache_key}\n{self._login_path}")


def _get_account_shell() -> str:
    """Return the user's shell from the password database, or /bin/sh if the user has no entry."""
    import pwd

    try:
        return pwd.getpwuid(os.getuid()).pw_shell
    except KeyError:
        return "/bin/sh"


def _get_mtime(path: Path) -> float:
    """Return the modification time of `path`, or 0 if it cannot be read."""
    try:
        return path.stat().st_mtime
    except OSError:
        return 0
