-- Paths are BLOBs because a file name need not be text. They are relative to the workspace, or absolute outside it.

CREATE TABLE meta (key TEXT PRIMARY KEY, value) WITHOUT ROWID;

CREATE TABLE sessions (
    id TEXT PRIMARY KEY,
    title TEXT NOT NULL,
    created REAL NOT NULL,
    updated REAL NOT NULL,
    head INTEGER
) WITHOUT ROWID;

-- An append-only tree of messages and epochs. The conversation is the path from the session's head to a root.
CREATE TABLE entries (
    id INTEGER PRIMARY KEY,
    session TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE,
    parent INTEGER,
    is_epoch INTEGER NOT NULL,
    body TEXT NOT NULL
);
CREATE INDEX entries_by_session ON entries (session);

CREATE TABLE turns (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    session TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE,
    number INTEGER NOT NULL,
    prompt TEXT NOT NULL,
    started REAL NOT NULL,
    head_before INTEGER,
    in_files INTEGER NOT NULL DEFAULT 1,
    in_conversation INTEGER NOT NULL DEFAULT 1,
    expired INTEGER NOT NULL DEFAULT 0,
    UNIQUE (session, number)
);

-- One row for each model request. `parent` is the call that started a subagent.
CREATE TABLE ledger (
    turn INTEGER NOT NULL REFERENCES turns ON DELETE CASCADE,
    parent TEXT,
    model TEXT NOT NULL,
    input_tokens INTEGER NOT NULL,
    cached_tokens INTEGER NOT NULL,
    cache_write_tokens INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    cost REAL
);
CREATE INDEX ledger_by_turn ON ledger (turn);

-- With a `base`, the content is that blob's first `head` bytes, then `data`, then its last `tail` bytes.
CREATE TABLE blobs (
    hash BLOB NOT NULL UNIQUE,
    base BLOB,
    depth INTEGER NOT NULL DEFAULT 0,
    head INTEGER,
    tail INTEGER,
    data BLOB NOT NULL
);

-- A pending set is the journal of a commit in progress. A set without a turn was made by undo or redo.
-- `is_revert` marks a set in which the user reverted some hunks of its turn.
CREATE TABLE change_sets (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    turn INTEGER REFERENCES turns ON DELETE CASCADE,
    pending INTEGER NOT NULL,
    is_revert INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX change_sets_by_turn ON change_sets (turn);
CREATE INDEX pending_change_sets ON change_sets (id) WHERE pending;

-- A NULL mode means that the path did not exist. For a change to a buffer, `disk` is the hash of the file on disk
-- at that time, and `editor` identifies the process in which the change is still unsaved.
CREATE TABLE changes (
    id INTEGER PRIMARY KEY,
    change_set INTEGER NOT NULL REFERENCES change_sets ON DELETE CASCADE,
    path BLOB NOT NULL,
    before BLOB,
    before_mode INTEGER,
    after BLOB,
    after_mode INTEGER,
    in_buffer INTEGER NOT NULL,
    disk BLOB,
    editor TEXT
);
CREATE INDEX changes_by_set ON changes (change_set);
CREATE INDEX changes_in_editors ON changes (editor, path) WHERE editor IS NOT NULL;

-- Descriptions of what a turn may have changed that its checkpoint cannot restore.
CREATE TABLE gaps (
    turn INTEGER NOT NULL REFERENCES turns ON DELETE CASCADE,
    text TEXT NOT NULL,
    UNIQUE (turn, text)
);

CREATE TABLE reviewed (
    turn INTEGER NOT NULL REFERENCES turns ON DELETE CASCADE,
    hunk TEXT NOT NULL,
    PRIMARY KEY (turn, hunk)
) WITHOUT ROWID;

-- The redo stack. `files` and `conversation` are JSON lists of the ids of the undone turns.
CREATE TABLE rewinds (
    id INTEGER PRIMARY KEY,
    session TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE,
    made REAL NOT NULL,
    head INTEGER,
    files TEXT NOT NULL,
    conversation TEXT NOT NULL,
    forced INTEGER NOT NULL,
    change_set INTEGER NOT NULL REFERENCES change_sets ON DELETE CASCADE
);

-- The journal of unsaved buffers that are flushed to disk while a command runs. `lent` is the flushed content,
-- and `original` is the content to restore.
CREATE TABLE loans (
    path BLOB PRIMARY KEY,
    original BLOB,
    mode INTEGER NOT NULL,
    original_mtime_ns INTEGER NOT NULL,
    lent BLOB NOT NULL,
    lent_mtime_ns INTEGER NOT NULL,
    lent_inode TEXT
) WITHOUT ROWID;

-- The last known content of each tracked path. `stamp` summarizes its stat, so an unchanged file is not read again.
CREATE TABLE baseline (path BLOB PRIMARY KEY, stamp TEXT NOT NULL, mode INTEGER NOT NULL, blob BLOB) WITHOUT ROWID;
