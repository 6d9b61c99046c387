from sandboxmount import callers
from tests.wrappers.guard.conftest import guarded


async def test_only_a_file_that_starts_as_a_pointer_costs_a_look_at_proc(box, tmp_path, monkeypatch, autojump_clock):
    asked = []
    monkeypatch.setattr(callers, "program_of", lambda thread: asked.append(thread) or b"cat")
    (box.files / "w/plain").put(b"text\n")
    (box.files / "w/pointer").put(b"gitdir: /home\n")
    async with guarded(box, tmp_path) as drive:
        await drive.read_file("w/plain")
        asked.clear()  # Each process is looked at once.
        assert (await drive.read_file("w/plain"), asked) == (b"text\n", [])
        assert await drive.read_file("w/pointer") == b"gitdir: /home\n"
        assert asked
