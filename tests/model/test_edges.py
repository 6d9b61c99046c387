"""The corners of POSIX, and each difference from a local disk that docs/semantics.md lists."""

import contextlib
import errno
import fcntl
import mmap
import os
import socket
import stat
import tempfile
import time
from pathlib import Path

import pytest

from sandboxmount.remote import RENAME_EXCHANGE
from tests.harness.sandboxes import sandbox
from tests.harness.scene import scene_of
from tests.harness.targets import Target
from tests.model.trees import rename

MIB = 1 << 20
LONG_AGO = (10**9, 10**9)
batched = pytest.mark.parametrize("shared", ["daytona", "modal-writeback"], indirect=True)
direct = pytest.mark.parametrize("shared", ["daytona-nopython"], indirect=True)
everywhere = pytest.mark.parametrize("shared", ["daytona", "modal-writeback", "daytona-nopython"], indirect=True)


@pytest.fixture(scope="module")
def shared(request):
    target = Target.parse(request.param)
    with contextlib.ExitStack() as stack:
        backing = stack.enter_context(tempfile.TemporaryDirectory())
        box = stack.enter_context(sandbox(target.platform, backing, image=target.image))
        yield stack.enter_context(scene_of(box, *target.options))


@pytest.fixture
def here(shared):
    directory = Path(tempfile.mkdtemp(dir=shared.mount.path))
    directory.chmod(0o755)
    return directory


@pytest.fixture
def there(shared, here):
    """Gives the same directory in the sandbox, once all is delivered."""

    def settled():
        shared.sh("settle")
        return shared.box.backing / here.name

    return settled


@contextlib.contextmanager
def refused(code):
    with pytest.raises(OSError) as caught:
        yield
    assert errno.errorcode[caught.value.errno] == errno.errorcode[code]


@everywhere
def test_a_name_may_have_255_bytes(here, there):
    longest = "é" * 127 + "x"
    (here / longest).write_text("kept")
    for attempt in (os.stat, os.mkdir, Path.touch, (here / longest).rename, lambda path: path.symlink_to("a")):
        with refused(errno.ENAMETOOLONG):
            attempt(here / f"{longest}x")
    assert os.pathconf(here, "PC_NAME_MAX") == 255
    assert {path.name: path.read_text() for path in there().iterdir()} == {longest: "kept"}


@everywhere
def test_a_path_too_long_for_the_sandbox_is_refused_at_once(shared, here):
    room = 4095 - len(f"{shared.box.root}/{here.name}")
    with contextlib.ExitStack() as stack:
        directory = os.open(here, os.O_RDONLY)
        stack.callback(os.close, directory)
        while room > 256:
            os.mkdir("d" * 200, dir_fd=directory)
            directory, room = os.open("d" * 200, os.O_RDONLY, dir_fd=directory), room - 201
            stack.callback(os.close, directory)
        with refused(errno.ENAMETOOLONG):
            os.mkdir("x" * room, dir_fd=directory)
        os.mkdir("x" * (room - 1), dir_fd=directory)
        assert os.listdir(directory) == ["x" * (room - 1)]
    shared.sh(f'settle; rm -r {here.name}; settle; test ! -e "$R/{here.name}"')


@everywhere
def test_sticky_and_setgid_directories(shared, here, there):
    group = 1 if os.getuid() == 0 else os.getgid()
    os.chown(here, -1, group)
    here.chmod(0o3777)
    (here / "d").mkdir(0o755)
    (here / "f").write_text("x")
    is_reported = "batched" in shared.sh("sandboxmount status --json .")
    for top in (here, there()) if is_reported else (there(),):
        assert stat.S_IMODE(top.stat().st_mode) == 0o3777
        assert stat.S_IMODE((top / "d").stat().st_mode) == 0o2755
        assert {(top / name).stat().st_gid for name in "df"} == {group}


@batched
def test_link_counts(here, there):
    (here / "f").write_text("x")
    for name in "ab":
        (here / name).mkdir()
        os.link(here / "f", here / name / "f")
    assert (here / "f").stat().st_nlink == 3
    assert (here / "f").samefile(here / "a/f")
    (here / "b").rename(here / "a/b")
    assert [path.stat().st_nlink for path in (here, here / "a", here / "a/b")] == [3, 3, 2]
    assert (there() / "f").stat().st_nlink == 3
    with (here / "f").open() as held:
        for left, name in zip((2, 1, 0), ("f", "a/f", "a/b/f"), strict=True):
            (here / name).unlink()
            assert os.fstat(held.fileno()).st_nlink == left
        assert held.read() == "x"


@batched
def test_removing_a_link_to_an_open_file_causes_no_conflict(shared, here, there):
    (here / "f").write_text("old")
    os.link(here / "f", here / "g")
    with (here / "f").open("r+") as held:
        (here / "g").unlink()
        shared.sh(f"settle; sandboxmount refresh {here.name}; ls -l {here.name}")
        os.utime(here / "f", LONG_AGO)
        held.write("new")
    assert {path.name: path.read_text() for path in there().iterdir()} == {"f": "new"}


