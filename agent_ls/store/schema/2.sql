-- The tool call that made the change.
ALTER TABLE change_sets ADD COLUMN call TEXT;

-- Whether `data` is compressed with Zstandard.
ALTER TABLE blobs ADD COLUMN packed INTEGER NOT NULL DEFAULT 0;

-- How the turn ended, as JSON.
ALTER TABLE turns ADD COLUMN outcome TEXT;

-- Small JSON values that belong to a session, such as its goal.
CREATE TABLE session_state (
    session TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE,
    key TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (session, key)
) WITHOUT ROWID;

-- A named point in a session's history.
CREATE TABLE snapshots (
    name TEXT PRIMARY KEY,
    session TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE,
    head INTEGER NOT NULL
) WITHOUT ROWID;
