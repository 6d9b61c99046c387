"""Everything that the command line decided about one mount."""

from dataclasses import dataclass
from pathlib import Path

from sandboxmount import vfs
from sandboxmount.daemon.source import Source
from sandboxmount.history.limits import Limits


@dataclass(frozen=True)
class MountConfig:
    source: Source
    mountpoint: Path
    settings: vfs.Settings
    kernel_options: frozenset[str]
    supports_git: bool
    raises_events: bool
    history: Limits | None  # None keeps no history.
    forwards: tuple[tuple[int, int], ...] = ()  # Each is a port here, and one in the sandbox.
