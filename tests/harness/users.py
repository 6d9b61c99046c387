"""Run mounts and commands as a user who is not root.

with ordinary_user() as user, mounted(box, user.home, user=user) as mount:
    user.run("ls", mount.path)

/dev/fuse may be closed to other users, and so may the directories that hold Python and this
repository. Root therefore opens them in a private mount namespace, and changes nothing outside it.
A mount made there is visible only through `user.run`.
"""

import contextlib
import os
import pwd
import shlex
import stat
import subprocess
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from tests.harness.servers import REPOSITORY


@dataclass(frozen=True)
class User:
    uid: int
    gid: int
    home: Path
    namespace: int | None = None
    """The process that holds the user's mount namespace open, or None for ours."""

    def command(self, *argv):
        """`argv`, run as this user. Every wrapper execs, so the process id is the command's own."""
        if self.namespace is None:
            return list(argv)
        drop = ["setpriv", f"--reuid={self.uid}", f"--regid={self.gid}", "--clear-groups"]
        return ["nsenter", f"--target={self.namespace}", "--mount", *drop, "env", f"HOME={self.home}", *argv]

    def run(self, *argv, env=None, timeout=60):
        return run_bounded(self.command(*argv), env=env, timeout=timeout)

    def neighbour(self):
        """A second local user who sees the same mount table. Only root can play one."""
        if self.namespace is None:
            raise PermissionError("only root can act as a second user")
        account = pwd.getpwnam("daemon")
        return replace(self, uid=account.pw_uid, gid=account.pw_gid)


def myself():
    return User(os.getuid(), os.getgid(), Path.home())


def run_bounded(command, env=None, timeout=60, cwd="/", stdin=""):
    """Like `subprocess.run` with text captured, except that it always returns or raises in time.

    A process that waits on a stuck mount outlives SIGKILL and keeps its pipes open, so output goes to
    files and nothing waits for the kill.
    """
    with contextlib.ExitStack() as stack:
        source, out, err = (stack.enter_context(tempfile.TemporaryFile("w+", errors="replace")) for _ in range(3))
        source.write(stdin)
        source.seek(0)
        # The child changes directory after exec: Popen itself would hang if `cwd` were in a stuck mount.
        argv = ["env", f"--chdir={cwd}", *map(str, command)]
        process = subprocess.Popen(argv, env=env, stdin=source, stdout=out, stderr=err, process_group=0)
        try:
            process.wait(timeout)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, 9)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(2)
            err.seek(0)
            raise TimeoutError(f"still running after {timeout} s: {argv[2]}\n{err.read()[-3000:]}") from None
        out.seek(0)
        err.seek(0)
        return subprocess.CompletedProcess(command, process.returncode, out.read(), err.read())


@contextlib.contextmanager
def ordinary_user(user_allow_other=False):
    """The user `nobody`, with a home of its own; or the developer, if that is not root."""
    with tempfile.TemporaryDirectory(prefix="home-") as home, tempfile.TemporaryDirectory(prefix="stage-") as stage:
        os.chmod(home, 0o755)
        if os.geteuid() != 0:
            yield replace(myself(), home=Path(home))
            return
        account = pwd.getpwnam("nobody")
        os.chown(home, account.pw_uid, account.pw_gid)
        script = "\n".join([*_preparation(stage, user_allow_other), "echo ready", "exec cat"])
        command = ["unshare", "--mount", "--propagation=private", "sh", "-ec", script]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd="/") as holder:
            if holder.stdout.readline() != b"ready\n":
                raise RuntimeError("could not prepare a mount namespace; its stderr says why")
            yield User(account.pw_uid, account.pw_gid, Path(home), holder.pid)


def _preparation(stage, user_allow_other):
    # Our copies of other tests' mounts would keep their daemons alive after they unmount.
    yield "grep ' fuse\\.' /proc/self/mounts | while read -r _ path _; do umount -cl \"$path\" || true; done"
    yield f"mount -t tmpfs -o mode=755 stage {stage}"
    yield f"mknod -m 666 {stage}/fuse c 10 229; mount --bind {stage}/fuse /dev/fuse"
    yield f"echo {'user_allow_other' * user_allow_other} >{stage}/conf; mount --bind {stage}/conf /etc/fuse.conf"
    # The repository's own directory may be closed too, so it counts as a parent of the packages in it.
    code = (sys.base_prefix, sys.prefix, REPOSITORY / "sandboxmount", REPOSITORY / "tests")
    needed = sorted({Path(path).resolve() for path in code})
    for number, path in enumerate(needed):
        yield f"mkdir {stage}/{number}; mount --bind {shlex.quote(str(path))} {stage}/{number}"
    closed = {parent for path in needed for parent in path.parents if _is_closed(parent)}
    for parent in sorted(closed, reverse=True):
        yield f"mount -t tmpfs -o mode=755 opened {shlex.quote(str(parent))}"
    for number, path in enumerate(map(shlex.quote, map(str, needed))):
        yield f"(umask 022; mkdir -p {path}); mount --bind {stage}/{number} {path}"


def _is_closed(directory):
    """Python lists a directory to import from it, so the right to search it is not enough."""
    mode = directory.stat().st_mode
    return not (mode & stat.S_IXOTH and mode & stat.S_IROTH)
