"""Getting work back, as a user would."""

import pytest

from tests.harness.terminals import on_terminal

PROJECT = """
    git init -q "$R/p"; cd "$R/p"; printf 'build\\n.env\\n' >.gitignore; seq 20 >long; echo notes >notes; mkdir build d
    echo secret >.env; echo e >d/e; git add long .gitignore; git commit -qm base; cd "$M"; sandboxmount refresh .; cd p
"""
STALE_SAVE = """python3 -c '
import os, pathlib
text = pathlib.Path("f").read_text()
os.system("sed -i s/^{theirs}$/theirs/ $R/f")
pathlib.Path("f").write_text(text.replace("1\\n", "mine\\n", 1))'
"""


@pytest.mark.every_mode
def test_a_wiped_project_comes_back_and_that_can_be_undone(scene):
    scene.sh(PROJECT + """
        sandboxmount track; sed -i s/^3$/mine/ long; ln -s /etc/passwd out; chmod 700 notes; echo KEY=1 >.env
        sandboxmount checkpoint good; cp -a "$R/p" "$T/good"; echo outside >"$R/outside"
        (cd "$R/p"; git checkout -q .; git clean -qfd; rm .gitignore; ln -s .. d; ln -s ../outside notes
        echo 1 >build/o)
        fails sandboxmount restore . --at good 2>"$T/error"; grep -e --yes "$T/error"; test ! -e "$R/p/out"
        fails sandboxmount restore d/e --at good; test ! -e "$R/e"
        cp -a "$R/p" "$T/bad"; sandboxmount restore . --at good --yes | grep 'before-restore-2'; settle
        diff -r --no-dereference -x .git -x build "$T/good" "$R/p"; holds "$R/outside" outside; holds "$R/p/build/o" 1
        test "$(stat -c %a "$R/p/notes")" = 700
        sandboxmount restore . --at before-restore-2 --yes; settle; diff -r --no-dereference -x .git "$T/bad" "$R/p"
        sandboxmount restore long --mine; grep -x mine long
    """)  # fmt: skip


def test_the_agents_work_is_listed_and_shown_harmlessly(scene):
    scene.sh(PROJECT + """
        head -c 9M /dev/zero >"$R/p/large"; sandboxmount track 2>&1 | grep 'large is not kept.*--history-file-size'
        sandboxmount changes --skip-ignored >"$T/changes" 2>"$T/ready" & soon grep watching "$T/ready"
        (cd "$R/p"; echo 1 >build/o; git commit -q --allow-empty -m x; echo >>large; printf '\\033]52;c;x\\a\\n' >notes)
        soon grep notes "$T/changes"; kill $!; fails grep -e build -e .git "$T/changes"
        sandboxmount diff --stat >"$T/stat" 2>"$T/error"; grep 'notes *+1 -1' "$T/stat"
        grep 'large is left out' "$T/error"
        sandboxmount history | grep 'sandbox *modified *+1 -1 *notes'
        echo new >"$R/p/d/.env"; sandboxmount track d; sandboxmount diff --stat | grep notes
        echo 2 >>"$R/p/d/e"; sandboxmount diff d | grep -x -e '--- a/d/e'; sandboxmount untrack d
        sandboxmount restore d --at checkpoint-1 --yes; holds d/e e; holds d/.env new
        ln -s d link; fails sandboxmount restore link/e 2>"$T/error"; grep 'p/d/e$' "$T/error"
        sandboxmount restore . --at checkpoint-1 --to "$T/copy" 2>"$T/error" || grep large "$T/error"
        holds "$T/copy/notes" notes
        fails sandboxmount restore large --at checkpoint-1; fails sandboxmount diff --since nonsense
        fails sandboxmount history .git
    """)  # fmt: skip
    scene.mount.env["PAGER"] = "cat"
    with on_terminal(scene.mount, "diff", "p") as console:
        console.expect("\x1b[32m+\\x1b]52;c;x\\x07")
    scene.sh("""
        sandboxmount status . | grep 'Tracked.*/p$'; sandboxmount untrack p; fails sandboxmount checkpoint
        sandboxmount forget "$SOURCE" --yes; sandboxmount history | grep 'no history'
        test -z "$(find "$XDG_STATE_HOME" -path '*/objects/*')"
    """)


