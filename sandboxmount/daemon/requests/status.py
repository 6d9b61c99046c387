"""A mount's state as `status --json` prints it. docs/commands.md describes each key.

The keys are public, and are written out here so that renaming a field cannot change them.
"""

import os
from pathlib import Path

from sandboxmount.control.protocol import Message
from sandboxmount.daemon.attach import AttachedSandbox
from sandboxmount.daemon.wrapping import Wrapped, local_store
from sandboxmount.wrappers.inotify import Inotify


def encode_status(
    attached: AttachedSandbox,
    wrapped: Wrapped,
    changes_commands: int,
    log_file: Path | None,
    forwards: list[tuple[int, int]],
) -> Message:
    """The command adds `mountpoint` and `error`, which it knows even if the daemon is dead."""
    sandbox, fs, settings, inotify = attached.sandbox, attached.fs, attached.settings, wrapped.inotify
    status, deletes_at, store = fs.status(), sandbox.traits.deletes_at, local_store(attached)
    return {
        "source": str(attached.source),
        "provider": attached.source.provider,
        "sandbox": attached.source.sandbox,
        "pid": os.getpid(),
        "log": str(log_file) if log_file else None,
        "root": os.fsdecode(fs.root),
        "read_only": settings.read_only,
        "write_back": settings.write_back,
        "offline": settings.offline,
        "local_names": sorted(map(os.fsdecode, settings.local_names)),
        "local_store": str(store) if store else None,
        "forwards": forwards,
        "link": status.link,
        "link_reason": status.link_reason,
        "down_since": status.down_since.isoformat(timespec="seconds") if status.down_since else None,
        "remote": status.remote,
        "limits": list(status.limits),
        "freshness": status.freshness,
        "events": _events(inotify, settings.read_only),
        "watchers": changes_commands + (inotify.watchers if inotify else 0),
        "unsent_changes": status.unsent_changes,
        "unsent_bytes": status.unsent_bytes,
        "queue_full": status.is_queue_full,
        "parked": status.parked,
        "conflicts": [os.fsdecode(conflict.copy) for conflict in status.conflicts],
        "replaced": [os.fsdecode(kept.copy) for kept in status.replaced],
        "hidden_from_git": [os.fsdecode(path[1:]) for path in wrapped.guard.files_with_hidden_text],
        "tracked": sorted(map(os.fsdecode, wrapped.history.recorder.tops)) if wrapped.history else [],
        "history_error": wrapped.history.recorder.problem if wrapped.history else None,
        "advice": list(status.advice),
        "cache_bytes": status.cache_bytes,
        "cache_limit": status.cache_limit,
        "deletes_at": deletes_at.isoformat() if deletes_at else None,
    }


def _events(inotify: Inotify | None, is_read_only: bool) -> str:
    if inotify:
        return "failed" if inotify.has_failed else "on"
    return "read-only" if is_read_only else "off"
