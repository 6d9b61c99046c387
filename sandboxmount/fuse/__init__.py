"""pyfuse3 requests in, calls on a `Filesystem` out. This is the only package that imports pyfuse3.

session     mounting, serving and unmounting
operations  one handler for each request
interrupts  ending a slow request when its caller is killed
read_lock   a cheaper way for pyfuse3's tasks to take turns at reading requests
"""

from sandboxmount.fuse.session import MountError, Session, mounted

__all__ = ["MountError", "Session", "mounted"]
