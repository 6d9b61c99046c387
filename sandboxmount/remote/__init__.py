"""Few round trips and safe retries between `vfs` and Kit.

remote       `Remote`: the interface
connect      choosing between the two remotes
transport    what each of them implements: one attempt at each call
batched/     the remote that runs our script in the sandbox
direct/      the remote that needs only Kit's file calls
connection   deadlines, retries, and whether the sandbox can be reached
patience     how long each wait lasts, by the link's latency
prober       asking the provider for the sandbox's state, which measures that latency
offline      for `--offline`: giving up quickly, and connecting late
script_watches    watching each listed directory from a script of ours
watches      the provider's watches, for a sandbox that cannot run that
locks        a file's locks, held in the sandbox
stager       uploading a large write ahead of its change
handle       a Kit handle as this layer uses it
pool         Kit handles, each of which serves one call at a time
clock        the sandbox's time
changes      what can be changed, and `encoding` its form as JSON
rule         whether a change overwrites, leaves a copy or is refused
model        stats, versions and the like
errors, paths, concurrency    small tools that `vfs` uses too
"""

from sandboxmount.remote import paths, rule
from sandboxmount.remote.batched.watcher import digest_of
from sandboxmount.remote.changes import (
    RENAME_EXCHANGE,
    RENAME_NOREPLACE,
    Change,
    Expected,
    HeldLock,
    Op,
    Outcome,
    Save,
    derived_id,
    new_change_id,
    new_conflict_name,
    new_replaced_name,
)
from sandboxmount.remote.concurrency import Signal, background, backoff, outliving_caller
from sandboxmount.remote.connect import connect, connect_later
from sandboxmount.remote.connection import Connection, ConnectionState
from sandboxmount.remote.encoding import decode_change, encode_change
from sandboxmount.remote.errors import NoAnswer, os_error
from sandboxmount.remote.handle import LateHandle, SandboxHandle
from sandboxmount.remote.locks import LAST_BYTE, Grant, Lock, LockedFile, LockMode, LockRequest
from sandboxmount.remote.model import UNKNOWN_ID, Chunk, Entries, Identity, Stat, Usage, User, Version
from sandboxmount.remote.offline import LateRemote, OfflineConnection
from sandboxmount.remote.patience import Patience, Wait
from sandboxmount.remote.remote import Remote
from sandboxmount.remote.script_watches import watches_for
from sandboxmount.remote.transport import MAX_READ, Abilities, Profile, SandboxFacts
from sandboxmount.remote.watches import Watches

__all__ = [
    "LAST_BYTE",
    "MAX_READ",
    "RENAME_EXCHANGE",
    "RENAME_NOREPLACE",
    "UNKNOWN_ID",
    "Abilities",
    "Change",
    "Chunk",
    "Connection",
    "ConnectionState",
    "Entries",
    "Expected",
    "Grant",
    "HeldLock",
    "Identity",
    "LateHandle",
    "LateRemote",
    "Lock",
    "LockMode",
    "LockRequest",
    "LockedFile",
    "NoAnswer",
    "OfflineConnection",
    "Op",
    "Outcome",
    "Patience",
    "Profile",
    "Remote",
    "SandboxFacts",
    "SandboxHandle",
    "Save",
    "Signal",
    "Stat",
    "Usage",
    "User",
    "Version",
    "Wait",
    "Watches",
    "background",
    "backoff",
    "connect",
    "connect_later",
    "decode_change",
    "derived_id",
    "digest_of",
    "encode_change",
    "new_change_id",
    "new_conflict_name",
    "new_replaced_name",
    "os_error",
    "outliving_caller",
    "paths",
    "rule",
    "watches_for",
]
