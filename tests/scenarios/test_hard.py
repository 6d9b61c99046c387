"""A second writer, a bad link, a crash, and scale."""

import contextlib
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness.waiting import wait_for


@pytest.mark.every_mode
def test_a_conflict_keeps_both_versions(scene):
    scene.sh("""
        echo base >f; settle
        python3 -c "
import os
with open('f', 'r+') as file:
    file.write('mine\\n')
    open(os.environ['R'] + '/f', 'w').write('theirs\\n')" || true
        settle || true
        test "$(cat "$R/f")" = theirs; test "$(cat "$R"/f.conflict-*)" = mine
    """)


@pytest.mark.every_mode
def test_appends_from_both_sides_interleave(scene):
    scene.sh("""
        : >"$R/log"; fresh
        for i in 1 2 3 4 5; do echo theirs$i >>"$R/log"; echo mine$i >>log; done; settle
        test "$(sort -u "$R/log" | wc -l)" = 10; test "$(wc -l <"$R/log")" = 10
    """)


@pytest.mark.every_mode
def test_a_lock_file_is_exclusive_across_the_link(scene):
    scene.sh("""
        ls; test ! -e index.lock; echo theirs >"$R/index.lock"
        fails python3 -c "open('index.lock', 'x')"; test "$(cat "$R/index.lock")" = theirs
    """)


@pytest.mark.needs("waiting", "link")
@pytest.mark.also_on("ssh")
@pytest.mark.mount("--timeout=3")
@pytest.mark.every_mode
def test_an_outage_is_bounded_and_is_not_a_missing_file(scene):
    scene.sh('mkdir -p "$R"/{a,b,c}; fresh; ls')
    with scene.box.link.down():
        scene.sh("""
            echo x | tee "$R/a/f" >"$R/b/f"; SECONDS=0
            fails mkdir c/new; test $SECONDS -le 8
            fresh; SECONDS=0; cat b/f 2>"$T/error" || true; test $SECONDS -le 2
            fails grep 'No such file' "$T/error"
        """)
    scene.eventually('test "$(cat a/f)" = x')


@pytest.mark.needs("link")
@pytest.mark.also_on("ssh", "e2b")
def test_open_files_survive_a_reset(scene):
    scene.sh(r"""
        seq 100000 >"$R/in"; fresh; exec 3<in 4>out; echo one >&4
        kill -USR2 $LINK_PID; sleep 1; cmp - "$R/in" <&3; echo two >&4; exec 4>&-; settle
        test "$(cat "$R/out")" = $'one\ntwo'
    """)


@pytest.mark.mount("--write-back")
@pytest.mark.needs("link", "events")
@pytest.mark.also_on("modal-nopython")
def test_unsent_writes_survive_a_crash(scene):
    scene.wait_until_live()  # So that the listing outlasts --ttl.
    scene.sh('echo old >"$R/f"; head -c 3M /dev/urandom >"$T/new"; fresh; ls -l; cat f')
    with scene.box.link.down():
        scene.sh('cp "$T/new" tmp; mv tmp f', timeout=20)
        scene.mount.crash()
    assert (scene.box.backing / "f").read_text() == "old\n"
    scene.mount.start()
    scene.sh('cmp "$T/new" f; settle; cmp "$T/new" "$R/f"; test "$(ls -A "$R")" = f')


@pytest.mark.needs("link")
@pytest.mark.also_on("modal-nopython", "e2b")
def test_a_cut_upload_leaves_no_half_file(scene):
    link = scene.box.link
    scene.sh('echo old >"$R/f"; head -c 60M /dev/urandom >"$T/new"; fresh')
    before = link.bytes_moved()
    with ThreadPoolExecutor() as pool:
        copy = pool.submit(scene.sh, 'cp "$T/new" f || true')
        wait_for(lambda: link.bytes_moved() - before > 5_000_000)
        with link.down():
            time.sleep(1)
            assert (scene.box.backing / "f").read_bytes() in (b"old\n", (scene.scratch / "new").read_bytes())
        copy.result()
    scene.eventually('cmp "$T/new" "$R/f"', 60)


@pytest.mark.needs("daytona")
@pytest.mark.also_on("daytona-nopython", "daytona-writeback")
def test_a_lost_reply_is_not_applied_twice(scene):
    scene.sh("echo a >f; settle")
    is_batched = "batched" in scene.sh("sandboxmount status --json .")
    route = "POST /processes/{pid}/stdin" if is_batched else "POST /processes"
    for change in ("echo b >>f", "mv f g"):
        scene.box.control(fail={"route": route, "status": 0, "after": True})
        scene.sh(f"{change}; settle")
        assert scene.box.control()["faults_pending"] == 0
    scene.sh(r"""test "$(cat "$R/g")" = $'a\nb'; test "$(ls -A "$R")" = g""")


@pytest.mark.standin("--user=nobody")
@pytest.mark.also_on("daytona-nopython")
def test_the_sandbox_users_rights_apply(scene):
    scene.sh("""
        echo theirs >"$R/roots"; chmod 644 "$R/roots"
        test "$(id -u)" = 0 || chmod 444 "$R/roots"  # Without root, the sandbox's user is the file's owner.
        fresh
        python3 -c "import os; os.open('roots', os.O_WRONLY)" 2>&1 | grep 'Permission denied'
        python3 -c "
import os
fd = os.open('object', os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o444)
os.write(fd, b'a'); os.fsync(fd); os.write(fd, b'b'); os.close(fd)"
        settle; test "$(cat "$R/object")" = ab; test "$(stat -c %a "$R/object")" = 444
    """)


def test_sigterm_delivers_open_files_and_unmounts(scene):
    with open(scene.mount.path / "f", "wb", buffering=0) as file:
        file.write(b"last")
        scene.mount.daemon.terminate()
        assert scene.mount.daemon.wait(20) == 0
        assert (scene.box.backing / "f").read_bytes() == b"last"
        with contextlib.suppress(OSError):  # The mount is gone.
            file.close()
    assert not scene.mount.is_mounted


@pytest.mark.mount("--untrusted")
def test_untrusted_keeps_git_from_running_sandbox_code(scene):
    scene.sh("""
        git init -q "$R/p"; git -C "$R/p" config core.fsmonitor "touch $T/ran; false"; fresh
        git -C p status || true; test ! -e "$T/ran"; echo x >p/f; settle; test -s "$R/p/f"
    """)


@pytest.mark.needs("batched")
def test_a_directory_of_100000_entries(scene):
    scene.sh("""
        mkdir "$R/d"; (cd "$R/d"; seq 100000 | xargs touch); fresh
        test "$(ls -l d | wc -l)" = 100001; mv d/1 d/one; settle; test -e "$R/d/one"
    """)


@pytest.mark.needs("batched")
def test_small_work_on_a_huge_file(scene):
    scene.sh(
        """
        truncate -s 4G "$R/big"; printf mark | dd of="$R/big" bs=1 seek=3G conv=notrunc; fresh
        test "$(dd if=big bs=1 skip=3G count=4)" = mark
        echo x >>big; printf y | dd of=big bs=1 seek=5 conv=notrunc; settle
        test "$(stat -c %s "$R/big")" = 4294967298; test "$(head -c6 "$R/big" | tail -c1)" = y
    """,
        timeout=45,
    )


def test_tail_follows_a_growing_log(scene):
    scene.sh("""
        : >"$R/log"; fresh; timeout 30 tail -n +1 -f -s 0.1 log >"$T/seen" & trap "kill $!; wait" EXIT
        for i in $(seq 50); do echo $i >>"$R/log"; sleep 0.01; done
        soon cmp "$T/seen" "$R/log"
    """)
