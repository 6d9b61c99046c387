"""Whether a stat from the sandbox describes the file that an inode stands for, or another that took its name."""

from stat import S_IFMT

from sandboxmount.remote import Stat
from sandboxmount.vfs.tree.inode import Inode


def is_same_type(one: Stat, other: Stat) -> bool:
    return S_IFMT(one.mode) == S_IFMT(other.mode)


def can_adopt_replacement(inode: Inode, stat: Stat) -> bool:
    """Whether the inode can take on a file that has replaced it, since nothing depends on the old one."""
    is_in_use = inode.handles or inode.other_names or inode.has_pending
    return inode.shown.is_file and stat.is_file and stat.links <= 1 and not is_in_use


def keeps_inode(inode: Inode, stat: Stat) -> bool:
    """Whether the inode stays when the sandbox is seen to have this at its name."""
    return _is_same_file(inode, stat) or (inode.stale_retries > 0 and can_adopt_replacement(inode, stat))


def would_change_version(inode: Inode, stat: Stat | None, at: float) -> bool:
    """Whether `Tree.observe_name` would keep the inode, and give it another version."""
    if stat is None or stat.version == inode.remote_version or inode.has_pending or at < inode.seen_at:
        return False
    return keeps_inode(inode, stat)


def _is_same_file(inode: Inode, stat: Stat) -> bool:
    """A directory or symlink belongs to its path, whatever its inode number in the sandbox."""
    shown = inode.shown
    if not is_same_type(shown, stat):
        return False
    if inode.other_names and not stat.inode:
        # With no inode number to go by, names that we linked become separate files as soon as they differ.
        return stat.version == inode.remote_version
    return not stat.may_have_several_names or shown.identity == stat.identity
