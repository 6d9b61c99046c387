"""Unsent changes on local disk. docs/journal.md describes the format.

A write's bytes are complete in its spool file before its row is added, and the row
goes before the file does. So a crash at any point leaves at worst a spool file that
no row names, and the next opener removes it.
"""

import errno
import fcntl
import hashlib
import json
import os
import secrets
import shutil
import sqlite3
import time
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from sandboxmount.remote import Change, decode_change, encode_change

FORMAT_VERSION = 1

_DATABASE = "journal.sqlite3"
_SCHEMA = (
    "CREATE TABLE origin (provider TEXT NOT NULL, sandbox_id TEXT NOT NULL, root BLOB NOT NULL, id TEXT NOT NULL)",
    """CREATE TABLE changes (
        number INTEGER PRIMARY KEY, change TEXT NOT NULL, file INTEGER NOT NULL, replaced_file INTEGER NOT NULL,
        spool TEXT, made_at REAL NOT NULL, parked TEXT)""",
)


class JournalError(Exception):
    """The journal cannot be used. The message is one line for the user."""


class JournalBusy(JournalError):
    pass


@dataclass(frozen=True)
class Origin:
    provider: str
    sandbox_id: str
    root: str

    def directory_in(self, state_directory: Path) -> Path:
        digest = hashlib.sha256(json.dumps([self.provider, self.sandbox_id, self.root]).encode()).hexdigest()
        return state_directory / "journals" / digest[:20]


@dataclass(eq=False, slots=True)
class JournalRow:
    number: int  # Gives the order, and names the change to the user.
    change: Change
    file: int = 0  # The same for all changes to one file, whatever its names.
    replaced_file: int = 0  # Likewise, for the file at a rename's destination.
    spool: Path | None = None  # Holds a write's extents, each at its offset in the file.
    made_at: float = field(default_factory=time.time)
    parked: str | None = None  # Why it waits for the user.


def list_unsent(state_directory: Path) -> Iterator[tuple[Origin, list[JournalRow]]]:
    """Every journal's changes, in order. Takes no lock, so it works beside a mount."""
    for database in sorted(state_directory.glob(f"journals/*/{_DATABASE}")):
        try:
            with _as_journal_error(database), closing(_connect(database)) as connection:
                if _format_of(connection, database):
                    provider, sandbox_id, root, _ = connection.execute("SELECT * FROM origin").fetchone()
                    yield Origin(provider, sandbox_id, os.fsdecode(root)), _read_records(connection, database.parent)
        except JournalError:
            if database.exists():  # Else its mount has just ended, with nothing unsent.
                raise


class Journal:
    def __init__(self, directory: Path, connection: sqlite3.Connection) -> None:
        self._directory = directory
        self._connection = connection
        self.id: str = connection.execute("SELECT id FROM origin").fetchone()[0]

    @classmethod
    @contextmanager
    def open(cls, state_directory: Path, origin: Origin) -> Iterator[Self]:
        """Lock the origin's journal, making it if there is none. An empty one is removed on leaving."""
        directory = origin.directory_in(state_directory)
        database = directory / _DATABASE
        with ExitStack() as stack:
            with _as_journal_error(database):
                for private in (state_directory, directory.parent):
                    private.mkdir(mode=0o700, parents=True, exist_ok=True)
                    private.chmod(0o700)
                stack.enter_context(_locked(directory, origin))
                database.touch(mode=0o600)
                connection = stack.enter_context(closing(_connect(database)))
                if not _format_of(connection, database):
                    _create(connection, origin)
                journal = cls(directory, connection)
                journal._sweep_spool()
            yield journal
            if not journal.records():
                connection.close()
                shutil.rmtree(directory, ignore_errors=True)

    def records(self) -> list[JournalRow]:
        return _read_records(self._connection, self._directory)

    def new_spool(self) -> Path:
        return self._directory / "spool" / secrets.token_hex(10)

    def save(self, *records: JournalRow, removing: Collection[JournalRow] = ()) -> None:
        """Remove, add and rewrite rows, all or none. Raises OSError."""
        try:
            try:
                self._write(records, removing)
            except sqlite3.Error as error:
                if not _is_disk_full(error):
                    raise
                # The log can then start again from its beginning, in room that it already has.
                self._connection.execute("PRAGMA wal_checkpoint(PASSIVE)")
                self._write(records, removing)
        except sqlite3.Error as error:
            code = errno.ENOSPC if _is_disk_full(error) else errno.EIO
            raise OSError(code, f"the journal cannot be written: {error}") from error

    def retry(self, numbers: Collection[int]) -> None:
        """Queue parked changes for the next mount."""
        records = [record for record in self.records() if record.number in numbers]
        for record in records:
            record.parked = None
        self.save(*records)

    def discard(self, numbers: Collection[int]) -> None:
        self.save(removing=[record for record in self.records() if record.number in numbers])
        self._sweep_spool()

    def _write(self, records: Collection[JournalRow], removing: Collection[JournalRow]) -> None:
        with self._connection:
            self._connection.executemany("DELETE FROM changes WHERE number = ?", [(r.number,) for r in removing])
            self._connection.executemany(
                "INSERT OR REPLACE INTO changes VALUES (?, ?, ?, ?, ?, ?, ?)", map(_as_row, records)
            )

    def _sweep_spool(self) -> None:
        spool = self._directory / "spool"
        spool.mkdir(mode=0o700, exist_ok=True)
        for orphan in set(spool.iterdir()) - {record.spool for record in self.records()}:
            orphan.unlink()


