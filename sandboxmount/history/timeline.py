"""The records in order. A moment is a count of them: the state after that many."""

import time
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator

from sandboxmount.history.records import (
    ABSENT,
    IGNORED,
    KEPT,
    RESTART,
    SAVED,
    TRACK,
    UNKNOWN,
    UNTRACK,
    YOU,
    Mark,
    Record,
    Version,
)

Tree = dict[bytes, Version]


class Timeline:
    def __init__(self) -> None:
        self.records: list[Record] = []
        self.marks: list[tuple[int, Mark]] = []  # Each with the moment just after it.
        self.positions: dict[bytes, list[int]] = {}  # Of each path's versions.
        self.children = defaultdict[bytes, set[bytes]](set)  # All that each directory has ever led to.

    @property
    def now(self) -> int:
        return len(self.records)

    def add(self, record: Record) -> None:
        if isinstance(record, Mark):
            self.records.append(record)
            self.marks.append((self.now, record))
            return
        path, positions = record.path, self.positions.setdefault(record.path, [])
        if positions and not record.role:
            last = self.version(positions[-1])
            if last.state == record.state:
                self.records[positions[-1]] = last._replace(stamp=record.stamp, copies=record.copies or last.copies)
                return
            # A large file that keeps changing is one record between two marks.
            if last.problem and last.problem == record.problem and positions[-1] >= self._last_mark:
                self.records[positions[-1]] = record._replace(time_ns=last.time_ns, by=last.by)
                return
        positions.append(self.now)
        self.records.append(record)
        while path != b"/" and path not in self.children[parent := _parent(path)]:
            self.children[parent].add(path)
            path = parent

    def version(self, position: int) -> Version:
        record = self.records[position]
        assert isinstance(record, Version)
        return record

    def versions(self, path: bytes, moment: int | None = None) -> Iterator[Version]:
        """Newest first."""
        positions = self.positions.get(path, [])
        end = len(positions) if moment is None else bisect_left(positions, moment)
        return (self.version(positions[index]) for index in reversed(range(end)))

    def latest(self, path: bytes) -> Version | None:
        return self.version(positions[-1]) if (positions := self.positions.get(path)) else None

    def paths(self, top: bytes) -> Iterator[bytes]:
        """It and all that has ever been below it, parents first."""
        queue = [top]
        for path in queue:
            yield path
            queue += self.children.get(path, ())

    def tracked(self, moment: int | None = None) -> dict[bytes, int]:
        """The tracked directories, each with the first moment at which all of it is known."""
        tops: dict[bytes, int] = {}
        for at, mark in self.marks:
            if moment is not None and at > moment:
                break
            if mark.kind == TRACK:
                tops.setdefault(mark.path, at)
            elif mark.kind == UNTRACK:
                tops.pop(mark.path, None)
        return tops

    def to_track(self) -> set[bytes]:
        last = {mark.path: mark.kind for _, mark in self.marks if mark.kind in (TRACK, UNTRACK, RESTART)}
        return {path for path, kind in last.items() if kind != UNTRACK}

    def last_saves(self, top: bytes) -> Iterator[Version]:
        """Below a directory, those that you have removed yourself are left out."""
        for path in self.paths(top):
            for version in self.versions(path):
                if version.role == SAVED or (version.by == YOU and version.problem):
                    yield version
                    break
                if version.kind == ABSENT and version.by == YOU and path != top:
                    break

    def covers(self, path: bytes) -> bool:
        """Whether it is tracked, and not ignored."""
        tops = self.tracked()
        while path not in tops and path != b"/" and ((last := self.latest(path)) is None or last.kind != IGNORED):
            path = _parent(path)
        return path in tops

    def new_name(self, prefix: str) -> str:
        suffixes = (
            mark.name.removeprefix(f"{prefix}-") for _, mark in self.marks if mark.name.startswith(f"{prefix}-")
        )
        return f"{prefix}-{max((int(each) for each in suffixes if each.isdecimal()), default=0) + 1}"

    def moment_at(self, time_ns: int) -> int:
        """A record from the future was made with a wrong clock, and goes with the next that was not."""
        moment, now_ns = 0, time.time_ns()
        for index, record in enumerate(self.records, 1):
            if record.time_ns <= time_ns:
                moment = index
            elif record.time_ns <= now_ns:
                break
        return moment

    def tree(self, top: bytes, moment: int) -> Tree:
        """What was at each of `paths(top)`. Where nothing was tracked, that is the last version seen."""
        tops, tree = self.tracked(moment), Tree()
        # For each directory: True if all of its entries are known, False if it is ignored, and None if untracked.
        coverage: dict[bytes, bool | None] = {}
        above = [top]
        while above[-1] != b"/":
            above.append(_parent(above[-1]))
        for path in (*reversed(above[1:]), *self.paths(top)):
            is_covered = path in tops or coverage.get(_parent(path))
            version = self._at(path, moment)
            if path == top and not (is_covered and (version is None or version.is_known)):
                is_covered = None  # Whoever names an ignored path means the saves that it has.
            if is_covered is None:
                version = next((each for each in self.versions(path, moment) if each.is_known), None)
            elif not (is_covered or (version and version.role == KEPT)):
                version = None
            tree[path] = version = version or Version(ABSENT if is_covered else UNKNOWN, path)
            coverage[path] = is_covered and version.is_known
        for path in above[1:]:
            del tree[path]
        return tree

    def _at(self, path: bytes, moment: int) -> Version | None:
        end = bisect_left(positions := self.positions.get(path, []), moment)
        return self.version(positions[end - 1]) if end else None

    @property
    def _last_mark(self) -> int:
        return self.marks[-1][0] if self.marks else 0


def _parent(path: bytes) -> bytes:
    return path.rpartition(b"/")[0] or b"/"
