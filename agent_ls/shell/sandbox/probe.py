"""Tests whether a sandbox can be started on this machine, and caches the result."""

import contextlib
import functools
import os
import sys

from agent_ls.config.paths import get_user_cache_directory, write_private_file
from agent_ls.errors import AgentError
from agent_ls.policy.patterns import is_under

SANDBOX_EXEC_PATH = "/usr/bin/sandbox-exec"
_CACHE_FILE_NAME = "sandbox-works"
_CAP_SYS_ADMIN = 1 << 21
_PROBE_TIMEOUT_SECONDS = 10
# Together with the user and the bwrap binary, these determine whether namespaces can be created.
_KERNEL_STATE_FILES = (
    "/proc/sys/kernel/random/boot_id",
    "/proc/sys/kernel/unprivileged_userns_clone",
    "/proc/sys/kernel/apparmor_restrict_unprivileged_userns",
    "/proc/sys/user/max_user_namespaces",
    "/proc/sys/user/max_net_namespaces",
    "/proc/self/attr/current",
)


def get_sandbox_error() -> AgentError | None:
    """Return None if commands can be sandboxed, and otherwise an error with the cause and the fix."""
    if sys.platform == "darwin":
        argv = [SANDBOX_EXEC_PATH, "-p", "(version 1)(allow default)", "/usr/bin/true"]
        return _run_probe(tuple(argv), "Run agent-ls outside any other sandbox.", os.uname().version)
    if sys.platform != "linux":
        return AgentError(
            f"There is no sandbox for the platform {sys.platform}.", fix="Use Linux (WSL 2 works) or macOS."
        )
    bwrap_path = find_program("bwrap", os.getcwd())
    if not bwrap_path:
        return AgentError("bubblewrap is not installed.", fix="Install it, for example with `apt install bubblewrap`.")
    if not find_program("nsenter", os.getcwd()):
        return AgentError("nsenter is not installed.", fix="Install it, for example with `apt install util-linux`.")
    argv = [bwrap_path]
    if not is_privileged():
        argv.append("--unshare-user")
    argv += ["--unshare-net", "--unshare-pid", "--unshare-ipc"]
    argv += ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "/bin/sh", "-c", ":"]
    fix = "Allow it to create user namespaces; docs/security.md explains how, for Ubuntu and for containers."
    return _run_probe(tuple(argv), fix, _compute_system_fingerprint(bwrap_path))


def is_sandbox_available() -> bool:
    return get_sandbox_error() is None


def clear_probe_cache() -> None:
    """Discard the cached result, in memory and on disk. Call this if a sandbox fails after a successful probe."""
    _run_probe.cache_clear()
    with contextlib.suppress(OSError):
        (get_user_cache_directory() / _CACHE_FILE_NAME).unlink()


def find_program(name: str, project_root: str) -> str | None:
    """Return the path of the executable `name` in the absolute directories on PATH, or None.

    Directories under `project_root` are searched last, because a sandboxed command can create programs there.
    """
    directories = sorted(filter(os.path.isabs, os.get_exec_path()), key=lambda path: is_under(path, project_root))
    paths = (os.path.join(directory, name) for directory in directories)
    return next((path for path in paths if os.access(path, os.X_OK)), None)


def is_privileged() -> bool:
    """Return whether this process can create namespaces without first creating a user namespace."""
    return os.geteuid() == 0 and bool(int(_read_process_status()["CapEff"], 16) & _CAP_SYS_ADMIN)


def _read_process_status() -> dict[str, str]:
    """Return the fields of /proc/self/status by name."""
    return dict(line.partition(":")[::2] for line in _read_text_or_empty("/proc/self/status").splitlines())


def _compute_system_fingerprint(bwrap_path: str) -> str:
    """Return a string that changes if the bwrap binary, the kernel's settings or this process's privileges change."""
    bwrap_stat = os.stat(bwrap_path)
    process_status = _read_process_status()
    return repr(
        [
            bwrap_stat.st_ino,
            bwrap_stat.st_ctime_ns,
            os.readlink("/proc/self/ns/mnt"),
            *map(_read_text_or_empty, _KERNEL_STATE_FILES),
            *map(process_status.get, ("Uid", "CapEff", "NoNewPrivs", "Seccomp", "Seccomp_filters")),
        ]
    )


@functools.cache
def _run_probe(argv: tuple[str, ...], fix: str, system_fingerprint: str) -> AgentError | None:
    """Run `argv`, and return None if it succeeds. Otherwise return an error, with `fix` if its exit code is not 0.

    A success is cached on disk for this `system_fingerprint`. A failure is not, so the next process detects a repair.
    """
    cache_file = get_user_cache_directory() / _CACHE_FILE_NAME
    cache_key = ascii((argv, system_fingerprint))
    if _read_text_or_empty(str(cache_file)) == cache_key:
        return None
    import subprocess

    program_name = os.path.basename(argv[0])
    try:
        result = subprocess.run(
            argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=_PROBE_TIMEOUT_SECONDS, check=False
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return AgentError(f"{program_name} cannot be run ({error}).", fix="Install it again.")
    if result.returncode:
        stderr = result.stderr.decode(errors="replace").strip()
        return AgentError(f"{program_name} cannot start a sandbox here ({stderr}).", fix=fix)
    with contextlib.suppress(OSError):
        write_private_file(cache_file, cache_key)
    return None


def _read_text_or_empty(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return file.read().decode(errors="replace")
    except OSError:
        return ""
