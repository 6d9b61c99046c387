"""Reads what a sandbox says about its files. All of it is untrusted."""

import errno
import io
import os
import posixpath
import re
import stat
from datetime import UTC, datetime

from sandboxmount.kit._checks import PATH_BYTES
from sandboxmount.kit._errors import ErrorKind, SandboxError, check_size
from sandboxmount.kit._types import FileInfo, FileType

_LONGEST_DELAY_SECONDS = 3600
_FILE_TYPES = {
    stat.S_IFREG: FileType.FILE,
    stat.S_IFDIR: FileType.DIRECTORY,
    stat.S_IFLNK: FileType.SYMLINK,
    stat.S_IFIFO: FileType.FIFO,
    stat.S_IFSOCK: FileType.SOCKET,
    stat.S_IFCHR: FileType.CHARACTER_DEVICE,
    stat.S_IFBLK: FileType.BLOCK_DEVICE,
}
# The wordings of glibc, musl and the shells. They are the sandbox's, so this machine's strerror will not do.
_REASONS = {
    errno.EACCES: ["permission denied"],
    errno.EBUSY: ["device or resource busy", "resource busy"],
    errno.EDQUOT: ["disk quota exceeded", "quota exceeded"],
    errno.EEXIST: ["file exists", "already exists", "cannot overwrite existing file"],
    errno.EFBIG: ["file too large"],
    errno.EINVAL: ["invalid argument"],
    errno.EIO: ["input/output error", "i/o error"],
    errno.EISDIR: ["is a directory"],
    errno.ELOOP: ["too many levels of symbolic links", "symbolic link loop"],
    errno.EMLINK: ["too many links"],
    errno.ENAMETOOLONG: ["file name too long", "filename too long"],
    errno.ENOENT: ["no such file or directory", "directory nonexistent", "nonexistent directory"],
    errno.ENOSPC: ["no space left on device"],
    errno.ENOTDIR: ["not a directory"],
    errno.ENOTEMPTY: ["directory not empty"],
    errno.ENOTSUP: ["operation not supported", "not supported", "function not implemented"],
    errno.EPERM: ["operation not permitted"],
    errno.EROFS: ["read-only file system"],
    errno.ESTALE: ["stale file handle"],
    errno.ETXTBSY: ["text file busy"],
    errno.EXDEV: ["invalid cross-device link", "cross-device link"],
}
_ERRNOS = {reason: code for code, reasons in _REASONS.items() for reason in reasons}


class BoundedReply(io.BytesIO):
    def __init__(self, limit: int | None, field: str) -> None:
        self._limit, self._field = limit, field

    def keep(self, data: bytes) -> None:
        check_size(self.tell() + len(data), self._limit, field=self._field)
        self.write(data)


def malformed(what: str) -> SandboxError:
    return SandboxError(ErrorKind.FAILED, f"the sandbox sent an invalid {what}")


def errno_in(message: str) -> int | None:
    """The errno that ends a Go, Rust or coreutils message. File names come earlier, so cannot pose as one."""
    reason = re.sub(r" \(os error \d+\)$", "", message.strip().rpartition(": ")[2])
    return _ERRNOS.get(reason.lower())


def text_or_none(value: object) -> str | None:
    if not isinstance(value, str) or not 0 < len(value) <= PATH_BYTES or "\0" in value:
        return None
    try:
        os.fsencode(value)
    except UnicodeEncodeError:
        return None
    return value


def path_within(root: str, path: str) -> str | None:
    """The path, beginning with `root` as the caller spelled it, or None if it is not plainly at or below that."""
    if text_or_none(path) is None or not path.startswith("/"):
        return None
    above, names = ([name for name in text.split("/") if name not in ("", ".")] for text in (root, path))
    below = names[len(above) :]
    return posixpath.join(root, *below) if names[: len(above)] == above and ".." not in below else None


def entry_path(directory: str, name: object) -> str:
    """The path of a listed entry. The sandbox's own idea of it is never used."""
    text = text_or_none(name)
    if text is None or text in (".", "..") or "/" in text:
        raise malformed("file name")
    return posixpath.join(directory, text)


def type_of_mode(mode: int) -> FileType | None:
    return _FILE_TYPES.get(mode & 0o170000)


def time_or_none(seconds: object) -> datetime | None:
    """Only times that fit in 64-bit nanoseconds. That also rules out Go's zero time, which means "unknown"."""
    if not isinstance(seconds, int | float) or not abs(seconds) < 2**63 // 10**9:
        return None
    return datetime.fromtimestamp(seconds, UTC)


def delay_or_none(seconds: object) -> float | None:
    return min(seconds, _LONGEST_DELAY_SECONDS) if isinstance(seconds, int | float) and seconds >= 0 else None


def file_info(
    path: str,
    file_type: FileType,
    *,
    size: object,
    permissions: int | None,
    owner: object,
    group: object,
    modified: object,
    link_target: object = None,
) -> FileInfo:
    if not isinstance(size, int) or not 0 <= size < 2**63:
        raise malformed("file size")
    return FileInfo(
        name=posixpath.basename(path.rstrip("/")) or "/",
        path=path,
        type=file_type,
        size=size,
        permissions=permissions,
        owner=text_or_none(owner),
        group=text_or_none(group),
        modified_at=time_or_none(modified),
        link_target=text_or_none(link_target) if file_type is FileType.SYMLINK else None,
    )


def octal_or_none(text: object) -> int | None:
    return int(text, 8) if isinstance(text, str) and re.fullmatch("0?[0-7]{1,4}", text) else None
