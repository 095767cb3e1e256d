"""The Linux sandbox backend.

An idle process, the namespace holder, keeps alive what a session's commands share: the loopback interface and the
cache overlays. Each command enters its namespaces, and then gets new mounts and its own PID namespace. A secret file
is therefore hidden from every command that starts after the file is created.
"""

import contextlib
import os
import re
import select
import stat
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

from agent_ls.config.paths import get_workspace_id
from agent_ls.errors import AgentError
from agent_ls.policy.git_directories import resolve_git_directories
from agent_ls.policy.patterns import is_under
from agent_ls.shell.sandbox.caches import ToolCaches
from agent_ls.shell.sandbox.git_index import GitIndexCopy
from agent_ls.shell.sandbox.layout import Layout, get_access
from agent_ls.shell.sandbox.probe import find_program, is_privileged

type _Mounts = dict[str, tuple[str, ...]]
"""Maps each mount point to the bwrap arguments that precede it."""

_MAX_LAYOUT_PATHS = 1000
_START_TIMEOUT_SECONDS = 10
# Root keeps its file capabilities, because a project that is mounted in a container often belongs to another user.
# None of them overrides a read-only mount.
_ROOT_CAPABILITIES = ("CAP_DAC_OVERRIDE", "CAP_FOWNER", "CAP_CHOWN")
# These are in /run or may link into it, and the sandbox replaces /run with an empty directory.
_REQUIRED_RUN_PATHS = ("/etc/resolv.conf", "/run/current-system", "/run/opengl-driver")
_NPM_CREDENTIAL_PATTERN = rb"(?im)^.*(_auth|_password|^key\b).*$|(?<=://)[^/\s]+@"
_SOCKET_TABLE_PATH_PATTERN = rb"(?m)^\S+ \S+ \S+ \S+ \S+ 0[01] +\d+ (/.*)$"


