"""Real programs copy, commit and run links on a real mount."""

import pytest

from tests.harness.mounts import mounted
from tests.harness.scene import GIT, SHELL_FUNCTIONS, scene_of
from tests.harness.users import ordinary_user

LINKS = """
    mkdir -p "$R/p/d" "$T/private"; echo CANARY >"$T/private/secret"; echo ok >"$R/p/f"; ln -s ../f "$R/p/d/near"
    ln -s "$T/private/secret" "$R/p/out"; ln -s "$T/private" "$R/p/outer"; ln -s "$W/p/f" "$R/p/absolute"
    ln -s d/../f "$R/p/dots"; ln -s "../../(..)/x" "$R/p/climbs"; ln -s "$W/p/d" "$R/p/inner"; sandboxmount refresh .
    targets() { (cd "$1"; find . -type l -printf '%p %l\\n' | sort); }
    targets "$R/p" >"$T/true"
"""
# Git calls lstat on this file, and then opens it. `git submodule` would start a git other than the one on the PATH.
LINKED_GITMODULES = """
    printf '[submodule "sub"]\\npath = sub\\n' | tee modules >"$T/modules"
    git update-index --add --cacheinfo "160000,$(git hash-object modules),sub"
    ln -s "$T/modules" .gitmodules; fails git submodule--helper status
    rm .gitmodules; ln -s "$PWD/modules" .gitmodules; git submodule--helper status
"""


@pytest.fixture
def scene(make_box):
    with scene_of(make_box("daytona")) as scene:
        yield scene


@pytest.mark.parametrize("options", [[], ["--no-git"], ["--untrusted"], ["--remote=direct"]], ids=str)
def test_copiers_take_stored_targets_out(make_box, options):
    with scene_of(make_box("daytona"), *options) as scene:
        scene.sh(f"""{LINKS}
            ls -lR; cp -a p "$T/cp"; rsync -a p/ "$T/rsync"; mkdir "$T/tar"; tar -cC p . | tar -xC "$T/tar"
            mv p "$T/mv"; for copy in cp rsync tar mv; do targets "$T/$copy" | diff - "$T/true"; done
        """)


def test_nothing_is_followed_out(scene):
    scene.sh(f"""{LINKS}
        cd p; echo ours >"$T/secret"; git init -q
        fails cp -L out "$T/got"; fails cp -a outer/. "$T/got"; fails tar -chf "$T/got.tar" out
        fails rsync -aL out "$T/got"; rsync -ak . "$T/kept"; test -L "$T/kept/outer"
        cp -a "$T/secret" out || true; cp "$T/secret" outer/ || true; rsync -aK "$T/secret" outer/ || true
        fails git hash-object out; fails git config -f out a.b c; fails git init outer/new
        fails cat "$(realpath -m out)"
        holds "$T/private/secret" CANARY; test "$(ls "$T/private")" = secret; fails grep -r CANARY "$T"/got* "$T/kept"
        {LINKED_GITMODULES}
    """)


def test_a_copier_follows_a_link_within_the_mount(scene):
    scene.sh(f"""{LINKS}
        cp p/absolute "$T/f"; holds "$T/f" ok; cp -a p/inner/. "$T/d"; test "$(readlink "$T/d/near")" = ../f
        rsync -ak p/ "$T/kept"; test "$(readlink "$T/kept/inner/near")" = ../f
    """)


def test_a_link_copied_within_the_mount_keeps_its_meaning(scene):
    scene.sh(f"""{LINKS}
        mkdir deep; cp -a p deep/q; targets "$R/deep/q" | diff - "$T/true"; holds deep/q/absolute ok
        cp -a p/. deep/q; targets "$R/deep/q" | diff - "$T/true"
        for link in out climbs; do
            ln -s "$(readlink p/$link)" $link; test "$(readlink "$R/$link")" = "$(readlink "$R/p/$link")"
        done
        fails cat out
    """)


def test_a_path_in_the_mount_is_stored_as_the_sandboxs(make_box):
    with scene_of(make_box("daytona"), "--local=.venv") as scene:
        scene.sh("""
            echo ok >f; ln -s "$M/f" link; holds link ok; test "$(readlink "$R/link")" = "$W/f"
            ln -s "$M-beside" beside; test "$(readlink "$R/beside")" = "$M-beside"
            mkdir .venv; ln -s "$M/f" .venv/link; holds .venv/link ok; fails ln -s "$(readlink beside)" .venv/copy
            git init -q; ln -s "$M/f" "$R/tracked"; sandboxmount refresh .; git add tracked; rm tracked
            git checkout tracked; test "$(readlink "$R/tracked")" = "$M/f"
        """)


def as_ordinary_user(box, script, *options):
    with ordinary_user() as user, mounted(box, user.home / "state", options, user=user) as mount:
        script = f'{SHELL_FUNCTIONS}\nT="$HOME"; cd "{mount.path}"; set -x\n{script}'
        done = user.run("bash", "-ec", script, env=mount.env | GIT)
        assert done.returncode == 0, done.stderr[-3000:]


def test_a_link_to_a_system_program_runs(make_box):
    box = make_box("daytona")
    for name, target in {"real": "/usr/bin/env", "env": "real", "directory": "/usr/bin", "data": "/etc/passwd"}.items():
        (box.backing / name).symlink_to(target)
    script = """
        ./env true; test "$(readlink real)" = /usr/bin/env; test "$(stat -c %s real)" = 12
        fails ls directory/; fails cat data; fails git hash-object real
    """
    as_ordinary_user(box, script)
    as_ordinary_user(box, "fails ./env true", "--untrusted")


def test_where_the_system_call_is_hidden_copiers_fail_and_git_works(make_box):
    """/proc hides that of a program which its user may not read, as Yama does for all."""
    script = """
        mkdir "$T/bin"; for name in cp mv git; do install -m 100 "$(command -v $name)" "$T/bin"; done; PATH=$T/bin:$PATH
        echo CANARY >"$T/secret"; long=$T/$(printf %0200d 0)
        git init -q repo; cd repo; echo ok >f; ln -s "$T/secret" out; ln -s "$long" long; ln -s "$PWD/f" absolute
        fails cp -a out "$T/got"; fails mv out "$T/got"; test -L out; test ! -L "$T/got"; cp absolute "$T/f"
        git add .; git commit -qm links; touch -h out long absolute; test -z "$(git status -s)"
        test "$(git show HEAD:out)" = "$T/secret"; test "$(git show HEAD:long)" = "$long"; fails git hash-object out
        mkdir "$T/private"; touch "$T/private/mine"; ln -s "$T/private" outer
        fails git init outer/new; fails git init --separate-git-dir outer/new other; fails git --work-tree=outer add .
        test "$(ls "$T/private")" = mine; fails git ls-files --error-unmatch mine; git --work-tree=. add outer
    """
    as_ordinary_user(make_box("daytona"), script + LINKED_GITMODULES)
