"""Times a lock that nobody else wants, alone and as SQLite uses it."""

import fcntl
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from bench.product import LINK, mounted_product
from bench.workloads import expect

TITLES = {"lock": "`flock` and unlock", "select": "`sqlite3 app.db 'SELECT …'`"}
TARGET_ROUND_TRIPS = {"lock": 2.5, "select": 4}
REPEATS = 15
PAUSE_S = 0.5
ROWS = 1000


@dataclass(frozen=True)
class LockCost:
    workload: str
    provider: str
    first_s: float
    """With no lock taken for a while, so that what holds locks in the sandbox has to start."""
    median_s: float

    @property
    def round_trips(self):
        return self.median_s * 1000 / LINK["rtt_ms"]

    @property
    def met(self):
        return self.round_trips <= TARGET_ROUND_TRIPS[self.workload]


def lock_costs(providers):
    return [_measure(workload, provider) for workload in TITLES for provider in providers]


def _measure(workload, provider):
    with tempfile.TemporaryDirectory() as directory:
        database = Path(directory, "app.db")
        _sqlite(database, f"CREATE TABLE t AS SELECT value FROM generate_series(1, {ROWS})")
        with mounted_product(provider, database.parent) as mount:
            path, times = mount.path / database.name, []
            path.read_bytes()
            for _ in range(1 + REPEATS):
                time.sleep(PAUSE_S)
                times.append({"lock": _lock, "select": _select}[workload](path))
            with path.open() as ours, database.open() as theirs:
                fcntl.flock(ours, fcntl.LOCK_EX)
                expect(not _can_lock(theirs), "the lock does not hold in the sandbox")
    result = LockCost(workload, provider, times[0], statistics.median(times[1:]))
    print(result, file=sys.stderr)
    return result


def _lock(path):
    with path.open() as file:
        started = time.monotonic()
        fcntl.flock(file, fcntl.LOCK_EX)
        fcntl.flock(file, fcntl.LOCK_UN)
        return time.monotonic() - started


def _select(path):
    started = time.monotonic()
    expect(_sqlite(path, "SELECT count(*) FROM t") == f"{ROWS}\n", "the count is wrong")
    return time.monotonic() - started


def _sqlite(path, statement):
    return subprocess.run(["sqlite3", path, statement], capture_output=True, text=True, check=True, timeout=60).stdout


def _can_lock(file):
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
