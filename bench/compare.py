"""Times each row on sandboxmount, on the local disk and on the peers."""

import contextlib
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from bench import recorded
from bench.peers import PEERS, mounted_peer
from bench.product import LINK, mounted_product
from bench.rows import Row
from bench.timing import DISK, Timing, median_if_short, time_once, time_warm
from bench.workloads import WORKLOADS, backing_for, make_tree

STAGGER_S = 1.5  # Keeps one peer's start-up out of another's timing.


@dataclass(frozen=True)
class Comparison:
    row: Row
    ours: dict[str, Timing]
    disk: Timing
    peers: dict[str, Timing]

    @property
    def timings(self):
        return self.ours | {DISK: self.disk} | self.peers

    @property
    def best_rival(self):
        timings = [self.peers[peer] for peer in self.row.rivals]
        return min((one for one in timings if one.seconds is not None), key=lambda one: one.seconds, default=None)

    def ratio(self, provider):
        """Above 1, we are ahead. A rival that hit the cap counts as the cap."""
        if self.best_rival and self.ours[provider].finished:
            return self.best_rival.seconds / self.ours[provider].seconds
        return None

    def met(self, provider):
        return (self.ratio(provider) or 0) >= self.row.target


def compare(rows, providers, repeats, *, times_peers):
    warm = {row.workload for row in rows if row.run == "warm"}
    with tempfile.TemporaryDirectory(prefix="template-") as directory:
        template = Path(directory)
        make_tree(template)

        def measure(subject, name, write_back=False):
            runs = {}
            runs["cold"] = median_if_short(lambda: on_fresh_mount(subject, name, write_back, runs), repeats)
            for run, timing in runs.items():
                print(
                    f"{subject}: {name}{' --write-back' * write_back}, {run}: {timing.error or timing}", file=sys.stderr
                )
            return runs

        def on_fresh_mount(subject, name, write_back, runs):
            """The cold timing. The first mount also gives `runs` its warm one."""
            with contextlib.ExitStack() as stack:
                backing = backing_for(name, template, Path(stack.enter_context(tempfile.TemporaryDirectory())))
                if subject == DISK:
                    path = backing
                elif subject in PEERS:
                    path = stack.enter_context(mounted_peer(subject, backing, **LINK))
                else:
                    path = stack.enter_context(mounted_product(subject, backing, write_back)).path
                cold = time_once(name, path, backing)
                if name in warm and "warm" not in runs:
                    runs["warm"] = time_warm(name, path, backing, cold, repeats)
            return cold

        jobs = dict.fromkeys((provider, row.workload, row.write_back) for row in rows for provider in providers)
        ours = {job: measure(*job) for job in jobs}
        names = dict.fromkeys(row.workload for row in rows)
        disk = {name: measure(DISK, name) for name in names}
        theirs = _measure_peers(measure, names) if times_peers else {}
    return [
        Comparison(
            row,
            {provider: ours[provider, row.workload, row.write_back][row.run] for provider in providers},
            disk[row.workload][row.run],
            {
                peer: theirs[peer, row.workload][row.run]
                if times_peers
                else recorded.timing(peer, row.workload, row.run)
                for peer in PEERS
            },
        )
        for row in rows
    ]


def _measure_peers(measure, names):
    """The long workloads only wait on round trips, each on its own link, so they run side by side."""
    jobs = [(peer, name) for name in names for peer in PEERS]
    results = {job: measure(*job) for job in jobs if WORKLOADS[job[1]].alone}
    running = {}
    with ThreadPoolExecutor(len(jobs) or 1) as pool:
        for job in jobs:
            if job not in results:
                running[job] = pool.submit(measure, *job)
                time.sleep(STAGGER_S)
    return results | {job: future.result() for job, future in running.items()}
