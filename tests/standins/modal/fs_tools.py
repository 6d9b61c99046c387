"""The program that Modal's SDK executes for each file call."""

import contextlib
import ctypes
import errno
import grp
import json
import os
import pwd
import select
import shutil
import stat
import struct
import time

FS_TOOLS = "/__modal/.bin/modal-sandbox-fs-tools"
CHUNK = 256 * 1024


class ToolError(Exception):
    """Raised with (error_kind, message)."""


ERROR_KINDS = {
    errno.ENOENT: "NotFound",
    errno.EACCES: "PermissionDenied",
    errno.EPERM: "PermissionDenied",
    errno.ENOTDIR: "NotDirectory",
    errno.EISDIR: "IsDirectory",
    errno.ENOTEMPTY: "DirectoryNotEmpty",
    errno.EEXIST: "PathAlreadyExists",
}

IN_MODIFY, IN_ATTRIB, IN_CLOSE_WRITE = 0x2, 0x4, 0x8
IN_MOVED_FROM, IN_MOVED_TO, IN_CREATE, IN_DELETE = 0x40, 0x80, 0x100, 0x200
IN_DELETE_SELF, IN_Q_OVERFLOW, IN_IGNORED, IN_ISDIR = 0x400, 0x4000, 0x8000, 0x40000000
WATCH_NAMES = {
    IN_CREATE: "Create",
    IN_MODIFY: "Modify",
    IN_ATTRIB: "Modify",
    IN_CLOSE_WRITE: "Access",  # GUESS: which accesses are reported
    IN_DELETE: "Remove",
    IN_DELETE_SELF: "Remove",
    IN_MOVED_FROM: "RenameFrom",
    IN_MOVED_TO: "RenameTo",
}


def lossy(name):
    """GUESS: bytes that are not UTF-8 come back as U+FFFD."""
    return os.fsencode(name).decode("utf-8", "replace")


def id_name(lookup, number):
    try:
        return lookup(number)[0]
    except KeyError:
        return str(number)


