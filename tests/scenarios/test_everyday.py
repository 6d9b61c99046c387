"""What ordinary tools do on a mount. Most cases restate a fault reported against another mount."""

import pytest

pytestmark = [pytest.mark.every_mode, pytest.mark.shares_mount]


def test_list_read_write_remove(scene):
    scene.sh("""
        mkdir "$R/d"; echo hello >"$R/d/f"; chmod 640 "$R/d/f"; touch -d @1000000000 "$R/d/f"; fresh
        test "$(ls d)" = f; test "$(cat d/f)" = hello; test "$(stat -c '%s %Y' d/f)" = '6 1000000000'
        mkdir e; cp d/f e/g; rm d/f; rmdir d; settle
        test "$(cat "$R/e/g")" = hello; test "$(ls -A "$R")" = e
    """)


@pytest.mark.also_on("daytona-busybox", "ssh", "daytona0", "podman", "gvisor")
def test_modes_and_links_are_the_sandboxs_own(scene):
    scene.sh("""
        (cd "$R"; echo x >f; chmod 751 f; mkdir -m 700 d; ln -s f link; ln -s d dirlink; ln -s nowhere dangling); fresh
        test "$(stat -c %a f d | xargs)" = '751 700'
        test -L link; test -L dirlink; test "$(readlink dangling)" = nowhere; test "$(cat link)" = x
        chmod 604 f; ln -s f new; rm dirlink; settle
        test "$(stat -c %a "$R/f")" = 604; test "$(readlink "$R/new")" = f; test -d "$R/d"
    """)


@pytest.mark.also_on("daytona-busybox", "ssh", "daytona0", "podman", "gvisor")
def test_errors_are_the_usual_ones(scene):
    scene.sh("""
        mkdir -p "$R/full/sub" "$R/other/x"; touch "$R/f"; fresh
        cat missing 2>&1 | grep 'No such file'; mkdir full 2>&1 | grep 'File exists'
        mkdir a/b 2>&1 | grep 'No such file'; rmdir full 2>&1 | grep 'not empty'
        mv -T other full 2>&1 | grep 'not empty'; cat f/x 2>&1 | grep 'Not a directory'
        settle; test -d "$R/full/sub"; test -d "$R/other/x"
    """)


def test_rmdir_spares_a_file_that_the_cache_has_not_seen(scene):
    scene.sh("""
        mkdir d; settle; ls d; echo precious >"$R/d/f"; rmdir d || true; settle || true
        test "$(cat "$R/d/f")" = precious
    """)


@pytest.mark.needs("waiting")
def test_closed_means_delivered(scene):
    scene.sh("""
        for i in 1 2 3 4 5; do head -c 300000 /dev/urandom >"$T/f"; cp "$T/f" f; cmp "$T/f" "$R/f"; done
        touch empty; test -f "$R/empty"; mv f g; test -f "$R/g"; rm g; test ! -e "$R/g"
    """)


def test_fsync_means_delivered(scene):
    scene.sh("""python3 -c "
import os
with open('f', 'w') as file:
    file.write('safe'); file.flush(); os.fsync(file.fileno())
    assert open(os.environ['R'] + '/f').read() == 'safe'"
    """)


@pytest.mark.also_on("modal-writeback")
def test_sizes(scene):
    scene.sh("""
        for n in 0 1 131073 1048577 20000000; do
            head -c $n /dev/urandom >"$T/$n"; cp "$T/$n" up$n; cp "$T/$n" "$R/down$n"
        done
        settle; fresh
        for n in 0 1 131073 1048577 20000000; do cmp "$T/$n" "$R/up$n"; cmp "$T/$n" down$n; done
    """)


@pytest.mark.also_on("modal-busybox", "daytona0", "gvisor")
def test_odd_names(scene):
    scene.sh(r"""
        names=(日本語 🙂 'a b ' -rf '%2F#?&+' 'q"\' $'a\nb' '$(touch pwned)' "$(printf 'n%.0s' {1..255})")
        for n in "${names[@]}"; do echo in >"$R/$n"; done; fresh
        for n in "${names[@]}"; do test "$(cat "./$n")" = in; echo out >tmp; mv tmp "./$n"; done; settle
        for n in "${names[@]}"; do test "$(cat "$R/$n")" = out; done
        test "$(find "$R" -type f -printf x)" = xxxxxxxxx
    """)


@pytest.mark.needs("batched")
def test_a_name_that_is_not_utf8(scene):
    scene.sh(r"""
        n=$'caf\xe9'; echo in >"$R/$n"; fresh; test "$(ls)" = "$n"; test "$(cat "$n")" = in
        echo out >"$n"; settle; test "$(cat "$R/$n")" = out
    """)


def test_a_fifo_does_not_spoil_a_listing(scene):
    scene.sh('echo x >"$R/good"; mkfifo "$R/pipe"; fresh; ls -l | grep good; test "$(cat good)" = x', timeout=30)


def test_rename_while_open(scene):
    scene.sh(r"""
        echo old >f; exec 3>tmp; echo one >&3; mv tmp f; echo two >&3; exec 3>&-; settle
        test "$(cat "$R/f")" = $'one\ntwo'; test ! -e "$R/tmp"
    """)


