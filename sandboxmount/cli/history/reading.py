"""`sandboxmount history` and `diff`"""

import os
import signal
import sys
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import click

from sandboxmount.cli import values
from sandboxmount.cli.history.place import WHEN, Place
from sandboxmount.cli.output import say, say_json, table, warn
from sandboxmount.common.errors import ExitCode, Failure
from sandboxmount.common.text import counted, printable
from sandboxmount.history.patch import Side, count_lines, patch
from sandboxmount.history.records import ABSENT, CHECKPOINT, SAVED, UNDO, UNKNOWN, Mark, Version, within
from sandboxmount.history.timeline import Tree

_COLOURS = {"+": "green", "-": "red", "@": "cyan"}
_path = click.argument("path", type=values.FILE, default=".")


@click.command("history")
@_path
@click.option("--since", metavar="WHEN", help=WHEN)
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list, with one object a version or checkpoint.")
def history(path: str, since: str | None, as_json: bool) -> None:
    """List the versions at and below PATH, oldest first."""
    place = Place(path)
    entries = list(_entries(place, place.moment(since) if since else 0))
    if as_json:
        say_json(entries)
    elif not entries:
        say(
            f"{place} has no history{' since then' if since else ''}. `sandboxmount track` keeps the sandbox's changes."
        )
    else:
        in_second = Counter((entry["path"], entry["time"][:19]) for entry in entries)
        rows = (_row(entry, in_second[entry["path"], entry["time"][:19]] > 1) for entry in entries)
        table(rows, ("WHEN", "BY", "CHANGE", "LINES", "PATH"))


def _entries(place: Place, start: int) -> Iterator[dict[str, Any]]:
    """The keys are public. For a directory, its first checkpoint stands for the files that it began with."""
    timeline, last = place.timeline, dict[bytes, Version]()
    begun = {top: moment for top, moment in timeline.tracked().items() if place.overlaps(top)}
    for position, record in enumerate(timeline.records):
        time = datetime.fromtimestamp(record.time_ns / 1e9, UTC).isoformat(timespec="milliseconds")
        if isinstance(record, Mark):
            if position >= start and record.kind in (CHECKPOINT, UNDO) and place.overlaps(record.path):
                yield {"time": time, "by": "you", "change": "checkpoint", "path": None, "name": record.name}
        elif record.is_known and within(record.path, place.path):
            before, last[record.path] = last.get(record.path, Version(UNKNOWN, record.path)), record
            is_first = not (
                before.is_known or any(within(record.path, top) and position >= at for top, at in begun.items())
            )
            if position < start or before.state == record.state or not (before.has_contents or record.has_contents):
                continue
            if is_first and record.path != place.path and record.role != SAVED:
                continue
            old, new = _side(place, before), _side(place, record)
            added, removed = (count_lines(old, new) if old and new else None) or (None, None)
            change = "removed" if not record.has_contents else "modified" if before.has_contents else "created"
            yield {
                "time": time,
                "by": record.by,
                "change": ("saved" if record.role == SAVED else "first seen") if is_first else change,
                "path": place.files.shown(record.path),
                "bytes": record.size,
                "added": added,
                "removed": removed,
                "not_kept": None if new else place.store.why_missing(record),
            }


def _row(entry: dict[str, Any], shares_second: bool) -> list[str]:
    time = (
        datetime.fromisoformat(entry["time"]).astimezone().isoformat(" ", "milliseconds")[: 23 if shares_second else 19]
    )
    if entry["path"] is None:
        return [time[:19], "", "checkpoint", "", entry["name"]]
    lines = "" if entry["added"] is None else f"+{entry['added']} -{entry['removed']}"
    note = f" (not kept: {entry['not_kept']})" if entry["not_kept"] else ""
    return [time, entry["by"], entry["change"], lines, entry["path"] + note]


def _side(place: Place, version: Version) -> Side | None:
    if not version.has_contents:
        return Side()
    return None if (data := place.store.read(version)) is None else Side.of(version, data)


