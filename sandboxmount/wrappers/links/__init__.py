"""The exceptions to the link rule, which keep links true for the programs that copy, commit or run them.

stored_targets   who is given a link's stored target, and what is stored for a new link
reading          whether git or a copier is reading a link, or the kernel is following it for them
system_programs  the targets outside the mount that any program may follow
"""

from sandboxmount.wrappers.links.stored_targets import StoredTargets

__all__ = ["StoredTargets"]
