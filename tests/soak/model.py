"""The model test on every subject, until enough calls have been compared."""

import collections
import itertools
import logging
import multiprocessing
import os
import time
import traceback
from concurrent.futures import ProcessPoolExecutor

from tests.model import locks
from tests.model.machine import EVENTS, run_model
from tests.model.outages import REFUSED, Sequence, run_sequences
from tests.model.subjects import SUBJECTS, subject_on
from tests.model.waiting import WaitingSequence

LONGEST_RUN = 3 * 3600
LOCKING = ("daytona", "modal-writeback", "ssh")
LOCK_STEPS = 500  # For each set of new processes.


def run(operations, seed):
    """Prints what was done, and returns whether all went well."""
    share = -(-operations // len(SUBJECTS))
    with ProcessPoolExecutor(os.cpu_count() * 2, multiprocessing.get_context("spawn")) as pool:
        runs = [pool.submit(_run_on, target, is_mounted, share, seed) for target, is_mounted in SUBJECTS]
        results = [each.result() for each in runs]
    total = sum((counts for counts, _ in results), collections.Counter())
    print(f"model: {_calls(total):,} calls;", ", ".join(f"{event} {total[event]:,}" for event in EVENTS))
    return all(passed for _, passed in results)


def run_outages(sequences, seed):
    """Likewise for outages, with `--offline` and with default options."""
    with ProcessPoolExecutor(os.cpu_count(), multiprocessing.get_context("spawn")) as pool:
        results = list(pool.map(_run_sequence, itertools.repeat(seed), range(sequences), chunksize=20))
    total = sum(filter(None, results), collections.Counter())
    print(
        f"outages: {results.count(None)} of {sequences:,} sequences failed; "
        f"{total[REFUSED]:,} of {total['offline calls']:,} calls with no link were refused"
    )
    return None not in results


def run_locks(steps, seed):
    """Likewise for lock calls."""
    rounds = -(-steps // (LOCK_STEPS * len(LOCKING)))
    with ProcessPoolExecutor(len(LOCKING), multiprocessing.get_context("spawn")) as pool:
        runs = [pool.submit(_run_locks_on, target, rounds, seed) for target in LOCKING]
        return all(each.result() for each in runs)


def _run_locks_on(target, rounds, seed):
    seeds = [f"{seed} {target} {number}" for number in range(rounds)]
    try:
        counts = locks.compare_on_a_mount(target, seeds, steps=LOCK_STEPS, timeout=LONGEST_RUN)
    except Exception:
        print(f"locks on {target}: {traceback.format_exc()}", flush=True)
        return False
    events = ", ".join(f"{event} {counts[event]:,}" for event in locks.EVENTS)
    print(f"locks on {target}: {counts['calls']:,} calls; {events}", flush=True)
    return True


def _run_sequence(seed, number):
    logging.disable(logging.WARNING)  # Each outage logs one.
    try:
        kind = WaitingSequence if number % 4 > 1 else Sequence
        return run_sequences([f"{seed} {number}"], direct=number % 2 == 1, kind=kind)
    except Exception:
        traceback.print_exc()
        return None


def _run_on(target, is_mounted, operations, seed):
    counts, started, verdict = collections.Counter(), time.monotonic(), None
    rounds = itertools.count()
    try:
        with subject_on(target, is_mounted=is_mounted, timeout=LONGEST_RUN) as subject:
            while _calls(counts) < operations:
                run_model(subject, examples=10, steps=150, random_seed=f"{seed} {target} {next(rounds)}", counts=counts)
    except Exception:
        verdict = traceback.format_exc()
    name = f"{target}, {'mounted' if is_mounted else 'unmounted'}"
    print(f"{name}: {_calls(counts):,} calls in {time.monotonic() - started:.0f} s: {verdict or 'ok'}", flush=True)
    return counts, verdict is None


def _calls(counts):
    return counts.total() - sum(counts[event] for event in EVENTS)
