"""Where a daemon's messages go: standard error, and for a background mount a file."""

import io
import logging
import logging.handlers
import os
import textwrap
from pathlib import Path
from typing import TextIO

from sandboxmount.common import directories
from sandboxmount.common.text import printable

_FILE_BYTES = 1 << 20
_PRIORITIES = {logging.ERROR: 3, logging.WARNING: 4, logging.INFO: 6}


class _Formatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        record.level = record.levelname.lower()
        return printable(super().formatMessage(record))

    def format(self, record: logging.LogRecord) -> str:
        """A traceback keeps its lines, but its last one may quote the sandbox."""
        return "\n  ".join(map(printable, super().format(record).split("\n")))


class _PrivateFile(logging.handlers.RotatingFileHandler):
    def _open(self) -> io.TextIOWrapper:
        return open(self.baseFilename, "a", encoding="utf-8", opener=lambda path, flags: os.open(path, flags, 0o600))


class _Stderr(logging.StreamHandler[TextIO]):
    def __init__(self) -> None:
        super().__init__()
        # Asked now, since standard error is captured for a moment while mounting.
        self._is_journal = _is_journal()

    def format(self, record: logging.LogRecord) -> str:
        return textwrap.indent(super().format(record), _prefix(record.levelno) if self._is_journal else "")


def journal_prefix(level: int) -> str:
    """What gives a line of standard error its priority, if that goes to systemd's journal."""
    return _prefix(level) if _is_journal() else ""


def _prefix(level: int) -> str:
    return f"<{next((priority for least, priority in _PRIORITIES.items() if level >= least), 7)}>"


def _is_journal() -> bool:
    stream = os.fstat(2)
    return os.environ.get("JOURNAL_STREAM") == f"{stream.st_dev}:{stream.st_ino}"


def log_to_stderr(level: int) -> None:
    _add(_Stderr(), "sandboxmount: %(level)s: %(message)s", level)


def log_to_file(mountpoint: Path, level: int) -> Path:
    """Return the file's path. It is rotated when full, and one older file is kept."""
    directory = directories.make_private(directories.make_private(directories.state()) / "logs")
    path = directory / f"{directories.label(mountpoint)}.log"
    _add(_PrivateFile(path, maxBytes=_FILE_BYTES, backupCount=1), "%(asctime)s %(level)s: %(message)s", level)
    return path


def _add(handler: logging.Handler, layout: str, level: int) -> None:
    handler.setFormatter(_Formatter(layout))
    handler.setLevel(level)
    logging.getLogger().addHandler(handler)
    logging.captureWarnings(True)
    # Only our own logger goes below WARNING: the SDKs' debug lines may hold credentials.
    ours = logging.getLogger("sandboxmount")
    ours.setLevel(min(level, ours.getEffectiveLevel()))
