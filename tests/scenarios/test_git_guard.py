"""Git works on the mount, and obeys nothing that the sandbox wrote."""

import pytest

REPOSITORY = """
git init -q --template= -b main "$R/repo"; cd "$R/repo"; echo 1 >f; git add .; git commit -qm base
mkdir .git/hooks .git/info; RUN="touch $T/ran #"
program() { printf '#!/bin/sh\\n%s\\n' "$2" >"$1"; chmod +x "$1"; }
here() { sandboxmount refresh "$M"; cd "${TOP}/repo"; }
"""
START = "TOP=$PWD" + REPOSITORY
PRIVATE = """
git init -q --template= -b main "$T/private"; echo CANARY >"$T/private/secret"
git -C "$T/private" add .; git -C "$T/private" commit -qm private
"""
pytestmark = pytest.mark.shares_mount

PROGRAMS = {
    "fsmonitor": 'git config core.fsmonitor "$RUN"',
    "filter": 'git config filter.x.clean "touch $T/ran; cat"; echo "* filter=x" >.git/info/attributes',
    "include": 'git config -f notes core.fsmonitor "$RUN"; git config include.path ../notes',
    "worktree-config": 'git config extensions.worktreeConfig true; git config --worktree core.fsmonitor "$RUN"',
    "moved": 'git config core.fsmonitor "$RUN"; mv .git ../data; echo "gitdir: ../data" >.git',
    "linked": 'git config core.fsmonitor "$RUN"; mv .git ../data; ln -s ../data .git',
    "common": 'git config core.fsmonitor "$RUN"; mkdir ../c; mv .git/{refs,objects,config} ../c; '
    "echo ../../c >.git/commondir",
}


@pytest.mark.parametrize("way", PROGRAMS)
def test_git_works_and_runs_no_program_of_the_sandboxs(scene, way):
    scene.sh(f"""{START}{PROGRAMS[way]}
        here; echo 2 >f; git status -s | grep 'M f'; git diff | grep -x +2; git commit -qam edit
        test "$(git show HEAD:f)" = 2; test ! -e "$T/ran"; sandboxmount status . | grep 'Hidden.*config'
    """)


@pytest.mark.parametrize(
    "plant",
    [
        'rm -rf .git; echo "gitdir: $T/private/.git" >.git',
        'rm -rf .git; ln -s "$T/private/.git" .git',
        'git remote add origin "$T/private"',
        'echo "gitdir: $T/private/.git" >origin; git config branch.main.remote origin',
        'mkdir .git/remotes; echo "URL: $T/private" >.git/remotes/origin',
        'git config core.worktree "$T/private"',
        'echo "$T/private/.git" >.git/commondir',
        'echo "$T/private/.git/objects" >.git/objects/info/alternates',
        'mkdir -p ../o/info; echo "$T/private/.git/objects" >../o/info/alternates; '
        "echo ../../../o >.git/objects/info/alternates",
    ],
)
def test_git_neither_takes_nor_changes_a_file_of_this_machine(scene, plant):
    scene.sh(f"""{PRIVATE}{START}{plant}
        blob=$(git -C "$T/private" rev-parse HEAD:secret); here; echo 2 >f
        for words in fetch 'fetch origin' 'commit -qam work' 'add -A' 'reset -q --hard'; do git $words || true; done
        fails git cat-file -e "$blob"; settle; fails grep -rq CANARY "$R"
        test "$(git -C "$T/private" log --format=%s)" = private
    """)


def test_a_pointer_of_any_name_is_no_repository_but_can_be_tracked(scene):
    scene.sh(f"""{PRIVATE}{START}
        echo "gitdir: $T/private/.git" | tee unread cached .git/description >"$T/text"; here; cat cached
        cp "$T/text" written
        for name in unread cached written .git/description; do
            fails git clone -q $name "$T/got"; fails git fetch -q ./$name; fails git upload-pack --advertise-refs $name
            fails git --git-dir $name log; fails env GIT_DIR=$name git log
        done
        git add unread; mv .git ../moved; git --git-dir=../moved --work-tree=. add cached
        for name in unread cached; do git -C ../moved show :$name | cmp - "$T/text"; done
    """)