@click.command("diff")
@_path
@click.option("--since", metavar="WHEN", help=f"{WHEN} [default: the last checkpoint]")
@click.option("--stat", is_flag=True, help="Print only each file's lines added and removed.")
def diff(path: str, since: str | None, stat: bool) -> int:
    """Print what has changed at and below PATH, as a patch."""
    place = Place(path)
    now, problems = place.timeline.tree(place.path, place.timeline.now), dict[bytes, str]()
    is_file = any(each.has_contents for each in place.timeline.versions(place.path))
    tops = (top for top in place.timeline.tracked() if within(place.path, top))
    top = place.repository() or max(tops, key=len, default=os.path.dirname(place.path) if is_file else place.path)
    changes = []
    for each, before in sorted(_earlier_tree(place, since).items()):
        after = now[each]
        if (
            before is after
            or before.state == after.state
            or not (before.has_contents or after.has_contents or after.problem)
        ):
            continue
        old, new = _side(place, before), _side(place, after)
        if not after.is_known:
            problems[each] = after.problem or "git ignores it now"
        elif not before.is_known:
            problems[each] = "it was ignored or not tracked then"
        elif old is None or new is None:
            problems[each] = place.store.why_missing(before if old is None else after)
        elif old != new:
            changes.append((each[len(top) :].lstrip(b"/"), old, new))
    try:
        _print_stat(changes) if stat else _print_patch(changes)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Python flushes again as it exits.
        return 128 + signal.SIGPIPE
    place.warn_of(problems, "is left out")
    return 0


def _earlier_tree(place: Place, since: str | None) -> Tree:
    timeline, tracked = place.timeline, place.timeline.tracked()
    tops = {
        top: begun
        for top, begun in tracked.items()
        if within(top, place.path) or (within(place.path, top) and timeline.covers(place.path))
    }
    if not (tops or any(timeline.latest(each) for each in timeline.paths(place.path))):
        raise Failure(f"{place} has no history: run `sandboxmount track` to keep one", ExitCode.USAGE)
    moment = place.moment(since) if since else next((at for at, _ in place.checkpoints()), 0)
    tree = timeline.tree(place.path, moment)
    for path in () if timeline.covers(place.path) else tree:
        if not any(within(path, top) and within(top, place.path) for top in tracked):
            versions = [each for each in timeline.versions(path) if each.is_known] or [Version(ABSENT, path)]
            if not since:
                tree[path] = next((each for each in versions if each.role == SAVED), versions[0])
                is_removed_by_us = versions[0].kind == ABSENT and versions[0].by == tree[path].by
                tree[path] = versions[0] if is_removed_by_us or tops else tree[path]
            elif not tree[path].is_known:
                tree[path] = versions[-1]
    for top, begun in sorted(tops.items(), reverse=True):
        if begun > moment and not any(within(top, each) for each in timeline.tracked(moment)):
            tree |= timeline.tree(max(top, place.path, key=len), begun)
            if since:
                warn(f"the history of {place.files.shown(top)} does not go back that far, so this is from its start")
    return tree


def _print_stat(changes: list[tuple[bytes, Side, Side]]) -> None:
    counts = {os.fsdecode(name): count_lines(old, new) for name, old, new in changes}
    if counts:
        table([name, f"+{lines[0]} -{lines[1]}" if lines else "binary"] for name, lines in counts.items())
        added, removed = (sum(lines[side] for lines in counts.values() if lines) for side in (0, 1))
        say(f"{counted(len(counts), 'file')} changed, +{added} -{removed}")


def _print_patch(changes: list[tuple[bytes, Side, Side]]) -> None:
    """A file that takes a directory's name must come after the removal of what that held."""
    changes.sort(key=lambda change: change[0] + b"/\xff" if change[2].mode else change[0])
    lines = (line for change in changes for line in patch(*change, has_binary_data=not os.isatty(1)))
    if not os.isatty(1):
        sys.stdout.buffer.writelines(lines)
        sys.stdout.flush()
    elif changes:
        os.environ.setdefault("LESS", "FRX")
        click.echo_via_pager(map(_for_terminal, lines), color=not os.environ.get("NO_COLOR"))


def _for_terminal(line: bytes) -> str:
    text = "\t".join(map(printable, os.fsdecode(line[:-1]).split("\t")))
    is_heading = not text.startswith((" ", "+", "-", "@", "\\")) or text.startswith(("--- a/", "+++ b/"))
    return click.style(text, fg=None if is_heading else _COLOURS.get(text[:1]), bold=is_heading or None) + "\n"
