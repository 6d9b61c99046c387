"""What goes when a history is too old or too large."""

import shutil
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from sandboxmount.history import HistoryError
from sandboxmount.history.records import ABSENT, CHECKPOINT, RESTART, TRACK, UNDO, Mark, Record, Version
from sandboxmount.history.store import LOG, Store
from sandboxmount.history.timeline import Timeline

_MOST_RECORDS = 100_000  # Of your saves, and again of the rest, beside the oldest moment's tree. They take memory.
_DAYS = "days"  # A file in each history, with its last mount's limit.


class Limits(NamedTuple):
    days: int = 14
    size: int = 1 << 30
    file_size: int = 8 << 20


def prune(store: Store, limits: Limits, now_ns: int) -> None:
    with store.writing() as timeline:
        (store.directory / _DAYS).write_text(str(limits.days))
        records = list(_unexpired(timeline, now_ns - limits.days * 86_400 * 10**9))
        log = store.directory / LOG
        # Lines that only renew a stamp make no record.
        if records != timeline.records or (log.exists() and log.stat().st_size > 1024 * len(records)):
            store.rewrite(records)
        sizes = store.object_sizes()
        room = max(limits.size - (log.stat().st_size if log.exists() else 0), limits.size // 2)
        for digest in _by_worth(store.timeline):
            if sizes.get(digest, room + 1) <= room:
                room -= sizes.pop(digest)
        store.remove_objects(sizes)


def prune_unused(histories: Path, now_ns: int) -> None:
    """Those that nothing has been added to for their whole life keep only what is tracked."""
    for directory in histories.glob("*"):
        with suppress(OSError, ValueError, HistoryError):
            days = int((directory / _DAYS).read_text()) if (directory / _DAYS).exists() else Limits().days
            if max(each.stat().st_mtime for each in directory.iterdir()) < now_ns / 1e9 - days * 86_400:
                if not (tops := (store := Store(directory)).load().to_track()):
                    shutil.rmtree(directory)
                    continue
                with store.writing():
                    store.rewrite(Mark(RESTART, top) for top in tops)
                    store.remove_objects(store.object_sizes())


def _unexpired(timeline: Timeline, oldest_ns: int) -> Iterator[Record]:
    """The oldest moment that is left has the tracked trees whole, and tracking seems to begin there."""
    saves = [index for index, each in enumerate(timeline.records) if isinstance(each, Version) and each.role]
    others = [index for index, each in enumerate(timeline.records) if not (isinstance(each, Version) and each.role)]
    expired = timeline.moment_at(oldest_ns)
    start, saves_start = (max(expired, each[-_MOST_RECORDS] if each[_MOST_RECORDS:] else 0) for each in (others, saves))
    start = max(start, saves_start)
    tops = timeline.tracked(start)
    # The first listing of a tree comes before its mark.
    whole = {version for top in timeline.tracked() | tops for version in timeline.tree(top, start).values()}
    left: set[bytes] = set()
    for index, record in enumerate(timeline.records[:start]):
        is_wanted = isinstance(record, Version) and ((record.role and index >= saves_start) or record in whole)
        # A removal matters only while an earlier version is left.
        if (record.path in left) if record.kind == ABSENT else is_wanted:
            left.add(record.path)
            yield record
    yield from (Mark(RESTART, top) for top in timeline.to_track() - timeline.tracked().keys() if start)
    yield from (Mark(TRACK, top, timeline.records[start - 1].time_ns) for top in tops)
    yield from timeline.records[start:]


def _by_worth(timeline: Timeline) -> list[str]:
    """The contents that are still needed, the most precious first."""
    moments = [moment for moment, mark in timeline.marks if mark.kind in (CHECKPOINT, UNDO, TRACK)]
    ranked: list[tuple[int, int, str]] = []
    for positions in timeline.positions.values():
        has_later_save = False
        for position, following in reversed(list(zip(positions, [*positions[1:], None], strict=True))):
            version, later = timeline.version(position), timeline.version(following) if following else None
            is_marked = bisect_right(moments, position) < bisect_right(moments, following or timeline.now)
            if version.base:
                ranked.append((3, -position, version.base))
            if later and later.extends and (later.role or not version.role) and not is_marked:
                continue  # The later one has all of it.
            if version.role:
                ranked.append((1, -position, version.digest) if has_later_save else (0, version.size, version.digest))
                has_later_save = True
            else:  # A storm of new files pushes out none that a checkpoint had before it.
                ranked.append(
                    (2, position, version.digest) if is_marked else (4 + bool(later), -position, version.digest)
                )
    return [digest for _, _, digest in sorted(ranked)]
