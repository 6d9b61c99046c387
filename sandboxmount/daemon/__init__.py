"""Runs one mount, from the first call to the provider to the last delivery.

Each file imports only those on the lines below it:

    mount          `MountDaemon`: the order of starting, serving and shutting down
    kernel_mount   Mounts with FUSE, and later removes that mount and no other
    requests/      Answers commands on the control socket
    forwarding/    Carries TCP connections into the sandbox, for `forward`
    process/       Makes the process a Unix service
    wrapping       Puts the wrappers that the options call for around the filesystem
    rescue         Writes out all that this machine has of a source
    attach         Opens a source: its sandbox, journal, cache and filesystem
    shutdown       `Shutdown`: the state that signals and `unmount` share with the daemon
    config         `MountConfig`: what the command line chose
    sandboxes      Finds the sandbox that a source names, and sees that it is running
    identities     Remembers which host or container each id stands for
    known_sources  Finds a source among the histories, caches and journals
    source         Parses and prints SOURCE, which says what to mount
    failures       Turns the lower layers' errors into a `Failure`

Commands use the names below, which all work without FUSE, and `mount.run`, which needs it.
"""

from sandboxmount.daemon.attach import probe, retry_unmounted
from sandboxmount.daemon.config import MountConfig
from sandboxmount.daemon.failures import as_failure
from sandboxmount.daemon.known_sources import find as find_sources
from sandboxmount.daemon.process.logs import journal_prefix, log_to_stderr
from sandboxmount.daemon.process.notify import Notifier
from sandboxmount.daemon.process.preflight import check_can_mount, check_fuse, hidden_files_warning
from sandboxmount.daemon.rescue import RESCUE_REPORT, rescue
from sandboxmount.daemon.sandboxes import deletion_warning, ensure_running, open_sandbox
from sandboxmount.daemon.source import LOCAL, Source, is_reserved, spellings

__all__ = [
    "LOCAL",
    "RESCUE_REPORT",
    "MountConfig",
    "Notifier",
    "Source",
    "as_failure",
    "check_can_mount",
    "check_fuse",
    "deletion_warning",
    "ensure_running",
    "find_sources",
    "hidden_files_warning",
    "is_reserved",
    "journal_prefix",
    "log_to_stderr",
    "open_sandbox",
    "probe",
    "rescue",
    "retry_unmounted",
    "spellings",
]
