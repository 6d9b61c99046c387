"""`make soak`"""

import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor

import click

from tests.soak import model
from tests.soak.load import MIB, run_load

LOADED = ["daytona", "modal-writeback"]
RESET_EVERY = 7


@click.command(context_settings={"show_default": True})
@click.option("--operations", default=100_000, help="Calls for the model to compare; 0 leaves it out.")
@click.option("--outages", default=2000, help="Sequences with outages and remounts; 0 leaves them out.")
@click.option("--seed", default="0", help="For both of those.")
@click.option("--minutes", default=10.0, help="How long the load lasts; 0 leaves it out.")
@click.option("--clients", default=64, help="On each mount.")
def main(operations, outages, seed, minutes, clients):
    passed = not operations or model.run(operations, seed)
    passed &= not outages or model.run_outages(outages, seed)
    if minutes:
        with ProcessPoolExecutor(len(LOADED), multiprocessing.get_context("spawn")) as pool:
            limits = {"clients": clients, "seconds": minutes * 60, "reset_every": RESET_EVERY}
            runs = {target: pool.submit(run_load, target, **limits) for target in LOADED}
            for target, run in runs.items():
                passed &= show(target, run.result())
    sys.exit(not passed)


def show(target, report):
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
