"""Joins a conflict or replaced copy with its file."""

import difflib
import re
import subprocess
import tempfile
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from sandboxmount.history import HistoryError
from sandboxmount.history.patch import Side, count_lines, lines_of
from sandboxmount.history.store import Store

_COPY = re.compile(rb"(.*)\.(conflict|replaced)-(\d{8}T\d{6}\.\d{6})Z", re.DOTALL)
_LONGEST_SAVE_NS = 60 * 10**9
_MOST_BASES = 20
_LABELS = "yours", "base", "sandbox"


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


def find_base(store: Store, copy: Copy, theirs: bytes) -> bytes | None:
    """Of the versions that our saves began with, up to the one that left the copy, that nearest to theirs.

    Several saves may have been made before theirs was noticed. A tie goes to the older, which undoes none of ours.
    """
    saves = [version for version in store.timeline.versions(copy.original) if version.base][::-1]
    earlier = sum(version.time_ns < copy.made_ns for version in saves)
    candidates = [each.base for each in saves[: earlier + 1] if each.time_ns < copy.made_ns + _LONGEST_SAVE_NS]
    bases = [data for digest in candidates[-_MOST_BASES:] if (data := store.read_object(digest)) is not None]
    return min(bases, key=lambda base: sum(count_lines(Side(data=base), Side(data=theirs)) or ()), default=None)


def merge(ours: bytes, base: bytes | None, theirs: bytes) -> tuple[bytes, bool]:
    """The text, and whether it has markers. With no base, each difference gets them."""
    if ours == theirs:
        return ours, False
    if any(Side(data=each).is_binary for each in (ours, base or b"", theirs)):
        raise HistoryError("it is not text: choose one side with --mine or --theirs")
    # A marker must start a line, so the last line's end is merged by itself.
    ends = [each.endswith(b"\n") or not each for each in (ours, ours if base is None else base, theirs)]
    texts = [each + b"\n" * (not has_end) for each, has_end in zip((ours, base or b"", theirs), ends, strict=True)]
    text, has_clashes = _mark_differences(texts[0], texts[2]) if base is None else _merge_three(texts)
    has_end = ends[2] if ends[0] == ends[1] else ends[0]
    return text if has_end or has_clashes else text.removesuffix(b"\n"), has_clashes


def _merge_three(texts: list[bytes]) -> tuple[bytes, bool]:
    with tempfile.TemporaryDirectory() as directory:
        for label, text in zip(_LABELS, texts, strict=True):
            Path(directory, label).write_bytes(text)
        done = subprocess.run(["diff3", "-a", "-m", "-E", *_LABELS], cwd=directory, capture_output=True, check=False)
    if done.returncode not in (0, 1):
        raise HistoryError(f"diff3 failed: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout, done.returncode == 1


def _mark_differences(ours: bytes, theirs: bytes) -> tuple[bytes, bool]:
    mine, other, lines = lines_of(ours), lines_of(theirs), list[bytes]()
    for tag, start, stop, other_start, other_stop in difflib.SequenceMatcher(None, mine, other).get_opcodes():
        clash = (
            b"<<<<<<< yours\n",
            *mine[start:stop],
            b"=======\n",
            *other[other_start:other_stop],
            b">>>>>>> sandbox\n",
        )
        lines += mine[start:stop] if tag == "equal" else clash
    return b"".join(lines), ours != theirs
