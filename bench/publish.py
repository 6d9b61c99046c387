"""Puts a run's tables into the docs. Each goes between `<!-- bench: NAME -->` and the next `<!-- end -->`."""

import re

from bench import chart, jobs, recorded
from tests.harness.servers import REPOSITORY

PAGES = (REPOSITORY / "README.md", REPOSITORY / "docs/performance.md")
CHART = REPOSITORY / "docs/performance.svg"
_BLOCK = re.compile(r"(<!-- bench: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def publish(blocks, comparisons):
    """A block that this run did not measure stays as it is."""
    for page in PAGES:
        text = _BLOCK.sub(
            lambda at: f"{at[1]}\n{blocks[at[2]]}\n\n{at[3]}" if at[2] in blocks else at[0], page.read_text()
        )
        page.write_text(text)
    if comparisons:
        CHART.write_text(chart.svg(comparisons))


def record_peers(setting, comparisons, sections):
    timings = {(peer, one.row.workload, one.row.run): each for one in comparisons for peer, each in one.peers.items()}
    timings |= {(jobs.PEER, one.workload, "cold"): one.peer for one in sections.get("jobs", ())}
    recorded.save(setting, timings)
