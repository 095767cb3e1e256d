"""The SQLite connection, schema migration, and the content-addressed blob store."""

import hashlib
import os
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from agent_ls.errors import AgentError
from agent_ls.store.deltas import Delta, compute_delta
from agent_ls.store.locks import FileLock

FORMAT_VERSION = 2
DATABASE_FILE_NAME = "store.db"
_BUSY_TIMEOUT_SECONDS = 30
_MAX_DELTA_DEPTH = 32
_MIN_COMPRESSED_BYTES = 4096
_SELECT_DELTA_CHAIN = """
    WITH RECURSIVE chain (hash) AS (SELECT ? UNION SELECT base FROM blobs JOIN chain USING (hash))
    SELECT base, packed, head, tail, data FROM blobs WHERE hash IN chain ORDER BY depth
"""


class StoreError(AgentError):
    """The database cannot be opened, read or written."""


class Blob(NamedTuple):
    """A blob's content with its hash."""

    digest: bytes
    data: bytes


def hash_blob(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


def _compress_if_large(data: bytes) -> tuple[bool, bytes]:
    """Return whether `data` was compressed, and the bytes to store.

    Zstandard reduces source code to a fifth of its size, in less time than writing it uncompressed would take.
    """
    if len(data) < _MIN_COMPRESSED_BYTES:
        return False, data
    from compression import zstd

    return True, zstd.compress(data, level=1)


def _decompress_blob(data: bytes) -> bytes:
    """Return `data` decompressed. Corrupt input gives empty bytes, which the caller's hash check then rejects."""
    from compression import zstd

    try:
        return zstd.decompress(data)
    except zstd.ZstdError:
        return b""


class Database:
    """The database of one workspace. It is thread-safe: a transaction has exclusive use of the connection."""

    def __init__(self, directory: Path) -> None:
        """Open the database in `directory`, creating or migrating it. Raises `StoreError` if its format is newer."""
        self.directory = directory
        self._connection_lock = threading.RLock()
        self._last_blob = Blob(hash_blob(b""), b"")
        try:
            directory.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._connection = sqlite3.connect(
                directory / DATABASE_FILE_NAME,
                isolation_level=None,
                check_same_thread=False,
                timeout=_BUSY_TIMEOUT_SECONDS,
            )
        except (OSError, sqlite3.Error) as error:
            raise StoreError(
                f"Cannot store sessions in {directory}: {error}.", fix="Set XDG_DATA_HOME to a writable directory."
            ) from None
        version = self.query_value("PRAGMA user_version")
        if version < FORMAT_VERSION:
            version = self._migrate_schema()
        if version > FORMAT_VERSION:
            self.close()
            raise StoreError(
                f"The sessions in {directory} were stored by a newer agent-ls (format {version}; this one reads "
                f"{FORMAT_VERSION}).",
                fix="Upgrade agent-ls.",
            )
        # WAL checkpoints are rare, so that the first edit of a large file does not write its content twice.
        self._connection.executescript(
            "PRAGMA foreign_keys = ON; PRAGMA synchronous = NORMAL;"
            "PRAGMA wal_autocheckpoint = 8000; PRAGMA journal_size_limit = 40000000"
        )

    def _migrate_schema(self) -> int:
        """Apply the missing `schema/N.sql` scripts in one transaction, and return the resulting format version."""
        # SQLite's busy timeout does not cover another process that is switching the same new file to WAL.
        with FileLock(self.directory / "create.lock"), self._translate_errors():
            version = self.query_value("PRAGMA user_version")
            if version < FORMAT_VERSION:
                schema_directory = Path(__file__).with_name("schema")
                scripts = "".join(
                    (schema_directory / f"{number}.sql").read_text()
                    for number in range(version + 1, FORMAT_VERSION + 1)
                )
                self._connection.executescript(
                    "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL; BEGIN IMMEDIATE;"
                    f"{scripts} PRAGMA user_version = {FORMAT_VERSION}; COMMIT"
                )
        return int(self.query_value("PRAGMA user_version"))

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """Raise `StoreError` in place of an SQLite error."""
        try:
            yield
        except sqlite3.DatabaseError as error:
            raise self._create_store_error(error) from error

    def _create_store_error(self, error: sqlite3.DatabaseError) -> StoreError:
        if isinstance(error, sqlite3.OperationalError):
            fix = "Check that its disk is writable and has free space."
        else:
            fix = "Move that file elsewhere to start with an empty store."
        return StoreError(f"The session store {self.directory / DATABASE_FILE_NAME} failed: {error}.", fix=fix)

    def execute(self, sql: str, *parameters: object) -> list[Any]:
        """Execute one statement, and return its result rows, if any."""
        with self._connection_lock:
            try:
                return self._connection.execute(sql, parameters).fetchall()
            except sqlite3.DatabaseError as error:
                raise self._create_store_error(error) from error

    def query_value(self, sql: str, *parameters: object) -> Any:
        """Return the first column of the first result row, or None if there is no row."""
        rows = self.execute(sql, *parameters)
        return rows[0][0] if rows else None

    def insert_row(self, sql: str, *parameters: object) -> int:
        """Execute an INSERT statement, and return the new row's id."""
        with self._connection_lock, self._translate_errors():
            return self._connection.execute(sql, parameters).lastrowid or 0

    def execute_many(self, sql: str, parameter_rows: Iterable[Sequence[object]]) -> None:
        """Execute `sql` once for each of `parameter_rows`."""
        with self._connection_lock, self._translate_errors():
            self._connection.executemany(sql, parameter_rows)

    @contextmanager
    def transaction(self, *, durable: bool = False) -> Iterator[None]:
        """Run the block in a write transaction. A nested use joins the outer transaction.

        If `durable` is true, this transaction and all earlier ones also survive a power failure.
        """
        with self._connection_lock:
            if self._connection.in_transaction:
                yield
                return
            if durable:
                self.execute("PRAGMA synchronous = FULL")
            try:
                self.execute("BEGIN IMMEDIATE")
                yield
                self.execute("COMMIT")
            finally:
                self._connection.rollback()
                if durable:
                    self.execute("PRAGMA synchronous = NORMAL")

    def put_blob(self, data: bytes, delta_base: Blob | None = None) -> bytes:
        """Store `data`, and return its hash. `delta_base` is a stored blob that probably differs little from it.

        Call this in the transaction that stores the reference to the blob, or pruning may delete the blob.
        """
        # The result of one edit is usually the input of the next, and comparing is much faster than hashing.
        digest = self._last_blob.digest if data == self._last_blob.data else hash_blob(data)
        self._last_blob = Blob(digest, data)
        if self.query_value("SELECT 1 FROM blobs WHERE hash = ?", digest):
            return digest
        depth = self.query_value("SELECT depth + 1 FROM blobs WHERE hash = ?", delta_base.digest) if delta_base else 0
        if delta_base and depth <= _MAX_DELTA_DEPTH and (delta := compute_delta(delta_base.data, data)):
            self.execute("INSERT INTO blobs VALUES (?, ?, ?, ?, ?, ?, 0)", digest, delta_base.digest, depth, *delta)
        else:
            self.put_full_blobs({digest: data})
        return digest

    def put_full_blobs(self, data_by_digest: dict[bytes, bytes]) -> None:
        """Store blobs without delta encoding. Those that are already stored are skipped."""
        rows = ((digest, *_compress_if_large(data)) for digest, data in data_by_digest.items())
        self.execute_many("INSERT OR IGNORE INTO blobs (hash, packed, data) VALUES (?, ?, ?)", rows)

    def read_blob(self, digest: bytes) -> bytes:
        """Return the content whose hash is `digest`. Raises `StoreError` if it is missing or corrupt."""
        data = b""
        for base_digest, is_compressed, prefix_length, suffix_length, payload in self.execute(
            _SELECT_DELTA_CHAIN, digest
        ):
            if is_compressed:
                payload = _decompress_blob(payload)
            data = Delta(prefix_length, suffix_length, payload).apply(data) if base_digest else payload
        if hash_blob(data) != digest:
            raise StoreError(f"A checkpoint in {self.directory / DATABASE_FILE_NAME} is damaged, so it was not used.")
        return data

    def get_meta(self, key: str) -> Any:
        """Return the workspace-wide value `key` from the `meta` table, or None if it is not set."""
        return self.query_value("SELECT value FROM meta WHERE key = ?", key)

    def set_meta(self, key: str, value: object) -> None:
        self.execute("INSERT OR REPLACE INTO meta VALUES (?, ?)", key, value)

    def reclaim_space(self) -> None:
        """Return the database's free pages to the file system."""
        with self._connection_lock, self._translate_errors():
            self._connection.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(PASSIVE)")

    def create_lock(self, name: str) -> FileLock:
        """Return a new, unacquired lock on the file `NAME.lock` beside the database."""
        return FileLock(self.directory / f"{name}.lock")

    def close(self) -> None:
        with self._connection_lock:
            self._connection.close()


def list_other_store_directories(directory: Path) -> list[Path]:
    """Return the state directories, other than `directory`, of the user's workspaces that have a database."""
    return [
        path for path in directory.parent.iterdir() if path != directory and os.path.exists(path / DATABASE_FILE_NAME)
    ]
