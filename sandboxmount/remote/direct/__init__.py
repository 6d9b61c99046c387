"""The Direct remote: Kit's file calls, and shell snippets for what they cannot say. It works on any image."""

from sandboxmount.remote.direct.transport import connect

__all__ = ["connect"]
