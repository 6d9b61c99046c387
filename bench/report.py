"""The results as Markdown and as JSON."""

import json
import os
import platform
import re
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

from bench import events, history, interactive, jobs, locks, peers, recorded, remount, scale, warm
from bench.product import LINK, PROVIDERS
from bench.timing import SHORT_S, figure

# The rows of the README, by workload and whether it is with `--write-back`.
_HEADLINES = {("grep_r", False), ("git_status", False), ("cp_in", False), ("cp_in", True), ("see_created", False)}


def conditions(*, times_peers):
    """The hardware, software and link that the figures belong to."""
    software = [f"Linux {platform.release()}", f"Python {platform.python_version()}"]
    software += [f"{package} {version(package)}" for package in ("sandboxmount", "daytona", "modal")]
    return {
        "hardware": _hardware(),
        "software": ", ".join(software),
        "link": f"simulated, {LINK['rtt_ms']} ms round trip, {LINK['mbit']} Mbit/s; Daytona and Modal are stand-ins",
        "peers": ", ".join(peers.versions())
        if times_peers
        else f"not timed in this run. Their figures are from an earlier one, on {recorded.conditions()}",
    }


def conditions_of_peers():
    return ", ".join([_hardware(), f"Linux {platform.release()}", *peers.versions()])


def _hardware():
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}, {memory:.0f} GiB"


def markdown(setting, comparisons, sections, repeats):
    """The blocks of text, by name."""
    blocks = {}
    if comparisons:
        blocks["conditions"] = ["\n".join(f"- {name.capitalize()}: {text}" for name, text in setting.items())]
        blocks["comparison"] = _comparison_section(comparisons, repeats)
        blocks["headlines"] = [_headlines(comparisons)]
    blocks |= {name: _SECTIONS[name](results) for name, results in sections.items()}
    if "warm" in sections:
        blocks["warm_headlines"] = [_warm_table(sections["warm"], with_ratios=False)]
    return {name: "\n\n".join(parts) for name, parts in blocks.items()}


def as_json(setting, comparisons, sections):
    compared = [
        asdict(one) | {"ratio": {name: one.ratio(name) for name in one.ours}, "met": all(map(one.met, one.ours))}
        for one in comparisons
    ]
    judged = {name: [asdict(one) | {"met": one.met} for one in results] for name, results in sections.items()}
    return json.dumps({**setting, "comparisons": compared, **judged}, indent=2) + "\n"


def _table(heads, rows):
    lines = [heads, ["---"] + ["---:"] * (len(heads) - 1), *rows]
    return "\n".join(f"| {' | '.join(map(str, cells))} |" for cells in lines)


def _comparison_section(comparisons, repeats):
    providers = list(comparisons[0].ours)
    heads = ["Workload", *map(PROVIDERS.get, providers), "Local disk", *comparisons[0].peers]
    heads += [*(f"{PROVIDERS[provider]} ratio" for provider in providers), "Target"]
    rows = [
        [one.row.title, *one.timings.values(), *(_ratio(one, name) for name in providers), f"{one.row.target}x"]
        for one in comparisons
    ]
    note = (
        f"Seconds, on a fresh mount; {f'under {SHORT_S}, the median of {repeats}' if repeats > 1 else 'one run each'}."
        " Writes are timed until the bytes land. A ratio is the best peer's time over ours."
        " Writes that wait are held against sshfs, which waits too."
    )
    behind = [one.row.title for one in comparisons if any((one.ratio(name) or 0) < 1 for name in providers)]
    verdict = f"A peer is faster, on one provider or more, at: {'; '.join(behind)}." if behind else "No peer is faster."
    return [note, _table(heads, rows), verdict]


def _ratio(comparison, provider):
    ratio = comparison.ratio(provider)
    return "none" if ratio is None else f"{'>' * comparison.best_rival.capped}{figure(ratio)}x"


def _headlines(comparisons):
    rows = [
        [one.row.title, *one.ours.values(), one.disk, one.peers["sshfs"]]
        for one in comparisons
        if one.row.run == "cold" and (one.row.workload, one.row.write_back) in _HEADLINES
    ]
    return _table(["The first time", *map(PROVIDERS.get, comparisons[0].ours), "Local disk", "sshfs"], rows)


def _warm_section(results):
    usual, paused = warm.COMMANDS[0], max(warm.COMMANDS, key=lambda command: command.pause_s)
    note = (
        f"Seconds, on a tree that has been read before: the median of {usual.runs} runs that are at least"
        f" {usual.pause_s} s apart, or of {paused.runs} after the long pause. A ratio is our time over the disk's, so"
        " lower is better."
    )
    return [note, _warm_table(results, with_ratios=True)]


def _warm_table(results, *, with_ratios):
    providers = list(results[0].ours_s)
    heads = ["Again", "Files", *map(PROVIDERS.get, providers), "Local disk"]
    rows = [[one.title, f"{one.files:,}", *map(figure, (*one.ours_s.values(), one.disk_s))] for one in results]
    if with_ratios:
        heads += [*(f"{PROVIDERS[provider]} ratio" for provider in providers), "Target"]
        for cells, one in zip(rows, results, strict=True):
            cells.extend([*(f"{one.ratio(provider):.1f}x" for provider in providers), f"{one.target}x"])
    return _table(heads, rows)


def _jobs_section(results):
    targets = " and ".join(f"{seconds} s" for seconds in jobs.WRITE_BACK_TARGETS_S.values())
    note = (
        f"Seconds until the sandbox has every change. With `--write-back`, the targets for git are {targets}."
        " rsync only has to finish."
    )
    rows = [
        [
            f"{jobs.TITLES[one.workload]}, on {PROVIDERS[one.provider]}",
            *(one.waiting, one.write_back, one.peer, one.disk),
            "yes" if one.met else "no",
        ]
        for one in results
    ]
    return [note, _table(["Job", "Default", "`--write-back`", jobs.PEER, "Local disk", "Met"], rows)]


