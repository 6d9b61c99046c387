"""Unsent changes on local disk. docs/journal.md describes the format.

A write's bytes are complete in its spool file before its row is added, and the row
goes before the file does. So a crash at any point leaves at worst a spool file that
no row names, and the next opener removes it.

A row that cannot be read is a `DamagedRow`. It stays as it is stored until the user discards it.
"""

import errno
import fcntl
import hashlib
import json
import os
import re
import secrets
import shutil
import sqlite3
import time
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from sandboxmount.remote import Change, Op, decode_change, encode_change

FORMAT_VERSION = 2
BYTES_MISSING = "its bytes are missing from the journal"

_DATABASE = "journal.sqlite3"
_PLAIN_NAME = re.compile(r"[\w-]{1,64}", re.ASCII)  # Ids and spool names become file names.
_LATEST_TIME = 253402300799  # The end of the year 9999, which is the last that Python can print.
_LARGEST_OFFSET = (1 << 63) - 1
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


@dataclass(frozen=True, slots=True)
class JournalRow:
    number: int  # Gives the order, and names the change to the user.
    change: Change
    file: int = 0  # The same for all changes to one file, whatever its names.
    replaced_file: int = 0  # Likewise, for the file at a rename's destination.
    spool: Path | None = None  # Holds a write's extents, each at its offset in the file.
    made_at: float = field(default_factory=time.time)
    parked: str | None = None  # Why it waits for the user.


@dataclass(frozen=True, slots=True)
class DamagedRow:
    """A row that cannot be read. It counts as parked, and can be exported or discarded but never sent."""

    number: int
    reason: str
    spool: Path | None = None  # None also if the spool's name is what was damaged.
    file: int = 0  # As in `JournalRow`, or 0 if that was damaged.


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


def is_spool_whole(change: Change, spool: Path | None) -> bool:
    """The journal does not sync spool files, so a power cut can leave one short."""
    if not change.extents:
        return True
    try:
        return spool is not None and spool.is_file() and spool.stat().st_size >= max(end for _, end in change.extents)
    except OSError:
        return False


class Journal:
    """One origin's journal, locked for writing. It keeps no rows in memory: every read goes to the database."""

    def __init__(self, directory: Path, connection: sqlite3.Connection) -> None:
        self._directory = directory
        self._connection = connection
        self.id = _read_origin(connection, directory)[1]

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
                if not (version := _format_of(connection, database)):
                    _create(connection, origin)
                journal = cls(directory, connection)
                journal._park_after_damage()
                journal._sweep_spool()
                if 0 < version < FORMAT_VERSION:  # Each format so far only adds fields that a change may have.
                    connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            yield journal
            if not (journal.rows() or journal.damaged_rows()):
                connection.close()
                shutil.rmtree(directory, ignore_errors=True)

    def rows(self) -> list[JournalRow]:
        """The rows that can be read, in order."""
        return _read_rows(self._connection, self._directory)[0]

    def damaged_rows(self) -> list[DamagedRow]:
        """The other rows. Their numbers are taken, so a new change must not be given one."""
        return _read_rows(self._connection, self._directory)[1]

    def spool_files(self) -> list[Path]:
        return _unclaimed_spools(self._directory, [])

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

    def _write(self, rows: Collection[JournalRow], removing: Collection[JournalRow | DamagedRow]) -> None:
        with self._connection:
            self._connection.executemany("DELETE FROM changes WHERE number = ?", [(r.number,) for r in removing])
            self._connection.executemany(
                "INSERT OR REPLACE INTO changes VALUES (?, ?, ?, ?, ?, ?, ?)", map(_encode_row, rows)
            )

    def _park_after_damage(self) -> None:
        """A later change to the same file builds on the damaged one, so alone it could leave a file nobody wrote."""
        for damaged in self.damaged_rows():
            if damaged.file:
                later = [row for row in self.rows() if row.number > damaged.number and row.parked is None]
                reason = f"it follows change {damaged.number}"
                self.save(*(replace(r, parked=reason) for r in later if damaged.file in (r.file, r.replaced_file)))

    def _sweep_spool(self) -> None:
        """Remove the spool files that no row names, unless one of them may belong to a damaged change."""
        (self._directory / "spool").mkdir(mode=0o700, exist_ok=True)
        rows, damaged = _read_rows(self._connection, self._directory)
        if all(is_spool_whole(row.change, row.spool) for row in rows) and not damaged:
            for orphan in _unclaimed_spools(self._directory, rows):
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
        for statement in _SCHEMA:
            connection.execute(statement)
        values = origin.provider, origin.sandbox_id, os.fsencode(origin.root), secrets.token_hex(8)
        connection.execute("INSERT INTO origin VALUES (?, ?, ?, ?)", values)
        connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")


