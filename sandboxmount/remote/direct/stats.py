"""Stats from Kit and from `stat(1)`, made to agree."""

import re
import stat
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from sandboxmount.kit import FileInfo, FileType
from sandboxmount.remote import paths
from sandboxmount.remote.direct.names import as_bytes
from sandboxmount.remote.errors import BadReply
from sandboxmount.remote.model import UNKNOWN_ID, Stat, Version, is_link_target

MICROSECOND = 10**3
MILLISECOND = 10**6
SECOND = 10**9

_EPOCH = datetime.fromtimestamp(0, UTC)
_STAT_LINE = re.compile(rb"([0-9a-f]{1,4}) (\d{1,19}) (\d{1,10}) (\d{1,10}) (-?\d{1,19}) (\d{9})")
_TYPE_BITS = {
    FileType.FILE: stat.S_IFREG,
    FileType.DIRECTORY: stat.S_IFDIR,
    FileType.SYMLINK: stat.S_IFLNK,
    FileType.FIFO: stat.S_IFIFO,
    FileType.SOCKET: stat.S_IFSOCK,
    FileType.CHARACTER_DEVICE: stat.S_IFCHR,
    FileType.BLOCK_DEVICE: stat.S_IFBLK,
}
_DEFAULT_PERMISSIONS = {FileType.DIRECTORY: 0o755, FileType.SYMLINK: 0o777}


@dataclass(frozen=True)
class StatFormat:
    """How one provider describes files. Every mtime is rounded down to `resolution_ns`, whatever its source."""

    users: Mapping[str, int] = field(default_factory=dict)
    groups: Mapping[str, int] = field(default_factory=dict)
    resolution_ns: int = MILLISECOND

    def stat(self, info: FileInfo) -> Stat:
        permissions = _DEFAULT_PERMISSIONS.get(info.type, 0o644) if info.permissions is None else info.permissions
        target = as_bytes(info.link_target or "")
        return Stat(
            mode=_TYPE_BITS[info.type] | permissions & 0o7777,
            size=info.size,
            mtime_ns=self.round(reported_mtime_ns(info)),
            uid=_id_of(info.owner, self.users),
            gid=_id_of(info.group, self.groups),
            target=target if is_link_target(target) and not paths.may_be_mangled(target) else None,
        )

    def round(self, mtime_ns: int) -> int:
        return mtime_ns - mtime_ns % self.resolution_ns

    def may_round_up(self, mtime_ns: int) -> bool:
        """Times from Kit have been through a float and a datetime, which can add up to a microsecond."""
        return self.round(mtime_ns + MICROSECOND) != self.round(mtime_ns)

    def bounds(self, version: Version | None) -> str | None:
        """A version as the snippets take it: the size, and the range of true mtimes in microseconds."""
        if version is None:
            return None
        earliest = self.round(version.mtime_ns) // MICROSECOND
        size = -1 if version.inode < 0 else version.size  # A made-up version matches no file.
        return f"{size} {earliest - 1} {earliest + self.resolution_ns // MICROSECOND - 1}"


def parse_stat_line(stat_line: bytes) -> Stat:
    """What a snippet's `lstat` printed, with the mtime not yet rounded."""
    if match := _STAT_LINE.fullmatch(stat_line):
        size, uid, gid, seconds, nanoseconds = map(int, match.groups()[1:])
        # Kit reports no time for one that is out of range.
        mtime_ns = seconds * SECOND + nanoseconds if abs(seconds) < 2**63 // SECOND else 0
        found = Stat(int(match[1], 16), size, mtime_ns, uid=uid, gid=gid)
        if found.is_plausible:
            return found
    raise BadReply("a command described a file in a way that makes no sense")


def reported_mtime_ns(info: FileInfo) -> int:
    return (info.modified_at - _EPOCH) // timedelta(microseconds=1) * MICROSECOND if info.modified_at else 0


def safe_resolution(*mtimes_ns: int) -> int:
    """A resolution that is no finer than that of any source, given one time from each. Too coarse is harmless."""
    steps = (SECOND, SECOND // 10, SECOND // 100)
    return next((step for step in steps if any(mtime % step == 0 for mtime in mtimes_ns)), MILLISECOND)


def parse_accounts(table: bytes) -> dict[str, int]:
    """The ids in /etc/passwd or /etc/group. As in libc, a name's first line counts."""
    lines = re.findall(r"^([^:\n]+):[^:\n]*:([0-9]{1,10}):", table.decode(errors="replace"), re.MULTILINE)
    return {name: min(int(number), UNKNOWN_ID) for name, number in reversed(lines)}


def _id_of(owner: str | None, accounts: Mapping[str, int]) -> int:
    if owner and re.fullmatch("[0-9]{1,10}", owner):
        return min(int(owner), UNKNOWN_ID)
    return accounts.get(owner or "", UNKNOWN_ID)
