"""Work on a tree that has been read before, beside the same work on the local disk."""

import contextlib
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from bench.product import mounted_product
from bench.timing import WARM_PAUSE_S
from bench.workloads import GIT, REPO, expect, make_repository, sh
from tests.harness.trees import NEEDLE

TREES = {1_000: 120, 20_000: 5_000}  # How many directories hold that many files.
_STATUS = (*GIT, "--no-optional-locks", "status", "--porcelain")


class Command(NamedTuple):
    title: str
    arguments: tuple[str, ...]
    target: float
    """The greatest acceptable ratio of our time to the disk's."""
    pause_s: float = WARM_PAUSE_S
    runs: int = 5


COMMANDS = [
    Command("`ls -lR`", ("ls", "-lR", "src"), 2),
    Command("`git status`", _STATUS, 3),
    Command("`git status` after 35 s", _STATUS, 4, pause_s=35, runs=3),
    Command("`grep -r`", ("grep", "-rn", NEEDLE, "src"), 9),
]


@dataclass(frozen=True)
class Warm:
    title: str
    files: int
    target: float
    disk_s: float
    ours_s: dict[str, float]

    def ratio(self, provider):
        return self.ours_s[provider] / self.disk_s

    @property
    def met(self):
        return all(self.ratio(provider) <= self.target for provider in self.ours_s)


def warm(providers):
    """All providers are mounted at once and take turns, so that they share the pauses."""
    results = []
    for files, directories in TREES.items():
        with tempfile.TemporaryDirectory(prefix="warm-") as directory, contextlib.ExitStack() as stack:
            backing = Path(directory)
            make_repository(backing, files, directories)
            mounts = {name: stack.enter_context(mounted_product(name, backing)).path for name in providers}
            results += [_measure(command, files, mounts, backing) for command in COMMANDS]
    return results


def _measure(command, files, mounts, backing):
    _, wanted = _run(command, backing)

    def time_on(top):
        seconds, output = _run(command, top)
        expect(output == wanted, f"{command.title} differs from the disk's")
        return seconds

    tops = [*mounts.values(), backing]
    for top in tops:  # This fills the caches.
        time_on(top)
    rounds = []
    for _ in range(command.runs):
        time.sleep(command.pause_s)
        rounds.append([time_on(top) for top in tops])
    *ours, disk = map(statistics.median, zip(*rounds, strict=True))
    result = Warm(command.title, files, command.target, disk, dict(zip(mounts, ours, strict=True)))
    print(result, file=sys.stderr)
    return result


def _run(command, top):
    """The seconds, and the last word of each line. Owners and totals of blocks may differ on a mount."""
    started = time.monotonic()
    output = sh(*command.arguments, cwd=top / REPO)
    seconds = time.monotonic() - started
    return seconds, sorted(line.split()[-1] for line in output.splitlines() if line and not line.startswith("total "))