def test_a_copy_is_merged_from_the_version_that_both_began_with(scene):
    scene.sh(f"""
        seq 9 >"$R/f"; sandboxmount refresh .; {STALE_SAVE.format(theirs=9)}
        sandboxmount status . | grep 'sandboxmount resolve'; sandboxmount resolve f; settle
        test "$(ls "$R")" = f; test "$(xargs <"$R/f")" = 'mine 2 3 4 5 6 7 8 theirs'
        seq 3 >"$R/f"; sandboxmount refresh .; {STALE_SAVE.format(theirs=1)}
        fails sandboxmount resolve f.replaced-* 2>"$T/error"; grep 'same lines' "$T/error"; settle
        test "$(ls "$R")" = f
        test "$(xargs <"$R/f")" = '<<<<<<< yours mine ======= theirs >>>>>>> sandbox 2 3'
    """)


SAVES = {
    "in place": 'write("f")',
    "by rename": 'write("t"); os.rename("t", "f")',
    "with a backup": 'os.rename("f", "f~"); write("f"); os.unlink("f~")',
    "after a removal": 'os.unlink("f"); write("f")',
}


@pytest.mark.parametrize("save", SAVES)
def test_a_copy_is_not_merged_from_what_a_save_just_before_began_with(scene, save):
    """That one had read the very edit that is now in question, which would so be dropped with no marker."""
    scene.sh(f"""
        printf 'mine\\n2\\n3\\n4\\n' >"$R/f"; sandboxmount refresh .
        python3 -c 'if 1:
            import os, time
            def write(name):
                with open(name, "w") as file:
                    time.sleep(pause); file.write(new)
            open("f").read(); new, pause = "1\\n2\\n3\\n4\\n", 0; write("f")
            os.system("sync .; sed -i s/^1$/theirs/ $R/f")
            new, pause = "mine\\n2\\n3\\n4\\n", 1; {SAVES[save]}'
        settle; fails sandboxmount resolve f 2>"$T/error"; grep 'same lines' "$T/error"; settle
        test "$(xargs <"$R/f")" = '<<<<<<< yours mine ======= theirs >>>>>>> sandbox 2 3 4'
    """)


@pytest.mark.needs("daytona")
@pytest.mark.mount("--offline")
def test_a_deleted_sandbox_is_rescued(scene):
    scene.sh(PROJECT + """
        ln -s /etc/passwd "$R/p/out"; echo 1 >"$R/p/build/cached"; head -c 1M /dev/zero >"$R/p/build/unread"
        sandboxmount track; cat build/cached .git/HEAD; ls . build d
        echo mine >removed; settle; rm "$R/p/removed"; sandboxmount checkpoint
    """)  # fmt: skip
    scene.box.stop()
    scene.sh("""
        cd p; sandboxmount diff 2>&1 | grep 'lacks its latest'; echo unsent >new; mv d moved; echo more >>build/cached
        sandboxmount diff | grep -x +unsent; cd /; sandboxmount unmount --keep "$M"
    """)
    scene.box.delete()
    scene.sh("""
        fails sandboxmount "$SOURCE" "$M"; sandboxmount rescue "$SOURCE" "$T/saved"; cd "$T/saved/p"
        test "$(cat notes new moved/e build/cached | xargs)" = 'notes unsent e 1 more'
        test ! -e d -a ! -L out -a ! -e .git
        test -s .git.untrusted/HEAD.untrusted; grep '^p/build/unread' ../sandboxmount-rescue/missing.txt
        holds ../sandboxmount-rescue/yours/p/removed mine; fails sandboxmount rescue "$SOURCE" "$T/saved"
    """)


@pytest.mark.mount("--temporary-cache")
def test_a_temporary_cache_keeps_no_history(scene):
    scene.sh("""
        echo x >f; settle; fails sandboxmount history 2>"$T/error"; grep temporary-cache "$T/error"
        test ! -e "$XDG_STATE_HOME/sandboxmount/history"
    """)
