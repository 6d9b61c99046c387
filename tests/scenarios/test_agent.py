"""Editing, and using git, while an agent works on the same files."""

import pytest

REPOSITORY = """
git init -q --template= "$R/repo"; echo 1 >"$R/repo/f"; git -C "$R/repo" add .; git -C "$R/repo" commit -qm base
"""


@pytest.mark.every_mode
@pytest.mark.shares_mount
def test_real_saves_keep_what_their_program_never_read(scene):
    """With `writebackup` vi moves the file aside, and without it writes in place."""
    scene.sh("""
        for way in writebackup nowritebackup; do
            echo base >$way; settle
            vi -es -u NONE -c "set nocompatible backupskip= backupcopy=no $way" -c 's/base/one/' -c w \
                -c "!sync $M; echo theirs >>$R/$way" -c 's/one/two/' -c 'w!' -c q $way <<<y || true
            settle; holds "$R/$way" two; test "$(cat "$R/$way".replaced-* | xargs)" = 'one theirs'
        done
        sandboxmount status --json "$M" | grep /writebackup.replaced-; rm write*.replaced-* "$R"/nowrite*.replaced-*
        sandboxmount refresh .; settle; sandboxmount status "$M" >"$T/status"; fails grep replaced- "$T/status"

        mv writebackup a; mv nowritebackup b; settle
        for command in 'sed -i s/two/2/ a' 'cp b a' 'cat b >a'; do
            echo more >>"$R/a"; sandboxmount refresh .; eval "$command"; settle
        done
        echo one >c; settle; echo more >>"$R/c"; sandboxmount refresh .; echo two >c; settle
        test "$(ls -A "$R" | xargs)" = 'a b c'
    """)


@pytest.mark.needs("batched")
@pytest.mark.shares_mount
def test_a_running_script_does_not_carry_on_in_its_successor(scene):
    """This proves most where the disk gives the inode number again, as ext4 does."""
    scene.sh("""
        seq -f 'old %g' 3 >"$R/f"; sandboxmount refresh .; exec 3<f; read -r line <&3
        rm "$R/f"; seq -f 'new %g' 5 >"$R/f"; sandboxmount refresh .
        test "$(wc -l <f)" = 5; test "$(xargs <&3)" = 'old 2 old 3'
    """)


@pytest.mark.every_mode
@pytest.mark.shares_mount
def test_a_large_open_file_stays_readable_after_rm(scene):
    scene.sh("""
        head -c 3M /dev/urandom | tee "$T/copy" >"$R/f"; sandboxmount refresh .
        exec 3<f; rm f; settle; test -z "$(ls -A "$R")"; cmp "$T/copy" - <&3
    """)


@pytest.mark.shares_mount
def test_only_git_commands_that_need_the_index_lock_take_it(scene):
    scene.sh(f"""{REPOSITORY}
        touch -d '1 hour ago' "$R/repo/f"; echo 2 >"$R/repo/new"
        sandboxmount refresh .; before=$(stat -c %y "$R/repo/.git"); cd repo
        test "$(git -c alias.st=status st -s 2>&1)" = '?? new'
        test -z "$(git -c color.ui=no diff 2>&1)"; git describe --dirty --always
        test "$(stat -c %y "$R/repo/.git")" = "$before"
        git add new; test "$(git -C "$R/repo" status -s)" = 'A  new'
    """)


@pytest.mark.also_on("modal-nopython")
@pytest.mark.shares_mount
def test_worktrees_work_from_both_sides(scene):
    scene.sh(f"""{REPOSITORY}
        git -C "$R/repo" worktree add -q ../theirs
        sed -i "s|$R|$W|" "$R/theirs/.git" "$R/repo/.git/worktrees/theirs/gitdir"; sandboxmount refresh .
        git -C repo worktree add -q ../ours; git -C repo worktree move ../ours ../moved; git -C repo worktree prune
        git -C theirs status; git -C moved status; settle
        holds "$R/moved/.git" "gitdir: $W/repo/.git/worktrees/ours"
        holds "$R/repo/.git/worktrees/ours/gitdir" "$W/moved/.git"; test -z "$(find "$R" -name '*.replaced-*')"
    """)


@pytest.mark.shares_mount
def test_git_sees_links_as_they_are_stored(scene):
    scene.sh(f"""{REPOSITORY}
        cd "$R/repo"; mkdir src; touch src/x; ln -s src/../f dots; ln -s /etc/passwd out; ln -s "$W/repo/f" absolute
        git add .; git commit -qm links; touch -h dots out absolute; cd -; sandboxmount refresh .; cd repo
        ls -l; test -z "$(git status -s)"; echo 2 >f; git commit -qam edit
        test "$(git show HEAD:out)" = /etc/passwd; holds dots 2; holds absolute 2; fails cat out
        test "$(stat -c %s out)" = "$(readlink -n out | wc -c)"
        ln -s /usr/bin/env .git/out; fails git hash-object out; fails git hash-object .git/out
    """)


def check_the_guard_is_on(scene):
    scene.sh("""
        echo "gitdir: $W/repo" >"$R/.git"; sandboxmount refresh .; holds .git "gitdir: $M/repo"
        ln -s /usr/bin/env out; settle; cd /; fails git hash-object "$M/out"
    """)


@pytest.mark.mount("--no-git")
def test_no_git_leaves_the_guard_on(scene):
    check_the_guard_is_on(scene)


@pytest.mark.mount("--untrusted")
def test_untrusted_leaves_the_guard_on(scene):
    check_the_guard_is_on(scene)


@pytest.mark.mount("--ttl=60")
@pytest.mark.parametrize("tree", ["repo", "linked"])
def test_git_here_never_stages_our_copy_of_an_ignored_file(scene, tree):
    scene.sh(f"""{REPOSITORY}
        git -C repo worktree add -q ../linked; mkdir -p repo/.git/info; echo .env >repo/.git/info/exclude
        cd {tree}; echo KEY=1 >.env; settle; git status -s
        exec 3<>.env; echo KEY=22 >"$R/{tree}/.env"; echo KEY=333 >&3; exec 3>&-; settle || true
        git add -A; ls .env.conflict-*; test -z "$(git ls-files '.env*')"
    """)
