"""Runs the bundled script once for each order on stdin, and kills it at the system call that the order names.

The arguments are the bundle's last two. Forking makes a run cheap enough to try every call of every change.
"""

import ctypes  # noqa: F401  The runs may lose the right to read this Python's library.
import errno
import importlib
import json
import os
import signal
import sys
import traceback

NOBODY = 65534
EFFECTS = [
    "open",
    "write",
    "ftruncate",
    "chmod",
    "lchown",
    "utime",
    "mkdir",
    "mknod",
    "symlink",
    "link",
    "rename",
    "unlink",
    "rmdir",
]


def die_at(step):
    """A write has two steps: before it, and halfway through."""

    def is_due():
        nonlocal step
        step -= 1
        return step == -1

    def mortal(name, call):
        def wrapper(*arguments, **options):
            if is_due():
                os.kill(os.getpid(), signal.SIGKILL)
            if name == "write" and is_due():
                call(arguments[0], arguments[1][: len(arguments[1]) // 2])
                os.kill(os.getpid(), signal.SIGKILL)
            return call(*arguments, **options)

        return wrapper

    for name in EFFECTS:
        setattr(os, name, mortal(name, getattr(os, name)))


def refuse(name, code):
    def refusal(*_, **__):
        raise OSError(code, os.strerror(code))

    setattr(os, name, refusal)


def run(order, serve):
    os.dup2(os.open(order["request"], os.O_RDONLY), 0)
    os.dup2(os.open(order["reply"], os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 1)
    if os.geteuid() == 0:
        os.setgroups([])
        os.setgid(NOBODY)
        os.setuid(NOBODY)
    if order["volume"]:
        refuse("rename", errno.ENOSYS)
    if order["step"] is not None:
        die_at(order["step"])
    return serve()


def main():
    boot = {"__name__": "boot"}
    exec(sys.argv[1], boot)
    sys.meta_path.insert(0, boot["Bundle"](sys.argv.pop(2)))
    importlib.import_module(boot["PACKAGE"] + ".changes")
    serve = importlib.import_module(boot["PACKAGE"] + ".main").serve
    for line in sys.stdin:
        child = os.fork()
        if child == 0:
            try:
                os._exit(run(json.loads(line), serve))
            finally:
                traceback.print_exc()
                os._exit(1)
        print(os.waitpid(child, 0)[1], flush=True)


if __name__ == "__main__":
    main()
