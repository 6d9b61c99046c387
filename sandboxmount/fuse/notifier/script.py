"""Writes notices to the kernel. It is run as a program, with a clone of the device, and imports nothing of ours.

A notice about a name waits for its directory's lock, which a request to the daemon may hold. A process cannot die
during that wait, so a killed daemon that wrote its own would keep the device open, and that request unanswered.

Its input is batches, each a marshalled dict of names by directory. It writes one byte for each, once the kernel has
taken that batch and all before it.
"""

import contextlib
import errno
import marshal
import os
import queue
import select
import struct
import sys
import threading
from concurrent import futures

AT_EXIT = 0  # In place of a directory: names in the root, to drop with all below them once the daemon has gone.

_ROOT = 1
_INVAL_INODE, _INVAL_ENTRY, _INC_EPOCH = 2, 3, 8
_EXPIRE_ONLY = 1
_HEADER = struct.Struct("IiQ")
_THREADS = 16
_LONGEST_REQUEST = 2 << 20


class Writer:
    """A locked directory holds up only its own names, and takes at most two threads."""

    def __init__(self, device: int) -> None:
        self._device = device
        self._pool = futures.ThreadPoolExecutor(_THREADS)
        self._lock = threading.Lock()
        self._waiting: dict[int, list[bytes]] = {}
        self._latest: dict[int, futures.Future[None]] = {}

    def add(self, directory: int, names: list[bytes]) -> futures.Future[None]:
        with self._lock:
            if directory in self._waiting:
                self._waiting[directory] += names
            else:
                self._waiting[directory] = names
                self._latest[directory] = self._pool.submit(self._write, directory, self._latest.get(directory))
            return self._latest[directory]

    def send(self, code: int, unique: int = 0, body: bytes = b"") -> bool:
        with contextlib.suppress(OSError):  # The kernel may have forgotten it already.
            return bool(os.write(self._device, _HEADER.pack(_HEADER.size + len(body), code, unique) + body))
        return False

    def end_all(self, names_in_root: set[bytes]) -> futures.Future[None]:
        """So that no program is answered from a dead mount. Before Linux 6.16 it takes a notice for each name."""

        def drop() -> None:
            if not self.send(_INC_EPOCH):
                for name in names_in_root:
                    self._send_name(_ROOT, name, 0)

        return self._pool.submit(drop)

    def _send_name(self, directory: int, name: bytes, flags: int) -> None:
        self.send(_INVAL_ENTRY, body=struct.pack("QII", directory, len(name), flags) + name + b"\0")

    def _write(self, directory: int, earlier: futures.Future[None] | None) -> None:
        if earlier:
            earlier.result()
        with self._lock:
            names = self._waiting.pop(directory)
        for name in names:
            if name == b".":
                self.send(_INVAL_INODE, body=struct.pack("Qqq", directory, 0, 0))
            else:
                self._send_name(directory, name, _EXPIRE_ONLY)
        with self._lock:
            if directory not in self._waiting:
                del self._latest[directory]


def _confirm(batches: queue.SimpleQueue[list[futures.Future[None]] | None]) -> None:
    while (batch := batches.get()) is not None:
        futures.wait(batch)
        with contextlib.suppress(BrokenPipeError):
            os.write(1, b"\n")


def main() -> None:
    device = int(sys.argv[1])
    with contextlib.suppress(OSError), open("/proc/self/comm", "w") as comm:
        comm.write("sandboxmount")  # `pkill python3` is not meant for us.
    writer, batches = Writer(device), queue.SimpleQueue[list[futures.Future[None]] | None]()
    (confirming := threading.Thread(target=_confirm, args=[batches])).start()
    names_in_root = set[bytes]()
    with contextlib.suppress(EOFError):
        while True:
            batch = marshal.load(sys.stdin.buffer)
            names_in_root.update(batch.pop(AT_EXIT, ()))
            batches.put([writer.add(*each) for each in batch.items()])
    batches.put([writer.end_all(names_in_root)])
    batches.put(None)
    while confirming.is_alive():  # A notice may be waiting behind a request that nobody else will read.
        with contextlib.suppress(OSError):
            if select.select([device], [], [], 0.01)[0]:
                _, _, unique = _HEADER.unpack_from(os.read(device, _LONGEST_REQUEST))
                writer.send(-errno.ENOTCONN, unique)


if __name__ == "__main__":
    main()
