"""The `sandboxmount` command: arguments, messages and tables, in one file a command.

Help and completion must be instant, so a module here imports trio, rich and the lower layers only
inside the functions that use them.
"""

from sandboxmount.cli.program import main

__all__ = ["main"]
