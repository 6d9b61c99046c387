"""pyfuse3 requests in, calls on a `Filesystem` out. This is the only package that imports pyfuse3."""

from sandboxmount.fuse.session import MountError, Session, mounted

__all__ = ["MountError", "Session", "mounted"]
