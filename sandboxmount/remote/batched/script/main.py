"""Starts the part that the arguments name. Each compiles only the modules that it needs."""

import os
import sys

from . import protocol


def serve() -> int:
    os.umask(0)
    os.chdir("/")
    if sys.argv[2:] == [protocol.HOLD_LOCKS]:
        from . import holder

        return holder.serve()
    if sys.argv[2:3] == [protocol.WATCH]:
        from . import watcher

        return watcher.serve(sys.argv[3:])
    from . import calls

    return calls.serve()
