"""A key-value store of small JSON values, which are deleted with their session."""

import json
from typing import Any

from agent_ls.store.database import Database


class SessionState:
    """The values of one session. A session is stored at its first turn, so earlier values are buffered in memory."""

    def __init__(self, database: Database, session_id: str) -> None:
        self._database = database
        self._session_id = session_id
        self._pending_values: dict[str, Any] = {}

    def get(self, key: str) -> Any:
        """Return the value of `key`, or None if it is not set."""
        if key in self._pending_values:
            return self._pending_values[key]
        query = "SELECT value FROM session_state WHERE session = ? AND key = ?"
        value_json = self._database.query_value(query, self._session_id, key)
        return None if value_json is None else json.loads(value_json)

    def set(self, key: str, value: Any) -> None:
        """Set `key` to `value`, or delete it if `value` is None."""
        self._pending_values[key] = value
        self.flush()

    def flush(self) -> None:
        """Write the buffered values to the database, if the session is stored."""
        session_id = self._session_id
        if not self._pending_values or not self._database.query_value(
            "SELECT 1 FROM sessions WHERE id = ?", session_id
        ):
            return
        for key, value in self._pending_values.items():
            if value is None:
                self._database.execute("DELETE FROM session_state WHERE session = ? AND key = ?", session_id, key)
            else:
                query = "INSERT OR REPLACE INTO session_state VALUES (?, ?, ?)"
                self._database.execute(query, session_id, key, json.dumps(value))
        self._pending_values.clear()
