"""Random calls on an `--offline` filesystem and on a local twin, while the link comes and goes and mounts restart.

The sandbox is in memory and the clock is a mock, so a sequence takes a fraction of a second.
"""

import collections
import contextlib
import errno
import os
import random
import shutil
import stat
import tempfile
import zlib
from pathlib import Path

import trio
import trio.testing

from sandboxmount.remote import RENAME_EXCHANGE, Signal
from tests.harness import memory
from tests.harness.driver import unmounted
from tests.harness.waiting import until
from tests.model.trees import RealTree

RTT = 0.02
NAMES = ["a", "b", "c", "d"]
SIZES = [0, 1, 7, 7, 100, 100, 4097, 300_000]
MODES = [0o700, 0o750, 0o755]
REFUSED = "refused"


class Sequence:
    """While the link is away, a call may fail with EHOSTDOWN and do nothing. Any other answer must be the twin's."""

    refusals = (errno.EHOSTDOWN,)
    longest_refusal = 16  # This allows for an outage that begins beside a transfer.

    def __init__(self, seed, top, counts, direct):
        self.random, self.counts, self.direct = random.Random(seed), counts, direct
        quirks = {name: self.random.random() < 0.5 for name in ("whole_seconds", "reuse_inodes")}
        self.box = memory.Box(rtt=RTT, watches=self.random.choice(["automatic", "off"]), **quirks)
        self.state, self.twin = top / "mount", RealTree(top / "twin")
        self.outage = contextlib.ExitStack()
        self.history = [f"seed {seed!r}, direct={direct}"]
        self.toggled = Signal()
        self.drive, self.may_link = None, False
        for root in (self.twin.top, self.box.files):
            (root / "a/b").mkdir(parents=True)
            for path in ("b", "a/a", "a/b/c"):
                (root / path).write_bytes(path.encode() * 20)
                (root / path).chmod(0o644)
            for path in ("", "a", "a/b"):
                (root / path).chmod(0o755)

    @property
    def is_down(self):
        return self.box.network.is_down

    async def run(self, mounts, steps):
        for number in range(mounts):
            # A later mount with no link would show each name of the file as it was last seen.
            self.may_link = number == mounts - 1 and not self.direct
            settings = {"offline": True, "write_back": True, "direct": self.direct}
            async with unmounted(self.box, self.state, late=self.is_down, **settings) as self.drive:
                await trio.sleep(RTT / 10)  # Its tasks start meanwhile, as they do during a kernel mount.
                if number == 0:
                    await self.compare_trees()
                    await trio.sleep(2)
                for _ in range(self.random.randrange(steps)):
                    await self.step()
                    self.drive.fs.check_invariants()
                if number == mounts - 1:
                    return await self.finish()
                if is_killed := self.random.random() < 0.4:
                    shutil.copytree(self.state, image := self.state.with_name("image"))
                self.note("kill" if is_killed else "unmount")
            if is_killed:
                shutil.rmtree(self.state)
                image.rename(self.state)
            if self.random.random() < 0.3:
                self.toggle_link()
        raise AssertionError

    async def step(self):
        choice = self.random.random()
        if choice < (0.04 if self.is_down else 0.12):
            await self.toggle_link_while_mounted()
        elif choice < 0.2:
            self.note("sleep", seconds := self.random.choice([RTT / 2, RTT, RTT * 1.5, RTT * 3, 1.5, 40]))
            await trio.sleep(seconds)
        elif choice < 0.23:
            self.note("refresh")
            self.drive.fs.refresh(self.drive.fs.root)
        elif choice < 0.3:
            await self.compare_trees()
        else:
            await self.both(*self.choose_call())

    def toggle_link(self):
        self.note("link up" if self.is_down else "link down")
        if self.is_down:
            self.outage.close()
        else:
            self.outage.enter_context(self.box.down())
        self.toggled.notify()

    async def toggle_link_while_mounted(self):
        if not self.is_down and self.random.random() < 0.4:
            self.note("replies lost")
            with self.box.network.meddling(self.lose_reply, "apply"):
                await trio.sleep(RTT * 3)
                if self.random.random() < 0.5:  # The listings then show changes that are still in the journal.
                    self.drive.fs.refresh(self.drive.fs.root)
                    with trio.move_on_after(RTT * 10):
                        await self.compare_trees()
        self.toggle_link()
        while not self.is_down and self.drive.fs.status().link != "up":
            self.drive.fs.note_use()
            await trio.sleep(RTT)

    async def lose_reply(self, call, send):
        """The request is carried out, and its connection is cut at the end of the coming outage."""
        outages = self.counts["link down"]
        await send()
        await self.toggled.until(lambda: self.counts["link down"] > outages)
        return await send()

    async def finish(self):
        if self.is_down:
            await self.compare_trees()
            await self.toggle_link_while_mounted()
        await self.compare_trees()
        await until(lambda: not self.drive.fs.status().unsent_changes, 600)
        status = self.drive.fs.status()
        self.require_same("leftovers", (status.parked, status.conflicts, status.replaced), (0, (), ()))
        self.require_same("the sandbox", snapshot(self.box.files), snapshot(self.twin.top))
        await self.compare_trees()

    def choose_call(self):
        pick, entries = self.random.choice, snapshot(self.twin.top)
        files, directories = ([path for path in entries if test(entries[path][0])] for test in _KINDS)
        new = os.path.join(pick(["", *directories]), pick(NAMES))
        file, anything = pick(files or [new]), pick([*entries] or [new])
        offset, data = pick(SIZES), self.random.randbytes(pick(SIZES))
        is_link = {path: (self.twin.top / path).is_symlink() for path in (new, file, anything)}
        calls = [
            ("mkdir", new),
            ("symlink", new, "nowhere"),
            ("unlink", pick([file, anything])),
            ("rmdir", pick(directories or [new])),
            ("rename", anything, new, 0),
            ("rename", pick(directories or [new]), new, 0),
            ("rename", file, pick(files or [new]), 0),
            ("rename", anything, pick([*entries] or [new]), 0 if self.direct else RENAME_EXCHANGE),
            ("stat", new),
        ]
        # One that is refused on its way may show for a while, until its removal is delivered.
        if not (self.is_down and self.drive.fs.status().link == "up"):
            calls.append(("write_file", f"{new}.lock", data, os.O_CREAT | os.O_EXCL))
            calls += [("link", file, new)] if files and self.may_link else []
        for path in (path for path in (new, file) if not is_link[path]):
            calls += [("write_file", path, data, os.O_CREAT | how) for how in (os.O_TRUNC, os.O_APPEND)]
        if files:
            calls += [("patch", file, offset, data or b"x"), ("truncate", file, offset), ("save", file, data)]
        if not is_link[anything]:
            calls.append(("chmod", anything, pick(MODES)))
        return pick(calls)

    async def both(self, call, *arguments):
        self.note(call, *arguments)
        if (ours := await self.attempt(call, *arguments)) == REFUSED:
            self.history[-1] += " -> EHOSTDOWN"
            return
        self.require_same(call, ours, self.on_twin(call, *arguments))
        if isinstance(ours, str):
            self.history[-1] += f" -> {ours}"

    async def compare_trees(self, path=""):
        if not path:
            self.note("compare trees")
        mode = self.twin.stat(path).mode
        call = "listdir" if stat.S_ISDIR(mode) else "read_file" if stat.S_ISREG(mode) else "readlink"
        for each in ("stat", call):
            if (ours := await self.attempt(each, path)) != REFUSED:
                self.require_same(f"{each} {path}", ours, self.on_twin(each, path))
        for name in self.twin.listdir(path) if stat.S_ISDIR(mode) else ():
            await self.compare_trees(os.path.join(path, name))

    async def attempt(self, call, *arguments):
        self.counts["offline calls"] += self.is_down
        try:
            with trio.fail_after(self.longest_refusal if self.is_down else 120):
                return (
                    await call(*arguments)
                    if callable(call)
                    else _comparable(await _on_driver(self.drive, call, *arguments))
                )
        except trio.TooSlowError:
            return "no answer"
        except OSError as error:
            if error.errno in self.refusals and self.is_down:
                self.counts[REFUSED] += 1
                return REFUSED
            return errno.errorcode[error.errno]

    def on_twin(self, call, path, *rest):
        try:
            if call == "patch":
                with (self.twin.top / path).open("r+b") as file:
                    os.pwrite(file.fileno(), rest[1], rest[0])
                return None
            if call == "save":
                return self.twin.write_file(path, *rest, os.O_TRUNC)
            return _comparable(getattr(self.twin, call)(path, *rest))
        except OSError as error:
            return errno.errorcode[error.errno]

    def note(self, event, *arguments):
        self.counts[event] += 1
        shown = (f"<{len(each)} bytes>" if isinstance(each, bytes) else repr(each) for each in arguments)
        self.history.append(" ".join((event, *shown)))

    def require_same(self, what, found, expected):
        if found != expected:
            raise AssertionError("\n".join([f"{what}: {found}, where the twin has {expected}", *self.history]))


