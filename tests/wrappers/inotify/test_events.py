"""What a program that watches a mount hears."""

import contextlib
import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import watchfiles

from tests.harness.inotify import listening
from tests.harness.mounts import mounted
from tests.harness.scene import scene_of
from tests.harness.trees import make_files
from tests.harness.users import ordinary_user
from tests.harness.waiting import wait_for

_marks = itertools.count()


def status(mount):
    return json.loads(mount.cli("status", "--json", mount.path).stdout)[0]


def children(mount):
    tasks = Path(f"/proc/{mount.daemon.pid}/task").iterdir()
    pids = [int(pid) for task in tasks for pid in _text(task / "children").split()]
    return [pid for pid in pids if "inotify/script.py" in _text(Path(f"/proc/{pid}/cmdline"))]


def _text(path):
    with contextlib.suppress(OSError):
        return path.read_text()
    return ""


def catch_up(scene, listener):
    """Everything that is heard up to a new change. The listener must watch the root."""
    heard = []
    # Changes that one listing shows come in any order, so only the second mark is sure to come last.
    for name in f"mark{next(_marks)}", f"mark{next(_marks)}":
        (scene.box.backing / name).mkdir()
        heard += [event for event in listener.until(f"CREATE {name}") if not event.endswith(name)]
    return heard


@contextlib.contextmanager
def watching(scene, *paths):
    """A listener on the root and these, all of which the mount is following."""
    with listening(scene.mount.path, "", *paths) as listener:

        def is_heard():
            os.listdir(scene.mount.path)
            (scene.box.backing / "probe").write_text(str(next(_marks)))
            return "CLOSE_WRITE probe" in listener.take()

        wait_for(is_heard)
        catch_up(scene, listener)
        yield listener


def state_of(top):
    return {path: (path.lstat().st_ino, path.lstat().st_ctime_ns) for path in top.rglob("*")}


@pytest.mark.parametrize(
    ("provider", "options"),
    [("daytona", []), ("modal", ["--remote=direct", "--write-back"])],
    ids=["batched", "direct"],
)
def test_each_change_raises_what_it_would_on_a_local_disk(provider, options, make_box):
    box = make_box(provider)
    there = box.backing / "d"
    make_files(there, "edited", "mode", "doomed", "old", "tree/inner/f")
    with scene_of(box, *options) as scene, watching(scene, "d", "d/tree", "d/tree/inner") as listener:
        here = scene.mount.path / "d"
        assert (here / "edited").read_text() == "edited"
        with (there / "edited").open("a") as file:
            file.write(" again")
        assert listener.until("CLOSE_WRITE d/edited") == ["MODIFY d/edited", "CLOSE_WRITE d/edited"]
        assert (here / "edited").read_text() == "edited again"

        (there / "mode").chmod(0o600)
        assert listener.until("ATTRIB d/mode") == ["ATTRIB d/mode"]
        assert (here / "mode").stat().st_mode & 0o777 == 0o600

        assert (here / "doomed").exists()  # The kernel now has the name cached.
        (there / "doomed").unlink()
        assert listener.until("DELETE d/doomed") == ["DELETE d/doomed"]
        assert not (here / "doomed").exists()

        (there / "link").symlink_to("edited")
        assert listener.until("CREATE d/link") == ["CREATE d/link"]
        (there / "new").touch()
        assert listener.until("CLOSE_WRITE d/new") == ["CREATE d/new", "MODIFY d/new", "CLOSE_WRITE d/new"]

        (there / "old").rename(there / "renamed")
        listener.until(
            *["DELETE d/old", "CLOSE_WRITE d/renamed"] if options else ["MOVED_FROM d/old", "MOVED_TO d/renamed"]
        )
        assert (here / "renamed").read_text() == "old"

        shutil.rmtree(there / "tree")
        listener.until("DELETE d/tree/inner/f", "DELETE d/tree/inner", "DELETE d/tree", "DELETE_SELF (d/tree)")

        (here / "ours").write_text("ours")
        scene.sh("settle; fresh")
        before = state_of(there)
        assert catch_up(scene, listener) == ["CREATE d/ours", "MODIFY d/ours", "CLOSE_WRITE d/ours"]
        assert state_of(there) == before
        assert sorted(os.listdir(here)) == sorted(os.listdir(there))


