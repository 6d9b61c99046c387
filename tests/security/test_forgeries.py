"""Replies that pass the parsers, or nearly, on their way through a real mount to the kernel."""

import errno
import itertools
import json
import os
import stat
import time
from pathlib import Path

import trio

from sandboxmount import vfs
from sandboxmount.kit import EventKind
from tests.harness import memory
from tests.harness.driver import unmounted
from tests.harness.scene import scene_of
from tests.harness.trees import make_files
from tests.harness.watching import NEVER, watched

LARGEST = 2**63 - 1
ESCAPES = "\x1b]0;title\x07\x1b[2J\x9b31m\u202e\r"


def entry(name, mode=stat.S_IFREG | 0o644, **fields):
    return {"name": name, "mode": mode, "size": 1, "owner": "0", "group": "0", "modified_time": 1.0, **fields}


def assert_still_works(scene):
    scene.box.control(heal=True)
    scene.sh('echo fine >after; holds "$R/after" fine; holds after fine')


def test_absurd_attributes_reach_the_kernel_harmlessly(make_box):
    box = make_box("daytona", "--path=/tmp/liar:/usr/bin:/bin")
    make_files(box.backing, "huge", "ancient", "linked", "device", "typeless", "negative", "loop/loop/f", "one", "two")
    loop = {"st_ino": box.backing.stat().st_ino}
    lies = {
        "huge": {"st_size": LARGEST, "st_blocks": LARGEST, "st_mtime_ns": LARGEST, "st_ctime_ns": LARGEST},
        "ancient": {"st_mtime_ns": -LARGEST, "st_ctime_ns": -1, "st_uid": 2**32 - 1, "st_gid": 2**32 - 2},
        "linked": {"st_nlink": 2**32 - 1, "st_ino": 2**64 - 1, "st_dev": 2**64 - 1},
        "device": {"st_mode": stat.S_IFCHR | 0o6777},
        "typeless": {"st_mode": 0o644},
        "negative": {"st_size": -1},
        "loop": loop,
        "one": loop | {"st_nlink": 0},
        "two": loop | {"st_nlink": 2},
    }
    (liar := box.tmp / "liar").mkdir()
    (liar / "lies.json").write_text(json.dumps(lies))
    (liar / "python3").write_text("#!/usr/bin/python3 -IS\n" + Path(__file__).with_name("lying_python.py").read_text())
    (liar / "python3").chmod(0o755)
    with scene_of(box, "--timeout=3") as scene:
        top = scene.mount.path
        shown = {name: os.lstat(top / name) for name in os.listdir(top)}
        assert shown.keys() == lies.keys() - {"typeless", "negative"}
        assert (shown["huge"].st_size, shown["huge"].st_mtime_ns) == (LARGEST, LARGEST)
        assert (shown["ancient"].st_mtime_ns, shown["ancient"].st_uid) == (-LARGEST, 65534)
        assert len({os.stat(top / path).st_ino for path in ("", "loop", "loop/loop", "one")}) == 4
        assert stat.S_ISCHR(shown["device"].st_mode)
        scene.sh("""
            ls -lR; test "$(find loop -type f)" = loop/loop/f
            for attempt in 'head -c 1 huge' 'tail -c 1 huge' 'echo x >>huge' 'exec 3<huge; rm huge' 'cat one two'; do
                timeout 20 bash -c "$attempt" || test $? = 1
            done
        """)
        assert scene.mount.peak_memory() < 400 << 20
        assert_still_works(scene)


def test_forged_listings(make_box):
    box = make_box("modal", "--spawn-ms=0")
    bad_names = ["../outside", "a/b", "nul\0", "..", "", "\ud800"]
    numbers = itertools.count()

    def forged(*entries):
        """A new directory, which cannot have been listed ahead, and whose listing will be `entries`."""
        box.control(heal=True)
        scene.sh(f'mkdir "$R/{(name := next(numbers))}"; sandboxmount refresh .; test -d {name}')
        box.control(forge={"route": "ListFiles", "text": json.dumps(entries), "count": 10_000})
        return scene.mount.path / str(name)

    with scene_of(box, "--remote=direct", f"--ttl={NEVER}", "--timeout=5") as scene:
        scene.sh("ls; fresh; ls")
        odd = forged(entry("x" * 256), entry("twice"), entry("twice", stat.S_IFDIR), entry("late", modified_time=1e300))
        assert sorted(os.listdir(odd)) == ["late", "twice"]
        assert os.stat(odd / "late").st_mtime == 0

        for bad in [*map(entry, bad_names), entry("vast", size=2**64)]:
            try:
                assert os.listdir(forged(bad)) == []
            except OSError as error:
                assert error.errno == errno.EIO

        deep = forged(entry("self" * 50, stat.S_IFDIR | 0o755))
        assert "File name too long" in scene.sh(f"fails find {deep.name} 2>&1 >/dev/null")
        assert sorted(os.listdir(scene.mount.state)) == ["cache", "daemon.log", "mnt", "state"]
        assert_still_works(scene)


