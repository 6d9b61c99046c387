"""The head of each request, with its keys written out. `script/calls.py` and `script/step.py` read them."""

from collections.abc import Collection, Sequence

from sandboxmount.remote import rule
from sandboxmount.remote.batched.worker import Head
from sandboxmount.remote.changes import Change
from sandboxmount.remote.encoding import encode_change
from sandboxmount.remote.locks import LockRequest
from sandboxmount.remote.model import MAX_DIRECTORY_ENTRIES
from sandboxmount.remote.transport import Part, Step


def hello(root: bytes, owner: str) -> Head:
    return {"call": "hello", "path": _text(root), "owner": _text(owner.encode())}


def stat(path: bytes) -> Head:
    return {"call": "stat", "path": _text(path)}


def scan(directories: Sequence[bytes], budget: int, descend: bool, skip: Collection[bytes] = ()) -> Head:
    return {
        "call": "scan",
        "directories": [_text(path) for path in directories],
        "most": MAX_DIRECTORY_ENTRIES,
        "budget": budget,
        "descend": descend,
        "skip": [_text(name) for name in sorted(skip)],
    }


def read(path: bytes, offset: int, length: int) -> Head:
    return {"call": "read", "path": _text(path), "offset": offset, "length": length}


def read_after(path: bytes, offset: int, length: int, sha256: str) -> Head:
    return read(path, offset, length) | {"call": "read_after", "sha256": sha256}


def pack(files: Sequence[tuple[bytes, int]]) -> Head:
    """Each path comes with the most bytes that its file may have."""
    return {"call": "pack", "files": [(_text(path), most) for path, most in files]}


def usage(path: bytes) -> Head:
    return {"call": "usage", "path": _text(path)}


def access(path: bytes) -> Head:
    return {"call": "access", "path": _text(path)}


def count(path: bytes, limit: int) -> Head:
    return {"call": "count", "path": _text(path), "limit": limit}


def apply(steps: Sequence[Step], expires: float, forget: Sequence[str]) -> Head:
    """`expires` is on the sandbox's clock."""
    return {"call": "apply", "steps": [_step(step) for step in steps], "expires": expires, "forget": list(forget)}


def assemble(change: Change, parts: Sequence[Part], start: int) -> Head:
    return {
        "call": "assemble",
        "path": _text(change.path),
        "mode": (change.mode or 0) & 0o7777,
        "size": change.size,
        "parts": [(part.name, part.length) for part in parts],
        "start": start,
    }


def tidy(forget: Sequence[str]) -> Head:
    return {"call": "tidy", "forget": list(forget)}


def locks(call: str, request: LockRequest) -> Head:
    """For `script/holder.py`."""
    first, stat = request.locks[0], request.stat
    return {
        "call": call,
        "file": request.fence,
        "owner": f"{first.is_flock:d}{first.owner:x}",
        "flock": first.is_flock,
        "ranges": [(lock.mode, lock.start, lock.end) for lock in request.locks],
        "path": _text(request.path),
        "identity": stat and stat.identity,
        "links": stat and stat.links,
        "shared": [(lock.start, lock.end) for lock in request.shared],
        "names": [_text(name) for name in request.names],
        "wait": request.wait,
    }


def _step(step: Step) -> Head:
    parts = [(part.name, part.length) for part in step.parts]
    independent = {"independent": True} if step.is_independent else {}
    change = step.change
    return encode_change(change) | {"plan": rule.plan(change), "whole": change.is_whole, "parts": parts} | independent


def _text(path: bytes) -> str:
    return path.decode("latin-1")