def test_a_watch_on_one_file_hears_of_its_edit_replacement_and_move(make_box):
    box = make_box("local")
    make_files(box.backing, "d/edited", "d/saved", "d/moved")
    there = box.backing / "d"
    with scene_of(box) as scene, watching(scene, "d/edited", "d/saved", "d/moved") as listener:
        (there / "edited").write_text("new")
        listener.until("MODIFY (d/edited)", "CLOSE_WRITE (d/edited)")
        (there / "temporary").write_text("new")
        (there / "temporary").rename(there / "saved")
        listener.until("DELETE_SELF (d/saved)")
        assert (scene.mount.path / "d/saved").read_text() == "new"
        (there / "moved").rename(there / "elsewhere")
        listener.until("MOVE_SELF (d/moved)")


@pytest.mark.parametrize("look", ["ls -lR", "ls -l d"])
def test_an_old_program_hears_events_although_the_kernel_answers_for_what_was_listed(look, make_box):
    box = make_box("local")
    make_files(box.backing, "d/e/f")
    with scene_of(box) as scene:
        scene.wait_until_live()
        scene.sh(f"fresh; {look}; fresh; {look}; fresh")
        with listening(scene.mount.path, "d/e") as listener:
            wait_for(lambda: look == "ls -lR" or status(scene.mount)["watchers"])
            (box.backing / "d/e/f").chmod(0o600)
            assert listener.until("ATTRIB d/e/f") == ["ATTRIB d/e/f"]


def test_an_open_file_reads_the_new_bytes_after_an_edit_that_keeps_its_size(make_box):
    box = make_box("local")
    (box.backing / "f").write_bytes(b"aaaa")
    with scene_of(box) as scene, watching(scene) as listener, (scene.mount.path / "f").open("r+b", 0) as file:
        for data in (b"bbbb", b"cccc", b"dddd"):
            os.pread(file.fileno(), 4, 0)
            with (box.backing / "f").open("r+b") as theirs:
                theirs.write(data)
            listener.until("CLOSE_WRITE f")
            assert os.pread(file.fileno(), 4, 0) == data


def test_a_directory_that_is_removed_and_made_again_stays_usable(make_box):
    """The kernel would refuse every new name in a live directory that it had seen removed."""
    box = make_box("local")
    with scene_of(box) as scene, watching(scene) as listener:
        scene.sh("""
            (for _ in $(seq 40); do mkdir "$R/d"; touch "$R/d/f"; sleep 0.03; rm -r "$R/d"; sleep 0.01; done
             mkdir "$R/d"; touch "$T/done") &
            until test -e "$T/done"; do (cd d && ls) >/dev/null 2>&1 || true; done
            soon test -d d; cd d
        """)
        assert "DELETE d" in catch_up(scene, listener)
        scene.sh('cd d; touch new; test "$(/bin/pwd)" = "$M/d"; test -e "$R/d/new"')


def test_events_change_nothing_whatever_the_sandbox_does_to_the_paths(make_box, tmp_path):
    box = make_box("local")
    make_files(tmp_path, "outside/f")
    make_files(box.backing, "d/f", "project/.venv/f")
    with scene_of(box, "--symlinks=raw", "--local=.venv") as scene:
        scene.sh("mkdir project/.venv; echo mine >project/.venv/f")
        store = Path(status(scene.mount)["local_store"])
        before = state_of(tmp_path), state_of(store)
        with watching(scene, "d", "project", "project/.venv") as listener:
            scene.sh(f"""
                for target in {tmp_path}/outside project/.venv; do
                    for _ in $(seq 10); do
                        echo >>"$R/d/f"; sleep 0.02; rm "$R/d/f"; touch "$R/d/new"
                        mv "$R/d" "$R/away"; ln -s "$target" "$R/d"; ls d/ >/dev/null 2>&1 || true; sleep 0.03
                        rm "$R/d" "$R/away/new"; mv "$R/away" "$R/d"; touch "$R/d/f"
                    done
                done
                rm -r "$R/project/.venv"
            """)
            heard = catch_up(scene, listener)
        assert heard and not any(".venv" in event for event in heard)
        assert (state_of(tmp_path), state_of(store)) == before
        assert os.listdir(box.backing / "d") == ["f"]


