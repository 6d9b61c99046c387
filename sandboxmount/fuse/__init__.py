"""pyfuse3 requests in, calls on a `Filesystem` out. This is the only package that imports pyfuse3.

session        mounting, serving and unmounting
operations     one handler for each request that pyfuse3 passes on
lock_requests  the handlers for flock and fcntl
lock_owners    ending locks when their files are closed
interrupts     ending a request when a signal comes for its caller
notifier       telling the kernel what it must forget
errors         the errno for a handler's exception
stderr         capturing libfuse's complaints
request_loop   answering a run of requests with no turn of the loop between them
task_scope     the cancel scope that a task's requests share
shim           the C that gives us what libfuse has and pyfuse3 lacks
"""

from sandboxmount.fuse.shim import LIBFUSE_VERSION  # isort: skip  # It must be loaded before pyfuse3.
from sandboxmount.fuse.session import MountError, Session, mounted

__all__ = ["LIBFUSE_VERSION", "MountError", "Session", "mounted"]
