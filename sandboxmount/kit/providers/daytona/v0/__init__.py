"""Daytona 0.x, through the SDK's `v0` namespace. Importing this needs the `daytona-v0` extra.

Its file calls follow symlinks and its commands take and give only text. So it is treated as a sandbox in which we can
only start commands, and these files make that exact:

    backend    Finds sandboxes, and gives each its lifecycle, its launcher and its downloads
    execute    Runs a command that has no input, in one request
    terminal   Runs a command that has input, through a terminal in raw mode
    errors     The SDK's errors as Kit's
"""

from sandboxmount.kit.providers.daytona.v0.backend import V0Account

__all__ = ["V0Account"]
