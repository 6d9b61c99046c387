"""pyfuse3 requests in, `vfs` calls out."""

from sandboxmount.fuse.session import MountError, Session, mounted

__all__ = ["MountError", "Session", "mounted"]
