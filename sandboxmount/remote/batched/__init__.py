"""The Batched remote: a Python script in the sandbox makes real system calls, many to a round trip.

`transport` turns each call into one of `requests`, `workers` finds a running script for it, and `worker` sends it.
`replies` and `listings` check what comes back, `holder` talks to a script that holds locks, and `watcher` to one that
watches directories. `script/` is the other end, which runs in the sandbox.
"""

from sandboxmount.remote.batched.transport import connect

__all__ = ["connect"]
