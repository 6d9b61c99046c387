"""Times an edit in the sandbox until a watcher on the mount hears of it."""

import os
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from bench.product import mounted_product
from bench.workloads import expect
from tests.harness.inotify import listening
from tests.harness.trees import write_sources

TARGET_S = 0.2
# After 4 s with no call the batch script has exited, so the longer pause also times its start.
EDITS_BY_PAUSE_S = {0.5: 21, 6: 7}
SETTLE_S = 5  # For the provider's watch to begin.
CAP_S = 30


@dataclass(frozen=True)
class Latency:
    provider: str
    pause_s: float
    edits: int
    median: float
    slowest: float

    @property
    def met(self):
        return self.median < TARGET_S


def latencies(providers):
    return [latency for provider in providers for latency in _measure(provider)]


def _measure(provider):
    with tempfile.TemporaryDirectory() as directory:
        backing = Path(directory)
        write_sources(backing / "src", files=1000, directories=120, seed=1)
        files = sorted(path.relative_to(backing) for path in backing.rglob("*.py"))
        with mounted_product(provider, backing) as mount, listening(mount.path) as listener:
            listener.watch(*(os.path.relpath(top, mount.path) for top, _, _ in os.walk(mount.path)))
            time.sleep(SETTLE_S)
            for pause, edits in EDITS_BY_PAUSE_S.items():
                times = [_edit(files.pop(), backing, mount.path, listener, pause) for _ in range(edits)]
                print(f"{provider}: events, {pause} s apart: {statistics.median(times):.3f}", file=sys.stderr)
                yield Latency(provider, pause, edits, statistics.median(times), max(times))


def _edit(name, backing, mount, listener, pause):
    data = b"# edited in the sandbox\n" + (mount / name).read_bytes()
    time.sleep(pause)
    started = time.monotonic()
    (backing / name).write_bytes(data)
    while f"CLOSE_WRITE {name}" not in listener.take():
        expect(time.monotonic() - started < CAP_S, "no event came")
        time.sleep(0.001)
    seconds = time.monotonic() - started
    expect((mount / name).read_bytes() == data, "the event came before the bytes")
    return seconds
