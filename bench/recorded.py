"""The peers' timings from an earlier run. They take most of a whole run, and our changes do not move them."""

import json
from dataclasses import asdict
from pathlib import Path

from bench.timing import Timing

FILE = Path(__file__).with_name("recorded.json")


def conditions():
    return _load()["conditions"]


def timing(peer, workload, run="cold"):
    return Timing(**_load()["timings"][f"{peer}: {workload}, {run}"])


def save(setting, timings):
    """`timings` is by peer, workload and run. The others stay as they are."""
    record = _load()
    record["conditions"] = setting
    for (peer, workload, run), each in timings.items():
        record["timings"][f"{peer}: {workload}, {run}"] = {name: value for name, value in asdict(each).items() if value}
    FILE.write_text(json.dumps(record, indent=1, sort_keys=True) + "\n")


def _load():
    return json.loads(FILE.read_text())
