"""A loopback stand-in for Modal's control plane and task command router, on one plaintext HTTP/2 port.

Beside the orders of `tests.standins.faults`, it takes:

    {"status": "stopped"}     running, stopped (only an sx- sandbox can resume), deleted, or gone (lookups fail too)
    {"drop_watches": true}    every watch ends
    {"mute_watches": true}    every open watch loses its events from now on, and does not say so

Routes are RPC names, like "TaskExecStart". A failure's `status` names a gRPC status, and 0 means
UNAVAILABLE. Each reply also counts execs under `verbs`: "Stat", "ListFiles" and so on, or "Run".
The route of a `forge` is one of those verbs, and its text is what the exec prints.
"""
