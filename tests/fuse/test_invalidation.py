"""Events against a real mount, where a careless invalidation deadlocks or breaks a working directory."""

import collections
import errno
import itertools
import math
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness.scene import scene_of
from tests.harness.trees import make_files
from tests.harness.watching import NEVER

STORM = 50_000
ONE_READING = 0.25  # How long an open file is promised to stay at one version.


def test_a_storm_of_new_files(make_box):
    box = make_box("daytona", rtt_ms=4)
    make_files(box.backing, "quiet/f", *(f"storm/{number}/" for number in range(10)))

    def install():
        for number in range(STORM):
            os.mknod(f"{box.backing}/storm/{number % 10}/{number}")
        (box.backing / "quiet/f").write_text("over")

    with scene_of(box, f"--ttl={NEVER}") as scene, ThreadPoolExecutor() as pool:
        scene.wait_until_live()
        scene.sh("ls -R; cat quiet/f")
        before, waits = scene.mount.peak_memory(), []
        storm = pool.submit(install)
        while not storm.done() or (scene.mount.path / "quiet/f").read_text() != "over":
            started = time.monotonic()
            (scene.mount.path / "quiet/ours").write_text(str(started))
            assert sorted(os.listdir(scene.mount.path / "quiet")) == ["f", "ours"]
            waits.append(time.monotonic() - started)
            time.sleep(0.02)
        storm.result()
        grown = scene.mount.peak_memory() - before
        print(f"{len(waits)} rounds, the slowest {max(waits):.2f} s; memory grew by {grown >> 10} KiB")
        assert max(waits) < 5
        assert grown < 20 << 20
        for number in range(10):
            listed = os.listdir(scene.mount.path / f"storm/{number}")
            assert sorted(map(int, listed)) == list(range(number, STORM, 10))


def test_invalidation_races_lookups_reads_and_writes(make_box):
    with scene_of(make_box("local"), f"--ttl={NEVER}") as scene:
        scene.wait_until_live()
        scene.sh(
            """
            mkdir d; head -c 600000 /dev/zero >d/big; echo 0 >d/swapped; : >d/log; set +x
            repeat() { local end=$((SECONDS + 3)) i=0; while ((SECONDS < end)); do i=$((i + 1)); eval "$1"; done; }
            job() { repeat "$1" & jobs+=($!); }
            job 'echo $i >"$R/d/next"; mv "$R/d/next" "$R/d/swapped"; echo theirs >>"$R/d/log"; touch "$R/d/big"'
            job 'mkdir -p "$R/d/x/y"; : >"$R/d/x/y/f"; rm -r "$R/d/x"'
            job 'ls -lR >/dev/null 2>&1 || true'
            job 'cmp -n 600000 d/big /dev/zero; [[ $(<d/swapped) =~ ^[0-9]+$ ]]'
            job 'echo ours >>d/log; echo ours >>"$T/log"; echo $i >d/mine; holds d/mine $i'
            for job in "${jobs[@]}"; do wait "$job"; done; set -x
            soon diff -r . "$R"
            test "$(grep -c ours d/log)" = "$(wc -l <"$T/log")"
            """,
            timeout=60,
        )


# Direct cannot tell a replaced file from a rewritten one, so there only a quick reading is sure to see one version.
@pytest.mark.parametrize(
    ("provider", "remote", "patience"), [("daytona", "auto", math.inf), ("local", "direct", ONE_READING)]
)
def test_readers_of_a_file_that_is_replaced_all_the_time(provider, remote, patience, make_box):
    box = make_box(provider, **({"rtt_ms": 4} if provider == "daytona" else {}))
    (box.backing / "f").write_bytes(version(0))
    readings, held = [], collections.deque()

    def replace(number):
        held.append(open(box.backing / "next", "wb", buffering=0))  # noqa: SIM115
        held[-1].write(version(number))
        (box.backing / "next").rename(box.backing / "f")
        if len(held) > 500:
            held.popleft().close()  # Until now, no other file could have its inode number.
        time.sleep(0.005)

    def read(_):
        path = scene.mount.path / "f"
        assert path.stat().st_size and os.access(path, os.R_OK)
        started = time.monotonic()
        try:
            data = path.read_bytes()
        except OSError as error:  # Direct has by then asked which file it is, and found it replaced.
            if error.errno != errno.ESTALE or time.monotonic() - started < patience:
                raise
        if time.monotonic() - started < patience:
            readings.append(data)

    def list_it(_):
        assert "f" in os.listdir(scene.mount.path)

    def repeat(job):
        for number in itertools.count():
            if time.monotonic() > began + (2 if len(set(readings)) > 10 else 30):
                return
            job(number)

    with scene_of(box, f"--remote={remote}") as scene, ThreadPoolExecutor(5) as pool:
        scene.wait_until_live()
        began = time.monotonic()
        list(pool.map(repeat, [replace, read, read, read, list_it]))
    for file in held:
        file.close()
    assert len(set(readings)) > 1
    assert [data for data in readings if data != version(int(data[:8]))] == []


def version(number):
    return b"%8d" % number * (1 + number % 7)


def test_a_working_directory_survives_events_and_tail_fetches_only_new_bytes(make_box):
    box = make_box("daytona")
    make_files(box.backing, "a/b/f")
    (box.backing / "log").write_bytes(os.urandom(8 << 20) + b"\nfirst\n")
    with scene_of(box, f"--ttl={NEVER}") as scene:
        scene.wait_until_live()
        scene.sh("""
            cd a/b; number=$(stat -c %i .); test ! -e new
            is_sound() { test "$(env pwd -P)" = "$M/a/b"; test "$(stat -c %i .)" = "$number"; echo x >"$1"; }
            chmod 700 "$R/a" "$R/a/b"; touch "$R/a/b/new"; soon test -e new; is_sound one
            mv "$R/a" "$R/away"; mv "$R/away" "$R/a"; touch "$R/a/b/back"; soon test -e back; is_sound two
            sandboxmount refresh "$M"; is_sound three
        """)
        at_start = box.link.bytes_moved()
        command = ["tail", "-n1", "-s0.05", "-f", scene.mount.path / "log"]
        with (scene.scratch / "seen").open("wb") as seen, subprocess.Popen(command, stdout=seen) as tail:
            try:
                scene.sh('soon grep -q first "$T/seen"')
                once_open = box.link.bytes_moved()
                scene.sh("""
                    for i in $(seq 10); do echo "line $i" >>"$R/log"; soon grep -q "line $i" "$T/seen"; done
                    tail -n 11 "$R/log" | cmp - "$T/seen"
                """)
            finally:
                tail.kill()
        assert once_open - at_start < 1 << 20  # Opening also fetches the first 256 KiB, unless the stat is new.
        assert box.link.bytes_moved() - once_open < 256 << 10
