"""The events behind `GET /files/watch`."""

import asyncio
import collections
import contextlib
import ctypes
import os
import struct
from typing import ClassVar

from tests.standins.daytona.wire import bad, lossy, now_ms, sse

WATCH_QUEUE = 1024  # GUESS


class Watch:
    """One inotify instance, feeding one event stream."""

    KINDS: ClassVar = {0x2: "write", 0x4: "chmod", 0x40: "rename", 0x80: "rename", 0x100: "create", 0x200: "remove"}
    # GUESS: both ends of a rename are separate "rename" events.
    ARRIVED, MOVED_OUT, OVERFLOW, IGNORED, IS_DIR = 0x180, 0x40, 0x4000, 0x8000, 0x40000000
    libc = ctypes.CDLL(None, use_errno=True)

    def __init__(self, root, recursive, max_dirs):
        self.root, self.recursive, self.max_dirs = root, recursive, max_dirs
        self.dirs: dict[int, str] = {}
        self.pending: list[bytes] = []
        self.dropped = self.ended = self.muted = False
        self.wake = asyncio.Event()
        self.fd = self.libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        if self.fd < 0:
            raise bad("cannot create a watcher")
        self._add("")
        asyncio.get_running_loop().add_reader(self.fd, self._read)

    def _add(self, start):
        # GUESS: directories past the cap go unwatched with no signal, and
        # entries made in a new directory before it is watched get no event.
        todo = collections.deque([start])
        while todo and len(self.dirs) < self.max_dirs:
            relative = todo.popleft()
            full = os.path.join(self.root, relative)
            wd = self.libc.inotify_add_watch(self.fd, os.fsencode(full), sum(self.KINDS) | 0x03000000)
            if wd < 0:
                continue
            self.dirs[wd] = relative
            if self.recursive:
                with contextlib.suppress(OSError), os.scandir(full) as entries:
                    todo.extend(os.path.join(relative, e.name) for e in entries if e.is_dir(follow_symlinks=False))

    def _read(self):
        try:
            data = os.read(self.fd, 1 << 16)
        except BlockingIOError:
            return
        at = 0
        while at < len(data):
            wd, mask, _, length = struct.unpack_from("iIII", data, at)
            leaf = os.fsdecode(data[at + 16 : at + 16 + length].rstrip(b"\0"))
            at += 16 + length
            if mask & self.OVERFLOW:
                self.dropped = True
            elif mask & self.IGNORED:
                self.dirs.pop(wd, None)
            elif leaf and wd in self.dirs:  # GUESS: nothing is said about the root itself
                self._event(os.path.join(self.dirs[wd], leaf), mask)
        self.wake.set()

    def _event(self, name, mask):
        is_dir = bool(mask & self.IS_DIR)
        if is_dir and self.recursive:
            if mask & self.MOVED_OUT:
                for wd, relative in list(self.dirs.items()):
                    if relative == name or relative.startswith(name + "/"):
                        self.libc.inotify_rm_watch(self.fd, wd)
                        del self.dirs[wd]
            elif mask & self.ARRIVED:
                self._add(name)
        if self.muted:
            return
        if len(self.pending) >= WATCH_QUEUE:
            self.dropped = True
            return
        kind = next(word for bit, word in self.KINDS.items() if mask & bit)
        self.pending.append(sse("fs", {"type": kind, "name": lossy(name), "isDir": is_dir, "timestamp": now_ms()}))

    def take(self) -> bytes:
        out = b"".join(self.pending) + (sse("overflow", {"dropped": True}) if self.dropped else b"")
        self.pending, self.dropped = [], False
        self.wake.clear()
        return out

    def end(self):
        self.ended = True
        self.wake.set()

    def close(self):
        asyncio.get_running_loop().remove_reader(self.fd)
        os.close(self.fd)
