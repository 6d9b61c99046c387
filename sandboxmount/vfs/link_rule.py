"""The link rule. The kernel resolves a symlink's target on this machine, so no target may lead out of the mount."""

from sandboxmount.remote import paths

BLOCKED = b".sandboxmount-blocked-link"  # This name can be neither looked up nor created.


def contain(target: bytes, root: bytes, depth: int) -> bytes | None:
    """The target to show for a link whose directory is `depth` levels below `root`. None if it might lead out."""
    parts = [part for part in target.split(b"/") if part not in (b"", b".")]
    if target.startswith(b"/"):
        root_parts = [part for part in root.split(b"/") if part]
        below = parts[len(root_parts) :]
        if parts[: len(root_parts)] != root_parts or b".." in below:
            return None
        relative = b"/".join([b".."] * depth + below) or b"."
        if below and target.endswith((b"/", b"/.")):
            relative += b"/"  # It still leads only to a directory.
        return relative if len(relative) <= paths.PATH_MAX else None
    # After a name, ".." could climb out of wherever a link of that name leads.
    climbs = parts.count(b"..")
    return target if climbs <= depth and parts[:climbs] == [b".."] * climbs else None


def placeholder(target: bytes) -> bytes:
    """What is shown for a target that is not allowed. It has no "..", so normalising cannot remove its first name."""
    parts = [b"(..)" if part == b".." else part for part in target.split(b"/")]
    text = b"/".join([BLOCKED, *parts])
    return text if len(text) <= paths.PATH_MAX else text[: paths.PATH_MAX - 5] + b"(cut)"


def is_placeholder(target: bytes) -> bool:
    return target.partition(b"/")[0] == BLOCKED
