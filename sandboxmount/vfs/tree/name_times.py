"""When each of an inode's names was last known to be right. A stat through one hard link says nothing of another."""

import math
from typing import TYPE_CHECKING

from sandboxmount.remote import Stat

if TYPE_CHECKING:
    from sandboxmount.vfs.tree.inode import Inode, Place

UNSENT = math.inf  # In place of a time, for a name that an unsent change may have given.


def name_seen_at(inode: "Inode", place: "Place") -> float:
    at = inode.names_seen_at.get(place, UNSENT) if inode.names_seen_at else UNSENT
    return inode.seen_at if at == UNSENT else at


def note_name_seen(inode: "Inode", place: "Place", at: float) -> None:
    if inode.other_names and inode.names_seen_at:
        inode.names_seen_at[place] = at
    else:
        inode.names_seen_at = {place: at} if at < inode.seen_at else None


def is_name_ours(inode: "Inode", place: "Place") -> bool:
    """Whether its unsent changes have no other name to go by, or may have given this one. The sandbox decides the rest.

    With no inode numbers, our own write would make the name that it goes by look like another file's.
    """
    if not inode.has_pending:
        return False
    if not inode.other_names or (inode.names_seen_at or {}).get(place) == UNSENT:
        return True
    return not inode.shown.inode and place not in inode.other_names


def is_news(inode: "Inode", place: "Place", stat: Stat | None, at: float) -> bool:
    """Whether what the sandbox had at one of its names at that time is the latest word on that name."""
    # With no inode number, an older stat of the same file would pass for another file's.
    seen_at = name_seen_at(inode, place) if stat is None or stat.inode else inode.seen_at
    return at >= seen_at and not is_name_ours(inode, place)