class BubblewrapBackend:
    """Builds the `nsenter` and `bwrap` arguments that confine a command, and owns the namespace holder."""

    def __init__(
        self,
        root: Path,
        scratch_directory: str,
        caches: ToolCaches,
        environment: Mapping[str, str],
        *,
        has_network: bool,
    ) -> None:
        """Start the namespace holder. Raises `AgentError` or `OSError` if that fails."""
        self._root = root
        self._scratch_directory = scratch_directory
        self._caches = caches
        self._has_network = has_network
        self._bwrap_path = find_program("bwrap", str(root)) or "bwrap"
        self._nsenter_path = find_program("nsenter", str(root)) or "nsenter"
        self._is_privileged = is_privileged()
        self._overlays: dict[str, str] = {}
        """Maps each of the user's cache directories to the mount point of its overlay."""
        self._git_index = GitIndexCopy(root, caches.directory)
        self._holder, self._holder_pid = self._start_holder()
        self._base_mounts = self._build_base_mounts(environment) | self._build_npmrc_mount(environment)
        self.cache_variables = caches.build_variables(self._overlays)

    @property
    def is_alive(self) -> bool:
        """Whether the namespace holder is running."""
        return self._holder.poll() is None

    def build_argv_prefix(self, layout: Layout, *, hide_as_empty: bool) -> list[str]:
        """Return the arguments that run a program under `layout` as PID 1, so that its exit kills all it started.

        Opening a hidden file fails, so that no write is silently lost. With `hide_as_empty`, which is meant for
        searches, the file appears empty instead. Raises `AgentError` if `layout` has too many paths.
        """
        if len(layout) > _MAX_LAYOUT_PATHS:
            raise AgentError(
                f"The sandbox cannot protect more than {_MAX_LAYOUT_PATHS} secret files and repositories. "
                "Add their directory to `[permissions] secrets`, or run the command with `unsandboxed`."
            )
        mounts = self._build_command_mounts(layout, hide_as_empty=hide_as_empty)
        argv = [self._nsenter_path, "--target", self._holder_pid, "--mount", "--ipc"]
        if not self._has_network:
            argv.append("--net")
        if not self._is_privileged:
            argv += ["--user", "--preserve-credentials"]
        argv += [self._bwrap_path, "--die-with-parent", "--unshare-pid", "--as-pid-1", "--cap-drop", "ALL"]
        if self._is_privileged:
            for capability in _ROOT_CAPABILITIES:
                argv += ["--cap-add", capability]
        for path in sorted(mounts):
            argv += [*mounts[path], path]
        for path, arguments in mounts.items():
            if arguments == ("--tmpfs",):
                argv += ["--remount-ro", path]
        return [*argv, "--chdir", str(self._root), "--"]

    def close(self) -> None:
        """Stop the namespace holder without waiting, because unmounting an overlay syncs its whole file system."""
        self._git_index.delete()
        threading.Thread(target=self._holder.communicate, daemon=True).start()

    def _start_holder(self) -> tuple[subprocess.Popen[bytes], str]:
        """Start the namespace holder, with cache overlays if possible, and return the result of `_spawn_holder`."""
        # A session that has just ended may still be unmounting slot 0. Old kernels do not support the overlays at all.
        first_slots = (0, 1) if self._caches.find_user_caches() else ()
        for first_slot in first_slots:
            slot_directory, lock_fd = self._caches.lock_overlay_slot(first_slot)
            try:
                with contextlib.suppress(AgentError):
                    return self._spawn_holder(self._prepare_overlays(slot_directory), lock_fd)
            finally:
                os.close(lock_fd)
        self._overlays = {}
        return self._spawn_holder([])

    def _prepare_overlays(self, slot_directory: Path) -> list[str]:
        """Create and record an overlay in `slot_directory` for each user cache, and return the bwrap arguments."""
        arguments = []
        for cache_path in self._caches.find_user_caches():
            overlay_directory = slot_directory / get_workspace_id(Path(cache_path))
            upper, work, merged = (overlay_directory / name for name in ("changes", "work", "all"))
            for path in (upper, work, merged):
                path.mkdir(parents=True, exist_ok=True)
            arguments += ["--overlay-src", cache_path, "--overlay", str(upper), str(work), str(merged)]
            self._overlays[cache_path] = str(merged)
        return arguments

    def _spawn_holder(self, overlay_arguments: Sequence[str], *lock_fds: int) -> tuple[subprocess.Popen[bytes], str]:
        """Start a namespace holder that inherits `lock_fds`. Return its bwrap process and the PID for `nsenter`.

        The holder exits when its stdin closes, so also when agent-ls is killed. Raises `AgentError` if it fails.
        """
        argv = [self._bwrap_path, "--unshare-ipc"]
        if not self._is_privileged:
            argv.append("--unshare-user")
        if not self._has_network:
            argv.append("--unshare-net")
        argv += ["--dev-bind", "/", "/", *overlay_arguments, "/bin/sh", "-c", "echo $$; read -r never"]
        pipe = subprocess.PIPE
        holder = subprocess.Popen(
            argv, cwd="/", env={}, stdin=pipe, stdout=pipe, stderr=pipe, pass_fds=lock_fds, start_new_session=True
        )
        assert holder.stdout
        poller = select.poll()
        poller.register(holder.stdout, select.POLLIN)
        if poller.poll(_START_TIMEOUT_SECONDS * 1000) and (pid := holder.stdout.readline().strip()).isdigit():
            return holder, pid.decode()
        holder.kill()
        stderr = holder.communicate()[1].decode(errors="replace").strip()
        raise AgentError(stderr or "bwrap exited or timed out without an error message")

    def _build_base_mounts(self, environment: Mapping[str, str]) -> _Mounts:
        """Return the mounts that all commands get: a read-only root, an empty /run, a private /tmp and the caches."""
        mounts: _Mounts = {"/": ("--ro-bind", "/"), "/dev": ("--dev",), "/proc": ("--proc",)}
        for directory in filter(os.path.isdir, map(os.path.realpath, ("/run", "/var/run"))):
            mounts[directory] = ("--tmpfs",)
        for directory in filter(os.path.isdir, map(os.path.realpath, ("/tmp", "/var/tmp", self._scratch_directory))):
            mounts[directory] = ("--bind", self._scratch_directory)
        required_paths = [
            str(self._root),
            *map(str, resolve_git_directories(self._root / ".git")),
            *_REQUIRED_RUN_PATHS,
        ]
        required_paths += [environment.get("HOME", ""), *environment.get("PATH", "").split(os.pathsep)]
        required_paths.append(sys.prefix)  # agent-ls is often installed in the environment of the project's tests.
        required_paths = [path for path in required_paths if os.path.isabs(path) and os.path.exists(path)]
        for path in {*map(os.path.normpath, required_paths), *map(os.path.realpath, required_paths)}:
            # For a project under /tmp, its top-level directory there stays visible and read-only, as anywhere else.
            if match := re.match(r"(/var)?/tmp/[^/]+|/run/.+", path):
                mounts.setdefault(match[0], ("--ro-bind", match[0]))
        mounts |= {cache_path: ("--bind", merged) for cache_path, merged in self._overlays.items()}
        private_directory = str(self._caches.private_directory)
        return mounts | {private_directory: ("--bind", private_directory)}

    def _build_npmrc_mount(self, environment: Mapping[str, str]) -> _Mounts:
        """Return a mount that replaces ~/.npmrc with a copy without credentials, or {} if it has none.

        The file cannot simply be hidden: npm's cache is keyed by the registry, which the file names.
        """
        npmrc_path = os.path.realpath(os.path.join(environment.get("HOME", "/"), ".npmrc"))
        with contextlib.suppress(OSError):
            content = Path(npmrc_path).read_bytes()
            if (redacted_content := re.sub(_NPM_CREDENTIAL_PATTERN, b"", content)) != content:
                copy_path = self._caches.directory / "npmrc"
                copy_path.write_bytes(redacted_content)
                return {npmrc_path: ("--ro-bind", str(copy_path))}
        return {}

    def _build_command_mounts(self, layout: Layout, *, hide_as_empty: bool) -> _Mounts:
        """Return the base mounts, plus those that enforce `layout`, hide host sockets and replace the git index."""
        mounts = dict(self._base_mounts)
        devnull_option = "--dev-bind" if hide_as_empty else "--ro-bind"
        for path, access in (dict.fromkeys(self._find_host_sockets(layout), "hide") | layout).items():
            if access != "hide":
                mounts[path] = ("--bind" if access == "write" else "--ro-bind", path)
            elif self._is_host_path_visible(path, layout):
                mounts[path] = ("--tmpfs",) if os.path.isdir(path) else (devnull_option, os.devnull)
        for index_path, copy_path in self._git_index.prepare_replacement(layout).items():
            mounts[index_path] = ("--ro-bind", copy_path)
        return mounts

    def _is_host_path_visible(self, path: str, layout: Layout) -> bool:
        """Return whether a command would see the host's file at `path`, if nothing were mounted over it."""
        while path not in self._base_mounts:
            path = os.path.dirname(path)
            if path in layout:
                return layout[path] != "hide"
        return self._base_mounts[path][0] == "--ro-bind" or path in self._overlays

    def _find_host_sockets(self, layout: Layout) -> set[str]:
        """Return the paths of the host's listening Unix sockets. A read-only mount would not prevent a connection."""
        with open("/proc/net/unix", "rb") as table:
            names = set(re.findall(_SOCKET_TABLE_PATH_PATTERN, table.read()))
        socket_paths = set()
        for path in (os.path.realpath(name) for name in map(os.fsdecode, names) if not name.startswith("/run/")):
            # With network access, the table also lists the sockets of sandboxed jobs.
            is_sandbox_socket = is_under(path, self._scratch_directory) or (
                self._has_network and get_access(path, layout) == "write"
            )
            with contextlib.suppress(OSError):
                if not is_sandbox_socket and stat.S_ISSOCK(os.stat(path).st_mode):
                    socket_paths.add(path)
        return socket_paths
