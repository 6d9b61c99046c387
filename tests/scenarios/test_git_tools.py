"""What plain git writes in the sandbox is no obstacle to git on the mount."""

import pytest

pytestmark = pytest.mark.shares_mount

START = """
TOP=$PWD; cd "$R"
repository() { git init -q --template= -b main "$1"; echo 1 >"$1/f"; git -C "$1" add .; git -C "$1" commit -qm base; }
here() { sandboxmount refresh "$M"; cd "$TOP/repo"; }
repository repo
"""
STOPPED_REBASE = """
cd repo; git switch -qc side; echo side >f; git commit -qam side --author "O'Neil! <o@example.invalid>"
git switch -q main; echo main >f; git commit -qam main; fails git rebase {} --signoff --rerere-autoupdate main side
"""


def test_submodules_work_before_their_git_directories_are_listed(scene):
    scene.sh(f"""{START}
        repository lib; repository inner; submodule() {{ git -c protocol.file.allow=always "$@"; }}
        submodule -C lib submodule -q add ../inner; git -C lib commit -qm inner
        submodule -C repo submodule -q add ../lib vendor/lib; submodule -C repo submodule -q update --init --recursive
        git -C repo commit -qm lib; echo 2 >repo/vendor/lib/inner/f
        here; git status -s | grep vendor/lib; git submodule status --recursive | grep vendor/lib/inner
    """)


@pytest.mark.parametrize("backend", ["--merge", "--apply"])
def test_a_rebase_that_the_sandbox_began_is_continued(scene, backend):
    scene.sh(f"""{START}{STOPPED_REBASE.format(backend)}
        here; echo both >f; git add f; GIT_EDITOR=true git rebase --continue
        test "$(git log -1 --format=%an)" = "O'Neil!"
    """)


def test_what_an_old_rebase_would_evaluate_is_refused(scene):
    scene.sh(f"""{START}{STOPPED_REBASE.format("--merge")}
        names='author-script end msgnum signoff allow_rerere_autoupdate'
        for name in $names; do echo 'a[$(true)]' >>.git/rebase-merge/$name; done
        here; for name in $names; do fails cat .git/rebase-merge/$name; done
    """)


def test_edited_patches_and_plain_preferences_are_not_hidden(scene):
    scene.sh(f"""{START}
        cd repo; git config push.default current; git config merge.conflictStyle diff3
        fails env GIT_EDITOR=false git replace --edit HEAD; echo 2 >f; fails env GIT_EDITOR=false git add -e
        here; cat .git/ADD_EDIT.patch .git/REPLACE_EDITOBJ; git config push.default; git config merge.conflictStyle
    """)


def test_status_forgets_a_hidden_file_that_is_moved_or_removed(scene):
    scene.sh(f"""{START}
        echo x | tee repo/.git/{{moved,removed}}-by-us; here
        fails cat .git/*-by-us; sandboxmount status . | grep -c by-us | grep -x 2
        rm .git/removed-by-us; mv .git ../elsewhere; sandboxmount status . >"$T/status"; fails grep by-us "$T/status"
    """)
