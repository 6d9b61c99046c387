"""The sources that this machine has something of, whether or not their sandboxes still exist."""

import json
import os
from contextlib import suppress
from pathlib import Path

from sandboxmount import vfs
from sandboxmount.common import directories
from sandboxmount.common.errors import ExitCode, Failure
from sandboxmount.daemon.source import Source

_NAMES = "source"  # A file in each history: its source by id, its root, and how the user wrote it.


def label_history(directory: Path, source: Source, root: bytes, mounted_as: Source) -> None:
    directories.make_private(directories.state())
    with suppress(OSError):
        for each in (directory.parent, directory):
            each.mkdir(mode=0o700, exist_ok=True)
        (directory / _NAMES).write_text(json.dumps([str(source), os.fsdecode(root), str(mounted_as)]))


def find(wanted: Source) -> dict[Source, bytes]:
    """Each by its id, with its root. A source with no path stands for every directory of its sandbox."""
    journals = vfs.list_unsent(directories.state())[0]
    origins = (each.origin for each in journals)
    known = [[str(Source.of_journal(each)), each.root] for each in origins]
    for file in directories.histories().glob(f"*/{_NAMES}"):
        with suppress(OSError, ValueError):
            known.append(json.loads(file.read_text()))
    records = filter(None, (each.record for each in vfs.CacheDirectory(directories.cache()).sources()))
    known += ([record.source, os.fsdecode(record.facts.root), *record.mounted_as] for record in records)
    exact, others = dict[Source, bytes](), dict[Source, bytes]()
    for by_id, root, *spellings in known:
        with suppress(Failure):  # Another release may have had a provider that this one lacks.
            for name in map(Source.parse, (by_id, *spellings)):
                if wanted in (name, Source(name.provider, name.sandbox)):
                    (exact if wanted == name else others)[Source.parse(by_id)] = os.fsencode(root)
    return exact or others


def find_one(wanted: Source) -> tuple[Source, bytes]:
    if not (found := find(wanted)):
        raise Failure(f"this machine has nothing of {wanted}: see `sandboxmount cache list`", ExitCode.USAGE)
    if len(found) > 1:
        raise Failure(f"choose one of these: {', '.join(sorted(map(str, found)))}", ExitCode.USAGE)
    return found.popitem()
