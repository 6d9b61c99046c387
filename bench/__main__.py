"""Time sandboxmount beside sshfs, rclone and a disk. Prints Markdown, and exits with 1 if a target is missed."""

import argparse
import shutil
import sys
from pathlib import Path

from bench import chart, events, history, interactive, jobs, locks, publish, remount, report, warm
from bench.compare import compare
from bench.peers import SFTP_SERVER
from bench.product import PROVIDERS
from bench.rows import ROWS
from bench.scale import scale
from bench.timing import REPEATS

MEASURES = {
    "warm": warm.warm,
    "events": events.latencies,
    "interactive": interactive.interactions,
    "locks": locks.lock_costs,
    "history": history.history_costs,
    "remount": remount.regreps,
    "start": remount.starts,
}


def parse_arguments():
    groups = [*(row.group for row in ROWS), "jobs", *MEASURES, "scale"]
    names = list(dict.fromkeys([*groups, *(row.workload for row in ROWS)]))
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add = parser.add_argument
    add("only", nargs="*", metavar="NAME", help=f"any of {', '.join(names)}; the default is all")
    add("--provider", action="append", choices=PROVIDERS, help="only this provider")
    add("--quick", action="store_true", help="do not time the peers, but use their recorded figures")
    add("--repeats", type=int, default=REPEATS, metavar="N", help=f"runs of a short workload; the default is {REPEATS}")
    add("--publish", action="store_true", help="put the tables and the chart into the README and docs")
    add("--output", type=Path, metavar="DIR", help="write results.md, results.json and results.svg here")
    arguments = parser.parse_args()
    if unknown := set(arguments.only) - set(names):
        parser.error(f"no such group or workload: {', '.join(sorted(unknown))}")
    arguments.only = set(arguments.only or names)
    arguments.rows = [row for row in ROWS if {row.group, row.workload} & arguments.only]
    if arguments.publish and arguments.rows not in ([], ROWS):
        parser.error("--publish needs all of read, write and live, or none")
    arguments.times_peers = not arguments.quick and bool(arguments.rows or "jobs" in arguments.only)
    missing = [program for program in ("sshfs", "rclone", SFTP_SERVER) if not shutil.which(program)]
    if arguments.times_peers and missing:
        parser.error(f"not installed: {', '.join(missing)}. Use `make bench`")
    return arguments


def main():
    arguments = parse_arguments()
    providers = arguments.provider or PROVIDERS
    repeats, times_peers = arguments.repeats, arguments.times_peers
    setting = report.conditions(times_peers=times_peers)
    comparisons = compare(arguments.rows, providers, repeats, times_peers=times_peers) if arguments.rows else []
    sections = {name: measure(providers) for name, measure in MEASURES.items() if name in arguments.only}
    if "jobs" in arguments.only:
        sections["jobs"] = jobs.jobs(providers, repeats, times_peers=times_peers)
    if "scale" in arguments.only:  # It takes minutes for each provider, so ssh has it only on request.
        sections["scale"] = scale(arguments.provider or ("daytona", "modal"))

    blocks = report.markdown(setting, comparisons, sections, repeats)
    table = "\n\n".join(text for name, text in blocks.items() if not name.endswith("headlines")) + "\n"
    print(table, end="")
    if arguments.publish:
        publish.publish(blocks, comparisons)
        if times_peers:
            publish.record_peers(report.conditions_of_peers(), comparisons, sections)
    if output := arguments.output:
        output.mkdir(parents=True, exist_ok=True)
        (output / "results.md").write_text(table)
        (output / "results.json").write_text(report.as_json(setting, comparisons, sections))
        if comparisons:
            (output / "results.svg").write_text(chart.svg(comparisons))
    verdicts = [one.met(provider) for one in comparisons for provider in providers]
    verdicts += [one.met for results in sections.values() for one in results]
    if not all(verdicts):
        print(f"{verdicts.count(False)} of {len(verdicts)} targets are missed", file=sys.stderr)
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
