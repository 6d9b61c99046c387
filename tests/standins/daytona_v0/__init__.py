"""A loopback stand-in for Daytona 0.x: the control plane and the toolbox of one sandbox, beside an empty V2 account.

Its replies are built with the models of the SDK's generated clients. GUESS marks what those do not say.
Beside the orders of `tests.standins.faults`, it takes:

    {"status": "stopped"}       running, stopped, deleted or gone
    {"status": "stopping", "settles": {"as": "stopped", "after_reads": 2}}
                                the same for stopping, pausing and starting, during which no transition is accepted
    {"sizes": {PATH: 4096}}     these files claim a size that is not theirs, as those of /sys do
    {"has_terminals": false}    be a daemon from before the route that opens a terminal

Routes are named like "POST /process/execute".

Not served: the file calls other than a description and a signed download, and sessions. Kit uses none of them.
"""
