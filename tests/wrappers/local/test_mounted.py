"""Real programs on a real mount."""

import json
import mmap
import os
import shutil
import stat
import sys
from pathlib import Path

import pytest

from tests.harness.mounts import mounted
from tests.harness.sandboxes import sandbox
from tests.harness.scene import Scene
from tests.harness.users import ordinary_user

OPTIONS = ["--local", ".venv/", "-o", "local=node_modules"]


@pytest.fixture
def scene(tmp_path):
    for name in ("backing", "scratch"):
        (tmp_path / name).mkdir()
    with sandbox("local", tmp_path / "backing") as box, mounted(box, tmp_path / "state", OPTIONS, timeout=100) as mount:
        yield Scene(box, mount, tmp_path / "scratch")


def test_a_virtual_environment_works_after_its_parent_moves_and_after_a_remount(scene):
    scene.sh(f"""
        mkdir a; mkdir "$R/a/.venv"; echo theirs >"$R/a/.venv/mark"
        cd a; {sys.executable} -m venv --without-pip .venv; ln -s .venv/bin/python link; fails cat link
        cd .venv/bin; exec 3>log; mv "$M/a" "$M/b"
        echo kept >&3; holds log kept; test "$(/bin/pwd)" = "$M/b/.venv/bin"
    """)
    scene.mount.stop()
    scene.mount.start()
    scene.sh("""
        test "$(b/.venv/bin/python -c 'import sys; print(sys.prefix)')" = "$M/b/.venv"
        rm -r b/.venv; test "$(ls -A b)" = link; test "$(ls -A "$R/b/.venv")" = mark
    """)


def test_status_says_where_the_files_are(scene):
    scene.sh("mkdir -p p/.venv; echo ours >p/.venv/f")
    [report] = json.loads(scene.mount.cli("status", "--json", scene.mount.path).stdout)
    store = Path(report["local_store"])
    assert report["local_names"] == [".venv", "node_modules"]
    assert (store.parent, stat.S_IMODE(store.stat().st_mode)) == (scene.mount.state / "data/sandboxmount/local", 0o700)
    assert (store / "p/.venv/f").read_text() == "ours\n"
    assert f".venv, node_modules in {store}" in scene.mount.cli("status", scene.mount.path).stdout


def test_ordinary_tools_work_inside_and_across_the_boundary(scene):
    scene.sh("""
        mkdir .venv; cd .venv
        echo one >a; ln a b; echo two >>b; test a -ef b; rm a; test "$(stat -c '%h %s' b)" = '1 8'
        exec 3<b; rm b; test "$(stat -Lc %h /dev/fd/3)" = 0; test "$(wc -l <&3)" = 2
        cp /bin/echo echo; test "$(./echo ran)" = ran; sync echo .
        mkdir many; (cd many; seq 3000 | xargs touch); test "$(ls many | wc -l)" = 3000; rm -r many
        cd ..; mv .venv/echo .; cmp /bin/echo "$R/echo"
        mkdir d; echo moved >d/f; mv d node_modules; holds node_modules/f moved; test "$(ls -A "$R")" = echo
    """)


def test_a_shared_mapping_reaches_the_store_even_through_an_appending_descriptor(scene):
    scene.sh("mkdir .venv; printf before >.venv/f")
    with open(scene.mount.path / ".venv/f", "a+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
        mapping[:] = b"mapped"
        mapping.flush()
    [kept] = scene.mount.state.glob("data/sandboxmount/local/*/.venv/f")
    assert kept.read_bytes() == b"mapped"


def test_a_read_only_mount_shows_them_and_changes_nothing(scene):
    scene.sh("mkdir .venv; echo ours >.venv/f")
    scene.mount.stop()
    scene.mount.options.append("--read-only")
    scene.mount.start()
    scene.sh("fails tee .venv/f </dev/null; fails rm .venv/f; fails mkdir node_modules; holds .venv/f ours")


@pytest.mark.skipif(not shutil.which("npm"), reason="npm is not installed")
def test_npm_installs_a_package_whose_command_then_runs(scene):
    scene.sh("""
        export HOME="$T" npm_config_offline=true npm_config_audit=false npm_config_update_notifier=false
        mkdir "$T/package"; echo '{"name": "hello", "version": "1.0.0", "bin": "cli.js"}' >"$T/package/package.json"
        printf '#!/usr/bin/env node\\nconsole.log(42)\\n' >"$T/package/cli.js"; tar -C "$T" -czf "$T/hello.tgz" package
        echo '{}' >package.json; npm install "$T/hello.tgz"; npm ci
        test "$(node_modules/.bin/hello)" = 42; test "$(ls -A "$R" | xargs)" = 'package-lock.json package.json'
    """)


def test_permissions_hold_for_a_user_who_is_not_root():
    with ordinary_user() as user:
        (backing := user.home / "backing").mkdir()
        os.chown(backing, user.uid, user.gid)
        with sandbox("local", backing) as box, mounted(box, user.home, OPTIONS, user, timeout=100) as mount:
            script = """
                cd "$0"; mkdir -p p/.venv/d; cd p/.venv
                (umask 222; echo once >f); test ! -w f; if echo twice >f; then exit 1; fi
                chmod 0 f d; test ! -r f; if ls d; then exit 1; fi
                mv ../../p ../../q; chmod 700 f d; rmdir d; cat f
            """
            done = user.run("sh", "-exc", script, mount.path)
    assert (done.returncode, done.stdout) == (0, "once\n"), done.stderr


@pytest.mark.parametrize("mountpoint", ["data", "data/sandboxmount/local/inside"])
def test_a_mountpoint_that_overlaps_the_stores_is_refused(scene, mountpoint):
    (path := scene.mount.state / mountpoint).mkdir(exist_ok=True)
    done = scene.mount.cli(scene.box.source, path, *OPTIONS)
    assert (done.returncode, "use another directory" in done.stderr) == (2, True), done.stderr


def test_a_directory_that_is_renamed_to_a_local_name_moves_here_unless_that_could_do_harm(scene):
    scene.sh("""
        rename() { python3 -c 'import os, sys; os.rename(*sys.argv[1:])' "$@"; }
        mkdir -p tmp/sub; echo 1 >tmp/tag; chmod 750 tmp/tag; test ! -e tmp/sub/new; ls -lR tmp
        python3 -c "import os; os.rename('tmp', '.venv'); os.mkdir('.venv/sub/new'); open('.venv/tag', 'a').write('2')"
        test "$(cat .venv/tag | xargs) $(stat -c %a .venv/tag)" = '1 2 750'; test -d .venv/sub/new
        test -z "$(ls -A "$R")"; test "$(ls -A)" = .venv
        mkdir full; touch full/f; fails rename full .venv; test -e "$R/full/f"
        mkdir link busy; ln -s /etc link/out; mkdir -p repo/.git; exec 3>busy/log
        for name in link busy repo; do fails rename $name node_modules; test -d "$R/$name"; done
        test ! -e node_modules
    """)
