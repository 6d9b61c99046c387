"""Tells the kernel what it must forget.

notifier    `Notifier`, the filesystem's listener, and what each release of Linux can do
script      the child process that writes the notices which may block
"""

from sandboxmount.fuse.notifier.notifier import Notifier

__all__ = ["Notifier"]
