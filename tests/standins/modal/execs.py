"""One exec: a process or an fs-tools call, with its standard streams."""

import asyncio
import contextlib
import fcntl
import functools
import json
import os
import signal
import subprocess
import tempfile
import termios
import threading

from grpclib import GRPCError, Status

from tests.standins.modal.fs_tools import CHUNK, FS_TOOLS, FsTool


class Output:
    """One output stream, kept whole (GUESS) so that any offset can be read again."""

    def __init__(self, fd):
        self.store = tempfile.SpooledTemporaryFile(1 << 20)  # noqa: SIM115 (lives as long as the exec)
        self.size, self.fd, self.news = 0, fd, asyncio.Event()
        self.muted = False
        os.set_blocking(fd, False)
        asyncio.get_running_loop().add_reader(fd, self.pull)

    def pull(self):
        try:
            block = os.read(self.fd, CHUNK)
        except BlockingIOError:
            return
        except OSError:  # A terminal that nobody holds any more.
            block = b""
        if not block:
            self.finish()
            return
        if self.muted:
            return
        self.store.seek(self.size)
        self.size += self.store.write(block)
        self.wake()

    def finish(self):
        if self.fd is not None:
            asyncio.get_running_loop().remove_reader(self.fd)
            os.close(self.fd)
            self.fd = None
            self.wake()

    def wake(self):
        self.news.set()
        self.news = asyncio.Event()

    async def read(self, offset):
        while offset >= self.size:
            if self.fd is None:
                return b""
            await self.news.wait()
        self.store.seek(offset)
        return self.store.read(CHUNK)


def verb_of(argv):
    """The fs-tools verb that `argv` asks for, or "Run" for any other command."""
    if argv[0] == FS_TOOLS:
        with contextlib.suppress(ValueError, IndexError, TypeError, StopIteration):
            return next(iter(json.loads(argv[1])))
    return "Run"