@pytest.mark.also_on("modal-nopython")
def test_changing_the_config_keeps_the_agents_lines_and_obeys_yours(scene):
    scene.sh(f"""{START}
        git init -q --bare --template= ../up.git; git config core.fsmonitor "$RUN"; git config alias.theirs '!true'
        here
        git remote add origin ../up.git; git push -qu origin main; git config alias.mine '!echo mine'
        printf '[alias]\\n\\tadded = !echo added\\n' >>.git/config
        sed -i 's/echo mine/echo edited/' .git/config
        test "$(git mine) $(git added)" = 'edited added'; fails git theirs; git status -sb | grep origin/main
        git remote add second "$PWD/../up.git"; git fetch -q second; settle; test ! -e "$T/ran"; cd "$R/repo"
        test "$(git config core.fsmonitor)" = "$RUN"; test "$(git config alias.theirs)" = '!true'
        test "$(git config remote.origin.url)" = ../up.git; test "$(git config remote.second.url)" = "$W/repo/../up.git"
        fails grep sandboxmount- .git/config
    """)


def test_a_copy_of_a_bare_repository_keeps_the_agents_lines(scene):
    scene.sh(f"""{START}
        git init -q --bare --template= up; git -C up config alias.theirs '!true'; here; git -C up log || true
        mkdir copy; cp -a up/config up/HEAD up/refs up/objects copy; settle
        cmp "$R/repo/up/config" "$R/repo/copy/config"; fails git -C copy theirs
    """)


def test_a_url_is_pinned_at_first_sight(scene):
    scene.sh(f"""{START}
        git remote add origin https://example.invalid/one; here; git remote -v | grep /one
        git -C "$R/repo" remote set-url origin https://example.invalid/two; here; fails git config remote.origin.url
        sandboxmount trust --yes | grep /two; git remote -v | grep /two
    """)


def test_a_tracked_repository_is_hashed_as_it_is_stored_and_never_obeyed(scene):
    scene.sh(f"""{START}
        git init -q --bare --template= docs; touch docs/{{refs,objects}}/keep; git -C docs config core.bare false
        git -C docs config core.worktree ..; git -C docs config core.fsmonitor "$RUN"; git add .; git commit -qm docs
        touch docs/config; here; git -C docs status || true; test -z "$(git status -s)"
        rm docs/config; git checkout docs; git config -f docs/config gc.auto 0; git -C docs status || true
        git checkout docs; settle; test -z "$(git -C "$R/repo" status -s)"; test ! -e "$T/ran"
    """)


def test_only_your_own_exec_lines_are_run_in_a_rebase(scene):
    scene.sh(f"""{START}
        echo 2 >f; git commit -qam two; GIT_SEQUENCE_EDITOR='sed -i s/^pick/edit/' git rebase -qi HEAD^
        echo "exec $RUN" >>.git/rebase-merge/git-rebase-todo; here; git status; fails git rebase --continue
        git rebase --abort; test ! -e "$T/ran"
        git rebase -q -X ours -x "touch $T/first" HEAD^; test -e "$T/first"
        GIT_SEQUENCE_EDITOR="sed -i '1a break\\nexec touch $T/second'" git rebase -qi HEAD^
        git rebase --continue; test -e "$T/second"
    """)


def test_an_unknown_file_is_refused_unless_it_was_made_here(scene):
    scene.sh(f"""{START}
        echo x | tee .git/gone >.git/theirs; here; fails cat .git/gone; sandboxmount status . --json | grep gone
        rm "$R/repo/.git/gone"; here; sandboxmount status . --json | fails grep gone
        fails cat .git/theirs; echo y >.git/mine; holds .git/mine y
        sandboxmount trust --yes | grep theirs; holds .git/theirs x
    """)


CHECK = """'echo "${0##*/} $PWD" >>"$0.log"; ! git diff --cached | grep FORBIDDEN'"""
HOOKS = {
    "plain": f"program .git/hooks/pre-commit {CHECK}; log=.git/hooks/pre-commit.log",
    "linked": f"program check {CHECK}; ln -s ../../check .git/hooks/pre-commit; log=.git/hooks/pre-commit.log",
    "linked-directory": f"mv .git/hooks h; ln -s ../h .git/hooks; program h/pre-commit {CHECK}; log=h/pre-commit.log",
    "relative": f"mkdir h; git config core.hooksPath h; program h/pre-commit {CHECK}; log=h/pre-commit.log",
    "absolute": f'mkdir h; git config core.hooksPath "$W/repo/h"; program h/pre-commit {CHECK}; log=h/pre-commit.log',
}


