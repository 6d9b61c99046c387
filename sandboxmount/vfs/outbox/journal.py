"""Unsent changes on local disk. docs/internals/journal.md describes the format.

A write's bytes are complete in its spool file before its row is added, and the row
goes before the file does. So a crash at any point leaves at worst a spool file that
no row names, and the next opener removes it. A power cut can also spoil any spool
file that has not been synced, so an opener checks them all.

A row that cannot be read is a `DamagedRow`. It stays as it is stored until the user discards it.
"""

import errno
import fcntl
import hashlib
import json
import logging
import os
import secrets
import shutil
import sqlite3
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from sandboxmount.vfs.outbox.disk import DiskSync
from sandboxmount.vfs.outbox.recovery import recover
from sandboxmount.vfs.outbox.rows import COLUMNS, PLAIN_NAME, DamagedRow, JournalRow, decode_row, encode_row
from sandboxmount.vfs.outbox.spool import is_spool_intact

log = logging.getLogger(__name__)

FORMAT_VERSION = 5

_DATABASE = "journal.sqlite3"
_FORMAT_1_SCHEMA = (
    "CREATE TABLE origin (provider TEXT NOT NULL, sandbox_id TEXT NOT NULL, root BLOB NOT NULL, id TEXT NOT NULL)",
    """CREATE TABLE changes (
        number INTEGER PRIMARY KEY, change TEXT NOT NULL, file INTEGER NOT NULL, replaced_file INTEGER NOT NULL,
        spool TEXT, made_at REAL NOT NULL, parked TEXT)""",
)
_FORMAT_1_COLUMNS = 7
# The statements that make each format from the one before. Formats 2, 4 and 5 only added fields that a change may have.
_MIGRATIONS = {
    2: (),
    3: ("ALTER TABLE changes ADD COLUMN checksum INTEGER", "ALTER TABLE changes ADD COLUMN fallbacks TEXT"),
    4: (),
    5: (),
}
_INSERT = f"INSERT OR REPLACE INTO changes VALUES ({', '.join('?' * len(COLUMNS))})"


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


@dataclass(frozen=True)
class JournalContents:
    """What one journal held when it was read."""

    origin: Origin
    rows: list[JournalRow]
    damaged: list[DamagedRow]
    unclaimed_spools: list[Path]  # No row names these. They may be the bytes of a change whose spool name is damaged.

    @property
    def numbers(self) -> list[int]:
        return sorted([row.number for row in self.rows] + [row.number for row in self.damaged])


def list_unsent(state_directory: Path) -> tuple[list[JournalContents], dict[Path, JournalError]]:
    """The journals that hold changes, and the error for each journal directory that cannot be read.

    This takes no lock, so it works beside a mount.
    """
    journals, errors = [], {}
    for database in sorted(state_directory.glob(f"journals/*/{_DATABASE}")):
        try:
            with _as_journal_error(database), closing(_connect(database)) as connection:
                if _format_of(connection, database) and (contents := _read_contents(connection, database)).numbers:
                    journals.append(contents)
        except JournalError as error:
            if database.exists():  # Otherwise its mount has just ended, with nothing unsent.
                errors[database.parent] = error
    return journals, errors


