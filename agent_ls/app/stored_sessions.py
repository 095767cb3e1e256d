"""Lists stored sessions across workspaces, for a client that has not opened an agent."""

import contextlib
import os
from collections.abc import Generator
from pathlib import Path

from agent_ls.config.paths import get_user_data_directory, get_workspace_state_directory
from agent_ls.store.database import DATABASE_FILE_NAME, Database, StoreError
from agent_ls.store.sessions import SessionInfo, SessionStore


def list_stored_sessions(root: Path | None) -> list[tuple[Path, SessionInfo]]:
    """Return the sessions of the workspace `root`, or of all workspaces, each with its root, newest first."""
    sessions = [(store_root, info) for store_root, store in _open_stores(root) for info in store.list_sessions()]
    return sorted(sessions, key=lambda entry: -entry[1].updated)


def find_session_workspace(session_id: str, likely_root: Path | None) -> Path | None:
    """Return the root of the workspace that stores `session_id`, or None. `likely_root` is searched first."""
    for root in dict.fromkeys((likely_root, None)):
        with contextlib.closing(_open_stores(root)) as stores:
            for store_root, store in stores:
                if store.get_title(session_id) is not None:
                    return store_root
    return None


def _open_stores(root: Path | None) -> Generator[tuple[Path, SessionStore]]:
    """Yield the store of `root`, or every store. One that cannot be opened, or whose workspace is gone, is skipped."""
    for directory in (
        [get_workspace_state_directory(root)] if root else (get_user_data_directory() / "workspaces").glob("*")
    ):
        if os.path.exists(directory / DATABASE_FILE_NAME):
            with contextlib.suppress(StoreError), contextlib.closing(Database(directory)) as database:
                if (store_root := root or Path(str(database.get_meta("root")))).is_dir():
                    yield store_root, SessionStore(database)
