"""Remembers the mounts that ended because their sandbox was deleted, since the kernel's table no longer has them."""

import json
from contextlib import suppress
from pathlib import Path

from sandboxmount.common import directories


def note(mountpoint: Path, source: str) -> None:
    with suppress(OSError):
        _file(mountpoint).parent.mkdir(mode=0o700, exist_ok=True)
        _file(mountpoint).write_text(json.dumps([str(mountpoint), source]))


def forget(mountpoint: Path) -> None:
    with suppress(OSError):
        _file(mountpoint).unlink()


def every() -> dict[Path, str]:
    """Each mountpoint, with its source."""
    found = {}
    for file in sorted(directories.state().glob("deleted/*")):
        with suppress(OSError, ValueError, TypeError):
            mountpoint, source = json.loads(file.read_bytes())
            found[Path(mountpoint)] = source
    return found


def _file(mountpoint: Path) -> Path:
    return directories.state() / "deleted" / directories.label(mountpoint)
