"""Makes the system calls that raise events. It is run as a program, and imports nothing of ours.

Its first line of input has the mountpoint and a secret name, and each later line a call with its paths. It answers
each call with an errno, and exits when its input ends, as it does when the daemon dies.

These calls would do harm anywhere else, and the sandbox chooses the paths. So each starts from a descriptor of the
mountpoint, in which only our own daemon shows the secret name, and follows no link and crosses no mount from there.
Nothing stays open between calls, so the mount is busy only during one.
"""

import contextlib
import ctypes
import errno
import json
import os
import struct
import sys
from collections.abc import Iterator

NOT_OUR_MOUNT = -1

_OPENAT2 = 437
_NO_XDEV, _NO_SYMLINKS, _BENEATH = 0x1, 0x4, 0x8
_AT_EMPTY_PATH = 0x1000
_UTIME_OMIT = (1 << 30) - 2

_libc = ctypes.CDLL(None, use_errno=True)


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), "")
    return result


@contextlib.contextmanager
def _opened(root: int, path: bytes, flags: int = os.O_PATH) -> Iterator[int]:
    how = struct.pack("QQQ", flags | os.O_NOFOLLOW, 0, _NO_XDEV | _NO_SYMLINKS | _BENEATH)
    descriptor = _checked(_libc.syscall(_OPENAT2, root, b"." + path, how, ctypes.c_size_t(len(how))))
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _set_times(root: int, path: bytes, *, with_atime: bool) -> None:
    """The kernel raises MODIFY for the modification time alone, and ATTRIB for both."""
    times = struct.pack("llll", 0, 0 if with_atime else _UTIME_OMIT, 0, 0)
    with _opened(root, path) as file:
        _checked(_libc.utimensat(file, b"", times, _AT_EMPTY_PATH))


def _call(root: int, call: str, path: bytes, new_path: bytes = b"") -> None:
    parent, name = os.path.split(path)
    with _opened(root, parent) as directory:
        match call:
            case "mknod":
                os.mknod(name, dir_fd=directory)
            case "mkdir" | "look":  # Before a mkdir, the kernel looks the name up again whatever it has cached.
                os.mkdir(name, dir_fd=directory)
            case "unlink":
                os.unlink(name, dir_fd=directory)
            case "rmdir":
                os.rmdir(name, dir_fd=directory)
            case "rename":
                with _opened(root, os.path.dirname(new_path)) as new_directory:
                    os.rename(name, os.path.basename(new_path), src_dir_fd=directory, dst_dir_fd=new_directory)
            case "attrib" | "modify":
                _set_times(root, path, with_atime=call == "attrib")
            case "write":
                _set_times(root, path, with_atime=False)
                # The close raises CLOSE_WRITE. A program that is running cannot be opened, and has had its MODIFY.
                with contextlib.suppress(OSError), _opened(root, path, os.O_WRONLY | os.O_NONBLOCK):
                    pass


def _answer(mountpoint: bytes, secret: bytes, call: str, paths: list[bytes]) -> int:
    with contextlib.ExitStack() as stack:
        try:
            root = os.open(mountpoint, os.O_PATH | os.O_DIRECTORY)
            stack.callback(os.close, root)
            stack.enter_context(_opened(root, secret))
        except OSError:
            return NOT_OUR_MOUNT
        try:
            _call(root, call, *paths)
        except OSError as error:
            return error.errno or errno.EIO
    return 0


def main() -> None:
    requests = ([word.encode("latin-1") for word in json.loads(line)] for line in sys.stdin.buffer)
    for mountpoint, secret in requests:
        for call, *paths in requests:
            os.write(1, b"%d\n" % _answer(mountpoint, secret, call.decode(), paths))


if __name__ == "__main__":
    with contextlib.suppress(BrokenPipeError):
        main()
