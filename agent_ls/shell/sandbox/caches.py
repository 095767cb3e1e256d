"""Gives each workspace private tool caches, so that a sandboxed command cannot poison the user's caches."""

import contextlib
import fcntl
import itertools
import os
import time
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from agent_ls.config.paths import get_user_cache_directory, get_workspace_id
from agent_ls.policy.patterns import is_under

_MAX_UNUSED_SECONDS = 30 * 24 * 3600


class _CacheSpec(NamedTuple):
    """Where a development tool keeps its cache."""

    variable: str
    """The environment variable that relocates the cache, or "" if there is none."""
    default_path: str = ""
    """Relative to the home directory. "" means that the cache is inside XDG_CACHE_HOME by default."""
    works_read_only: bool = False


_CACHE_SPECS = (
    _CacheSpec("XDG_CACHE_HOME", ".cache"),
    _CacheSpec("UV_CACHE_DIR"),
    _CacheSpec("PIP_CACHE_DIR"),
    _CacheSpec("GOCACHE"),
    _CacheSpec("npm_config_cache", ".npm"),
    _CacheSpec("BUN_INSTALL_CACHE_DIR", ".bun/install/cache"),
    _CacheSpec("CARGO_HOME", ".cargo", works_read_only=True),
    _CacheSpec("GOMODCACHE", "go/pkg/mod", works_read_only=True),
    _CacheSpec("GRADLE_USER_HOME", ".gradle"),
    _CacheSpec("NUGET_PACKAGES", ".nuget/packages", works_read_only=True),
    _CacheSpec("", ".m2/repository", works_read_only=True),
    _CacheSpec("", ".yarn/berry", works_read_only=True),
)


class ToolCaches:
    """The private caches of one workspace: overlays on the user's caches if the kernel allows, else empty ones."""

    def __init__(self, root: Path, environment: Mapping[str, str], home: str, writable_paths: Collection[str]) -> None:
        """A cache needs no private version if it is under `writable_paths`, or a variable puts it under `root`."""
        self.directory = Path(os.path.realpath(get_user_cache_directory()), "sandbox", get_workspace_id(root))
        self.private_directory = self.directory / "own"
        """Contains the caches that have no overlay."""
        self.private_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        os.utime(self.directory)  # For `find_expired_caches`.
        self._paths_by_spec: dict[_CacheSpec, str] = {}
        """The real path of each of the user's caches, or "" if it has neither a configured nor a default path."""
        for spec in _CACHE_SPECS:
            if configured_path := environment.get(spec.variable) or environment.get(spec.variable.upper()):
                path = os.path.realpath(os.path.join(root, configured_path))
            elif spec.default_path:
                path = os.path.realpath(os.path.join(root, home, spec.default_path))
            else:
                path = ""
            exempt_directories = [*writable_paths, str(root)] if configured_path else writable_paths
            if not any(is_under(path, directory) for directory in exempt_directories):
                self._paths_by_spec[spec] = path

    def find_user_caches(self) -> list[str]:
        """Return the user's existing cache directories that can get an overlay, without those nested in another."""
        paths = {path for path in self._paths_by_spec.values() if os.path.isdir(path)}
        return sorted(path for path in paths if not any(is_under(path, other) for other in paths - {path}))

    def build_variables(self, overlaid_paths: Collection[str]) -> dict[str, str]:
        """Return the variables that move caches to `private_directory`, unless they are under `overlaid_paths`.

        A cache without a path is inside XDG_CACHE_HOME, and is moved only if there are no overlays. An existing cache
        that works read-only is not moved.
        """
        return {
            spec.variable: str(self.private_directory / spec.variable.lower())
            for spec, path in self._paths_by_spec.items()
            if spec.variable
            and (path or not overlaid_paths)
            and not any(is_under(path, directory) for directory in overlaid_paths)
            and not (spec.works_read_only and os.path.isdir(path))
        }

    def lock_overlay_slot(self, first_slot: int) -> tuple[Path, int]:
        """Lock the first free overlay directory from the number `first_slot` on. Return it and the lock's descriptor.

        The kernel lets only one mount use an upper directory at a time, so concurrent sessions need separate slots.
        """
        for slot in itertools.count(first_slot):
            slot_directory = self.directory / f"layers-{slot}"
            slot_directory.mkdir(exist_ok=True)
            lock_fd = os.open(slot_directory, os.O_RDONLY)
            try:
                fcntl.flock(lock_fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                os.close(lock_fd)
            else:
                break
        return slot_directory, lock_fd


def find_expired_caches() -> list[str]:
    """Return the cache directories of the workspaces that have not started a sandbox for `_MAX_UNUSED_SECONDS`."""
    with contextlib.suppress(FileNotFoundError), os.scandir(get_user_cache_directory() / "sandbox") as entries:
        return [entry.path for entry in entries if entry.stat().st_mtime < time.time() - _MAX_UNUSED_SECONDS]
    return []
