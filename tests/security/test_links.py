"""No link leads out of the mount. The kernel itself does the resolving."""

import contextlib
import errno
import itertools
import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from sandboxmount.vfs.link_rule import BLOCKED
from tests.harness.sandboxes import sandbox
from tests.harness.scene import scene_of
from tests.harness.trees import make_files
from tests.harness.waiting import wait_for

DIRECTORIES = ["", "a", "a/b", "a/b/a", "b"]
LINKS = ["k", "l"]
cases = itertools.count()

routes = st.lists(st.sampled_from(["..", "..", ".", "", "a", "b", "f", *LINKS]), max_size=4).map("/".join)
starts = st.sampled_from(["./", "../", "../../", "../../../", "../../../../", "/", "{root}/", "{root}-twin/", "{top}/"])
targets = st.builds(str.__add__, starts, routes)
links = st.dictionaries(
    st.tuples(st.sampled_from(DIRECTORIES), st.sampled_from(LINKS)), targets, min_size=1, max_size=5
)
movable = st.sampled_from([*DIRECTORIES[1:], *(os.path.join(d, name) for d in DIRECTORIES for name in LINKS)])
moves = st.lists(st.tuples(st.sampled_from(["here", "there"]), movable, st.sampled_from(DIRECTORIES)), max_size=3)


@pytest.fixture(scope="module", params=[[], ["--write-back"]], ids=["waiting", "write-back"])
def scene(request):
    with tempfile.TemporaryDirectory() as backing, sandbox("daytona", backing) as box:
        Path(backing).chmod(0o777)
        with scene_of(box, *request.param) as scene:
            yield scene


def resolve(path, directory=None):
    """The device and path at which the kernel arrives, or None."""
    try:
        descriptor = os.open(path, os.O_PATH, dir_fd=directory)
    except OSError as error:
        assert error.errno in (errno.ENOENT, errno.ENOTDIR, errno.EACCES, errno.ELOOP, errno.ESTALE)
        return None
    try:
        number = Path(f"/proc/self/fdinfo/{descriptor}").read_text().split("mnt_id:")[1].split()[0]
        return number, Path(os.readlink(f"/proc/self/fd/{descriptor}"))
    finally:
        os.close(descriptor)


def is_within(scene, arrival):
    return arrival is None or arrival[0] == resolve(scene.mount.path)[0]


def plant(scene, links):
    """A new tree: in the mount, in the sandbox, and a local twin that shows where its links truly lead."""
    name = f"case{next(cases)}"
    here, there, twin = scene.mount.path / name, scene.box.backing / name, scene.scratch / name
    for top, root in ((there, scene.box.root), (twin, scene.scratch)):
        make_files(top, *(os.path.join(directory, "f") for directory in DIRECTORIES))
        for (directory, link), target in links.items():
            (top / directory / link).symlink_to(target.format(root=root, top=f"{root}/{name}"))
    wait_for(here.exists)
    return here, there, twin


@settings(max_examples=50, derandomize=True, deadline=None, database=None)
@given(links=links, moves=moves)
@example(links={("a/b/a", "l"): "../../../.."}, moves=[("there", "a/b/a", "")])
@example(links={("a/b/a", "l"): "../../../.."}, moves=[("here", "a/b/a", "")])
@example(links={("a/b/a", "l"): "{root}/"}, moves=[("here", "a/b/a/l", "")])
@example(links={("b", "l"): "{root}/"}, moves=[("there", "b", "a/b/a")])
@example(links={("", "k"): "..", ("", "l"): "k/.."}, moves=[])
@example(links={("", "k"): "{top}/f/", ("a", "l"): "{top}/b/f"}, moves=[])
def test_no_link_leads_out_whatever_is_renamed(scene, links, moves):
    here, there, twin = plant(scene, links)
    for (directory, link), target in links.items():
        arrival, true = resolve(here / directory / link), resolve(twin / directory / link)
        assert is_within(scene, arrival)
        if arrival:
            assert true and arrival[1].relative_to(scene.mount.path) == true[1].relative_to(scene.scratch)
        elif true and len(links) == 1 and target.startswith(("./", "{top}")) and target.count("..") <= 1:
            pytest.fail(f"{target} is harmless, but leads nowhere")

    with contextlib.ExitStack() as stack:
        # An open directory keeps the place that the kernel last gave it, as a working directory does.
        held = [os.open(here / directory, os.O_PATH) for directory in DIRECTORIES]
        for descriptor in held:
            stack.callback(os.close, descriptor)
        for number, (side, source, directory) in enumerate(moves):
            top, name = here if side == "here" else there, os.path.basename(source)
            name = name if name in LINKS else f"moved{number}"
            with contextlib.suppress(OSError):
                os.rename(top / source, top / directory / name)
            for _ in ("before the event", "after it"):
                for below, _, _ in os.walk(there):
                    for link in LINKS:
                        assert is_within(scene, resolve(here / os.path.relpath(below, there) / link))
                for descriptor, link in itertools.product(held, LINKS):
                    assert is_within(scene, resolve(link, descriptor))
                time.sleep(0.03 * (side == "there"))


def test_the_reserved_name_can_be_neither_reached_nor_made(scene):
    here, there, _ = plant(scene, {("", "l"): "/"})
    make_files(there, f"a/{BLOCKED.decode()}", "b/seen")
    assert os.readlink(here / "l") == f"{BLOCKED.decode()}//"
    reserved = here / "a" / BLOCKED.decode()
    for attempt in (reserved.stat, reserved.touch, reserved.mkdir, lambda: (here / "f").rename(reserved)):
        with pytest.raises(PermissionError):
            attempt()
    assert reserved.name not in os.listdir(here / "a")
    (here / "ours").symlink_to("/anywhere")
    scene.sh("settle")
    assert os.readlink(there / "ours") == "/anywhere"


def test_a_blocked_link_is_logged_once(make_box):
    with scene_of(make_box("local")) as scene:
        scene.sh("ln -s /etc/passwd out; readlink out; fails cat out")
        assert scene.mount.log_text().count("out -> /etc/passwd might lead out") == 1


def test_a_link_read_during_a_slow_rename_does_not_lead_out(make_box):
    """The sandbox chooses when a rename ends, and so can have it end together with a readlink that waits for it."""
    box = make_box("daytona", rtt_ms=30)
    make_files(box.backing, "a/b/", *(f"d{number}/" for number in range(15)))
    for number in range(15):
        (box.backing / f"d{number}/l").symlink_to("../../..")
    with scene_of(box) as scene, ThreadPoolExecutor() as pool:
        for number in range(15):
            directory = scene.mount.path / f"d{number}"
            held = os.open(directory, os.O_PATH)
            try:
                assert resolve("l", held) is None
                renaming = pool.submit(os.rename, directory, scene.mount.path / f"a/b/d{number}")
                while not renaming.done():
                    assert is_within(scene, resolve("l", held))
                renaming.result()
                assert resolve("l", held)[1] == scene.mount.path
            finally:
                os.close(held)
