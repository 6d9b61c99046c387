"""pyfuse3 requests in, calls on a `Filesystem` out. This is the only package that imports pyfuse3.

session       mounting, serving and unmounting
operations    one handler for each request
interrupts    ending a slow request when its caller is killed
request_loop  answering a run of requests with no turn of the loop between them
task_scope    the cancel scope that a task's requests share
"""

from sandboxmount.fuse.session import MountError, Session, mounted

__all__ = ["MountError", "Session", "mounted"]
