"""What libfuse has and pyfuse3 lacks: lock requests, interrupts and some open flags. `_shim.c` says how.

Import this before pyfuse3. It raises ImportError, with the reason in one line, if it cannot get between the two.
"""

import contextlib
import ctypes
import importlib
import os
import sys

from sandboxmount.fuse.stderr import captured_stderr

try:
    from sandboxmount.fuse.shim._shim import (
        attach,
        bind,
        caller_of,
        current_close,
        current_request,
        is_interrupted,
        reply,
        reply_lock,
        session_descriptor,
        set_open_flags,
        was_reached,
    )
except ModuleNotFoundError as error:
    raise ImportError("the part of sandboxmount that handles locks and interrupts was not compiled") from error

__all__ = [
    "LIBFUSE_VERSION",
    "attach",
    "caller_of",
    "current_close",
    "current_request",
    "is_interrupted",
    "reply",
    "reply_lock",
    "session_descriptor",
    "set_open_flags",
]


def _interpose() -> str:
    if "pyfuse3" in sys.modules:
        raise ImportError("pyfuse3 was imported too early to be given handlers for locks and interrupts")
    ctypes.CDLL(sys.modules[f"{__name__}._shim"].__file__, os.RTLD_GLOBAL)
    pyfuse3 = importlib.import_module("pyfuse3")
    version = bind(os.fsencode(pyfuse3.__file__ or ""))
    with contextlib.suppress(RuntimeError), captured_stderr():
        # The shim refuses this session. If the call goes past it, libfuse refuses the option.
        pyfuse3.init(pyfuse3.Operations(), "/nonexistent", {"not-a-mount"})
    if not was_reached():
        raise ImportError(f"this build of pyfuse3, on libfuse {version}, takes no handlers for locks and interrupts")
    return version


LIBFUSE_VERSION = _interpose()
