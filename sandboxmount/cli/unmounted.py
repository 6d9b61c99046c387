"""What needs the user although it is not mounted, for `status`."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import astuple
from typing import NamedTuple

from sandboxmount.common import directories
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
    for path, source in deleted.every().items():
        if not mount_table.at(path):
            yield Unmounted(str(path), source, "deleted", unsent.pop(source, 0), advice_for_deleted(source))
    for source, count in unsent.items():
        advice = "mount it to deliver its changes, or see `sandboxmount unsent list`"
        yield Unmounted("", source, "not mounted", count, advice)


def advice_for_deleted(source: str) -> str:
    return f"save what this machine has of it with `sandboxmount rescue {shlex.quote(source)} DIRECTORY`"


def _unheld_changes(held: list[str]) -> dict[str, int]:
    """Each writable mount has one journal. Reading the others takes a slow import."""
    if len(list(directories.state().glob("journals/*"))) <= len(held):
        return {}
    from sandboxmount import vfs
    from sandboxmount.daemon import Source

    journals, errors = vfs.list_unsent(directories.state())
    counts = {str(Source(*astuple(each.origin))): len(each.numbers) for each in journals}
    return {source: count for source, count in counts.items() if source not in held} | dict.fromkeys(
        map(str, errors), 0
    )
