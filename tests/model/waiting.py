"""Random calls with default options, on files that stay open, while the link comes and goes and mounts restart.

A call that fails in an outage must have done nothing, except that bytes which were written are parked. So once the
link is back and the user has retried what is parked, the sandbox must hold just what the local twin does.
"""

import errno
import fcntl
import os
import shutil

import trio

from sandboxmount import vfs
from tests.harness.driver import unmounted
from tests.model.outages import NAMES, REFUSED, RTT, Sequence, snapshot

SIZES = [1, 100, 300_000, 1_200_000]
TIMEOUT = 3


class WaitingSequence(Sequence):
    refusals = (errno.EHOSTDOWN, errno.ETIMEDOUT)
    longest_refusal = 200

    async def run(self, mounts, steps):
        for _ in range(mounts):
            self.open = []  # Each file with its twin's descriptor.
            self.has_parked = False  # The mount then shows less than the twin, until the user retries.
            async with unmounted(self.box, self.state, direct=self.direct, timeout=TIMEOUT) as self.drive:
                await self.recover()
                for _ in range(self.random.randrange(2 * steps)):
                    await self.step()
                    self.drive.fs.check_invariants()
                self.note("kill after a sync")
                await self.attempt(self.drive.fs.sync)
                shutil.copytree(self.state, image := self.state.with_name("image"))
            shutil.rmtree(self.state)
            image.rename(self.state)
            for _, descriptor in self.open:
                os.close(descriptor)
            if self.is_down:
                self.toggle_link()
        async with unmounted(self.box, self.state, direct=self.direct) as self.drive:
            await self.recover()

    async def recover(self):
        if self.is_down:
            await self.toggle_link_while_mounted()
        await self.sync()
        parked = [row.number for each in vfs.list_unsent(self.state / "state")[0] for row in each.rows]
        self.counts["parked"] += len(parked)
        self.drive.fs.retry_parked(parked)
        await self.sync()
        self.has_parked, status = False, self.drive.fs.status()
        self.require_same("leftovers", (status.unsent_changes, status.parked, status.conflicts), (0, 0, ()))
        self.require_same("the sandbox", snapshot(self.box.files), snapshot(self.twin.top))
        await self.compare_trees()

    async def sync(self):
        """As the command does. A call from the outage can reach its deadline just after the link has returned."""
        await self.drive.fs._parts.remote.connection.despite_outage(self.drive.fs.sync)

    async def step(self):
        pick, choice = self.random.choice, self.random.random()
        entries = snapshot(self.twin.top)
        files = [path for path, (_, contents) in entries.items() if contents]
        directories = [path for path in entries if path not in files]
        new = os.path.join(pick(["", *directories]), pick(NAMES))
        if choice < 0.1:
            await self.recover() if self.is_down else self.toggle_link()
        elif choice < 0.15:
            await trio.sleep(pick([RTT, 1.5, 40]))
        elif choice < 0.55 and self.open:
            await self.use(pick(self.open))
        elif self.has_parked:
            return
        elif choice < 0.75:
            await self.open_file(pick([new, *files]))
        else:
            anything = pick([*entries] or [new])
            await self.both(*pick([("rename", anything, new, 0)] * 4 + [("mkdir", new), ("unlink", anything)]))

    async def open_file(self, path):
        flags = os.O_WRONLY | os.O_CREAT | self.random.choice([os.O_TRUNC, os.O_APPEND])
        is_open = (self.twin.top / path).exists() and any(
            os.path.samestat(os.fstat(descriptor), (self.twin.top / path).stat()) for _, descriptor in self.open
        )
        if is_open or (self.twin.top / path).is_dir():
            return
        self.note("open", path, flags)
        if (file := await self.attempt(self.drive.open, path, flags)) == REFUSED:
            self.history[-1] += " -> refused"
            return
        self.open.append(opened := (file, os.open(self.twin.top / path, flags, 0o644)))
        await self.use(opened, "write")

    async def use(self, opened, call=None):
        file, descriptor = opened
        call = call or self.random.choice(["write", "write", "flush", "fsync", "close", "close"])
        if call == "write" and self.has_parked and fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_APPEND:
            return  # An append that was told that it failed goes to whatever is the end when it is retried.
        data = self.random.randbytes(self.random.choice(SIZES)) if call == "write" else b""
        self.note(call, file.handle, data)
        if data:
            await self.drive.write(file, os.fstat(descriptor).st_size, data)
            os.write(descriptor, data)
            return
        result = await self.attempt(getattr(self.drive, call), file)
        self.history[-1] += f" -> {result}"
        self.has_parked |= bool(self.drive.fs.status().parked)
        if call == "close":
            self.open.remove(opened)
            os.close(descriptor)