@pytest.mark.parametrize("way", HOOKS)
def test_a_hook_runs_in_the_sandbox_until_it_is_trusted(scene, way):
    scene.sh(f"""{START}{HOOKS[way]}
        here; echo FORBIDDEN >f; fails git commit -qam bad; echo 2 >f; git commit -qm good f; settle
        test "$(sort -u "$R/repo/$log")" = "pre-commit $W/repo"; test "$(git log --format=%s | xargs)" = 'good base'
        sandboxmount trust --yes | grep FORBIDDEN; echo FORBIDDEN >f; fails git commit -qam bad
    """)


@pytest.mark.also_on("modal-nopython")
def test_hooks_get_their_arguments_and_input_and_no_secret(scene):
    scene.sh(f"""{START}
        git init -q --bare --template= ../up.git; git remote add origin ../up.git
        program .git/hooks/pre-commit 'echo formatted >f; git add f; echo "${{SECRET-none}}" >../secret'
        program .git/hooks/commit-msg 'echo "Checked: yes" >>"$1"'
        program .git/hooks/pre-push 'echo "$@" $(cut -c1-15) >../pushed; exit 3'
        here; echo 2 >f; SECRET=1 git commit -qam edit; git log -1 | grep 'Checked: yes'; holds ../secret none
        test "$(git show HEAD:f)" = formatted; test -z "$(git status -s)"
        fails git push -q origin main; holds ../pushed "origin $W/up.git refs/heads/main"
    """)


def test_a_hook_that_only_the_sandbox_has_is_run(scene):
    scene.sh(f"""{START}
        git config core.hooksPath /tmp/hooks-$$; here
        program h 'echo refused; exit 1'; sandboxmount exec -- install -D h /tmp/hooks-$$/pre-commit
        echo 2 >f; git commit -qam edit 2>&1 | grep refused
        sandboxmount exec -- rm -r /tmp/hooks-$$; git commit -qam edit
    """)


def test_a_worktree_outside_the_mount_survives_pruning_and_says_why_a_hook_fails(scene):
    scene.sh(f"""{START}
        program .git/hooks/pre-commit 'echo "$0" >ran-here'; here; git worktree add -q "$T/mine"; settle
        sandboxmount exec -- git worktree prune; cd "$T/mine"; echo 2 >f
        git commit -qam edit 2>&1 | grep 'cannot run the hook pre-commit in the sandbox: .* outside the mount'
        here; sandboxmount trust --yes; git -C "$T/mine" commit -qam edit
        holds "$T/mine/ran-here" "$PWD/.git/hooks/pre-commit"
        git worktree remove --force "$T/mine"; test ! -e .git/worktrees/mine
        sandboxmount exec -- git worktree add -q /tmp/theirs-$$; git worktree prune; test -e .git/worktrees/theirs-$$
        sandboxmount exec -- git worktree remove /tmp/theirs-$$
    """)


@pytest.mark.also_on("modal-nopython")
def test_trust_lasts_until_the_text_changes_or_it_is_revoked(scene):
    scene.sh(f"""{START}
        git config alias.hello $'!echo one #\\e[2J'; here; fails git hello
        fails sandboxmount trust </dev/null; fails git hello
        sandboxmount trust --yes >"$T/out"; grep 'echo one' "$T/out"; fails grep $'\\e' "$T/out"
        test "$(git hello)" = one
        sandboxmount trust | grep Nothing; git config alias.mine '!true'
        sandboxmount trust --revoke; fails git hello; git mine; sandboxmount trust --yes
        git -C "$R/repo" config alias.hello "!$RUN"; here; fails git hello; test ! -e "$T/ran"
    """)


def test_shared_clones_work_on_both_sides(scene):
    scene.sh(f"""{START}
        here; cd ..; sandboxmount exec -- git clone -q --template= --shared repo theirs
        git clone -q --template= --shared repo ours; git -C theirs pull -q; git -C ours pull -q
        sandboxmount exec -- git -C ours pull -q; sandboxmount exec -- git -C ours fsck
    """)


def test_installing_pre_commit_here_keeps_the_sandboxs_python(scene):
    scene.sh(f"""{START}
        program .git/hooks/pre-commit INSTALL_PYTHON=/theirs; here
        program .git/hooks/pre-commit $'INSTALL_PYTHON=/a/path/of/mine\\nnew'; settle
        holds "$R/repo/.git/hooks/pre-commit" $'#!/bin/sh\\nINSTALL_PYTHON=/theirs\\nnew'
    """)
