"""Whole jobs with real tools, beside sshfs and a local disk."""

import contextlib
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from bench import recorded
from bench.peers import mounted_peer
from bench.product import LINK, mounted_product
from bench.timing import DISK, Timing, median_if_short, time_once
from bench.workloads import backing_for, make_tree

TITLES = {
    "git_commit": "`git add` and `commit`, 9 files",
    "git_checkout": "`git checkout`, 40 files",
    "rsync_in": "`rsync -a` in, 79 files",
}
WRITE_BACK_TARGETS_S = {"git_commit": 1.35, "git_checkout": 1.25}
PEER = "sshfs tuned"  # Without its long cache times, the `git status` before each git job takes minutes.
CAP_S = 400  # The peer needs this long to fill its cache.


@dataclass(frozen=True)
class Job:
    workload: str
    provider: str
    waiting: Timing
    write_back: Timing
    peer: Timing
    disk: Timing

    @property
    def met(self):
        is_done = self.waiting.finished and self.write_back.finished
        return is_done and self.write_back.seconds <= WRITE_BACK_TARGETS_S.get(self.workload, CAP_S)


def jobs(providers, repeats, *, times_peers):
    with tempfile.TemporaryDirectory(prefix="template-") as directory:
        template = Path(directory)
        make_tree(template)

        def once(name, subject, write_back):
            with contextlib.ExitStack() as stack:
                path = backing = backing_for(name, template, Path(stack.enter_context(tempfile.TemporaryDirectory())))
                if subject == PEER:
                    path = stack.enter_context(mounted_peer(PEER, backing, **LINK))
                elif subject != DISK:
                    path = stack.enter_context(mounted_product(subject, backing, write_back)).path
                timing = time_once(name, path, backing, CAP_S)
            print(f"{subject}: {name}{' --write-back' * write_back}: {timing.error or timing}", file=sys.stderr)
            return timing

        def measure(name, subject, write_back=False):
            return median_if_short(lambda: once(name, subject, write_back), repeats)

        def on_peer(name):
            return measure(name, PEER) if times_peers else recorded.timing(PEER, name)

        with ThreadPoolExecutor() as pool:  # The peer only waits on round trips.
            peers = dict(zip(TITLES, pool.map(on_peer, TITLES), strict=True))
        disks = {name: measure(name, DISK) for name in TITLES}
        return [
            Job(name, provider, measure(name, provider), measure(name, provider, True), peers[name], disks[name])
            for name in TITLES
            for provider in providers
        ]
