"""A connected remote, and the same files as seen from inside the sandbox."""

import contextlib
import os
import secrets
import shlex
import tempfile
from dataclasses import dataclass
from pathlib import Path
from stat import S_IFDIR

from sandboxmount import kit
from sandboxmount.remote import Change, Connection, Op, Remote, User, Version, connect
from tests.harness import memory, sandboxes
from tests.harness.memory.transport import USAGE

LONG_AGO_NS = 1_600_000_000 * 10**9
MADE_UP = Version(-1, 0, 0, 0)


@dataclass
class Site:
    box: sandboxes.Sandbox
    sandbox: kit.Sandbox
    remote: Remote
    files: Path
    """The remote's root, on this machine."""
    spools: Path

    @property
    def is_batched(self):
        return self.remote.profile.name == "batched"

    @property
    def staging(self):
        """The staging directory, on this machine."""
        staging = Path(os.fsdecode(self.remote.profile.staging))
        return staging if self.box.provider == "local" else self.box.tmp / staging.relative_to("/tmp")

    def path(self, name=""):
        return (self.remote.profile.root + b"/" + os.fsencode(name)).rstrip(b"/")

    def names(self, directory=""):
        return sorted(path.name for path in (self.files / directory).iterdir())

    def contents(self, name):
        return (self.files / name).read_bytes()

    def mode(self, name):
        return (self.files / name).lstat().st_mode & 0o7777

    def put(self, name, data=b"", mode=0o644):
        """A file that someone in the sandbox wrote long ago, so that any later write changes its mtime."""
        file = self.files / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data)
        file.chmod(mode)
        self.utime(name, LONG_AGO_NS)
        return file

    def utime(self, name, time_ns):
        os.utime(self.files / name, ns=(time_ns, time_ns))

    def mkfifo(self, name):
        os.mkfifo(self.files / name)

    def disk_size(self):
        disk = os.statvfs(self.files)
        return disk.f_frsize * disk.f_blocks

    def staged_parts(self):
        return list(self.staging.glob("*.*")) if self.remote.profile.staging else []

    async def stat(self, name):
        return await self.remote.stat(self.path(name))

    async def version(self, name):
        return (await self.stat(name)).version

    async def listing(self, name=""):
        found = {}
        await self.remote.scan([self.path(name)], 0, False, found.__setitem__)
        return found[self.path(name)]

    async def read(self, name, offset=0, length=1 << 20):
        return await self.remote.read(self.path(name), offset, length, await self.stat(name))

    def change(self, op, name, to=None, **fields):
        return Change(Op(op), self.path(name), destination=to and self.path(to), **fields), None

    def writing(self, name, data, **fields):
        """`data` is the whole file, or a patch: a dict of bytes by offset."""
        pieces = data if isinstance(data, dict) else {0: data} if data else {}
        if not isinstance(data, dict):
            fields = {"size": len(data), "keep": None if fields.get("append") else 0, **fields}
        spool = self.spools / secrets.token_hex(6)
        with spool.open("wb") as file:
            for offset, piece in pieces.items():
                file.seek(offset)
                file.write(piece)
        extents = tuple((offset, offset + len(piece)) for offset, piece in pieces.items())
        return Change(Op.WRITE, self.path(name), extents=extents, **fields), spool

    async def apply(self, step):
        [outcome] = await self.remote.apply([step])
        return outcome

    async def do(self, op, name, to=None, **fields):
        return await self.apply(self.change(op, name, to, **fields))

    async def write(self, name, data, **fields):
        return await self.apply(self.writing(name, data, **fields))

    @contextlib.asynccontextmanager
    async def small_disk(self, path, kib):
        """Mount a tmpfs that only the stand-in's jail sees."""
        where = shlex.quote(os.fsdecode(path))
        await self.shell(f"mkdir -p {where}; mount -t tmpfs -o size={kib}k,mode=700 small {where}")
        try:
            yield
        finally:
            await self.shell(f"umount -l {where}")

    async def shell(self, script):
        """Run `script` in the sandbox, in the remote's root."""
        result = await self.sandbox.run(["sh", "-ec", script], cwd=os.fsdecode(self.path()))
        assert result.exit_code == 0, result.stderr
        return result.stdout


class MemorySite(Site):
    """Its `box` and `files` are those of `harness.memory`, and it has no Kit sandbox."""

    def utime(self, name, time_ns):
        (self.files / name).utime(time_ns)

    def staged_parts(self):
        return []

    def mkfifo(self, name):
        (self.files / name).mknod()

    def disk_size(self):
        return USAGE.block_size * USAGE.blocks


def memory_box():
    """Like a stand-in, it runs as this user, and has /proc/version and a /dev/shm on another device."""
    box = memory.Box(user=User(os.getuid(), os.getgid()))
    for device, path in enumerate((b"/proc", b"/dev", b"/dev/shm"), 2):
        box.disk.make(path, S_IFDIR | 0o777, device=device)
    (box.files / "/proc/version").put(Path("/proc/version").read_bytes())
    return box


@contextlib.asynccontextmanager
async def visit_memory(box, files, direct):
    with tempfile.TemporaryDirectory(prefix="spools-") as spools:
        async with memory.connect(box, bytes(files), direct=direct) as (remote, _):
            yield MemorySite(box, None, remote, files, Path(spools))


@contextlib.asynccontextmanager
async def visit(box, sandbox, files, *, timeout=20, start=False, **options):
    """Connect to `files`, a directory in the box's backing."""
    root = os.fsencode(box.root / files.relative_to(box.backing))
    link = Connection(sandbox, timeout=timeout, idle=0, start=start)
    with tempfile.TemporaryDirectory(prefix="spools-") as spools:
        async with connect(sandbox, root, link, **options) as remote:
            yield Site(box, sandbox, remote, files, Path(spools))