@contextmanager
def _locked(directory: Path, origin: Origin) -> Iterator[None]:
    while True:
        directory.mkdir(mode=0o700, exist_ok=True)
        try:
            descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
        except FileNotFoundError:
            continue  # Its last holder has just removed it.
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                source = f"{origin.sandbox_id}:{origin.root}"
                raise JournalBusy(
                    f"{source!r} is already mounted for writing: unmount it, or add --read-only"
                ) from None
            if os.fstat(descriptor).st_nlink:  # Else its last holder removed it between our open and our lock.
                yield
                return
        finally:
            os.close(descriptor)


def _connect(database: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(f"{database.absolute().as_uri()}?mode=rw", uri=True)
    connection.execute("PRAGMA synchronous = NORMAL")
    return connection


def _format_of(connection: sqlite3.Connection, database: Path) -> int:
    """0 for a database that is still blank."""
    version: int = connection.execute("PRAGMA user_version").fetchone()[0]
    if version > FORMAT_VERSION:
        raise JournalError(
            f"{database} has format {version}, and this release reads up to {FORMAT_VERSION}: upgrade sandboxmount"
        )
    return version


def _create(connection: sqlite3.Connection, origin: Origin) -> None:
    connection.execute("PRAGMA journal_mode = WAL")
    with connection:
        connection.execute("BEGIN")
        for statement in _SCHEMA:
            connection.execute(statement)
        values = origin.provider, origin.sandbox_id, os.fsencode(origin.root), secrets.token_hex(8)
        connection.execute("INSERT INTO origin VALUES (?, ?, ?, ?)", values)
        connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")


def _is_disk_full(error: sqlite3.Error) -> bool:
    return getattr(error, "sqlite_errorcode", None) in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE)


def _as_row(record: JournalRow) -> tuple[object, ...]:
    change, spool = json.dumps(encode_change(record.change)), record.spool and record.spool.name
    # A reason may quote a file name that is not UTF-8, which SQLite would refuse.
    parked = record.parked and record.parked.encode(errors="backslashreplace").decode()
    return record.number, change, record.file, record.replaced_file, spool, record.made_at, parked


def _read_records(connection: sqlite3.Connection, directory: Path) -> list[JournalRow]:
    rows = connection.execute("SELECT * FROM changes ORDER BY number")
    return [
        JournalRow(
            number, decode_change(json.loads(change)), file, replaced, spool and directory / "spool" / spool, *rest
        )
        for number, change, file, replaced, spool, *rest in rows
    ]


@contextmanager
def _as_journal_error(database: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error, ValueError, TypeError, AttributeError) as error:
        raise JournalError(f"cannot use the journal {database}: {error}") from error
