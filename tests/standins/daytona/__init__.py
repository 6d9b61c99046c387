"""A loopback stand-in for Daytona V2: the control plane and the toolbox of one sandbox.

Beside the orders of `tests.standins.faults`, it takes:

    {"status": "stopped"}     force a lifecycle status: running, paused, stopped, deleted, or gone (reads give 404)
    {"status": "stopping", "settles": {"as": "stopped", "after_reads": 2}}
                              the same for stopping, pausing and booting, during which no transition is accepted
    {"overflow": true}        every watch loses its queued events, and says so
    {"drop_watches": true}    every watch ends
    {"mute_watches": true}    every open watch loses its events from now on, and does not say so
    {"expire_tokens": true}

Routes are named like "GET /files/info". A failure's `status` is an HTTP status, and 0 cuts the
connection; it may also carry `code`, `retry_after` and more of a `body`.

Not served: sandbox create, sessions, code kernels, git, and the sandbox event socket (its 404
makes the SDK poll instead).
"""
