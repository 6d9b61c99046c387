"""Finds all that this machine has of a source, and writes it out. It never calls the sandbox."""

import os
from pathlib import Path
from typing import NamedTuple

from sandboxmount import vfs
from sandboxmount.common import directories
from sandboxmount.common.errors import ExitCode, Failure
from sandboxmount.daemon import known_sources
from sandboxmount.daemon.attach import attach_unreachable
from sandboxmount.daemon.source import Source
from sandboxmount.history.rescue import Rescue
from sandboxmount.history.store import Store

RESCUE_REPORT = "sandboxmount-rescue"  # In the destination, for the list of what is missing and for unsent changes.


class Rescued(NamedTuple):
    files: int
    missing: dict[str, str]  # With the reasons.
    yours: int  # Saves that the sandbox had overwritten or removed.
    unsent: int
    local_store: Path | None


async def rescue(wanted: Source, destination: Path) -> Rescued:
    source, root = known_sources.find_one(wanted)
    record = vfs.CacheDirectory(directories.cache()).find(str(source))
    origin = vfs.Origin(source.provider, source.sandbox, source.path)
    journal = next((each for each in vfs.list_unsent(directories.state())[0] if each.origin == origin), None)
    if destination.exists() and (not destination.is_dir() or any(destination.iterdir())):
        raise Failure(f"{destination} is not an empty directory: name a new one", ExitCode.USAGE)
    work, report = Rescue(destination, root), destination / RESCUE_REPORT

    def begin(*, only_parked: bool) -> None:
        destination.mkdir(mode=0o700, parents=True, exist_ok=True)
        report.mkdir()
        if journal:
            manifest = vfs.export_changes(journal, journal.numbers, report / "unsent")
            work.add_unsent(manifest, report / "unsent", only_parked=only_parked)

    if record:
        async with attach_unreachable(record) as fs:
            begin(only_parked=True)
            await work.add_cached(fs)
    else:
        begin(only_parked=False)
    work.add_history(store := Store(directories.history(source.provider, source.sandbox, root)))
    yours = work.add_overwritten_saves(store, report / "yours")
    missing = {os.fsdecode(os.path.relpath(path, root)): why for path, why in sorted(work.export.problems.items())}
    local = directories.local_store(source.provider, source.sandbox, root)
    return Rescued(
        work.export.files,
        missing,
        yours,
        len(journal.numbers) if journal else 0,
        local if any(local.glob("*")) else None,
    )