class Journal:
    """One origin's journal, locked for writing. It keeps no rows in memory: every read goes to the database."""

    def __init__(self, directory: Path, connection: sqlite3.Connection, disk: DiskSync) -> None:
        self.disk = disk
        self._directory = directory
        self._connection = connection
        self._damaged_spools: set[Path | None] = set()
        self._kept_orphans: set[Path] = set()
        self._is_path_synced = False
        self.id = _read_origin(connection, directory)[1]

    @classmethod
    @contextmanager
    def open(cls, state_directory: Path, origin: Origin, disk: DiskSync | None = None) -> Iterator[Self]:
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
                journal = cls(directory, connection, disk or DiskSync())
                if (version := _format_of(connection, database)) < FORMAT_VERSION:
                    with connection:
                        connection.execute("BEGIN")
                        _migrate(connection, version)
                journal._park_after_damaged_rows()
                journal._recover_from_damaged_spools()
                journal._sweep_spool()
            yield journal
            if not (journal.rows() or journal.damaged_rows()):
                connection.close()
                shutil.rmtree(directory, ignore_errors=True)

    def rows(self) -> list[JournalRow]:
        """The rows that can be read, in order."""
        rows = _read_rows(self._connection, self._directory)[0]
        return [replace(row, is_damaged=True) if row.spool in self._damaged_spools else row for row in rows]

    def damaged_rows(self) -> list[DamagedRow]:
        """The other rows. Their numbers are taken, so a new change must not be given one."""
        return _read_rows(self._connection, self._directory)[1]

    def spool_files(self) -> list[Path]:
        """All but those that were kept at opening because of damage."""
        return [path for path in _unclaimed_spools(self._directory, []) if path not in self._kept_orphans]

    def new_spool(self) -> Path:
        return self._directory / "spool" / secrets.token_hex(10)

    def save(self, *rows: JournalRow, removing: Collection[JournalRow | DamagedRow] = ()) -> None:
        """Remove, add and rewrite rows, all or none. Raises OSError."""
        try:
            try:
                self._write(rows, removing)
            except sqlite3.Error as error:
                if not _is_disk_full(error):
                    raise
                # The log can then start again from its beginning, in room that it already has.
                self._connection.execute("PRAGMA wal_checkpoint(PASSIVE)")
                self._write(rows, removing)
        except sqlite3.Error as error:
            code = errno.ENOSPC if _is_disk_full(error) else errno.EIO
            raise OSError(code, f"the journal cannot be written: {error}") from error

    def sync(self, spools: Collection[Path]) -> None:
        """Put these spool files on the disk, and then every commit so far. Any thread may call it. Raises OSError."""
        if spools:
            self.disk.sync(spools)
            self.disk.sync([self._directory / "spool"])
        # Commits go to this log, and SQLite syncs what it moves from there. It holds no lock on this file, which is
        # as well: closing a descriptor drops all of the process's locks on its file.
        self.disk.sync([self._directory / f"{_DATABASE}-wal"])
        if not self._is_path_synced:
            for directory in (self._directory, *self._directory.parents[:3]):
                with suppress(PermissionError):  # We did not make a directory that we cannot read.
                    self.disk.sync([directory])
            self._is_path_synced = True

    def _write(self, rows: Collection[JournalRow], removing: Collection[JournalRow | DamagedRow]) -> None:
        with self._connection:
            self._connection.executemany("DELETE FROM changes WHERE number = ?", [(r.number,) for r in removing])
            self._connection.executemany(_INSERT, map(encode_row, rows))

    def _park_after_damaged_rows(self) -> None:
        """A later change to the same file builds on the damaged one, so alone it could leave a file nobody wrote."""
        for damaged in self.damaged_rows():
            if damaged.file:
                later = [row for row in self.rows() if row.number > damaged.number and row.parked is None]
                reason = f"it follows change {damaged.number}"
                self.save(*(replace(r, parked=reason) for r in later if damaged.file in (r.file, r.replaced_file)))

    def _recover_from_damaged_spools(self) -> None:
        rows, unreadable = _read_rows(self._connection, self._directory)
        if damaged := {row.number for row in rows if not _is_intact(row)}:
            recovered = recover(rows, damaged, max(row.number for row in rows + unreadable))
            self._damaged_spools = {row.spool for row in recovered if row.is_damaged}
            stored = set(map(encode_row, rows))
            edited = [row for row in recovered if encode_row(row) not in stored]
            self.save(*edited)
            for row in (row for row in edited if row.parked):
                path = os.fsdecode(row.change.path)
                log.warning("parked change %d (%s %s): %s", row.number, row.change.op, path, row.parked)

    def _sweep_spool(self) -> None:
        """Remove the spool files that no row names, unless one of them may belong to a damaged change."""
        (self._directory / "spool").mkdir(mode=0o700, exist_ok=True)
        rows, damaged = _read_rows(self._connection, self._directory)
        orphans = _unclaimed_spools(self._directory, rows)
        if damaged or self._damaged_spools:
            self._kept_orphans = set(orphans)
        elif orphans:
            self.sync([])  # Until then, a power cut could bring back the rows that named them.
            for orphan in orphans:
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
    # By default, one value that is not UTF-8 would fail the whole query.
    connection.text_factory = lambda data: data.decode(errors="surrogateescape")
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
        for statement in _FORMAT_1_SCHEMA:
            connection.execute(statement)
        values = origin.provider, origin.sandbox_id, os.fsencode(origin.root), secrets.token_hex(8)
        connection.execute("INSERT INTO origin VALUES (?, ?, ?, ?)", values)
        _migrate(connection, 1)


