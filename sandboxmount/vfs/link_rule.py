"""The link rule. The kernel resolves a symlink's target on this machine, so no target may lead out of the mount."""

import re

from sandboxmount.remote import paths

BLOCKED = b".sandboxmount-blocked-link"  # This name can be neither looked up nor created.

_CUT = b"(cut)"
# A placeholder puts one more pair of brackets around such a name, so that it can be turned back.
_DOTS = re.compile(rb"\(*\.\.\)*")


def contain(target: bytes, root: bytes, depth: int) -> bytes | None:
    """The target to show for a link whose directory is `depth` levels below `root`. None if it might lead out."""
    if is_placeholder(target):  # A copy of the link must not be taken for a copy of another.
        return None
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
    parts = [b"(%s)" % part if _DOTS.fullmatch(part) else part for part in target.split(b"/")]
    text = b"/".join([BLOCKED, *parts])
    return text if len(text) <= paths.PATH_MAX else text[: paths.PATH_MAX - len(_CUT)] + _CUT


def target_of_placeholder(text: bytes) -> bytes | None:
    """The inverse of `placeholder`. None for any other text, and for one that was cut short."""
    parts = text.split(b"/")[1:]
    target = b"/".join(part[1:-1] if _DOTS.fullmatch(part[1:-1]) and _DOTS.fullmatch(part) else part for part in parts)
    is_cut = len(text) == paths.PATH_MAX and text.endswith(_CUT)
    return target if target and not is_cut and placeholder(target) == text else None


def is_placeholder(target: bytes) -> bool:
    return target.partition(b"/")[0] == BLOCKED