class Exec:
    def __init__(self, req, opts, faults):
        self.loop = asyncio.get_running_loop()
        self.done, self.code, self.pid = asyncio.Event(), None, None
        self.accepted, self.stdin_closed, self.stdin_lock = 0, False, asyncio.Lock()
        self.stream_turn = 0  # bumped to evict the current stdin stream
        self.outputs = []
        child_in, *child_out = self.open_terminal(req.pty_info) if req.HasField("pty_info") else self.open_pipes(req)
        os.set_blocking(self.stdin_fd, False)
        argv = list(req.command_args)
        self.verb = verb_of(argv)
        if pieces := faults.forged(self.verb):
            job = self.forged_job(pieces, child_in, *child_out)
        elif argv[0] == FS_TOOLS:
            job = self.tool_job(argv[1:], opts, child_in, *child_out)
        else:
            job = self.process_job(argv, req, opts, child_in, *child_out)
        threading.Thread(target=self.supervise, args=(job,), daemon=True).start()
        if req.timeout_secs:
            self.loop.call_later(req.timeout_secs, self.kill)

    def open_pipes(self, req):
        child_in, self.stdin_fd = os.pipe()
        child_out = []
        for piped in (req.stdout_config, req.stderr_config):
            ours, theirs = os.pipe()
            if not piped:  # DEVNULL is 0 in both enums
                os.close(theirs)
                theirs = os.open(os.devnull, os.O_WRONLY)
            self.outputs.append(Output(ours))
            child_out.append(theirs)
        return child_in, *child_out

    def open_terminal(self, info):
        """Its size is fixed at the start, and stderr is merged into stdout."""
        self.stdin_fd, theirs = os.openpty()
        termios.tcsetwinsize(theirs, (info.winsz_rows, info.winsz_cols))
        no_stderr, unused = os.pipe()
        os.close(unused)
        self.outputs += [Output(os.dup(self.stdin_fd)), Output(no_stderr)]
        return theirs, os.dup(theirs), os.dup(theirs)

    @staticmethod
    def tool_job(argv, opts, fd_in, fd_out, fd_err):
        def job():
            with (
                contextlib.suppress(BrokenPipeError),
                open(fd_in, "rb", 0) as i,
                open(fd_out, "wb") as o,
                open(fd_err, "wb") as e,
            ):
                return FsTool(opts, i, o).run(argv, e)
            return -signal.SIGPIPE

        return job

    @staticmethod
    def forged_job(pieces, fd_in, fd_out, fd_err):
        def job():
            os.close(fd_in)
            os.close(fd_err)
            with contextlib.suppress(BrokenPipeError), open(fd_out, "wb") as out:
                out.writelines(pieces)
            return 0

        return job

    def process_job(self, argv, req, opts, fd_in, fd_out, fd_err):
        env = {"PATH": opts.path, "HOME": opts.allow, "LANG": "C.UTF-8", **req.env}
        for source in req.secret_sources:
            env.update(source.env.contents)
        take_terminal = functools.partial(fcntl.ioctl, 0, termios.TIOCSCTTY, 0) if os.isatty(fd_in) else None
        try:
            child = subprocess.Popen(
                argv, stdin=fd_in, stdout=fd_out, stderr=fd_err, env=env,
                cwd=req.workdir or opts.allow, start_new_session=True,
                preexec_fn=take_terminal,  # noqa: PLW1509 (one system call, which takes no lock)
            )  # fmt: skip
        except (OSError, ValueError) as exc:
            os.write(fd_err, f"cannot start {argv[0][:200]!a}: {exc!a:.300}\n".encode())
            return lambda: 127  # GUESS: the start RPC succeeds and the exit code tells
        finally:
            for fd in (fd_in, fd_out, fd_err):
                os.close(fd)
        self.pid = child.pid
        return child.wait

    def supervise(self, job):
        code = 101
        try:
            code = job()
        finally:
            with contextlib.suppress(RuntimeError):  # loop already closed
                self.loop.call_soon_threadsafe(self.exited, code)

    def exited(self, code):
        if self.code is None:
            self.code = code
            self.done.set()
            self.cleanup = self.loop.create_task(self.release_stdin())

    async def release_stdin(self):
        async with self.stdin_lock:
            self.close_stdin_fd()

    def close_stdin_fd(self):
        if self.stdin_fd is not None:
            os.close(self.stdin_fd)
            self.stdin_fd = None

    def kill(self):
        # An output still open after the leader's exit means its process group lives on.
        if self.pid and (self.code is None or any(o.fd is not None for o in self.outputs)):
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)
        elif not self.pid:
            self.exited(-signal.SIGKILL)

    async def writable(self):
        ready = asyncio.Event()
        self.loop.add_writer(self.stdin_fd, ready.set)
        try:
            await ready.wait()
        finally:
            self.loop.remove_writer(self.stdin_fd)

    async def feed(self, offset, data, eof):
        async with self.stdin_lock:
            if offset > self.accepted:  # GUESS: a gap is refused, not reordered
                raise GRPCError(Status.FAILED_PRECONDITION, f"stdin is at offset {self.accepted}, not {offset}")
            rest = memoryview(data)[self.accepted - offset :]  # GUESS: a retry's overlap is skipped
            try:
                while rest:
                    if self.stdin_fd is None:
                        raise BrokenPipeError
                    try:
                        sent = os.write(self.stdin_fd, rest)
                    except BlockingIOError:
                        await self.writable()
                        continue
                    self.accepted += sent
                    rest = rest[sent:]
            except BrokenPipeError:
                # The SDK polls right after this error and expects an exit code by then.
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self.done.wait(), 1)
                raise GRPCError(Status.FAILED_PRECONDITION, "this exec no longer takes stdin") from None
            if eof:
                self.stdin_closed = True
                self.close_stdin_fd()

    def exit_status(self):
        if self.code is None:
            return {}
        return {"code": self.code} if self.code >= 0 else {"signal": -self.code}
