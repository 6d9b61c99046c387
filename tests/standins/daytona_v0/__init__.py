"""A loopback stand-in for Daytona 0.x: the control plane and the toolbox of one sandbox, beside an empty V2 account.

Its replies are built with the models of the SDK's generated clients. GUESS marks what those do not say.
Beside the orders of `tests.standins.faults`, it takes {"status": STATUS}: running, stopped, deleted or gone.
Routes are named like "POST /process/execute".

Not served: the file calls other than a signed download, and sessions. Kit uses none of them.
"""
