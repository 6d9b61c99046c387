"""Runs in the sandbox, on Python 3.8 or later, and prints what inotify reports until its input ends.

Arguments: a directory, "1" to include what is below it, and the seconds to live ("0" for no limit).
Each record is a letter, then an absolute path, then NUL. `watch.py` reads the letters.
"""

from __future__ import annotations

import ctypes
import errno
import os
import select
import signal
import struct
import sys
import time

_MODIFIED = 0x2 | 0x4 | 0x8  # A write, a change of attributes, and a close after writing.
_MOVED_FROM, _MOVED_TO, _CREATED, _REMOVED = 0x40, 0x80, 0x100, 0x200
_SELF_GONE = 0x400 | 0x800 | 0x2000  # Removed, moved or unmounted.
_OVERFLOW, _IGNORED, _IS_DIRECTORY = 0x4000, 0x8000, 0x4000_0000
_ONLY_DIRECTORY, _NO_FOLLOW = 0x100_0000, 0x200_0000
_WANTED = _MODIFIED | _MOVED_FROM | _MOVED_TO | _CREATED | _REMOVED | _SELF_GONE | _ONLY_DIRECTORY
_LETTERS = ((_CREATED, b"c"), (_REMOVED, b"r"), (_MOVED_FROM | _MOVED_TO, b"n"), (_MODIFIED, b"m"))
_HEADER = struct.Struct("iIII")
_GATHER_SECONDS = 0.01


class Watcher:
    def __init__(self, top: bytes, is_recursive: bool) -> None:
        self._libc = ctypes.CDLL(None, use_errno=True)
        self._top, self._is_recursive = top, is_recursive
        self._paths: dict[int, bytes] = {}
        self.descriptor = self._checked(self._libc.inotify_init1(0))
        self._add_tree(top)

    def records(self) -> list[bytes]:
        """A new directory is watched before it is reported, so that whoever then lists it misses nothing."""
        data, offset, found = os.read(self.descriptor, 1 << 18), 0, []
        while offset < len(data):
            number, mask, _, length = _HEADER.unpack_from(data, offset)
            offset += _HEADER.size + length
            found.append(self._record(number, mask, data[offset - length : offset].rstrip(b"\0")))
        return [record for record, before in zip(found, [b"", *found]) if record not in (b"", before)]

    def _record(self, number: int, mask: int, name: bytes) -> bytes:
        if mask & _OVERFLOW:
            self._remove_tree(self._top)
            self._add_tree(self._top)
            return b"!"
        directory = self._paths.pop(number, None) if mask & _IGNORED else self._paths.get(number)
        if directory == self._top and mask & _SELF_GONE:
            raise OSError(errno.ENOENT, os.strerror(errno.ENOENT))
        if directory is None or not (name or directory == self._top):
            return b""
        path = os.path.join(directory, name) if name else directory
        if mask & _IS_DIRECTORY and self._is_recursive and name:
            if mask & _MOVED_FROM:
                self._remove_tree(path)
            elif mask & (_CREATED | _MOVED_TO) or (mask & _MODIFIED and path not in self._paths.values()):
                self._add_tree(path)  # A new mode can make a directory readable.
        return next((letter + path for bits, letter in _LETTERS if mask & bits), b"")

    def _add_tree(self, top: bytes) -> None:
        directories = [top]
        for path in directories:
            try:
                mask = _WANTED if path == self._top else _WANTED | _NO_FOLLOW
                self._paths[self._checked(self._libc.inotify_add_watch(self.descriptor, path, mask))] = path
                if self._is_recursive:
                    directories += [each.path for each in os.scandir(path) if each.is_dir(follow_symlinks=False)]
            except OSError as error:
                if path == self._top or error.errno in (errno.ENOSPC, errno.ENOMEM):
                    raise

    def _remove_tree(self, top: bytes) -> None:
        for number, path in list(self._paths.items()):
            if (path + b"/").startswith(top.rstrip(b"/") + b"/"):
                self._libc.inotify_rm_watch(self.descriptor, number)
                del self._paths[number]

    @staticmethod
    def _checked(result: int) -> int:
        if result < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return result


def main(top: str, recursive: str, lifetime: str) -> None:
    signal.alarm(int(lifetime))  # The signal ends it even while it waits to write to a link that has died.
    watcher = Watcher(os.fsencode(top), recursive == "1")
    records = [b"+"]
    while True:
        sys.stdout.buffer.write(b"".join(record + b"\0" for record in records))
        sys.stdout.buffer.flush()
        time.sleep(_GATHER_SECONDS)
        if 0 in select.select([0, watcher.descriptor], [], [])[0]:
            return
        records = watcher.records()


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except OSError as failure:
        sys.exit(f"cannot watch: {failure.strerror}")
