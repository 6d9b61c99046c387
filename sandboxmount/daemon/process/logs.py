"""Where a daemon's messages go: standard error, and for a background mount a file."""

import io
import logging
import logging.handlers
import os
from pathlib import Path

from sandboxmount.common import directories
from sandboxmount.common.text import printable

_FILE_BYTES = 1 << 20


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


def log_to_stderr(level: int) -> None:
    _add(logging.StreamHandler(), "sandboxmount: %(level)s: %(message)s", level)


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
