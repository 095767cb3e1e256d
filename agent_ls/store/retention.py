"""Deletes old checkpoints to keep the store within its age and size limits. Conversations are never pruned."""

import contextlib
import time

from agent_ls.config.settings import RetentionSettings
from agent_ls.store.database import DATABASE_FILE_NAME, Database, StoreError, list_other_store_directories

_SECONDS_PER_DAY = 86_400
_BYTES_PER_MEGABYTE = 1_000_000
_SELECT_CHECKPOINT_BYTES = """
    SELECT total(length(data)) FROM blobs WHERE hash NOT IN (SELECT blob FROM baseline WHERE blob IS NOT NULL)
"""
_DELETE_UNUSED_BLOBS = """
    WITH RECURSIVE used (hash) AS (
        SELECT before FROM changes UNION SELECT after FROM changes UNION SELECT blob FROM baseline
        UNION SELECT original FROM loans UNION SELECT lent FROM loans
        UNION SELECT base FROM blobs JOIN used USING (hash)
    )
    DELETE FROM blobs WHERE hash NOT IN (SELECT hash FROM used WHERE hash IS NOT NULL)
"""


def _get_database_bytes(database: Database) -> int:
    return int(database.query_value("PRAGMA page_count") * database.query_value("PRAGMA page_size"))


def is_pruning_due(database: Database, limits: RetentionSettings) -> bool:
    """Return whether a day (or `limits.days`, if less) has passed, or the store has grown by a tenth of its limit.

    Both are measured from the last pruning. This is cheap enough to call after every turn. It also stores
    `limits.days`, which `prune_inactive_workspaces` reads.
    """
    if database.get_meta("days") != limits.days:
        database.set_meta("days", limits.days)
    if database.get_meta("pruned_at") is None:
        database.set_meta("pruned_at", time.time())
    if time.time() - database.get_meta("pruned_at") > min(1, limits.days) * _SECONDS_PER_DAY:
        return True
    growth_bytes = _get_database_bytes(database) - (database.get_meta("pruned_bytes") or 0)
    return growth_bytes > limits.megabytes * _BYTES_PER_MEGABYTE / 10


def prune_checkpoints(database: Database, limits: RetentionSettings) -> None:
    """Expire the checkpoints older than `limits.days`, then the oldest until the rest fit in `limits.megabytes`.

    The caller must hold the workspace lock.
    """
    cutoff_time = time.time() - limits.days * _SECONDS_PER_DAY
    with database.transaction():
        database.execute("DELETE FROM rewinds WHERE made < ?", cutoff_time)
        _expire_turns(database, "started < ?", cutoff_time)
        while database.query_value(_SELECT_CHECKPOINT_BYTES) > limits.megabytes * _BYTES_PER_MEGABYTE:
            turn_rows = database.execute("SELECT DISTINCT turn FROM change_sets WHERE turn IS NOT NULL ORDER BY turn")
            if len(turn_rows) < 2:  # The size limit never expires the latest turn that has changes.
                break
            first_quartile_turn_id = turn_rows[(len(turn_rows) - 1) // 4][0]
            _expire_turns(database, "id <= ?", first_quartile_turn_id)
        # Other processes cache the baseline in memory, and reload it when this value changes.
        database.set_meta("pruned_at", time.time())
    database.reclaim_space()
    database.set_meta("pruned_bytes", _get_database_bytes(database))


def _expire_turns(database: Database, condition: str, parameter: float) -> None:
    """Delete the change sets of the turns that match the SQL expression `condition`, and all unreferenced blobs."""
    database.execute(
        f"UPDATE turns SET expired = 1 WHERE {condition} AND id IN (SELECT turn FROM change_sets)", parameter
    )
    database.execute("DELETE FROM change_sets WHERE NOT pending AND turn IN (SELECT id FROM turns WHERE expired)")
    database.execute(
        "DELETE FROM change_sets WHERE NOT pending AND turn IS NULL AND id NOT IN (SELECT change_set FROM rewinds)"
    )
    database.execute(_DELETE_UNUSED_BLOBS)


def prune_inactive_workspaces(database: Database, limits: RetentionSettings) -> None:
    """Delete the baseline and expired checkpoints of each other workspace that was unused for `limits.days`.

    No process runs in those workspaces, so nothing else would prune them.
    """
    cutoff_time = time.time() - limits.days * _SECONDS_PER_DAY
    for directory in list_other_store_directories(database.directory):
        if (directory / DATABASE_FILE_NAME).stat().st_mtime > cutoff_time:
            continue
        with contextlib.suppress(StoreError), contextlib.closing(Database(directory)) as other_database:
            lock = other_database.create_lock("workspace")
            last_used_at = other_database.query_value("SELECT coalesce(max(updated), 0) FROM sessions")
            if last_used_at < cutoff_time and other_database.query_value("SELECT 1 FROM blobs") and lock.acquire():
                try:
                    other_database.execute("DELETE FROM baseline")
                    # That workspace's configuration may have a longer retention period than `limits`.
                    retention_days = other_database.get_meta("days") or limits.days
                    prune_checkpoints(other_database, RetentionSettings(retention_days, float("inf")))
                finally:
                    lock.release()
