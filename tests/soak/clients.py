"""Busy users of a mount, and an agent in the sandbox. Each knows what it has written."""

import errno
import itertools
import os
import random
import shutil
import zlib

SIZES = [0, 50, 50, 3000, 3000, 3000, 70_000, 70_000, 700_000]
NAMES = [f"f{number}" for number in range(8)]
SHARED_LOG = "shared.log"
CHURN = "churn"


class Appender:
    def __init__(self, top, name):
        self.top, self.name = top, name
        self.random = random.Random(name)
        self.lines = []

    def log_line(self):
        line = f"{self.name} {len(self.lines)}"
        with (self.top / SHARED_LOG).open("a") as log:
            log.write(line + "\n")
        self.lines.append(line)


class Client(Appender):
    """Works in a directory of its own, so any error there is a fault."""

    def __init__(self, top, name):
        super().__init__(top, name)
        self.home = top / name
        self.files = {}
        self.steps = 0

    def step(self):
        if not self.steps:
            self.home.mkdir()
        name = self.random.choice(NAMES)
        acts = [self.write, self.save, self.append]
        if name in self.files:
            acts += [self.patch, self.verify, self.verify, self.remove]
        self.random.choice([*acts, self.look_around, lambda _: self.log_line()])(name)
        self.steps += 1

    def data(self):
        return self.random.randbytes(self.random.choice(SIZES))

    def write(self, name):
        self.files[name] = self.data()
        (self.home / name).write_bytes(self.files[name])

    def save(self, name):
        """As an editor does, under a name that is never used again."""
        self.write(draft := f"draft{self.steps}")
        (self.home / draft).rename(self.home / name)
        self.files[name] = self.files.pop(draft)

    def append(self, name):
        with (self.home / name).open("ab") as file:
            file.write(data := self.random.randbytes(100))
        self.files[name] = self.files.get(name, b"") + data

    def patch(self, name):
        old = self.files[name]
        offset, data = self.random.randint(0, len(old)), self.random.randbytes(500)
        with (self.home / name).open("r+b") as file:
            file.seek(offset)
            file.write(data)
        self.files[name] = old[:offset] + data + old[offset + len(data) :]

    def verify(self, name):
        assert (self.home / name).read_bytes() == self.files[name], f"{self.name}/{name} reads wrongly"
        assert sorted(os.listdir(self.home)) == sorted(self.files), f"{self.name} lists wrongly"

    def remove(self, name):
        (self.home / name).unlink()
        del self.files[name]

    def look_around(self, _):
        """What the agent made may be gone by now, but is never torn."""
        try:
            directory = self.random.choice(list((self.top / CHURN).iterdir()) or [self.home])
            for path in sorted(directory.glob("*.sum"))[:3]:
                data = path.read_bytes()
                assert data[:4] == zlib.crc32(data[4:]).to_bytes(4), f"{path} is torn"
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ESTALE):
                raise


class Agent(Appender):
    """Makes, replaces and removes files directly in the sandbox."""

    def __init__(self, top):
        super().__init__(top, "agent")
        self._rounds = itertools.count()
        (top / CHURN).mkdir()
        (top / SHARED_LOG).touch()

    def step(self):
        number = next(self._rounds)
        directory = self.top / CHURN / str(number // 20)
        directory.mkdir(exist_ok=True)
        data = self.random.randbytes(self.random.choice(SIZES))
        (directory / "next").write_bytes(zlib.crc32(data).to_bytes(4) + data)
        (directory / "next").rename(directory / f"{number % 7}.sum")
        shutil.rmtree(self.top / CHURN / str(number // 20 - 5), ignore_errors=True)
        self.log_line()