def test_escapes_reach_neither_the_log_nor_a_terminal(make_box):
    box = make_box("modal", "--user=nobody")
    name = f"a{ESCAPES}b"
    make_files(box.backing, name, "listed/")
    (box.backing / name).chmod(0o666)
    with scene_of(box, "--write-back", "--verbose", "--remote=direct", "--timeout=5") as scene:
        mount = scene.mount
        with open(mount.path / name, "r+") as file:
            (box.backing / name).write_text("the sandbox's own version")
            file.write("a conflict")
        mount.cli("sync", mount.path)
        (mount.path / f"{name}.d").mkdir()
        mount.cli("sync", mount.path)
        with open(mount.path / f"{name}.d/{name}", "w") as file:
            (box.backing / f"{name}.d").chmod(0o555)
            file.write("to be parked")
        said = [mount.cli("sync", mount.path), mount.cli("status", mount.path), mount.cli("unsent", "list")]
        said += [mount.cli("status", "--json"), mount.cli("url", mount.path / name)]

        texts = [mount.log_text(), *(done.stdout + done.stderr for done in said)]
        for text in texts:
            assert text.replace("\n", "").isprintable(), text
        assert all("a\\x1b]0;title\\x07" in text for text in (texts[0], texts[2], texts[3]))
        assert "conflict" in texts[0]
        assert "parked" in texts[0]


def test_an_error_from_the_sandbox_is_escaped(make_box):
    box = make_box("daytona")
    with scene_of(box, "--verbose", "--remote=direct") as scene:
        error = json.dumps({"message": f"refused{ESCAPES}"})
        box.control(drop_watches=True, forge={"route": "GET /files/watch", "text": f"event: error\ndata: {error}\n\n"})
        scene.eventually(f'ls; grep -q refused "{scene.mount.log}"', 10)
        assert "]0;title" in scene.mount.log_text()
        assert scene.mount.log.read_bytes().decode().replace("\n", "").isprintable()


def modal_events(*events):
    return "".join(json.dumps({"event_type": kind, "paths": [path]}) + "\n" for kind, path in events)


def test_forged_events_change_nothing(make_box):
    box = make_box("modal")
    make_files(box.backing, "d/f")
    places = ["", "/d", "/d/f", "/d/f/g", "/ghost", "/" + "x" * 3000, "/d" * 2000, f"/{ESCAPES}", "/\ufffd/\ufffd"]
    inside = [(kind, f"/workspace{place}") for place in places for kind in ("Create", "Modify", "Rename", "Remove")]
    outside = [("Remove", path) for path in ("/", "/workspace/../x", "relative", "/workspace/\0", "/workspace/\ud800")]
    with scene_of(box, "--verbose", "--remote=direct") as scene:
        for events in (inside[4:], inside, outside):
            box.control(drop_watches=True, forge={"route": "Watch", "text": modal_events(*events), "repeat": 20})
            while box.control()["faults_pending"]:
                scene.sh("""
                    cd d; exec 3<f; sleep 0.2
                    test "$(ls ..)" = d; holds f d/f; test "$(cat <&3)" = d/f; test "$(env pwd -P)" = "$M/d"
                """)
        scene.sh('test "$(find .)" = "$(printf ".\\n./d\\n./d/f")"')
        assert_still_works(scene)


async def test_costly_events_cannot_hold_the_mount(tmp_path, autojump_clock):
    """An event with an unreadable name casts doubt on all that is cached around it."""
    box = memory.Box(inotify=False)
    for number in range(5_000):
        (box.files / str(number)).touch()
    async with unmounted(box, tmp_path, ttl=NEVER) as drive:
        await watched(drive)
        for number in range(5_000):
            await drive.fs.lookup(drive.caller, vfs.ROOT, b"%d" % number)
            box.watches.withheld.append((EventKind.CREATED, box.files / f"\ufffd{number}"))
        box.watches.deliver()
        box.network.calls.clear()
        started = time.thread_time()
        await trio.sleep(1)
        assert time.thread_time() - started < 0.25  # In processor time, which a busy machine does not stretch.
        assert len(await drive.listdir()) == 5_000
        assert box.network.made("scan")