def _is_disk_full(error: sqlite3.Error) -> bool:
    return getattr(error, "sqlite_errorcode", None) in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE)


def _encode_row(row: JournalRow) -> tuple[object, ...]:
    change, spool = json.dumps(encode_change(row.change)), row.spool and row.spool.name
    # A reason may quote a file name that is not UTF-8, which SQLite would refuse.
    parked = row.parked and row.parked.encode(errors="backslashreplace").decode()
    return row.number, change, row.file, row.replaced_file, spool, row.made_at, parked


def _read_origin(connection: sqlite3.Connection, directory: Path) -> tuple[Origin, str]:
    """The origin, and the journal's id."""
    match connection.execute("SELECT provider, sandbox_id, root, id FROM origin").fetchall():
        case [(str(provider), str(sandbox_id), bytes(root), str(journal_id))] if _PLAIN_NAME.fullmatch(journal_id):
            origin = Origin(provider, sandbox_id, os.fsdecode(root))
            if origin.directory_in(Path()).name == directory.name:
                return origin, journal_id
    raise ValueError("its table `origin` is damaged")


def _read_contents(connection: sqlite3.Connection, database: Path) -> JournalContents:
    """A write whose spool file is short is shown as parked, which is what delivery will make of it."""
    directory = database.parent
    origin, _ = _read_origin(connection, directory)
    rows, damaged = _read_rows(connection, directory)
    if short := {(row.number, row.spool) for row in rows if not is_spool_whole(row.change, row.spool)}:
        # A mount may have delivered the change and removed its spool meanwhile. If so, the row has gone too.
        rows, damaged = _read_rows(connection, directory)
        rows = [replace(row, parked=BYTES_MISSING) if (row.number, row.spool) in short else row for row in rows]
    unclaimed = _unclaimed_spools(directory, [*rows, *damaged]) if short or damaged else []
    return JournalContents(origin, rows, damaged, unclaimed)


def _unclaimed_spools(directory: Path, rows: Collection[JournalRow | DamagedRow]) -> list[Path]:
    return sorted({path for path in directory.glob("spool/*") if path.is_file()} - {row.spool for row in rows})


def _read_rows(connection: sqlite3.Connection, directory: Path) -> tuple[list[JournalRow], list[DamagedRow]]:
    query = "SELECT number, change, file, replaced_file, spool, made_at, parked FROM changes ORDER BY number"
    found = [_decode_row(directory, columns) for columns in connection.execute(query)]
    return [row for row in found if isinstance(row, JournalRow)], [row for row in found if isinstance(row, DamagedRow)]


def _decode_row(directory: Path, columns: tuple[Any, ...]) -> JournalRow | DamagedRow:
    """SQLite lets any column but the number hold a value of any type, so each is checked."""
    number, text, file, replaced_file, name, made_at, parked = columns
    change = _decode_change(text)
    spool = directory / "spool" / name if isinstance(name, str) and _PLAIN_NAME.fullmatch(name) else None
    is_sound = {
        "change": change is not None,
        "file": isinstance(file, int),
        "replaced_file": isinstance(replaced_file, int),
        "spool": spool is not None or (name is None and not (change and change.extents)),
        "made_at": isinstance(made_at, float) and 0 <= made_at <= _LATEST_TIME,
        "parked": parked is None or (isinstance(parked, str) and re.fullmatch("[^\udc80-\udcff]+", parked)),
    }
    if change and all(is_sound.values()):
        return JournalRow(number, change, file, replaced_file, spool, made_at, parked)
    reason = f"its row in the journal is damaged ({', '.join(key for key in is_sound if not is_sound[key])})"
    if change:
        reason += f"; it was: {change.op} {os.fsdecode(change.path)}"
    return DamagedRow(number, reason, spool, file if is_sound["file"] else 0)


def _decode_change(text: object) -> Change | None:
    """None unless the text is a change that a mount could have made."""
    if not isinstance(text, str):
        return None
    try:
        change = decode_change(json.loads(text))
    except (ValueError, RecursionError):
        return None
    is_possible = (
        _PLAIN_NAME.fullmatch(change.id)
        and all(path.startswith(b"/") and b"\0" not in path for path in change.paths)
        and (change.destination is not None) == (change.op in (Op.RENAME, Op.LINK))
        and (change.target is not None) == (change.op is Op.SYMLINK)
        and change.op is not Op.COPY
        and all(0 <= start <= end <= _LARGEST_OFFSET for start, end in change.extents)
        and all(0 <= offset <= _LARGEST_OFFSET for offset in (change.size, change.keep or 0))
    )
    return change if is_possible else None


@contextmanager
def _as_journal_error(database: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error, ValueError, TypeError, AttributeError) as error:
        raise JournalError(f"cannot use the journal {database}: {error}") from error
