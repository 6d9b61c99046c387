"""The script that watches directories, on this machine's inotify."""

import contextlib
import os
import random
import select
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from sandboxmount import bundle
from sandboxmount.remote.batched import script, watcher
from sandboxmount.remote.batched.script import frames, inotify, protocol
from sandboxmount.remote.batched.script import watcher as script_watcher
from sandboxmount.remote.batched.script.watched import Watched
from sandboxmount.remote.errors import BadReply
from tests.harness.trees import make_files
from tests.remote.batched.pythons import find_python


class Script:
    """Directories are numbered from 1, in the order in which they are watched."""

    def __init__(self, process, top):
        self.process, self._top = process, top
        self._decoder = frames.Decoder(1 << 24, 0)
        self._count = 0

    def watch(self, *names):
        self.send(watch=[(self._count + n, str(self._top / name)) for n, name in enumerate(names, 1)])
        self._count += len(names)
        return self.sweep()

    def send(self, **request):
        self.process.stdin.write(frames.encode(request))

    def sweep(self):
        """All that it reports until the end of a sweep."""
        self.send(sweep=True)
        heard = {}
        while "swept" not in heard:
            while (frame := self._decoder.take()) is None:
                assert select.select([self.process.stdout], [], [], 30)[0]
                self._decoder.feed(self.process.stdout.read(1 << 20) or b"it has exited")
            for key, part in frame[0].items():
                heard[key] = heard.get(key, []) + part if isinstance(part, list) else part
        return {key: part for key, part in heard.items() if key not in ("swept", "serial")}

    @contextlib.contextmanager
    def stopped(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)
        yield
        self.process.send_signal(signal.SIGCONT)


@contextlib.contextmanager
def started(top, python=sys.executable):
    argv = [python, *bundle.command(script)[1:], protocol.WATCH, b"local".hex()]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        try:
            yield Script(process, top)
            process.stdin.close()
            assert process.wait(30) == 0
        finally:
            process.kill()


def watches_held(kernel):
    return Path(f"/proc/self/fdinfo/{kernel.descriptor}").read_text().count("inotify wd")


@pytest.fixture
def kernel(monkeypatch):
    monkeypatch.setattr(inotify, "share_of", lambda limit: 20)
    kernel = inotify.Inotify()
    yield kernel
    os.close(kernel.descriptor)


@pytest.mark.parametrize("version", ["this", "3.8"])
def test_it_reports_its_directories_and_only_the_times_of_those_below(version, tmp_path):
    python = sys.executable if version == "this" else find_python(version) or pytest.skip(f"no Python {version}")
    make_files(tmp_path, "f", "below/f", "below/deep/", "local/")
    with started(tmp_path, python) as running:
        running.watch("")
        make_files(tmp_path, "below/deep/new", "local/new", "below/f")
        assert running.sweep().keys() <= {"digests"}
        with running.stopped():
            make_files(tmp_path, "f", "below/new", "\udcff")
        heard = running.sweep()
        assert (sorted(heard["events"]), heard["touched"]) == ([[1, "f", False], [1, "\xff", True]], [[1, "below"]])
        assert running.sweep() == {}


def test_a_sweep_finds_what_raises_no_event(tmp_path):
    make_files(tmp_path, "a/f", "b/f")
    with started(tmp_path) as running:
        before = dict(running.watch("a", "b")["digests"])
        os.link(tmp_path / "a/f", tmp_path / "link")
        (tmp_path / "link").write_text("through another name")
        [(number, digest)] = running.sweep().pop("digests")
        assert (number, digest != before[1]) == (1, True)


def test_a_moved_tree_is_one_event_and_loses_its_watches(tmp_path):
    make_files(tmp_path, "d/e/f")
    with started(tmp_path) as running:
        running.watch("", "d", "d/e")
        with running.stopped():
            (tmp_path / "d/e/f").unlink()
            (tmp_path / "d").rename(tmp_path / "moved")
            make_files(tmp_path, "d/e/")
        heard = running.sweep()
        assert (sorted(heard["events"]), sorted(heard["ended"])) == ([[1, "d", True], [1, "moved", True]], [2, 3])


def test_a_move_far_above_is_found_by_a_sweep(tmp_path):
    make_files(tmp_path, "a/b/c/")
    with started(tmp_path) as running:
        running.watch("a/b/c")
        (tmp_path / "a").rename(tmp_path / "away")
        make_files(tmp_path, "a/b/c/")
        assert running.sweep() == {"events": [[1, "", True]], "ended": [1]}


@pytest.mark.parametrize("how", ["removed while open", "moved from far above"])
def test_a_replaced_root_is_heard_of_with_no_sweep(how, tmp_path, kernel):
    root, watched = tmp_path / "a/b/root", Watched(kernel, set())
    root.mkdir(parents=True)
    list(watched.add(1, bytes(root)))
    watched.take_news()
    with os.scandir(root):  # As a shell's working directory would, this holds back the directory's own event.
        root.rmdir() if how == "removed while open" else (tmp_path / "a").rename(tmp_path / "away")
        make_files(tmp_path, "a/b/root/", "unrelated")
        while select.select([kernel.descriptor], [], [], 0)[0]:
            for event in kernel.read():
                watched.take_event(*event)
    assert (watched.news.report(), watches_held(kernel)) == ({"events": [(1, "", True)], "ended": [1]}, 0)


