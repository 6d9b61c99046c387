"""Holds a mount's locks. Requests and replies are lines of JSON, and requests take effect in order.

Each owner of a file's locks has a descriptor of its own, so the kernel decides every conflict. A child process does
the waiting for a lock, since only a signal ends that. All locks end with this process, and it with its input.
"""

from __future__ import annotations

import errno
import fcntl
import glob
import json
import os
import resource
import select
import signal
import time
from contextlib import suppress

from . import fences, locks, stats
from .reading import open_regular

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from .frames import Head

_FILE_CLOCK = 5  # CLOCK_REALTIME_COARSE
_IDENTITY = slice(7, None)
_RETRY_MILLISECONDS = 10

_system = locks.of_this_system()


class _File:
    def __init__(self, name: str) -> None:
        self.fence = fences.put_up(name)
        self.owners: dict[str, int] = {}  # Their descriptors.
        self.anchor: int | None = None  # Leads to the file whatever becomes of its names. It has no locks.

    def reopen(self, request: Head, *access: int) -> int | None:
        """With the first kind of access that is allowed. None if the file has been removed."""
        if self.anchor is None:
            self.anchor = _open_by_identity(request)
        if self.anchor is None:
            return None
        for each in access[:-1]:
            with suppress(OSError):
                return os.open(f"/proc/self/fd/{self.anchor}", each)
        return os.open(f"/proc/self/fd/{self.anchor}", access[-1])

    def descriptor_for(self, request: Head) -> int | None:
        """It is opened for writing as late as can be, since others then take the file's bytes for unsettled."""
        owner, is_flock = request["owner"], request["flock"]
        old = self.owners.get(owner)
        needs_writing = not is_flock and request["ranges"][0][0] == locks.EXCLUSIVE
        if old is not None and not (needs_writing and fcntl.fcntl(old, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY):
            return old
        new = self.reopen(request, os.O_RDWR if needs_writing else os.O_RDONLY, os.O_WRONLY)
        if new is not None:
            self.owners[owner] = new
            if old is not None:
                for start, end in request["shared"]:
                    _system.put(new, False, locks.SHARED, start, end)
                _close(old, is_flock)
        return new


class Holder:
    def __init__(self) -> None:
        self._files: dict[str, _File] = {}
        self._waits: dict[int, tuple[int, Head]] = {}  # Each child and its request, by a pipe that ends with it.
        self._retries: list[Head] = []  # Requests for which no child can wait.

    def run(self) -> None:
        unread = b""
        while True:
            poll = select.poll()
            for descriptor in (0, *self._waits):
                poll.register(descriptor, select.POLLIN)
            ready = poll.poll(_RETRY_MILLISECONDS if self._retries else None)
            retries, self._retries = self._retries, []
            for request in retries:
                self._answer(request)
            if not ready:
                continue
            if ready[-1][0]:
                self._answer(self._end_wait(ready[-1][0]))
            elif received := os.read(0, 1 << 16):
                *lines, unread = (unread + received).split(b"\n")
                for line in lines:
                    self._answer(json.loads(line))
            else:
                self._end_waits(lambda _: True)
                return

    def _answer(self, request: Head) -> None:
        try:
            reply = getattr(self, request["call"])(request)
        except OSError as error:
            reply = {"errno": error.errno}
        if "waiting" in reply and "is_repeat" in request:
            return
        request["is_repeat"] = True
        unwritten = json.dumps({"id": request["id"], **reply}).encode() + b"\n"
        while unwritten:
            unwritten = unwritten[os.write(1, unwritten) :]

    def take(self, request: Head) -> Head:
        if request["file"] not in self._files:
            self._files[request["file"]] = _File(request["file"])
        descriptor = self._files[request["file"]].descriptor_for(request)
        if descriptor is None:
            return {"stat": None, "names": _describe_names(request)}
        for each in request["ranges"]:
            if not _system.put(descriptor, request["flock"], *each):
                if not request["wait"]:
                    raise stats.failure(errno.EAGAIN)
                self._start_wait(request, descriptor, *each)
                return {"waiting": True}
        return {"stat": [*stats.fields(b"", descriptor), None], "names": _describe_names(request)}

    def find(self, request: Head) -> Head:
        file = self._files.get(request["file"])
        known = None if file is None else file.owners.get(request["owner"], file.anchor)
        descriptor = _open_by_identity(request) if known is None else known
        if descriptor is None:
            return {"found": None}
        try:
            return {"found": _system.in_the_way(descriptor, *request["ranges"][0])}
        finally:
            if known is None:
                _system.close(descriptor)

    def lower(self, request: Head) -> Head:
        """Ends the wait that the request names, and gives an owner's ranges modes that are no higher than now."""
        file, owner = self._files.get(request["file"]), request["owner"]
        self._end_waits(lambda waiting: waiting["id"] == request["cancels"])
        if file is None or owner not in file.owners:
            return {}
        if request["has_written"]:
            _wait_for_next_tick()
        for each in request["ranges"]:
            _system.put(file.owners[owner], request["flock"], *each)
        if request["is_last"]:
            _close(file.owners.pop(owner), request["flock"])
        return {}

    def close(self, request: Head) -> Head:
        self._end_waits(lambda waiting: waiting["file"] == request["file"])
        if file := self._files.pop(request["file"], None):
            file.fence.close()
            for descriptor in (*file.owners.values(), file.anchor):
                if descriptor is not None:
                    _system.close(descriptor)
        return {}

    def _start_wait(self, request: Head, descriptor: int, mode: int, start: int, end: int) -> None:
        if not _system.can_child_wait(request["flock"]):
            self._retries.append(request)
            return
        pipe, childs_end = os.pipe()
        try:
            child = os.fork()
        except OSError:
            os.close(pipe)
            os.close(childs_end)
            raise stats.failure(errno.ENOLCK) from None
        if child == 0:
            try:  # It must keep nobody else's lock, nor a fence, alive.
                os.dup2(descriptor, 0)
                os.dup2(childs_end, 1)
                os.closerange(2, max(map(int, os.listdir("/proc/self/fd"))) + 1)
                _system.put(0, request["flock"], mode, start, end, wait=True)
            finally:
                os._exit(0)
        os.close(childs_end)
        self._waits[pipe] = child, request

    def _end_waits(self, is_over: Callable[[Head], bool]) -> None:
        self._retries = [each for each in self._retries if not is_over(each)]
        for pipe in [pipe for pipe, (_, request) in self._waits.items() if is_over(request)]:
            self._end_wait(pipe)

    def _end_wait(self, pipe: int) -> Head:
        """Returns the request. Trying that again shows whether the child got the lock."""
        child, request = self._waits.pop(pipe)
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
        os.close(pipe)
        return request


def _open_by_identity(request: Head) -> int | None:
    """A file that is neither in its directory nor locked is taken to be removed. Its successor, if any, stands in."""
    path, identity = request["path"].encode("latin-1"), request["identity"]
    descriptor = _open_if(path, identity)
    if descriptor is not None or identity is None:
        return descriptor
    try:
        names = [each.path for each in os.scandir(os.path.dirname(path)) if each.inode() == identity[1]]
    except (FileNotFoundError, NotADirectoryError):
        raise stats.failure(errno.ESTALE) from None
    descriptor = _open_if(names[0], identity) if names else _open_if_locked(*identity[:2])
    if descriptor is None and request["links"] > 1:
        raise stats.failure(errno.ESTALE)
    return _open_if(path, None) if descriptor is None else descriptor


def _open_if_locked(device: int, inode: int) -> int | None:
    with suppress(OSError), open("/proc/locks") as table:
        for link in glob.glob("/proc/[0-9]*/fd/*") if f":{inode} " in table.read() else ():
            with suppress(OSError):
                if (os.stat(link).st_dev, os.stat(link).st_ino) == (device, inode):
                    return os.open(link, os.O_RDONLY | os.O_NONBLOCK)
    return None


def _open_if(path: bytes, identity: list[int] | None) -> int | None:
    try:
        try:
            descriptor = open_regular(path, os.O_RDONLY)
        except PermissionError:
            descriptor = open_regular(path, os.O_WRONLY)
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return None
    device, inode, _, birth = stats.fields(b"", descriptor)[_IDENTITY]
    if identity in (None, [device, inode, birth]):
        return descriptor
    _system.close(descriptor)
    return None


def _describe_names(request: Head) -> list[Any]:
    found: list[Any] = []
    for name in request["names"]:
        try:
            found.append(stats.describe(name.encode("latin-1")))
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG):
                raise
            found.append(None)
    return found


def _close(descriptor: int, is_flock: bool) -> None:
    _system.put(descriptor, is_flock, locks.UNLOCKED)  # A child may still share it.
    _system.close(descriptor)


def _wait_for_next_tick() -> None:
    """So that the next owner's write gives a file other times than ours did."""
    tick = time.clock_gettime_ns(_FILE_CLOCK)
    for _ in range(20):
        if time.clock_gettime_ns(_FILE_CLOCK) == tick:
            time.sleep(0.0005)


def serve() -> int:
    with suppress(OSError), open("/proc/self/comm", "w") as comm:
        comm.write("sandboxmount")  # `pkill python3` is not meant for us.
    with suppress(OSError, ValueError):  # Each locked file takes three descriptors.
        resource.setrlimit(resource.RLIMIT_NOFILE, resource.getrlimit(resource.RLIMIT_NOFILE)[1:] * 2)
    Holder().run()
    return 0