class FsTool:
    """One fs-tools invocation. Runs on a thread, talking over pipes like a process."""

    def __init__(self, opts, stdin, stdout):
        self.opts, self.stdin, self.stdout = opts, stdin, stdout

    def run(self, argv, stderr):
        try:
            (text,) = argv
            ((verb, args),) = json.loads(text).items()
            args["path"].encode("utf-8")  # GUESS: an unpaired surrogate is a parse error
            action = getattr(self, "do_" + verb)
        except (ValueError, KeyError, TypeError, AttributeError) as exc:
            stderr.write(f"cannot parse command: {exc!a}\n".encode())
            return 2
        try:
            action(**args)
            self.stdout.flush()
            return 0
        except ToolError as exc:
            kind, message = exc.args
        except OSError as exc:
            kind, message = ERROR_KINDS.get(exc.errno, "Io"), exc.strerror or "I/O error"
        except (TypeError, ValueError) as exc:
            kind, message = "Io", f"bad arguments: {exc!a}"
        stderr.write(json.dumps({"version": 1, "error_kind": kind, "message": message}).encode())
        return 1

    def locate(self, path, follow=True, ancestors=False):
        """Resolve `path`, refusing it unless it lands inside the allowed directory."""
        if not path.startswith("/"):
            raise ToolError("Io", "path is not absolute")
        parent, leaf = os.path.split(path)
        if follow or leaf in ("", ".", ".."):
            real = os.path.realpath(path)
        else:
            real = os.path.join(os.path.realpath(parent), leaf)
        shared = os.path.commonpath([real, self.opts.allow])
        if shared == self.opts.allow or (ancestors and shared == real):
            return real
        raise ToolError("PermissionDenied", "outside the stand-in's allowed directory")

    def describe(self, real, shown):
        st = os.lstat(real)
        # GUESS (as in Modal's own test double): fifos, sockets and devices are "file".
        kind = {stat.S_IFDIR: "directory", stat.S_IFLNK: "symlink"}.get(stat.S_IFMT(st.st_mode), "file")
        info = {
            "name": lossy(os.path.basename(shown.rstrip("/"))),
            "path": lossy(shown),
            "type": kind,
            "size": st.st_size,
            "mode": st.st_mode,
            "permissions": format(st.st_mode & 0o7777, "04o"),
            "owner": id_name(pwd.getpwuid, st.st_uid),
            "group": id_name(grp.getgrgid, st.st_gid),
            "modified_time": float(int(st.st_mtime)) if self.opts.coarse_mtime else st.st_mtime,
        }
        if kind == "symlink":
            info["symlink_target"] = lossy(os.readlink(real))
        return info

    def do_Stat(self, path):
        real = self.locate(path, follow=False, ancestors=True)
        self.stdout.write(json.dumps(self.describe(real, path)).encode())

    def do_ListFiles(self, path):
        real, found = self.locate(path), []
        for name in sorted(os.listdir(real), key=os.fsencode):
            with contextlib.suppress(FileNotFoundError):
                found.append(self.describe(os.path.join(real, name), os.path.join(path, name)))
        self.stdout.write(json.dumps(found).encode())

    def do_ReadFile(self, path):
        with open(self.locate(path), "rb") as source:
            if os.fstat(source.fileno()).st_size > self.opts.max_read:
                raise ToolError("FileTooLarge", f"file is larger than {self.opts.max_read} bytes")
            shutil.copyfileobj(source, self.stdout, CHUNK)

    def do_WriteFile(self, path):
        real = self.locate(path)
        with contextlib.suppress(FileExistsError):  # a file as parent: open() says ENOTDIR
            os.makedirs(os.path.dirname(real), exist_ok=True)
        # GUESS (as in Modal's own test double): truncate in place, through symlinks.
        with open(real, "wb") as sink:
            while block := self.stdin.read(CHUNK):
                sink.write(block)
                sink.flush()

    def do_MakeDirectory(self, path, parents=True):
        if parents:
            os.makedirs(self.locate(path), exist_ok=True)
        else:
            os.mkdir(self.locate(path, follow=False))

    def do_Remove(self, path, recursive=False):
        real = self.locate(path, follow=False)
        if real == self.opts.allow:
            raise ToolError("PermissionDenied", "will not remove the allowed directory itself")
        if not stat.S_ISDIR(os.lstat(real).st_mode):
            os.unlink(real)
        elif recursive:
            shutil.rmtree(real)
        else:
            os.rmdir(real)

    def do_Watch(self, path, recursive=False, filter=None, timeout_secs=None):  # noqa: A002 (the wire's name)
        top = self.locate(path)
        os.stat(top)
        libc = ctypes.CDLL(None, use_errno=True)
        fd = libc.inotify_init1(os.O_CLOEXEC)
        if fd < 0:
            raise OSError(ctypes.get_errno(), "inotify_init1 failed")
        watched, departed = {}, {}

        def add(where):
            tree = [d for d, _, _ in os.walk(where)] if recursive and not os.path.islink(where) else []
            for one in tree or [where]:
                wd = libc.inotify_add_watch(fd, os.fsencode(one), sum(WATCH_NAMES) | 0x02000000)  # DONT_FOLLOW
                if wd >= 0:
                    watched[wd] = one

        def report(kind, *paths):
            if filter is None or kind in filter:
                line = json.dumps({"event_type": kind, "paths": [lossy(p) for p in paths]})
                self.stdout.write(line.encode() + b"\n")

        def handle(wd, mask, cookie, name):
            if mask & IN_Q_OVERFLOW:
                report("Unknown")  # GUESS: no paths, so the SDK drops it
                return
            if mask & IN_IGNORED or wd not in watched:
                watched.pop(wd, None)
                return
            where = os.path.join(watched[wd], name) if name else watched[wd]
            if recursive and mask & IN_ISDIR and mask & (IN_CREATE | IN_MOVED_TO):
                add(where)
            if mask & IN_DELETE_SELF and where != top:
                return  # the parent's watch reports it
            for bit, kind in WATCH_NAMES.items():
                if mask & bit:
                    report(kind, where)
            if mask & IN_MOVED_FROM:
                departed.clear()
                departed[cookie] = where
            elif mask & IN_MOVED_TO and cookie in departed:
                report("Rename", departed.pop(cookie), where)

        try:
            add(top)
            poller = select.poll()
            poller.register(fd, select.POLLIN)
            poller.register(self.stdin, select.POLLIN)
            stop_at = None if timeout_secs is None else time.monotonic() + timeout_secs
            while stop_at is None or time.monotonic() < stop_at:
                wait_ms = None if stop_at is None else max(0, stop_at - time.monotonic()) * 1000
                for ready, _ in poller.poll(wait_ms):
                    if ready != fd:
                        if not self.stdin.read(4096):
                            return  # end of stdin is the stop signal
                        continue
                    raw, at = os.read(fd, 1 << 16), 0
                    while at < len(raw):
                        wd, mask, cookie, size = struct.unpack_from("iIII", raw, at)
                        handle(wd, mask, cookie, os.fsdecode(raw[at + 16 : at + 16 + size].rstrip(b"\0")))
                        at += 16 + size
                    self.stdout.flush()
        finally:
            os.close(fd)
