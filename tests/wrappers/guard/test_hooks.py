import errno
import os

import pytest

from sandboxmount.remote import os_error
from sandboxmount.wrappers.forwarding import Forwarding
from sandboxmount.wrappers.git import commands
from tests.wrappers.guard.conftest import guarded


class HooksOutOfReach(Forwarding):
    async def lookup(self, caller, parent, name):
        if name == b"pre-commit":
            raise os_error(errno.EHOSTDOWN)
        return await self._inner.lookup(caller, parent, name)


async def test_git_makes_nothing_after_a_hook_that_it_could_not_look_up(box, tmp_path, monkeypatch, autojump_clock):
    monkeypatch.setattr(commands, "is_git_or_helper", lambda _: True)
    (box.files / "w/.git/hooks/pre-commit").put(b"")
    async with guarded(box, tmp_path, HooksOutOfReach) as drive:
        await drive.write_file("w/.git/COMMIT_EDITMSG", b"")
        for call in (drive.stat("w/.git/hooks/pre-commit"), drive.write_file("w/.git/HEAD.lock", b"")):
            with pytest.raises(OSError, match=os.strerror(errno.EHOSTDOWN)):
                await call
