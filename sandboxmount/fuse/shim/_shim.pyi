# A request is known by libfuse's pointer to it, which must not be used once the request has been answered.

from collections.abc import Callable

def bind(pyfuse3_path: bytes, /) -> str:
    """Find the libfuse that pyfuse3 has loaded, and return its version. Raises ImportError."""

def was_reached() -> bool:
    """Whether pyfuse3's call for a new session has come here. Until `attach`, it gets none."""

def attach(
    on_interrupt: Callable[[int], None],
    on_lock: Callable[[int, int, int, int, int, tuple[int, int, int, int], bool], None] | None,
    /,
) -> None:
    """Set the callbacks for the next session. Each is given a request, and must not answer it before it returns.

    `on_lock` also gets the inode, the handle, the owner, fcntl's command, the lock's type, start, length and pid, and
    whether it is from flock. With None, the kernel keeps locks itself.
    """

def session_descriptor() -> int:
    """The device's, while mounted."""

def current_request() -> int:
    """The request of the pyfuse3 handler that has just been called. Ask before any await."""

def current_close() -> tuple[int, int]:
    """The inode of the flush or release that has just been called, and a flush's lock owner. Ask before any await."""

def caller_of(request: int, /) -> int:
    """The thread that waits for it, or 0 if this pid namespace cannot see that."""

def is_interrupted(request: int, /) -> bool: ...
def reply(request: int, errno: int, /) -> None:
    """Answer a lock request, with 0 for success."""

def reply_lock(request: int, lock: tuple[int, int, int, int], /) -> None:
    """Answer F_GETLK with a type, start, length and pid."""

def set_open_flags(skips_flush: bool, caches_listing: bool, keeps_listing: bool, /) -> None:
    """For the next reply to an open, create or opendir. Its handler must return with no await after this."""
