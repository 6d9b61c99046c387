"""Other wrappers rely on what a request with no caller gets."""

from sandboxmount.vfs.link_rule import placeholder
from sandboxmount.wrappers.links import StoredTargets, stored_targets
from sandboxmount.wrappers.local import is_local
from tests.harness.driver import Driver, unmounted


async def test_no_caller_gets_the_contained_target_even_of_a_system_program(box, tmp_path, monkeypatch):
    monkeypatch.setattr(stored_targets, "is_system_program", lambda *_: True)
    (box.files / "python").symlink_to("/usr/bin/python3")
    async with unmounted(box, tmp_path) as inner:
        fs = StoredTargets(inner.fs, root=b"/w", mountpoint=b"/mnt", is_local=is_local, shows_system_programs=True)
        blocked = placeholder(b"/usr/bin/python3").decode()
        assert (await Driver(fs).readlink("python"), (await Driver(fs).stat("python")).size) == (blocked, len(blocked))
        assert await Driver(fs, caller=1).readlink("python") == "/usr/bin/python3"
