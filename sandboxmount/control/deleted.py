"""Remembers the mounts that ended because their sandbox was deleted, since the kernel's table no longer has them."""

import os
from contextlib import suppress
from pathlib import Path

from sandboxmount.common import directories


def note(mountpoint: Path, source: str) -> None:
    with suppress(OSError):
        _file(mountpoint).parent.mkdir(mode=0o700, exist_ok=True)
        _file(mountpoint).write_bytes(os.fsencode(source))


def forget(mountpoint: Path) -> None:
    with suppress(OSError):
        _file(mountpoint).unlink()


def source_at(mountpoint: Path) -> str | None:
    with suppress(OSError):
        return os.fsdecode(_file(mountpoint).read_bytes())
    return None


def _file(mountpoint: Path) -> Path:
    return directories.state() / "deleted" / directories.label(mountpoint)
