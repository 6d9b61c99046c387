"""The mountpoints that a mount makes for itself, and removes again.

A marker in the state directory says that a directory is one of those. While its mount is starting, the marker holds
the command's process id, so that no other command takes or removes the directory.
"""

import contextlib
import itertools
import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from sandboxmount.common import directories
from sandboxmount.control import client, mount_table

if TYPE_CHECKING:
    from sandboxmount.daemon import Source


def default_for(name: str) -> str:
    return f"~/sandboxes/{name}"


def candidates(source: "Source", taken: Collection[str]) -> Iterator[Path]:
    """For a source that has no name. A user's name is left out, since it may be a secret."""
    from sandboxmount.daemon import LOCAL

    directory = _plain(source.path)
    name = (directory if source.provider == LOCAL else _plain(source.sandbox.rpartition("@")[2])) or source.provider
    longer = f"{name}-{directory}" if directory not in ("", name) else name
    names = itertools.chain((name, longer), (f"{longer}-{number}" for number in itertools.count(2)))
    return (mount_table.resolve(default_for(each)) for each in names if each not in taken)


def claim(path: Path) -> bool:
    """Make it. False if it is someone else's, or in use. One that a killed daemon left is made anew."""
    if _marker(path).exists():
        if mount := mount_table.at(path):
            client.clear_if_dead(mount)
        tidy(path)
    if mount_table.at(path) or os.path.lexists(path):
        return False
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        path.mkdir()
    except FileExistsError:
        return False
    _mark(path)
    return True


def note_ready(path: Path) -> None:
    with contextlib.suppress(OSError):
        os.truncate(_marker(path), 0)


def tidy(path: Path) -> None:
    """Remove it if it is ours, empty, and not in use."""
    with contextlib.suppress(OSError):
        starter = _marker(path).read_text()
        if mount_table.at(path) or (starter not in ("", str(os.getpid())) and os.path.exists(f"/proc/{starter}")):
            return
        with contextlib.suppress(FileNotFoundError):
            path.rmdir()
        _marker(path).unlink()


def is_made(path: Path) -> bool:
    return _marker(path).exists()


def keep(path: Path) -> None:
    _marker(path).unlink(missing_ok=True)


def give_back(path: Path) -> None:
    """Undo `keep`, and tidy."""
    _mark(path)
    tidy(path)


def _mark(path: Path) -> None:
    directories.make_private(directories.state())
    _marker(path).parent.mkdir(exist_ok=True)
    _marker(path).write_text(str(os.getpid()))


def _marker(path: Path) -> Path:
    return directories.state() / "mountpoints" / directories.label(path)


def _plain(text: str) -> str:
    return re.sub(r"[^\w.-]+", "_", text.partition("#")[0].rpartition("/")[2]).strip("._-")[:60]
