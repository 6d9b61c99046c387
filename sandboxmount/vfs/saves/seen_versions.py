"""What each process last saw at each path."""

from itertools import islice
from typing import NamedTuple

from sandboxmount.callers import Process
from sandboxmount.vfs.tree import Revision

MOST_FILES = 50_000  # For all processes together.
MOST_PROCESSES = 2_000

Key = bytes | int  # A path, or the inode number of a file that has several.


class Reread(NamedTuple):
    """A process has opened a file again, and found another version."""

    at: float
    bytes_written: int | None  # By the process until then, to any file.


class Seen(NamedTuple):
    revision: Revision
    was_read: bool = True  # If not, the process only made the file.
    moved_from: bytes | None = None  # The path that the process took this file from, perhaps to save a new one there.
    moved_to: bytes | None = None  # If the file is here all the same, the rename was parked without its knowing.
    reread: Reread | None = None
    until: float = 0  # If the process has removed the file: when that stops counting as the start of a save.


class SeenVersions:
    """Ended processes give way first, and then the one that has read most. So `grep -r` costs an editor nothing."""

    def __init__(self) -> None:
        self._by_process: dict[Process, dict[Key, Seen]] = {}  # Each process's files are oldest first.
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def get(self, process: Process, key: Key) -> Seen | None:
        files = self._by_process.get(process)
        return files.get(key) if files else None

    def put(self, process: Process, key: Key, seen: Seen) -> None:
        files = self._by_process.setdefault(process, {})
        self._count += files.pop(key, None) is None
        files[key] = seen
        if self._count > MOST_FILES or len(self._by_process) > MOST_PROCESSES:
            self._make_room()

    def remove(self, process: Process, key: Key) -> None:
        self._count -= self._by_process.get(process, {}).pop(key, None) is not None

    def pop_below(self, process: Process, directory: bytes) -> dict[bytes, Seen]:
        files, prefix = self._by_process.get(process, {}), directory + b"/"
        below = [key for key in files if isinstance(key, bytes) and key.startswith(prefix)]
        self._count -= len(below)
        return {path.removeprefix(directory): files.pop(path) for path in below}

    def _make_room(self) -> None:
        """Frees a tenth at least, so that this is seldom needed."""
        living = [process for process in self._by_process if not process.has_ended]
        self._by_process = {process: self._by_process[process] for process in living[-MOST_PROCESSES * 9 // 10 :]}
        self._count = sum(map(len, self._by_process.values()))
        while self._count > MOST_FILES * 9 // 10:
            files = max(self._by_process.values(), key=len)
            for key in list(islice(files, len(files) // 10 + 1)):
                del files[key]
                self._count -= 1
