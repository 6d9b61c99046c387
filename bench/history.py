"""Times tracking a project, a diff of it, and what the history adds to a save."""

import statistics
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from bench.product import LINK
from bench.workloads import expect
from tests.harness.mounts import mounted
from tests.harness.sandboxes import sandbox
from tests.harness.trees import write_sources

FILES, DIRECTORIES, EDITS, DIFFS, SAVES, LOG_SECONDS = 3000, 360, 10, 5, 40, 15
TARGETS = {"track_s": 5, "diff_s": 0.5, "save_ratio": 1.05, "log_ratio": 1}


@dataclass(frozen=True)
class HistoryCost:
    provider: str
    track_s: float
    diff_s: float
    save_ratio: float
    """A save's time, over its time on a mount that keeps no history."""
    log_ratio: float
    """What a growing log adds to the history, over its own last size."""

    @property
    def met(self):
        return all(getattr(self, name) <= target for name, target in TARGETS.items())


def history_costs(providers):
    return [_measure(provider) for provider in providers]


def _measure(provider):
    with tempfile.TemporaryDirectory() as directory:
        backing, plain = Path(directory, "backing"), Path(directory, "plain")
        write_sources(backing / "p", FILES, DIRECTORIES, seed=1)
        with sandbox(provider, backing, **LINK) as box, mounted(box, Path(directory, "state")) as mount:
            track_s, _ = _timed(mount, "track", "p")
            diff_s = statistics.median(_diff(mount, backing / "p", number) for number in range(DIFFS))
            with mounted(box, plain, ["--temporary-cache"]) as without:
                pairs = [(_save(mount.path / "p/ours", n), _save(without.path / "other", n)) for n in range(SAVES)]
            ours, theirs = map(statistics.median, zip(*pairs, strict=True))
            result = HistoryCost(provider, track_s, diff_s, ours / theirs, _log_ratio(mount, backing / "p/log"))
    print(result, file=sys.stderr)
    return result


def _timed(mount, *arguments):
    started = time.monotonic()
    done = mount.cli(*arguments, cwd=mount.path)
    expect(done.returncode == 0, done.stderr)
    return time.monotonic() - started, done.stdout


def _diff(mount, project, number):
    _timed(mount, "checkpoint")
    time.sleep(1)
    for file in sorted(each for each in project.rglob("*") if each.is_file())[number :: FILES // EDITS]:
        file.write_text(f"edited\n{file.read_text()}")
    seconds, patch = _timed(mount, "diff", "p")
    expect(patch.count("\n+edited\n") == EDITS, "the patch lacks an edit")
    return seconds


def _save(path, number):
    time.sleep(0.1)
    started = time.monotonic()
    path.write_text(f"line {number}\n" * 500)
    return time.monotonic() - started


def _log_ratio(mount, log):
    def size():
        _timed(mount, "checkpoint")
        return sum(each.stat().st_size for each in (mount.state / "state/sandboxmount/history").rglob("*"))

    before, ends = size(), time.monotonic() + LOG_SECONDS
    with log.open("a", buffering=1) as file:
        while time.monotonic() < ends:
            file.write("".join(f"{time.time_ns()} request {number} served\n" for number in range(50)))
            time.sleep(0.01)
    return (size() - before) / log.stat().st_size