def _events_section(latencies):
    note = (
        "Milliseconds from an edit in the sandbox to its inotify event, with all 120 directories watched."
        f" The target is a median under {events.TARGET_S * 1000:.0f}."
    )
    rows = [
        [
            f"{PROVIDERS[one.provider]}, {one.pause_s} s apart",
            one.edits,
            *(f"{seconds * 1000:.0f}" for seconds in (one.median, one.slowest)),
            "yes" if one.met else "no",
        ]
        for one in latencies
    ]
    return [note, _table(["Edits on", "Edits", "Median", "Slowest", "Met"], rows)]


def _interactive_section(interactions):
    note = (
        f"The median echo of {interactive.KEYS} keys in `exec -t`, and a download of"
        f" {interactive.DOWNLOAD_BYTES >> 20} MiB through `forward`. The targets are under"
        f" {interactive.TARGET_ROUND_TRIPS} round trips, and {interactive.TARGET_MB_PER_S} MB/s."
    )
    rows = [
        [
            PROVIDERS[one.provider],
            f"{one.echo_s * 1000:.0f}",
            f"{one.round_trips:.2f}",
            f"{one.download_mb_per_s:.1f}",
            f"{one.reply_during_download_s * 1000:.0f}",
            "yes" if one.met else "no",
        ]
        for one in interactions
    ]
    heads = [
        "Provider",
        "Echo, ms",
        "In round trips",
        "Download, MB/s",
        "Another connection's echo meanwhile, ms",
        "Met",
    ]
    return [note, _table(heads, rows)]


def _locks_section(costs):
    note = (
        f"A lock that nobody else wants, and a query of a cached database, as the median of {locks.REPEATS} that are"
        f" {locks.PAUSE_S} s apart. A mount's first lock also starts a process in the sandbox."
    )
    rows = [
        [
            f"{locks.TITLES[one.workload]}, on {PROVIDERS[one.provider]}",
            *(f"{seconds * 1000:.0f}" for seconds in (one.first_s, one.median_s)),
            f"{one.round_trips:.2f}",
            locks.TARGET_ROUND_TRIPS[one.workload],
            "yes" if one.met else "no",
        ]
        for one in costs
    ]
    return [note, _table(["Workload", "First, ms", "Median, ms", "In round trips", "Target", "Met"], rows)]


def _history_section(costs):
    note = (
        f"`track` of {history.FILES:,} files on a new mount, and `diff` just after {history.EDITS} edits in the sandbox"
        f" (the median of {history.DIFFS}), each with the command's start. A save is beside one with no history, as the"
        f" medians of {history.SAVES} by turns. The log grows for {history.LOG_SECONDS} s, and what it adds to the"
        " history is beside its last size."
    )
    rows = [[PROVIDERS[one.provider], *(f"{getattr(one, name):.2f}" for name in history.TARGETS)] for one in costs]
    heads = ["Provider", "`track`, s", "`diff`, s", "A save, times", "A growing log, times"]
    return [note, _table(heads, [*rows, ["Target", *history.TARGETS.values()]])]


def _remount_section(regreps):
    note = (
        "`grep -r` over 1,000 files on a first mount, and again after a remount. Bytes are all that crossed the link"
        f" meanwhile, both ways. The target is under {remount.MAX_SHARE:.0%} of them the second time."
    )
    rows = [
        [
            PROVIDERS[one.provider],
            f"{one.first_bytes / 1000:,.0f}",
            f"{one.again_bytes / 1000:,.0f}",
            f"{one.share:.1%}",
            one.first,
            one.again,
            "yes" if one.met else "no",
        ]
        for one in regreps
    ]
    return [note, _table(["Provider", "First, kB", "Again, kB", "Share", "First, s", "Again, s", "Met"], rows)]


def _start_section(starts):
    note = (
        f"Seconds from starting the command until the mount answers, as the median of {remount.STARTS}."
        f" The target is at most {remount.MAX_DELAY_S} s more with {remount.CACHED_FILES:,} files cached."
    )
    rows = [
        [PROVIDERS[one.provider], figure(one.empty_s), figure(one.full_s), "yes" if one.met else "no"] for one in starts
    ]
    return [note, _table(["Provider", "Empty cache", "Full cache", "Met"], rows)]


def _scale_section(walks):
    note = (
        f"Growth is the cost per file over that of {scale.SIZES[0]:,} files. The targets are at most"
        f" {scale.MAX_GROWTH}x, and a daemon under {scale.MAX_MEMORY / 1e6:.0f} MB."
    )
    rows = [
        [
            f"{scale.TITLES[walk.workload]} on {PROVIDERS[walk.provider]}",
            f"{walk.files:,}",
            walk.timing,
            "none" if walk.growth is None else f"{walk.growth:.2f}x",
            f"{walk.peak_memory / 1e6:.0f}",
            "yes" if walk.met else "no",
        ]
        for walk in walks
    ]
    return [note, _table(["Workload", "Files", "Seconds", "Growth", "Peak resident MB", "Met"], rows)]


_SECTIONS = {
    "warm": _warm_section,
    "jobs": _jobs_section,
    "events": _events_section,
    "interactive": _interactive_section,
    "history": _history_section,
    "locks": _locks_section,
    "remount": _remount_section,
    "start": _start_section,
    "scale": _scale_section,
}
