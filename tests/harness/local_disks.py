"""Stand-ins for the local disk that a journal is synced to."""

import os
from pathlib import Path

import trio

from sandboxmount.vfs.outbox import DiskSync


class InstantDisk(DiskSync):
    """It syncs nothing and starts no thread, during which a mock clock would jump by a different amount each time."""

    async def run_in_background(self, work):
        await trio.lowlevel.checkpoint()
        work()

    def sync(self, paths):
        pass


class PowerCutDisk(InstantDisk):
    """It records what has been synced, and can say what a power cut might leave of a journal.

    A background sync takes `seconds` on the mock clock, so that the queue can change meanwhile.
    """

    def __init__(self, journal, seconds=0):
        self.synced = []  # Every path, as often as it was synced.
        self._journal, self._seconds = journal, seconds
        self._safe = {}  # The bytes of each file, or the names in each directory, at its last sync.
        self._seen = {}  # The latest bytes of every spool file, even of one that has been removed.

    async def run_in_background(self, work):
        await trio.sleep(self._seconds / 2)
        work()
        await trio.sleep(self._seconds / 2)

    def sync(self, paths):
        for path in filter(Path.exists, paths):
            self.synced.append(path)
            self._safe[path] = os.listdir(path) if path.is_dir() else path.read_bytes()

    def note_spools(self):
        """A power cut can bring back a removed file, but only one that this has seen."""
        self._seen |= {path: path.read_bytes() for path in self._journal.glob("spool/*")}

    def after_power_cut(self, rng):
        """The bytes of each file that is left."""
        self.note_spools()
        database, log = self._journal / "journal.sqlite3", self._journal / "journal.sqlite3-wal"
        if not all(map(self._has_safe_name, (log, self._journal, self._journal.parent))) and rng.random() < 0.3:
            return {}
        left = {database: database.read_bytes()}  # SQLite itself syncs this one.
        left[log] = self._spoil(log, log.read_bytes(), rng, rng.choice(["whole", "whole", "short", "none", "garbage"]))
        for path, data in self._seen.items():
            if (path.exists() and self._has_safe_name(path)) or rng.random() < (0.8 if path.exists() else 0.4):
                left[path] = self._spoil(path, data, rng, rng.choice(["whole", "short", "none", "zeros", "garbage"]))
        return left

    def _has_safe_name(self, path):
        return path.name in self._safe.get(path.parent, ())

    def _spoil(self, path, data, rng, how):
        safe = self._safe.get(path, b"")
        assert data.startswith(safe), f"this simulation needs {path} only to grow"
        kept = rng.randint(len(safe), len(data))
        return {
            "whole": data,
            "none": safe,
            "short": data[:kept],
            "zeros": safe.ljust(len(data), b"\0"),
            "garbage": data[:kept] + rng.randbytes(len(data) - kept),
        }[how]
