"""The Batched remote: a Python script in the sandbox makes real system calls, many to a round trip.

`transport` turns each call into a request, `workers` finds a running script for it, and `worker` carries it there.
`replies` and `listings` check what comes back. `script/` is the other end, which `bundle` fits into a command line.
"""

from sandboxmount.remote.batched.transport import connect

__all__ = ["connect"]
