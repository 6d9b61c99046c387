"""Runs a workload in a child process, so that a stuck mount cannot hang the benchmark."""

import json
import sys
import tempfile
import time
from dataclasses import asdict, dataclass
from pathlib import Path

from bench.stopwatch import Run
from bench.workloads import REPO, WORKLOADS, Mismatch
from tests.harness.servers import REPOSITORY
from tests.harness.users import run_bounded

CAP_S = 120
UNTIMED_ALLOWANCE = 1.1  # Preparing and checking come on top of the cap.
WARM_PAUSE_S = 2  # Longer than `--ttl`.
SHORT_S = 2
REPEATS = 5
DISK = "local disk"


@dataclass(frozen=True)
class Timing:
    """`seconds` runs until any bytes written have landed. If `capped`, the true time is longer."""

    seconds: float | None = None
    capped: bool = False
    error: str | None = None

    @property
    def finished(self):
        return self.seconds is not None and not self.capped

    def __str__(self):
        if self.seconds is None:
            return "failed"
        return f">{self.seconds:.0f}" if self.capped else figure(self.seconds)


def figure(value):
    if value < 0.1:
        return "<0.001" if value < 0.001 else f"{round(value, 3):g}"
    return f"{value:.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def time_once(name, mount, backing, cap_s=CAP_S):
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, "-m", "bench.timing", name, mount, backing, scratch, cap_s]
        try:
            done = run_bounded(command, timeout=cap_s * UNTIMED_ALLOWANCE, cwd=REPOSITORY)
        except TimeoutError:
            return Timing(cap_s, capped=True)
    return Timing(error=done.stderr[-300:]) if done.returncode else Timing(**json.loads(done.stdout))


def median_if_short(measure, repeats):
    """A short timing varies too much to stand alone. Any run that does not finish is the result."""
    timings = [measure()]
    while len(timings) < repeats and timings[-1].finished and timings[0].seconds < SHORT_S:
        timings.append(measure())
    return sorted(timings, key=lambda one: one.seconds)[len(timings) // 2] if timings[-1].finished else timings[-1]


def time_warm(name, mount, backing, cold, repeats):
    """For a mount on which the workload has just had its `cold` run."""

    def again():
        time.sleep(WARM_PAUSE_S)
        return time_once(name, mount, backing)

    if cold.capped:  # Otherwise the repeat would be half cold.
        _fill_caches(mount)
    return median_if_short(again, repeats)


def _fill_caches(mount):
    script = 'find "$0" -type f -print0 | xargs -0 -P 16 -n 16 cat >/dev/null'
    run_bounded(["timeout", CAP_S, "sh", "-c", script, mount / REPO], timeout=2 * CAP_S)


def _time_here(name, run):
    try:
        WORKLOADS[name].act(run)
    except TimeoutError:
        return Timing(run.cap_s, capped=True)
    except (OSError, Mismatch) as error:
        return Timing(error=str(error))
    seconds = max(run.result.values())
    return Timing(min(seconds, run.cap_s), capped=seconds > run.cap_s)


if __name__ == "__main__":
    workload, *directories, cap = sys.argv[1:]
    print(json.dumps(asdict(_time_here(workload, Run(*map(Path, directories), float(cap))))))
