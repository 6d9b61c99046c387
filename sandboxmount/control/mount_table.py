"""Finds mounts in the kernel's table. Asking a mount itself would fail if it were dead, and hang if it were stuck."""

import errno
import os
import re
import subprocess
import urllib.parse
from dataclasses import dataclass
from pathlib import Path

from sandboxmount.common.errors import ExitCode, Failure

_TYPE = "fuse.sandboxmount"
_ADVICE = "`sandboxmount status` lists them"


@dataclass(frozen=True)
class MountEntry:
    """One sandbox mount, as a line of /proc/self/mountinfo gives it."""

    path: Path
    source: str
    device: str  # Unique while it is mounted, and the same through a bind mount or after a parent is renamed.
    root: Path  # Not "/" for a bind mount of a directory inside.
    uid: int

    @property
    def device_number(self) -> int:
        return os.makedev(*map(int, self.device.split(":")))

    def is_dead(self) -> bool:
        """Whether its daemon was killed. This does ask the mount, so try its control socket first."""
        try:
            os.statvfs(self.path)
        except OSError as error:
            return error.errno in (errno.ENOTCONN, errno.ECONNABORTED)
        return False

    def clear(self) -> None:
        done = subprocess.run(["fusermount3", "-uz", "--", self.path], capture_output=True, check=False, cwd="/")
        if done.returncode and self in read():
            raise Failure(f"cannot clear the dead mount at {self.path}: {os.fsdecode(done.stderr).strip()}")


def read() -> list[MountEntry]:
    return parse(Path("/proc/self/mountinfo").read_bytes())


def parse(table: bytes) -> list[MountEntry]:
    """Every user's sandbox mounts, oldest first."""
    mounts = []
    for line in table.rstrip(b"\n").split(b"\n"):
        before, _, after = line.partition(b" - ")
        kind, source, options = map(_unescaped, after.split(b" ")[:3])
        if kind == _TYPE and (owner := re.search(r"\buser_id=(\d+)", options)):
            device, root, path = map(_unescaped, before.split(b" ")[2:5])
            name = os.fsdecode(urllib.parse.unquote_to_bytes(os.fsencode(source)))
            mounts.append(MountEntry(Path(path), name, device, Path(root), int(owner[1])))
    return mounts


def _unescaped(field: bytes) -> str:
    return os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda found: bytes([int(found[1], 8)]), field))


def of_this_user() -> list[MountEntry]:
    return [mount for mount in read() if mount.uid == os.getuid()]


def resolve(text: str) -> Path:
    """The real path of what a user typed, found without touching it if it is a mountpoint."""
    if not text:
        raise Failure("the path is empty", ExitCode.USAGE)
    path = Path(os.path.expanduser(text))
    if not path.is_absolute():
        path = _working_directory() / path
    in_real_parent = Path(os.path.realpath(path.parent), path.name)
    return in_real_parent if at(in_real_parent) else Path(os.path.realpath(in_real_parent))


def _working_directory() -> Path:
    try:
        return Path.cwd()
    except FileNotFoundError:
        # The kernel also says this of a directory in a mount whose cached entry has been dropped.
        if os.path.isabs(from_shell := os.environ.get("PWD", "")) and os.path.isdir(from_shell):
            return Path(from_shell)
        raise Failure("the working directory no longer exists", ExitCode.USAGE) from None


def at(path: Path) -> MountEntry | None:
    return next((mount for mount in reversed(read()) if mount.path == path), None)


def locate(text: str, advice: str = _ADVICE) -> tuple[MountEntry, str]:
    """The mount that holds a path, and the path relative to the mounted directory."""
    return _holder_of(resolve(text), advice)


def locate_name(text: str) -> tuple[MountEntry, str]:
    """As `locate`, but it follows no link inside the mount. The path need not exist."""
    typed = Path(os.path.expanduser(text))
    path, mounts = Path("/"), [mount.path for mount in read()]
    for name in (typed if typed.is_absolute() else _working_directory() / typed).parts[1:]:
        is_inside = any(map(path.is_relative_to, mounts))
        path = Path(os.path.normpath(path / name)) if is_inside else resolve(str(path / name))
    return _holder_of(path) if text else locate(text)


def _holder_of(path: Path, advice: str = _ADVICE) -> tuple[MountEntry, str]:
    for candidate in (path, *path.parents):
        if mount := at(candidate):
            return mount, str((mount.root / path.relative_to(candidate)).relative_to("/"))
    raise Failure(f"{path} is not in a mounted sandbox; {advice}", ExitCode.USAGE)