@batched
def test_ctime_moves_without_mtime(here):
    file = here / "f"
    file.write_text("x")
    os.utime(file, LONG_AGO)
    for change in (lambda: file.chmod(0o600), lambda: os.link(file, here / "g"), (here / "g").unlink):
        before = file.stat().st_ctime_ns
        time.sleep(0.02)
        change()
        assert file.stat().st_ctime_ns > before
        assert file.stat().st_mtime == LONG_AGO[1]


@everywhere
def test_a_directorys_mtime_follows_its_names_alone(here, there):
    file = here / "f"
    for change, moves in [
        (lambda: file.write_text("new"), True),
        (lambda: file.write_text("again"), False),
        (lambda: file.chmod(0o600), False),
        (lambda: file.rename(here / "g"), True),
        ((here / "g").unlink, True),
        (file.mkdir, True),
        (file.rmdir, True),
    ]:
        os.utime(here, LONG_AGO)
        change()
        assert [top.stat().st_mtime != LONG_AGO[1] for top in (here, there())] == [moves, moves]


@everywhere
def test_holes_are_kept(here, there):
    with (here / "f").open("w+b") as file:
        file.write(b"start")
        file.seek(500 * MIB)
        file.write(b"end")
        file.truncate(1000 * MIB)
    for top in (here, there()):
        with (top / "f").open("rb") as file:
            assert os.pread(file.fileno(), 7, 500 * MIB - 2) == b"\0\0end\0\0"
            assert os.fstat(file.fileno()).st_size == 1000 * MIB
    assert (there() / "f").stat().st_blocks * 512 < MIB


@everywhere
def test_a_rewound_directory_shows_what_it_has_now(here):
    (here / "old").touch()
    directory = os.open(here, os.O_RDONLY)
    try:
        assert os.listdir(directory) == ["old"]  # Each of these ends by rewinding.
        (here / "old").rename(here / "new")
        assert os.listdir(directory) == ["new"]
    finally:
        os.close(directory)


@batched
def test_exchanging_a_file_and_a_directory(here, there):
    (here / "a").write_text("file")
    (here / "b").mkdir()
    (here / "b/inner").write_text("inner")
    rename(here / "a", here / "b", RENAME_EXCHANGE)
    with refused(errno.ENOENT):
        rename(here / "a", here / "missing", RENAME_EXCHANGE)
    for top in (here, there()):
        assert ((top / "a/inner").read_text(), (top / "b").read_text()) == ("inner", "file")


@batched
def test_fifos_and_sockets_connect_local_programs(here, there):
    os.mkfifo(here / "fifo")
    with open(here / "fifo", "r+b", buffering=0, opener=lambda path, _: os.open(path, os.O_RDWR)) as fifo:
        fifo.write(b"x")
        assert fifo.read(1) == b"x"
    with socket.socket(socket.AF_UNIX) as server, socket.socket(socket.AF_UNIX) as client:
        server.bind(str(here / "socket"))
        server.listen()
        client.connect(str(here / "socket"))
    assert (there() / "fifo").is_fifo()
    assert (there() / "socket").is_socket()


@everywhere
def test_a_symlink_can_replace_its_own_target(here, there):
    (here / "target").write_text("x")
    (here / "link").symlink_to("target")
    (here / "link").rename(here / "target")
    assert {path.name: os.readlink(path) for path in there().iterdir()} == {"target": "target"}


@direct
def test_what_direct_cannot_do_is_refused(here):
    for name in "ab":
        (here / name).mkdir()
    with refused(errno.EINVAL):
        rename(here / "a", here / "b", RENAME_EXCHANGE)
    with refused(errno.ENOTSUP):
        os.mkfifo(here / "fifo")


@everywhere
def test_what_no_remote_can_do_is_refused(here):
    with (here / "f").open("a+b", buffering=0) as file:
        file.write(b"x")
        with refused(errno.ENODEV):
            mmap.mmap(file.fileno(), 1)
    with refused(errno.ENOTSUP):
        os.setxattr(here / "f", "user.a", b"b")
    with refused(errno.ENOTSUP):
        os.open(here, os.O_TMPFILE | os.O_WRONLY)
    with refused(errno.EPERM):
        os.mknod(here / "null", stat.S_IFCHR | 0o666, os.makedev(1, 3))


@pytest.mark.parametrize("shared", ["daytona", "modal-writeback"], indirect=True)
def test_locks_hold_on_both_sides(here, there):
    (here / "f").write_text("x")
    with (here / "f").open() as first, (here / "f").open() as second, (there() / "f").open() as far:
        fcntl.flock(first, fcntl.LOCK_EX)
        for other in (second, far):
            with refused(errno.EWOULDBLOCK):
                fcntl.flock(other, fcntl.LOCK_EX | fcntl.LOCK_NB)
