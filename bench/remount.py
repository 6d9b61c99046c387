"""What the cache on disk saves after a remount, and what it adds to the start of a mount."""

import statistics
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from bench.product import mounted_product
from bench.timing import Timing, time_once
from bench.workloads import SOURCE
from tests.harness.trees import write_sources

MAX_SHARE = 0.05
MAX_DELAY_S = 0.3
CACHED_FILES = 100_000
STARTS = 5
SETTLE_S = 3  # What is read within two seconds of its last change is fetched again by the next mount.


@dataclass(frozen=True)
class Regrep:
    provider: str
    first_bytes: int
    again_bytes: int
    first: Timing
    again: Timing

    @property
    def share(self):
        return self.again_bytes / self.first_bytes

    @property
    def met(self):
        return self.first.finished and self.again.finished and self.share < MAX_SHARE


@dataclass(frozen=True)
class Start:
    provider: str
    empty_s: float
    full_s: float

    @property
    def met(self):
        return self.full_s - self.empty_s <= MAX_DELAY_S


def regreps(providers):
    with tempfile.TemporaryDirectory(prefix="remount-") as directory:
        write_sources(Path(directory, SOURCE), files=1000, directories=120, seed=1)
        time.sleep(SETTLE_S)
        return [_regrep(provider, Path(directory)) for provider in providers]


def starts(providers):
    with tempfile.TemporaryDirectory(prefix="remount-") as directory:
        for number in range(CACHED_FILES):
            path = Path(directory, SOURCE, f"{number // 10_000}/{number // 20}/{number}")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{number}\n")
        time.sleep(SETTLE_S)
        return [_start(provider, Path(directory)) for provider in providers]


def _regrep(provider, backing):
    moved, timings = [], []
    with mounted_product(provider, backing) as mount:
        for is_remount in (False, True):
            if is_remount:
                mount.stop()
                mount.start()
            before = mount.box.link.bytes_moved()
            timings.append(time_once("grep_r", mount.path, backing))
            moved.append(mount.box.link.bytes_moved() - before)
    print(f"{provider}: grep_r moved {moved[0]} bytes, and {moved[1]} after a remount", file=sys.stderr)
    return Regrep(provider, *moved, *timings)


def _start(provider, backing):
    with mounted_product(provider, backing) as mount:
        empty_s = _median_start(mount)
        for action in ("pin", "unpin"):
            mount.cli("cache", action, mount.path / SOURCE, timeout=600).check_returncode()
        full_s = _median_start(mount)
    print(f"{provider}: a mount starts in {empty_s:.2f} s, and in {full_s:.2f} s with a full cache", file=sys.stderr)
    return Start(provider, empty_s, full_s)


def _median_start(mount):
    seconds = []
    for _ in range(STARTS):
        mount.stop()
        began = time.monotonic()
        mount.start()
        seconds.append(time.monotonic() - began)
    return statistics.median(seconds)
