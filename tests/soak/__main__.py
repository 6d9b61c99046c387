"""`make soak`"""

import multiprocessing
import os
import subprocess
import sys
import traceback
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import click

from tests.soak import model
from tests.soak.bank import run_bank
from tests.soak.load import MIB, run_load

LANES = ("model", "outages"), ("load", "bank", "git", "history", "saves", "locks")
PARTS = [part for lane in LANES for part in lane]
LOADED = ["daytona", "modal-writeback"]
RESET_EVERY = 7
GIT_OFFLINE = ["tests/scenarios/test_git_offline.py", "--target=modal-nopython"]


@click.command(context_settings={"show_default": True})
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option("--operations", default=100_000, help="Calls for the model to compare; 0 leaves it out.")
@click.option("--outages", default=2000, help="Sequences with outages and remounts; 0 leaves them out.")
@click.option("--lock-steps", default=30_000, help="For the model of locks.")
@click.option("--bank-minutes", default=3.0, help="How long both sides use one database, at the least.")
@click.option("--seed", default="0", help="For all of those.")
@click.option("--minutes", default=10.0, help="How long the load lasts; 0 leaves it out.")
@click.option("--clients", default=64, help="On each mount.")
def main(parts, operations, outages, lock_steps, bank_minutes, seed, minutes, clients):
    """Run the parts that are named, or else all."""
    limits = {"clients": clients, "seconds": minutes * 60, "reset_every": RESET_EVERY}
    runs = {
        "model": lambda: not operations or model.run(operations, seed),
        "outages": lambda: not outages or model.run_outages(outages, seed),
        "saves": lambda: passes("tests/model/test_editor_and_agent.py", SANDBOXMOUNT_SEEDS="20"),
        "git": lambda: passes(*GIT_OFFLINE),
        "history": lambda: passes("tests/model/test_history.py", SANDBOXMOUNT_SEEDS="12"),
        "locks": lambda: model.run_locks(lock_steps, seed),
        "bank": lambda: on_each_target(run_bank, show_bank, seconds=bank_minutes * 60, seed=seed),
        "load": lambda: not minutes or on_each_target(run_load, show_load, **limits),
    }
    # Some parts mostly wait, and others keep the processor busy.
    lanes = [[part for part in lane if part in (parts or PARTS)] for lane in LANES]
    with ThreadPoolExecutor(len(lanes)) as pool:
        verdicts = list(pool.map(lambda lane: [part for part in lane if not runs[part]()], lanes))
    failed = [part for lane in verdicts for part in lane]
    print(f"failed: {', '.join(failed)}" if failed else "all passed")
    sys.exit(bool(failed))


def passes(*tests, **variables):
    command = [sys.executable, "-m", "pytest", "-q", "-n2", *tests]
    return subprocess.run(command, env=os.environ | variables, check=False).returncode == 0


def on_each_target(run, show, **arguments):
    passed = True
    with ProcessPoolExecutor(len(LOADED), multiprocessing.get_context("spawn")) as pool:
        for target, running in {target: pool.submit(run, target, **arguments) for target in LOADED}.items():
            if error := running.exception():
                print(f"{run.__name__} failed on {target}:", *traceback.format_exception(error.__cause__ or error))
            passed &= not error and show(target, running.result())
    return passed


def show_bank(target, report):
    print(f"bank on {target}: {report.our_commits:,} commits here and {report.their_commits:,} there, with none lost")
    print("  " + ", ".join(f"{name.replace('_', ' ')} {count}" for name, count in report.troubles.items()))
    print(f"  after the daemon's death, the agent committed within {report.slowest_takeover:.0f} s")
    return True


def show_load(target, report):
    print(f"load on {target}: {report.steps:,} steps and {report.resets} resets, with nothing lost")
    for name, peak in zip(("first", "middle", "last"), report.thirds, strict=True):
        print(
            f"  peaks in the {name} third: {peak.memory // MIB} MiB resident, {peak.descriptors} descriptors, "
            f"{peak.local_disk // MIB} MiB on disk here and {peak.sandbox_tmp // MIB} MiB in the sandbox's /tmp"
        )
    if growing := report.still_growing():
        print(f"  still growing: {', '.join(growing)}")
    return not growing


if __name__ == "__main__":
    main()