def test_unlink_while_open(scene):
    scene.sh("""
        mkdir "$R/d"; echo kept >"$R/d/f"; fresh
        exec 3<d/f; rm d/f; rmdir d; test "$(cat <&3)" = kept
    """)


def test_overwrite_keeps_mode_and_links(scene):
    scene.sh("""
        (cd "$R"; echo old >f; chmod 640 f; ln f hard; ln -s f soft); fresh
        echo new >soft; settle
        test -L "$R/soft"; test "$(cat "$R/hard")" = new; test "$(stat -c %a "$R/f")" = 640
    """)


def test_attributes_do_not_move_after_upload(scene):
    scene.sh("""
        echo a >f; before=$(stat -c '%i %s %y' f); settle; fresh; ls -l
        test "$(stat -c '%i %s %y' f)" = "$before"
    """)


@pytest.mark.also_on("modal-busybox", "daytona0", "gvisor")
def test_truncate_append_and_patch(scene):
    scene.sh("""
        echo old >f; settle; : >f; settle; test -f "$R/f"; test ! -s "$R/f"
        printf abc >>f; printf def >>f; printf X | dd of=f bs=1 seek=1 conv=notrunc; truncate -s 5 f; settle
        test "$(cat "$R/f")" = aXcde
    """)


def test_reopen_straight_after_close(scene):
    scene.sh("""
        for i in $(seq 60); do echo $i >f; read -r got <f; test "$got" = $i; done
        settle; test "$(cat "$R/f")" = 60
    """)


def test_mmap_write_after_close(scene):
    scene.sh("""python3 -c "
import mmap, os
fd = os.open('f', os.O_RDWR | os.O_CREAT); os.ftruncate(fd, 8192)
m = mmap.mmap(fd, 8192); os.close(fd); m[8190:] = b'ok'; m.close()"
        settle; test "$(tail -c2 "$R/f")" = ok
    """)


def test_deleted_files_stay_deleted(scene):
    scene.sh('mkdir a; echo x >a/f; mv a b; rm -r b; settle; fresh; test -z "$(ls -A "$R")"; test -z "$(ls -A)"')


@pytest.mark.also_on("modal-busybox", "daytona-writeback")
def test_editors(scene):
    scene.sh("""
        echo one >"$R/f"; chmod 750 "$R/f"; fresh
        sed -i s/one/two/ f; vi -es -u NONE -c 'set writebackup' -c s/two/three/ -c wq f; settle
        test "$(cat "$R/f")" = three; test "$(stat -c %a "$R/f")" = 750; test "$(ls -A "$R")" = f
    """)


@pytest.mark.also_on("modal-writeback")
def test_git(scene):
    scene.sh("""
        git init -q --template= a; cd a
        for i in 1 2 3; do echo $i >f; git add f; git commit -qm $i; done
        git gc -q; git clone -q --template= . ../b; settle
        git -C "$R/b" fsck; test "$(cat "$R/b/f")" = 3; test -z "$(find "$R" -name '*.lock')"
    """)


@pytest.mark.also_on("modal-busybox")
def test_rsync_has_nothing_to_do_the_second_time(scene):
    scene.sh("""
        mkdir -p "$T/s/d"; echo x >"$T/s/d/f"; chmod 700 "$T/s/d/f"; ln -s d/f "$T/s/l"
        touch -hd 2001-02-03 "$T"/s/{d/f,d,l}
        rsync -a "$T/s/" copy/; settle; fresh
        test -z "$(rsync -aiO "$T/s/" copy/)"; test -z "$(rsync -aiO "$T/s/" "$R/copy/")"
    """)


@pytest.mark.needs("batched")
def test_sqlite(scene):
    scene.sh("""
        for mode in delete wal; do
            sqlite3 $mode.db "pragma journal_mode=$mode; create table t(x); insert into t values(7); vacuum;"
        done
        settle; for mode in delete wal; do test "$(sqlite3 "$R/$mode.db" 'select x from t')" = 7; done
    """)


def test_remote_changes_show(scene):
    scene.sh("""
        echo short >"$R/f"; fresh; cat f; test ! -e g; echo much-longer >"$R/f"; echo back >"$R/g"
        got=$(cat f); test "$got" = short || test "$got" = much-longer
        fresh; cmp f "$R/f"; test "$(cat g)" = back
        rm "$R/f"; mkdir "$R/f"; touch "$R/f/inside"; fresh; test "$(ls f)" = inside
    """)


@pytest.mark.also_on("modal-busybox")
def test_du_and_df(scene):
    scene.sh("""
        head -c 1M /dev/urandom >f; settle
        test "$(du -k f | cut -f1)" -ge 1024; test "$(stat -f -c %a .)" -gt 0
    """)


def test_links_stay_inside_the_mount(scene):
    scene.sh("""
        echo private >"$T/canary"; mkdir "$R/d"; echo ok >"$R/f"
        ln -s "$T/canary" "$R/absolute"; ln -s "../../../../../../..$T/canary" "$R/relative"
        ln -s ../f "$R/d/near"; ln -s "$W/f" "$R/d/far"; fresh
        test "$(cat d/near)" = ok; test "$(cat d/far)" = ok
        for link in absolute relative; do test -L $link; fails grep private $link; (echo changed >$link) || true; done
        test "$(cat "$T/canary")" = private
    """)
