"""Finds a stored session by its id, in this workspace or in another."""

import contextlib

from msgspec.structs import replace

from agent_ls.errors import UsageError
from agent_ls.messages import Epoch
from agent_ls.store.database import Database, StoreError, list_other_store_directories
from agent_ls.store.sessions import SessionStore


def find_session_id(store: SessionStore, id_prefix: str) -> str | None:
    """Return the id that starts with `id_prefix`, or None. Raise `UsageError` if several do and none equals it."""
    session_ids = store.find_ids_by_prefix(id_prefix) if id_prefix else []
    if len(session_ids) > 1 and id_prefix not in session_ids:
        raise UsageError(f"{len(session_ids)} sessions start with {id_prefix}.", fix="Give more of the id.")
    return min(session_ids, key=len, default=None)


def require_session_id(store: SessionStore, id_prefix: str | None) -> str:
    """Return the id that starts with `id_prefix`, or the latest id if that is None. Raise `UsageError` if none."""
    session_id = store.get_latest_id() if id_prefix is None else find_session_id(store, id_prefix)
    if session_id is None:
        raise UsageError(
            f"There is no session {id_prefix or 'yet'} in this workspace.", fix="`agent-ls sessions` lists them."
        )
    return session_id


def import_session(database: Database, id_prefix: str) -> tuple[str, str] | None:
    """Copy a conversation from another workspace into `database`, without its checkpoints.

    Return its id and the root of that workspace, or None if no workspace has an id that starts with `id_prefix`.
    """
    for directory in list_other_store_directories(database.directory):
        with contextlib.suppress(StoreError), contextlib.closing(Database(directory)) as source_database:
            source = SessionStore(source_database)
            if session_id := find_session_id(source, id_prefix):
                entries = source.load_entries(source.get_head_id(session_id), all_epochs=True)
                # An epoch without tools ends at the next turn, and the new system prompt names this workspace.
                copies = (replace(entry, tools=()) if isinstance(entry, Epoch) else entry for entry in entries)
                SessionStore(database).create_session_with_entries(
                    session_id, source.get_title(session_id) or "", copies
                )
                return session_id, str(source_database.get_meta("root"))
    return None
