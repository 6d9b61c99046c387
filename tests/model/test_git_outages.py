"""Git's way of changing files, with outages and remounts. With no agent, nothing may be parked or left as a copy."""

import os

import pytest

from tests.model.outages import Sequence, run_sequences

FILES = [".git/index", ".git/HEAD", ".git/refs/heads/main", ".git/refs/heads/other"]


class GitSequence(Sequence):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        for root in (self.twin.top, self.box.files):
            for directory in (".git", ".git/refs", ".git/refs/heads"):
                (root / directory).mkdir()
                (root / directory).chmod(0o755)

    def choose_call(self):
        return ("update", self.random.choice(FILES))

    async def both(self, call, path):
        """No remount comes between these calls, since a lock that was granted here ends with its mount."""
        lock, data = f"{path}.lock", self.random.randbytes(8)
        if path == ".git/HEAD":
            data = b"ref: " + self.random.choice(FILES[2:]).removeprefix(".git/").encode()
        await super().both("write_file", lock, data, os.O_CREAT | os.O_EXCL)
        if self.random.random() < 0.1:
            await self.toggle_link_while_mounted()
        if (self.twin.top / lock).exists():
            await super().both(*(("rename", lock, path, 0) if self.random.random() < 0.8 else ("unlink", lock)))


@pytest.mark.parametrize("direct", [False, True], ids=["batched", "direct"])
def test_updates_arrive_in_place(direct):
    assert run_sequences(range(10), direct=direct, kind=GitSequence)["rename"] > 100
