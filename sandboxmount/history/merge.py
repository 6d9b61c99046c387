"""Joins a conflict or replaced copy with its file."""

import re
from datetime import UTC, datetime
from typing import NamedTuple

from sandboxmount.history import HistoryError
from sandboxmount.history.patch import Side, count_lines, run_diffutils
from sandboxmount.history.records import SAVED, time_in
from sandboxmount.history.store import Store

_COPY = re.compile(rb"(.*)\.(conflict|replaced)-(\d{8}T\d{6}\.\d{6})Z", re.DOTALL)
_MOST_BASES = 20
_LABELS = "yours", "base", "sandbox"
_MARKERS = "--changed-group-format=<<<<<<< yours\n%<=======\n%>>>>>>>> sandbox\n"


class Copy(NamedTuple):
    path: bytes
    original: bytes
    is_ours: bool  # A conflict copy has our version, and a replaced copy the other.
    made_ns: int

    @classmethod
    def at(cls, path: bytes) -> "Copy | None":
        if not (found := _COPY.fullmatch(path)):
            return None
        try:
            made = datetime.strptime(found[3].decode(), "%Y%m%dT%H%M%S.%f").replace(tzinfo=UTC)
        except ValueError:
            return None
        return cls(path, found[1], found[2] == b"conflict", int(made.timestamp() * 1e9))


def find_bases(store: Store, copy: Copy, theirs: bytes) -> list[bytes]:
    """What the save that left the copy began with, if that is known.

    The sandbox may have missed our earlier saves too. So if one of those began nearer to theirs, that comes second.
    """
    saves = [version for version in store.timeline.versions(copy.original) if version.role == SAVED]
    own = next((version for version in saves if time_in(copy.path) in version.copies.split()), None)
    if own is None or (base := store.read_object(own.base)) is None:
        return []
    earlier = filter(None, (store.read_object(each.base) for each in saves[saves.index(own) + 1 :][:_MOST_BASES]))
    nearest = min([base, *earlier], key=lambda each: sum(count_lines(Side(data=each), Side(data=theirs)) or ()))
    return list(dict.fromkeys([base, nearest]))


def merge_from_any(ours: bytes, bases: list[bytes], theirs: bytes) -> tuple[bytes, bool]:
    """Where two bases give different texts, the sandbox undid an edit of ours or never had it. That gets markers."""
    (text, has_markers), *others = [merge(ours, base, theirs) for base in bases] or [merge(ours, None, theirs)]
    if has_markers or not others or others[0] == (text, False):
        return text, has_markers
    return merge(ours, None, theirs) if others[0][1] else merge(others[0][0], None, text)


def merge(ours: bytes, base: bytes | None, theirs: bytes) -> tuple[bytes, bool]:
    """The text, and whether it has markers. With no base, each difference gets them."""
    if ours == theirs:
        return ours, False
    if any(Side(data=each).is_binary for each in (ours, base or b"", theirs)):
        raise HistoryError("it is not text: choose one side with --mine or --theirs")
    # A marker must start a line, so the last line's end is merged by itself.
    ends = [each.endswith(b"\n") or not each for each in (ours, ours if base is None else base, theirs)]
    texts = [each + b"\n" * (not has_end) for each, has_end in zip((ours, base or b"", theirs), ends, strict=True)]
    labelled = dict(zip(_LABELS, texts, strict=True))
    command = (
        ["diff", _MARKERS, "--unchanged-group-format=%=", *_LABELS[::2]] if base is None else ["diff3", "-mE", *_LABELS]
    )
    text, has_clashes = run_diffutils(command, labelled)
    has_end = ends[2] if ends[0] == ends[1] else ends[0]
    return text if has_end or has_clashes else text.removesuffix(b"\n"), has_clashes