def test_a_flood_is_reported_as_its_directory_and_drowns_no_other_event(tmp_path):
    make_files(tmp_path, "src/", "flooded/sub/")
    with started(tmp_path) as running:
        running.watch("src", "flooded", "flooded/sub")
        with running.stopped():
            make_files(tmp_path, *(f"flooded/{number}" for number in range(600)), "src/f")
            (tmp_path / "flooded/sub").rmdir()
        heard = running.sweep()
        assert (heard["changed"], heard["ended"]) == ([2], [3])
        assert sorted(heard["events"]) == [[1, "f", True], [2, "", False], [2, "sub", True]]


def test_after_an_overflow_only_what_has_changed_gets_a_new_digest(tmp_path):
    most = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())
    if most > 100_000:
        pytest.skip("the kernel's queue is too long to fill")
    make_files(tmp_path, "calm/", "src/", "flooded/0", "flooded/1")
    with started(tmp_path) as running:
        running.watch("calm", "src", "flooded")
        with running.stopped():
            for number in range(most + 1):
                os.utime(tmp_path / f"flooded/{number % 2}", (number, number))
            make_files(tmp_path, "src/unheard")
        heard = running.sweep()
        heard |= running.sweep()
        assert (heard["overflowed"], sorted(dict(heard["digests"]))) == (True, [2, 3])


@pytest.mark.parametrize(("limit", "share"), [(1_024, 512), (8_192, 4_096), (524_288, 131_072)])
def test_it_takes_at_most_half_of_the_sandboxs_watches(limit, share):
    assert inotify.share_of(limit) == share


def test_a_directory_that_would_pass_its_share_is_refused_and_keeps_no_watch(tmp_path, kernel):
    make_files(tmp_path, "small/", *(f"wide/{number}/" for number in range(30)))
    watched = Watched(kernel, set())
    for number, name in enumerate(("wide", "small"), 1):
        list(watched.add(number, bytes(tmp_path / name)))
    assert (watched.news.refused, list(watched.news.digests)) == ([1], [2])
    assert watches_held(kernel) == 1 + sum(os.access(each, os.R_OK) for each in (tmp_path / "small").parents)


def test_a_directory_that_there_is_no_time_for_stays_watched_with_no_digest(tmp_path, kernel, monkeypatch):
    make_files(tmp_path, *map(str, range(300)))
    monkeypatch.setattr(script_watcher, "_LONGEST_CHECK", 1e-9)
    watched = Watched(kernel, set())
    list(script_watcher.in_time(watched, [(1, watched.add(1, bytes(tmp_path)))]))
    assert (watched.news.digests, list(watched.numbered)) == ({1: ""}, [1])


@pytest.mark.parametrize("seed", range(5))
def test_through_random_changes_every_new_digest_has_an_event_and_no_watch_is_leaked(seed, tmp_path, kernel):
    chance, watched, numbers = random.Random(seed), Watched(kernel, set()), iter(range(1, 10**6))

    def somewhere():
        return tmp_path.joinpath(*chance.choices("ab", k=chance.randint(1, 3)))

    for _ in range(300):
        path = chance.choice([tmp_path, somewhere()])
        if all(each.path != bytes(path) for each in watched.numbered.values()):
            list(watched.add(next(numbers), bytes(path)))
        watched.take_news()
        before = {number: each.path for number, each in watched.numbered.items()}
        for _ in range(chance.randint(1, 3)):
            with contextlib.suppress(OSError):
                path = somewhere()
                chance.choice([path.mkdir, path.mkdir, (path / "f").touch, lambda: path.rename(somewhere())])()  # noqa: B023
                if chance.random() < 0.1:
                    shutil.rmtree(somewhere())
        while select.select([kernel.descriptor], [], [], 0)[0]:
            for event in kernel.read():
                watched.take_event(*event)
        told = {
            os.path.join(before[n], name).rstrip(b"/") for n, names in watched.news.events.items() for name in names
        }
        told |= {os.path.join(before[number], name) for number, name in watched.take_news().touched}
        for number, path in before.items():
            list(watched.check(number))
            # The mount knows that an event in a directory changes that directory's own entry.
            is_told = any(path in (os.path.dirname(each), os.path.dirname(os.path.dirname(each))) for each in told)
            assert is_told or number not in watched.news.digests
    for number in list(watched.numbered):
        watched.release(number)
    assert watches_held(kernel) == 0


@pytest.mark.parametrize(
    "head",
    [
        {"events": [[1, "../x", True]]},
        {"events": [[1, "\u0100", True]]},
        {"events": [[float("inf"), "f", True]]},
        {"events": 5},
        {"touched": [[1, ".."]]},
        {"ended": [[1]]},
        {"digests": [[1, None]]},
        {"digests": [[1, ["a list can hide any length"]]]},
        {"stat": [1, 2]},
    ],
)
def test_a_malformed_report_is_refused(head):
    with pytest.raises(BadReply):
        watcher.parse_report(head)
