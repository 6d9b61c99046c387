"""Keeps an enabled mountpoint closed while nothing is mounted there, since the next mount would hide what is written.

The directory under the mount has mode 0, which outlasts a crash and a reboot. Root ignores modes, so root's is also
made immutable. A file beside the service's settings holds the mode to give back.
"""

import array
import contextlib
import fcntl
import logging
import os
import stat
import struct
import tempfile
from collections.abc import Iterator
from pathlib import Path

from sandboxmount.common import directories
from sandboxmount.common.errors import ExitCode, Failure
from sandboxmount.control import mount_table

log = logging.getLogger(__name__)

_GET_FLAGS = 0x80006601 | struct.calcsize("l") << 16
_SET_FLAGS = 0x40006602 | struct.calcsize("l") << 16
_IMMUTABLE = 0x10


def is_closed(path: Path) -> bool:
    return os.path.exists(_record(path))


def close(path: Path) -> None:
    """While a sandbox is mounted there this does nothing, as it would change the sandbox's directory."""
    try:
        with _held(path) as bare:
            if bare is None:
                return
            if any(map(mount_table.at, path.parents)):
                raise _cannot_close(path, "it is inside another sandbox")
            if os.geteuid() not in (0, bare.stat().st_uid):
                raise _cannot_close(path, "it belongs to another user")
            mode = stat.S_IMODE(bare.stat().st_mode)
            if not is_closed(path):
                directories.make_private(directories.config())
                _record(path).write_text(f"{mode or 0o700:o}\n")
            if mode:
                bare.chmod(0)
            if os.geteuid() == 0:
                _close_to_root(path, bare)
            elif os.access(bare, os.W_OK):
                raise _cannot_close(path, "its filesystem ignores modes")
    except OSError as error:
        raise _cannot_close(path, error.strerror) from error


def reopen(path: Path) -> None:
    if not is_closed(path):
        return
    try:
        mode = int(_record(path).read_text(), 8)
    except ValueError:
        mode = 0o700
    with contextlib.suppress(FileNotFoundError, NotADirectoryError), _held(path) as bare:
        if bare is None:
            return
        if os.geteuid() == 0:
            with contextlib.suppress(OSError):
                _set_immutable(bare, False)
        bare.chmod(mode)
    _record(path).unlink()


@contextlib.contextmanager
def opened_for_mounting(path: Path) -> Iterator[None]:
    """fusermount3 mounts only on a directory that the user may write to. The block must do nothing else."""
    with contextlib.ExitStack() as stack:
        if is_closed(path) and os.geteuid() != 0 and (bare := stack.enter_context(_held(path))):
            stack.callback(bare.chmod, 0)
            bare.chmod(0o400)
            stack.callback(_move_out_new_files, path, bare, set(os.listdir(bare)))
            bare.chmod(0o700)
        yield


def names_in(path: Path) -> list[str]:
    """Reading a closed directory lets nobody write to it."""
    with contextlib.ExitStack() as stack:
        if is_closed(path) and os.geteuid() != 0 and (bare := stack.enter_context(_held(path))):
            stack.callback(bare.chmod, 0)
            bare.chmod(0o400)
            return os.listdir(bare)
    return os.listdir(path)


@contextlib.contextmanager
def _held(path: Path) -> Iterator[Path | None]:
    """A name for the directory itself, which a mount that comes meanwhile does not take over. None if one is there."""
    if mount_table.at(path):
        yield None
        return
    descriptor = os.open(path, os.O_PATH | os.O_DIRECTORY)
    try:
        yield None if mount_table.at(path) else Path(f"/proc/self/fd/{descriptor}")
    finally:
        os.close(descriptor)


def _move_out_new_files(path: Path, bare: Path, before: set[str]) -> None:
    """A write in the moment of mounting cannot be refused, so it is put where the mount does not hide it."""
    if not (names := sorted(set(os.listdir(bare)) - before)):
        return
    try:
        beside = tempfile.mkdtemp(prefix=f"{path.name}.unmounted-", dir=path.parent)
        for name in names:
            os.rename(bare / name, os.path.join(beside, name))
    except OSError as error:
        log.warning("the mount hides files that were written to %s as it was mounted: %s", path, error.strerror)
    else:
        log.warning("files that were written to %s as it was mounted are in %s, and not in the sandbox", path, beside)


def _close_to_root(path: Path, bare: Path) -> None:
    try:
        _set_immutable(bare, True)
    except OSError as error:  # Some filesystems have no such flag, and most containers may not set it.
        log.warning("root can write to %s while nothing is mounted there (chattr +i: %s)", path, error.strerror)


def _set_immutable(path: Path, is_wanted: bool) -> None:
    directory = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.ioctl(directory, _GET_FLAGS, flags := array.array("I", [0, 0]))
        if bool(flags[0] & _IMMUTABLE) != is_wanted:
            flags[0] ^= _IMMUTABLE
            fcntl.ioctl(directory, _SET_FLAGS, flags)
    finally:
        os.close(directory)


def _cannot_close(path: Path, reason: str | None) -> Failure:
    message = f"cannot keep writes out of {path} while it is not mounted ({reason}): use a local directory of your own"
    return Failure(message, ExitCode.USAGE)


def _record(path: Path) -> Path:
    return directories.config() / f"{directories.label(path)}.mode"