def _migrate(connection: sqlite3.Connection, version: int) -> None:
    """The caller has begun a transaction, so that this happens whole or not at all."""
    for later in range(version + 1, FORMAT_VERSION + 1):
        for statement in _MIGRATIONS[later]:
            connection.execute(statement)
    connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")


def _is_disk_full(error: sqlite3.Error) -> bool:
    return getattr(error, "sqlite_errorcode", None) in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE)


def _read_origin(connection: sqlite3.Connection, directory: Path) -> tuple[Origin, str]:
    """The origin, and the journal's id."""
    match connection.execute("SELECT provider, sandbox_id, root, id FROM origin").fetchall():
        case [(str(provider), str(sandbox_id), bytes(root), str(journal_id))] if PLAIN_NAME.fullmatch(journal_id):
            origin = Origin(provider, sandbox_id, os.fsdecode(root))
            if origin.directory_in(Path()).name == directory.name:
                return origin, journal_id
    raise ValueError("its table `origin` is damaged")


def _read_contents(connection: sqlite3.Connection, database: Path) -> JournalContents:
    """Damaged writes, and the changes that follow them, are shown as the next opener will leave them."""
    directory = database.parent
    origin, _ = _read_origin(connection, directory)
    rows, damaged = _read_rows(connection, directory)
    if spoiled := {(row.number, row.spool, row.checksum) for row in rows if not _is_intact(row)}:
        # A mount may have delivered the change and removed its spool meanwhile. If so, the row has gone too.
        rows, damaged = _read_rows(connection, directory)
        numbers = {row.number for row in rows if (row.number, row.spool, row.checksum) in spoiled}
        rows = recover(rows, numbers, max((row.number for row in rows + damaged), default=0))
    unclaimed = _unclaimed_spools(directory, [*rows, *damaged]) if spoiled or damaged else []
    return JournalContents(origin, rows, damaged, unclaimed)


def _is_intact(row: JournalRow) -> bool:
    return is_spool_intact(row.spool, row.change.extents, row.checksum)


def _unclaimed_spools(directory: Path, rows: Collection[JournalRow | DamagedRow]) -> list[Path]:
    claimed = {spool for row in rows for spool in row.spools}
    return sorted({path for path in directory.glob("spool/*") if path.is_file()} - claimed)


def _read_rows(connection: sqlite3.Connection, directory: Path) -> tuple[list[JournalRow], list[DamagedRow]]:
    cursor = connection.execute("SELECT * FROM changes ORDER BY number")
    if tuple(column[0] for column in cursor.description) not in (COLUMNS, COLUMNS[:_FORMAT_1_COLUMNS]):
        raise ValueError("its table `changes` is damaged")
    found = [decode_row(directory, columns) for columns in cursor]
    return [row for row in found if isinstance(row, JournalRow)], [row for row in found if isinstance(row, DamagedRow)]


@contextmanager
def _as_journal_error(database: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error, ValueError, TypeError, AttributeError) as error:
        raise JournalError(f"cannot use the journal {database}: {error}") from error
