"""Stores the artifacts of runs. Each run has a directory, named by its id, in the workspace's state directory."""

import contextlib
import os
import shutil
import time
from collections.abc import Mapping
from pathlib import Path

from agent_ls.config.paths import get_user_data_directory, get_workspace_state_directory
from agent_ls.errors import UsageError
from agent_ls.ids import create_id

REPORT_FILE_NAME = "report.json"
SUMMARY_FILE_NAME = "summary.md"
PATCH_FILE_NAME = "changes.patch"
TRACE_FILE_NAME = "trace.json"
RESERVED_FILE_NAMES = (REPORT_FILE_NAME, SUMMARY_FILE_NAME, PATCH_FILE_NAME, TRACE_FILE_NAME)

_SECONDS_PER_DAY = 86_400


def create_run_id(start_time: float, session_id: str | None) -> str:
    """Return an id that sorts by the Unix time `start_time` and ends with `session_id`, or a random id if None."""
    return f"{_format_timestamp(start_time)}-{session_id or create_id()}"


def _format_timestamp(unix_time: float) -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime(unix_time))}{int(unix_time % 1 * 1000):03}"


def _get_runs_directory(root: Path) -> Path:
    return get_workspace_state_directory(root) / "runs"


def get_run_directory(root: Path, run_id: str) -> Path:
    return _get_runs_directory(root) / run_id


def list_run_directories(root: Path) -> list[Path]:
    """Return the directory of each stored run of the workspace `root`, newest first."""
    runs_directory = _get_runs_directory(root)
    try:
        return [runs_directory / run_id for run_id in sorted(os.listdir(runs_directory), reverse=True)]
    except OSError:
        return []


def save_run_files(root: Path, run_id: str, files: Mapping[str, bytes]) -> None:
    """Write `files` to the directory of the run `run_id`."""
    # These directories must be private, and they may not exist if the run failed to start.
    for directory in (get_user_data_directory(), get_workspace_state_directory(root)):
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_files_atomically(get_run_directory(root, run_id), files)


def delete_session_runs(root: Path, session_id: str) -> None:
    for directory in list_run_directories(root):
        if directory.name.endswith(f"-{session_id}"):
            shutil.rmtree(directory, ignore_errors=True)


def delete_expired_runs(root: Path, max_age_days: float) -> None:
    """Delete the directories of the runs in the workspace `root` that started more than `max_age_days` ago."""
    cutoff_timestamp = _format_timestamp(max(time.time() - max_age_days * _SECONDS_PER_DAY, 0))
    for run_id in os.listdir(_get_runs_directory(root)):
        if run_id < cutoff_timestamp:
            shutil.rmtree(get_run_directory(root, run_id), ignore_errors=True)


def create_writable_directory(directory: Path) -> None:
    """Create `directory` if it is missing. Raise `UsageError` if that fails, or if it is not writable."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        problem = None if os.access(directory, os.W_OK | os.X_OK) else "Permission denied"
    except OSError as error:
        problem = error.strerror
    if problem:
        raise UsageError(f"Cannot write artifacts to {directory}: {problem}. Choose another directory.")


def write_files_atomically(directory: Path, files: Mapping[str, bytes]) -> None:
    """Write each of `files` to `directory` atomically, in order. An existing symlink is replaced, not followed."""
    directory.mkdir(parents=True, exist_ok=True)
    for name, data in files.items():
        temporary_path = directory / f".{name}.{create_id(4)}"
        try:
            with temporary_path.open("xb") as file:
                file.write(data)
            temporary_path.replace(directory / name)
        except OSError:
            with contextlib.suppress(OSError):
                temporary_path.unlink()
            raise
