"""Checks that a large tree costs little more per file than a small one, and that the daemon stays small."""

import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from bench.product import mounted_product
from bench.timing import Timing, time_once
from bench.workloads import SOURCE
from tests.harness.trees import write_sources

SIZES = (1_000, 10_000, 100_000)
TITLES = {"ls_lr": "`ls -lR`", "grep_r": "`grep -r`"}
MAX_GROWTH = 1.5
MAX_MEMORY = 300_000_000
CAP_S = 300


@dataclass(frozen=True)
class Walk:
    workload: str
    provider: str
    files: int
    timing: Timing
    peak_memory: int
    growth: float | None
    """The cost per file, over that of the smallest tree."""

    @property
    def met(self):
        return self.growth is not None and self.growth <= MAX_GROWTH and self.peak_memory < MAX_MEMORY


def scale(providers):
    walks, baselines = [], {}
    for files in SIZES:
        with tempfile.TemporaryDirectory(prefix="scale-") as directory:
            backing = Path(directory)
            write_sources(backing / SOURCE, files, directories=files * 12 // 100, seed=1)
            for name, provider in ((name, provider) for name in TITLES for provider in providers):
                with mounted_product(provider, backing) as mount:
                    timing = time_once(name, mount.path, backing, CAP_S)
                    memory = mount.peak_memory()
                print(f"{provider}: {name}, {files} files: {timing.error or timing}", file=sys.stderr)
                cost = timing.seconds / files if timing.finished else None
                baseline = baselines.setdefault((name, provider), cost)
                walks.append(Walk(name, provider, files, timing, memory, cost and baseline and cost / baseline))
    return sorted(walks, key=lambda walk: (list(TITLES).index(walk.workload), walk.provider, walk.files))