def test_the_child_lives_only_while_needed_and_is_replaced_if_it_dies(make_box):
    box = make_box("local")
    with scene_of(box) as scene:
        mount = scene.mount
        scene.sh("ls")
        assert (children(mount), status(mount)["watchers"], status(mount)["events"]) == ([], 0, "on")
        with watching(scene) as listener:
            assert status(mount)["watchers"] == 1
            [child] = children(mount)
            assert not any(str(mount.path) in os.readlink(each) for each in Path(f"/proc/{child}/fd").iterdir())
            os.kill(child, signal.SIGKILL)
            catch_up(scene, listener)
        wait_for(lambda: not children(mount))
        assert status(mount)["watchers"] == 0


def test_the_child_dies_with_the_daemon(make_box, tmp_path):
    with mounted(make_box("local"), tmp_path) as mount, listening(mount.path, ""):
        [child] = wait_for(lambda: os.listdir(mount.path) or children(mount))
        mount.crash()
        wait_for(lambda: not _text(Path(f"/proc/{child}/cmdline")))


def test_a_storm_keeps_the_mount_neither_from_answering_nor_from_unmounting(make_box, tmp_path):
    box = make_box("local")
    make_files(box.backing, "storm/", "quiet/f")
    with mounted(box, tmp_path) as mount, listening(mount.path, "storm") as listener:
        wait_for(lambda: status(mount)["watchers"])
        make_files(box.backing, *(f"storm/{number}" for number in range(5_000)))
        wait_for(listener.take)
        assert (mount.path / "quiet/f").read_text() == "quiet/f"
        done = mount.cli("unmount", mount.path)
        assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(("option", "events"), [("--no-events", "off"), ("--read-only", "read-only")])
def test_status_says_where_events_are_not_raised(option, events, make_box):
    with scene_of(make_box("local"), option) as scene, listening(scene.mount.path, "") as listener:
        scene.sh('ls; touch "$R/f"; soon test -e f; sleep 0.5')
        assert (listener.take(), children(scene.mount), status(scene.mount)["events"]) == ([], [], events)
        assert "inotify events" in scene.sh("sandboxmount status .")


def test_watchfiles_with_its_defaults_hears_an_edit(make_box):
    box = make_box("daytona")
    make_files(box.backing, "src/app.py")
    with scene_of(box) as scene:
        path, timeout = scene.mount.path / "src/app.py", threading.Event()
        timer = threading.Timer(30, timeout.set)
        timer.start()
        for changes in watchfiles.watch(scene.mount.path, stop_event=timeout, yield_on_timeout=True, rust_timeout=500):
            if (watchfiles.Change.modified, str(path)) in changes:
                break
            (box.backing / "src/app.py").write_text("edited")
        timer.cancel()
        assert not timeout.is_set()
        assert path.read_text() == "edited"


def test_a_user_who_is_not_root_hears_events(make_box):
    box = make_box("daytona")
    program = "import sys, watchfiles; print(*next(watchfiles.watch(sys.argv[1])))"
    with ordinary_user() as user, mounted(box, user.home, user=user) as mount:
        command = user.command("timeout", "40", sys.executable, "-c", program, mount.path)
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd="/") as watcher:
            wait_for(lambda: (box.backing / "f").touch() or watcher.poll() is not None, 50)
            assert f"{mount.path}/f" in watcher.stdout.read()
