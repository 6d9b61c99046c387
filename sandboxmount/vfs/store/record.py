"""The two small files that describe a cached source. Each is replaced whole, and a damaged one reads as missing."""

import json
import os
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from sandboxmount.remote import SandboxFacts, Stat, User
from sandboxmount.vfs.store.index import checked, with_checksum

_RECORD, _PINS = "source", "pins"


@dataclass(frozen=True)
class Record:
    """What a mount must know to start with no link."""

    source: str  # It names the sandbox by its id.
    mounted_as: tuple[str, ...]  # Other ways in which the user has written it, such as with the sandbox's name.
    facts: SandboxFacts
    root: Stat
    has_paths_in_keys: bool = True
    latency: float = 0.0  # The link's, when the last mount ended.

    @classmethod
    def load(cls, directory: Path) -> Self | None:
        if (saved := _load(directory / _RECORD)) is None:
            return None
        user = User(saved["uid"], saved["gid"], frozenset(saved["groups"]))
        root, skew_ns = os.fsencode(saved["root"]), saved.get("skew_ns", 0)
        facts = SandboxFacts(saved["remote"], root, user, saved["has_staging"], skew_ns)
        root_stat, latency = Stat(*saved["root_stat"]), saved.get("latency", 0.0)
        return cls(saved["source"], tuple(saved["mounted_as"]), facts, root_stat, "keys" in saved, latency)

    def save(self, directory: Path) -> None:
        facts, user = self.facts, self.facts.user
        saved = {
            "source": self.source,
            "mounted_as": self.mounted_as,
            "remote": facts.name,
            "root": os.fsdecode(facts.root),
            "root_stat": self.root._replace(target=None),
            "latency": self.latency,
            "has_staging": facts.has_staging,
            "skew_ns": facts.skew_ns,
            **({"keys": "path"} if self.has_paths_in_keys else {}),
            "uid": user.uid,
            "gid": user.gid,
            "groups": sorted(user.groups),
        }
        _save(directory / _RECORD, saved)


@dataclass(frozen=True)
class Pins:
    paths: tuple[bytes, ...] = ()  # Absolute, in the sandbox.
    size: int = 0  # Of the files in them.

    @classmethod
    def load(cls, directory: Path) -> Self:
        if (saved := _load(directory / _PINS)) is None:
            return cls()
        return cls(tuple(map(os.fsencode, saved["paths"])), saved["size"])

    def save(self, directory: Path) -> None:
        _save(directory / _PINS, {"paths": list(map(os.fsdecode, self.paths)), "size": self.size})


def _load(path: Path) -> Any:
    with suppress(OSError):
        if payload := checked(path.name.encode(), path.read_bytes()):
            return json.loads(payload)
    return None


def _save(path: Path, value: object) -> None:
    """Raises OSError."""
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
        try:
            file.write(with_checksum(path.name.encode(), json.dumps(value).encode()))
            file.flush()
            os.replace(file.name, path)
        except OSError:
            os.unlink(file.name)
            raise
