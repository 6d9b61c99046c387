"""A change, together with the nodes that it is about, and how it shows in their tree."""

from dataclasses import dataclass
from typing import NamedTuple

from sandboxmount.remote import RENAME_EXCHANGE, Change, Op, Stat
from sandboxmount.vfs.layers import Layer
from sandboxmount.vfs.node import Fate, Node
from sandboxmount.vfs.nodes import Nodes


class Place(NamedTuple):
    directory: Node
    name: bytes


@dataclass(eq=False, slots=True)
class Intent:
    change: Change
    node: Node
    source: Place | None = None  # The name that it takes away.
    target: Place | None = None  # The name that it gives.
    displaced: Node | None = None  # What had that name.
    layer: Layer | None = None
    is_shown: bool = False
    is_uncertain: bool = False  # It failed for want of an answer, so it may have happened.

    @property
    def nodes(self) -> tuple[Node, ...]:
        return (self.node, self.displaced) if self.displaced else (self.node,)

    @property
    def is_exchange(self) -> bool:
        return bool(self.change.flags & RENAME_EXCHANGE)

    def hold(self, number: int) -> None:
        """From now until `release`, listings do not overrule what is shown of its nodes."""
        for node in self.nodes:
            node.changes += (number,)
            if self.source:
                node.moves += (number,)
        if self.source and self.is_shown:
            directory, name = self.source
            directory.vacated = directory.vacated or {}
            directory.vacated[name] = number

    def release(self, number: int) -> None:
        for node in self.nodes:
            node.changes = tuple(other for other in node.changes if other != number)
            node.moves = tuple(other for other in node.moves if other != number)
        if self.source:
            directory, name = self.source
            if directory.vacated and directory.vacated.get(name) == number:
                del directory.vacated[name]

    def show(self, nodes: Nodes) -> None:
        self.is_shown = True
        node, displaced, op = self.node, self.displaced, self.change.op
        if op is Op.SETATTR:
            node.stamp()
            node.stat = with_attributes(
                node.stat, self.change.mode, self.change.uid, self.change.gid, self.change.mtime_ns
            )
        if self.target and displaced:
            take_name(nodes, displaced, self.target)
        if self.source:
            take_name(nodes, node, self.source)
        if self.target:
            give_name(nodes, node, self.target)
        if self.source and displaced and self.is_exchange:
            give_name(nodes, displaced, self.source)
            displaced.was_disturbed = True


def give_name(nodes: Nodes, node: Node, place: Place) -> None:
    nodes.attach(node, *place)
    _count(node, place, 1)


def take_name(nodes: Nodes, node: Node, place: Place) -> None:
    if place.directory.child(place.name) is node:
        nodes.detach(*place, Fate.UNLINKED)
    node.was_disturbed = node.is_shared
    _count(node, place, -1)


def with_attributes(stat: Stat, mode: int | None, uid: int | None, gid: int | None, mtime_ns: int | None) -> Stat:
    return stat._replace(
        mode=stat.mode if mode is None else stat.mode & ~0o7777 | mode,
        uid=stat.uid if uid is None else uid,
        gid=stat.gid if gid is None else gid,
        mtime_ns=stat.mtime_ns if mtime_ns is None else mtime_ns,
    )


def _count(node: Node, place: Place, names: int) -> None:
    is_directory = node.stat.is_directory
    place.directory.stamp(modified=True, links=names if is_directory else 0)
    node.stamp(links=0 if is_directory else names)
