"""What a user can choose about a mount's behaviour."""

from dataclasses import dataclass

MIN_CACHE_SIZE = 1 << 20


@dataclass(frozen=True)
class Settings:
    read_only: bool = False
    write_back: bool = False
    untrusted: bool = False
    ttl: float = 1.0
    timeout: float = 30.0
    idle: float = 60.0  # 0 never sleeps.
    cache_size: int = 2 << 30
    raw_symlinks: bool = False
    map_owners: bool = True
    direct: bool = False
    start: bool = False
    local_names: frozenset[bytes] = frozenset()  # `--local`: the sandbox's directories of these names are not listed.
    offline: bool = False  # It needs `write_back`.
    shares_locks: bool = True  # With the sandbox. Otherwise the kernel keeps them, and we hear of none.
    keeps_cache: bool = True  # After the mount has ended.