_KINDS = stat.S_ISREG, stat.S_ISDIR


async def _on_driver(drive, call, path, *rest):
    match call:
        case "patch":
            return await drive.write_file(path, rest[1], 0, rest[0])
        case "save":
            async with drive.opened(path, os.O_WRONLY | os.O_TRUNC) as file:
                await drive.write(file, 0, *rest)
                return await drive.fsync(file)
        case "chmod":
            return await drive.set(path, mode=rest[0])
        case "symlink":
            return await drive.symlink(*rest, path)
    return await getattr(drive, call)(path, *rest)


def _comparable(result):
    if isinstance(result, bytes):
        return len(result), zlib.crc32(result)
    if hasattr(result, "mode"):
        return oct(result.mode), None if stat.S_ISDIR(result.mode) else result.size
    return sorted(result) if isinstance(result, list) else result


def snapshot(directory, above=""):
    """The mode and contents of all below a real directory, or one in memory."""
    found = {}
    for path in sorted(directory.iterdir()):
        name, mode = above + path.name, path.lstat().st_mode
        found[name] = mode, _comparable(path.read_bytes()) if stat.S_ISREG(mode) else None
        if stat.S_ISDIR(mode):
            found |= snapshot(path, f"{name}/")
    return found


def run_sequences(seeds, *, direct, kind=Sequence, mounts=5, steps=20):
    """Returns how many calls and events of each kind there were."""
    counts = collections.Counter()
    for seed in seeds:
        with tempfile.TemporaryDirectory() as top:
            sequence = kind(seed, Path(top), counts, direct)
            # The clock creeps, since the filesystem relies on a later event having a later time.
            trio.run(sequence.run, mounts, steps, clock=trio.testing.MockClock(rate=1e-4, autojump_threshold=0))
    return counts
