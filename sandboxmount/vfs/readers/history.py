"""What each process last saw at each path."""

from itertools import islice
from typing import NamedTuple

from sandboxmount.callers import Process
from sandboxmount.vfs.tree import Revision

MOST_FILES = 50_000  # For all processes together.
MOST_PROCESSES = 2_000


class LastSeen(NamedTuple):
    revision: Revision
    was_read: bool = True  # If not, the process only made the file.
    moved_from: bytes | None = None  # The path that the process took this file from, perhaps to save a new one there.


class History:
    """Ended processes give way first, and then the one that has read most. So `grep -r` costs an editor nothing."""

    def __init__(self) -> None:
        self._by_process: dict[Process, dict[bytes, LastSeen]] = {}  # Each process's files are oldest first.
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def get(self, process: Process, path: bytes) -> LastSeen | None:
        files = self._by_process.get(process)
        return files.get(path) if files else None

    def put(self, process: Process, path: bytes, seen: LastSeen) -> None:
        files = self._by_process.setdefault(process, {})
        self._count += files.pop(path, None) is None
        files[path] = seen
        if self._count > MOST_FILES or len(self._by_process) > MOST_PROCESSES:
            self._make_room()

    def remove(self, process: Process, path: bytes) -> None:
        self._count -= self._by_process.get(process, {}).pop(path, None) is not None

    def _make_room(self) -> None:
        """Frees a tenth at least, so that this is seldom needed."""
        living = [process for process in self._by_process if not process.has_ended]
        self._by_process = {process: self._by_process[process] for process in living[-MOST_PROCESSES * 9 // 10 :]}
        self._count = sum(map(len, self._by_process.values()))
        while self._count > MOST_FILES * 9 // 10:
            files = max(self._by_process.values(), key=len)
            for path in list(islice(files, len(files) // 10 + 1)):
                del files[path]
                self._count -= 1
