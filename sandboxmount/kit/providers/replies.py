"""Reads what a sandbox says about its files. All of it is untrusted."""

import errno
import os
import posixpath
import re
import stat
from datetime import UTC, datetime

from sandboxmount.kit._checks import PATH_BYTES
from sandboxmount.kit._errors import ErrorKind, SandboxError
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
# Spelled out, because the sandbox's wording does not follow this machine's locale or C library.
_REASONS = {
    "no such file or directory": errno.ENOENT,
    "permission denied": errno.EACCES,
    "operation not permitted": errno.EPERM,
    "file exists": errno.EEXIST,
    "not a directory": errno.ENOTDIR,
    "is a directory": errno.EISDIR,
    "directory not empty": errno.ENOTEMPTY,
    "no space left on device": errno.ENOSPC,
    "disk quota exceeded": errno.EDQUOT,
    "read-only file system": errno.EROFS,
    "too many levels of symbolic links": errno.ELOOP,
    "file name too long": errno.ENAMETOOLONG,
    "file too large": errno.EFBIG,
    "device or resource busy": errno.EBUSY,
    "text file busy": errno.ETXTBSY,
    "invalid argument": errno.EINVAL,
    "input/output error": errno.EIO,
    "operation not supported": errno.ENOTSUP,
    # From musl and the shells.
    "directory nonexistent": errno.ENOENT,
    "nonexistent directory": errno.ENOENT,
    "filename too long": errno.ENAMETOOLONG,
    "i/o error": errno.EIO,
    "quota exceeded": errno.EDQUOT,
    "resource busy": errno.EBUSY,
    "symbolic link loop": errno.ELOOP,
}


def malformed(what: str) -> SandboxError:
    return SandboxError(ErrorKind.FAILED, f"the sandbox sent an invalid {what}")


def errno_in(message: str) -> int | None:
    """The errno that ends a Go, Rust or coreutils message. File names come earlier, so cannot pose as one."""
    reason = re.sub(r" \(os error \d+\)$", "", message.strip().rpartition(": ")[2])
    return _REASONS.get(reason.lower())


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
