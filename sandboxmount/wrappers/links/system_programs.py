"""The targets outside the mount that any program may follow, such as that of a virtual environment's `python`."""

import os
from stat import S_IROTH, S_ISLNK, S_ISREG

from sandboxmount.remote import paths

_DIRECTORIES = (b"/bin", b"/usr/bin", b"/usr/local/bin")
_MOST_STEPS = 64  # This also ends a loop of links.


def is_system_program(target: bytes, mountpoint: bytes) -> bool:
    """Whether it names a program of this machine that holds no secret, and that this user cannot change or make."""
    directory, name = paths.split(target)
    if not (target.startswith(b"/") and directory in _DIRECTORIES and paths.is_name(name)):
        return False
    try:
        return _leads_to_protected_file(target, mountpoint)
    except OSError:
        return False


def _leads_to_protected_file(target: bytes, mountpoint: bytes) -> bool:
    """It takes one name at a time, since a link there may lead into the mount, where we would wait for ourselves."""
    directory, names = b"/", target.split(b"/")
    for _ in range(_MOST_STEPS):
        if not names or _can_change(directory):
            break
        path = os.path.normpath(paths.join(directory, names.pop(0)))
        if paths.within(path, mountpoint):
            break
        try:
            mode = os.lstat(path).st_mode
        except FileNotFoundError:
            return True
        if S_ISLNK(mode):
            text = os.readlink(path)
            directory, names = b"/" if text.startswith(b"/") else directory, text.split(b"/") + names
        elif names:
            directory = path
        else:
            return S_ISREG(mode) and bool(mode & S_IROTH) and not _can_change(path)
    return False


def _can_change(path: bytes) -> bool:
    """An owner can give itself the right to write."""
    return os.access(path, os.W_OK) or os.lstat(path).st_uid == os.getuid()
