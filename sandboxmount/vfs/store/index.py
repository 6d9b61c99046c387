"""One source's SQLite database. No method raises: a failure reads as nothing, and a damaged file is replaced."""

import logging
import os
import sqlite3
import zlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

log = logging.getLogger(__name__)

Statement = tuple[str, Iterable[Sequence[object]]]  # It is run once for each sequence of parameters.

IN_TREE = "(path = ? OR (path > ? AND path < ?))"

_PAGE = 4096
_MOST_LOG_PAGES = 1000
_BUSY_SECONDS = 0.1  # Only another mount of the same source competes, and the wait holds up the kernel's requests.
_NOT_DAMAGE = (
    sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL, sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_CANTOPEN,
)  # fmt: skip
_ERRORS = (sqlite3.Error, UnicodeDecodeError, MemoryError)  # Garbage in the file can cause the last two.
_SCHEMA = """
    PRAGMA synchronous = OFF;
    PRAGMA secure_delete = ON;
    PRAGMA auto_vacuum = FULL;
    PRAGMA journal_mode = WAL;
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS chunks (id INTEGER PRIMARY KEY, data BLOB);
    CREATE TABLE IF NOT EXISTS pieces (
        key BLOB, start INTEGER, chunk INTEGER, path BLOB, is_pinned INTEGER, value BLOB, size INTEGER, used_ns INTEGER
    );
    CREATE UNIQUE INDEX IF NOT EXISTS pieces_by_key ON pieces (key, start);
    CREATE INDEX IF NOT EXISTS pieces_by_chunk ON pieces (chunk);
    CREATE INDEX IF NOT EXISTS pieces_by_path ON pieces (path, key);
    CREATE INDEX IF NOT EXISTS pieces_by_use ON pieces (used_ns) WHERE NOT is_pinned;
    CREATE TABLE IF NOT EXISTS listings (path BLOB PRIMARY KEY, parent BLOB, hour INTEGER, value BLOB);
    CREATE INDEX IF NOT EXISTS listings_by_parent ON listings (parent);
    CREATE TABLE IF NOT EXISTS file_ids (path BLOB PRIMARY KEY, parent BLOB, hour INTEGER, value BLOB);
    COMMIT;
"""


def bounds(top: bytes) -> tuple[bytes, bytes, bytes]:
    """The parameters of `IN_TREE`. "0" is the character after "/"."""
    return top, top.rstrip(b"/") + b"/", top.rstrip(b"/") + b"0"


def with_checksum(key: bytes, payload: bytes) -> bytes:
    """SQLite checks the structure of its file, but not the values in it."""
    return zlib.crc32(payload, zlib.crc32(key)).to_bytes(4) + payload


def checked(key: object, value: object) -> bytes | None:
    """The payload, unless the row is damaged."""
    if isinstance(key, bytes) and isinstance(value, bytes) and with_checksum(key, value[4:]) == value:
        return value[4:]
    return None


class Index:
    def __init__(self, path: Path, limit: int) -> None:
        """`limit` is the cache's."""
        self.path = path
        self.epoch = 0  # It moves when rows may have gone that this connection did not remove.
        self._log_pages = min(limit // 32 // _PAGE, _MOST_LOG_PAGES)
        self._data_version: list[Any] = []
        self._database: sqlite3.Connection | None = None
        self._inode = 0

    @property
    def is_current(self) -> bool:
        """False if it is not open, or another process has removed or replaced its file."""
        with suppress(OSError):
            return self._database is not None and self.path.stat().st_ino == self._inode
        return False

    @property
    def size(self) -> int:
        return sum(pages * _PAGE for (pages,) in self.query("PRAGMA page_count"))

    def notice_others(self) -> None:
        before, self._data_version = self._data_version, self.query("PRAGMA data_version")
        self.epoch += before != self._data_version or not before

    def empty_log(self) -> bool:
        """The log holds pages as they were, and takes room. False if another mount is in the way."""
        return not any(is_busy for is_busy, *_ in self.query("PRAGMA wal_checkpoint(TRUNCATE)"))

    def open(self) -> None:
        self.close()
        self.epoch += 1
        for _ in range(2):  # The first try may find damage.
            try:
                self._connect()
                return
            except (*_ERRORS, OSError) as error:
                self._handle(error)
                self.close()

    def open_without_log(self) -> None:
        """Rows can then be removed on a full disk. It has a log all the same if a mount has it open."""
        with suppress(*_ERRORS):
            self._database = sqlite3.connect(self.path, timeout=_BUSY_SECONDS, isolation_level="IMMEDIATE")
            self._database.executescript("PRAGMA secure_delete = ON; PRAGMA journal_mode = MEMORY")

    def close(self) -> None:
        if self._database:
            self._database.close()
        self._database = None

    def query(self, sql: str, *parameters: object) -> list[Any]:
        try:
            return self._database.execute(sql, parameters).fetchall() if self._database else []
        except _ERRORS as error:
            self._handle(error)
            return []

    def write(self, statements: Iterable[Statement]) -> bool:
        """All or none. False if the database is busy, so that it is worth trying again."""
        # Making the rows may run a query that finds damage and closes the database, so it cannot be left to
        # `executemany`.
        ready = [(sql, list(rows)) for sql, rows in statements]
        try:
            if database := self._database:
                with database:
                    for sql, rows in ready:
                        database.executemany(sql, rows)
        except _ERRORS as error:
            self._handle(error)
            self.epoch += 1
            return _code(error) != sqlite3.SQLITE_BUSY
        return True

    def _connect(self) -> None:
        if not self.path.exists():  # Closing a descriptor would release the locks that SQLite holds on the file.
            self.path.touch(0o600)
        self._database = sqlite3.connect(self.path, timeout=_BUSY_SECONDS, isolation_level="IMMEDIATE")
        self._database.executescript(_SCHEMA)
        self._database.executescript(
            f"PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = {self._log_pages};"
            f"PRAGMA journal_size_limit = {self._log_pages * _PAGE};"
        )
        self._inode = self.path.stat().st_ino

    def _handle(self, error: Exception) -> None:
        if isinstance(error, OSError) or _code(error) in _NOT_DAMAGE:
            log.debug("cannot use the cache's index: %s", error)
            return
        log.info("the cache's index is damaged, so files will be fetched again: %s", error)
        self.close()
        for suffix in ("-wal", "-shm", ""):
            with suppress(OSError):
                os.unlink(f"{self.path}{suffix}")


def _code(error: Exception) -> int:
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF
