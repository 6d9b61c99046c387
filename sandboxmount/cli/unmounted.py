"""What needs the user although it is not mounted, for `status`."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from sandboxmount.cli import service
from sandboxmount.common import directories
from sandboxmount.common.errors import Failure
from sandboxmount.control import deleted, mount_table
from sandboxmount.control.protocol import Message


class Unmounted(NamedTuple):
    mountpoint: str  # Empty if it has none.
    source: str
    state: str
    unsent: int
    advice: str


def find(reports: Sequence[Message]) -> Iterator[Unmounted]:
    """`reports` are those of all of the user's mounts."""
    unsent = _unheld_changes([each["source"] for each in reports if not (each["error"] or each["read_only"])])
    gone = deleted.every()
    for path, source in gone.items():
        if not mount_table.at(path):
            yield Unmounted(str(path), source, "deleted", unsent.pop(source, 0), advice_for_deleted(source))
    for unit in service.unmounted():
        if unit.mountpoint not in gone:
            source, state = unit.settings().get("SOURCE", ""), unit.state()
            yield Unmounted(str(unit.mountpoint), source, state.name, _take_changes(source, unsent), state.advice)
    for source, count in unsent.items():
        advice = "mount it to deliver its changes, or save them with `sandboxmount unsent export`"
        yield Unmounted("", source, "not mounted", count, advice)


def changes_of(source: str) -> int:
    return _take_changes(source, _unheld_changes([]))


def advice_for_deleted(source: str) -> str:
    return f"save what this machine has of it with `sandboxmount rescue {shlex.quote(source)} DIRECTORY`"


def _take_changes(source: str, unsent: dict[str, int]) -> int:
    """A service has its source as the user wrote it, and a journal has it by id."""
    if not unsent:
        return 0
    from sandboxmount import daemon

    try:
        wanted = daemon.Source.parse(source)
    except Failure:
        return 0
    by_id = (each for each in daemon.find_sources(wanted) if wanted.path != "/" or each.path == "/")
    return sum(unsent.pop(str(each), 0) for each in (wanted, *by_id))


def _unheld_changes(held: list[str]) -> dict[str, int]:
    """A mount locks its journal's directory. Reading the journals takes a slow import."""
    locked = set(re.findall(r"FLOCK .* \w+:\w+:(\d+) ", Path("/proc/locks").read_text()))
    if all(str(each.inode()) in locked for each in _journal_directories()):
        return {}
    from sandboxmount import vfs
    from sandboxmount.daemon import Source

    journals, errors = vfs.list_unsent(directories.state())
    counts = {str(Source.of_journal(each.origin)): len(each.numbers) for each in journals}
    return {source: count for source, count in counts.items() if source not in held} | dict.fromkeys(
        map(str, errors), 0
    )


def _journal_directories() -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(directories.state() / "journals"))
    except FileNotFoundError:
        return []
