"""One change, as the client's `Change` describes it."""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .frames import Head
    from .versions import Version


class Step:
    def __init__(self, sent: Head) -> None:
        self.op: str = sent["op"]
        self.id: str = sent["id"]
        self.path = _bytes(sent, "path")
        self.destination = _bytes(sent, "destination")
        self.target = _bytes(sent, "target")
        self.flags: int = sent.get("flags", 0)

        self.base = _version(sent, "base")
        self.replaces = _version(sent, "replaces")
        self.linked_inode: int = sent.get("inode", 0)
        self.digest: str | None = sent.get("digest")
        self.plan: str = sent["plan"]
        self.facts: set[str] = set()  # Those for the plan that no look at its files would show.

        self.mode: int | None = sent.get("mode")
        self.uid: int | None = sent.get("uid")
        self.gid: int | None = sent.get("gid")
        self.atime_ns: int | None = sent.get("atime_ns")
        self.is_dated_on_arrival: bool = sent.get("now", False)
        self.mtime_ns: int | None = None if self.is_dated_on_arrival else sent.get("mtime_ns")

        self.create: bool = sent.get("create", False)
        self.append: bool = sent.get("append", False)
        self.is_whole: bool = sent.get("whole", False)
        self.keep: int | None = sent.get("keep")
        self.extents: list[list[int]] = sent.get("extents", [])
        self.size: int = sent.get("size", 0)
        self.conflict_path = self._beside(sent.get("conflict_name"))
        called_at_ns, replaced_name, _, *moved_to = sent.get("save", (None, None, False))
        self.called_at_ns: int | None = called_at_ns
        self.replaced_path = self._beside(replaced_name)
        self.moved_to: bytes = moved_to[0].encode("latin-1") if moved_to else b""
        # The locked file's path, whether with `flock`, the fence, and the two flags of the client's `HeldLock`.
        lock = sent.get("lock")
        self.lock: tuple[bytes, bool, str, bool, bool] | None = lock and (lock[0].encode("latin-1"), *lock[1:])
        self.never_shortens = False
        self.parts: list[tuple[str, int]] = sent.get("parts", [])
        self.is_independent: bool = sent.get("independent", False)
        self.length = sum(end - start for start, end in self.extents)

    def mode_or(self, default: int) -> int:
        return default if self.mode is None else self.mode & 0o7777

    def _beside(self, name: str | None) -> bytes:
        return os.path.join(os.path.dirname(self.destination or self.path), name.encode("latin-1")) if name else b""


class Effect:
    """What a step did."""

    def __init__(
        self, path: bytes | None, *, applied_on_base: bool, changed_directory: bool = True, conflict: bool = False
    ) -> None:
        self.path = path  # Where the file is now.
        self.applied_on_base = applied_on_base
        self.changed_directory = changed_directory  # Whether a directory's entries changed.
        self.conflict = conflict


def _bytes(sent: Head, key: str) -> bytes:
    return str(sent.get(key, "")).encode("latin-1")


def _version(sent: Head, key: str) -> Version | None:
    return tuple(sent[key]) if key in sent else None
