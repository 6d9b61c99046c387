"""The less obvious ways in which git could come to obey the sandbox, or lose what the agent wrote."""

import pytest

from tests.scenarios.test_git_guard import PRIVATE, START

pytestmark = pytest.mark.shares_mount

NESTED = 'git init -q --bare --template= docs; git -C docs config core.bare false; CONFIG="git config -f docs/config"\n'
DISGUISES = {
    "linked-refs": "mv docs/refs docs/r; ln -s r docs/refs",
    "hard-linked-refs": "rm -r docs/refs; program docs/a true; ln docs/a docs/refs; ln docs/a docs/z",
    "common": "$CONFIG extensions.worktreeConfig true; mv docs c; mkdir docs; cp c/HEAD docs; "
    'echo ../c >docs/commondir; CONFIG="$CONFIG.worktree"',
}


@pytest.mark.parametrize("way", DISGUISES)
def test_a_git_directory_in_use_is_not_taken_for_tracked_files(scene, way):
    scene.sh(f"""{START}{NESTED}{DISGUISES[way]}
        $CONFIG core.worktree ..; $CONFIG core.fsmonitor "$RUN"
        here; ls -l docs; git -C docs status || true; test ! -e "$T/ran"
    """)


@pytest.mark.parametrize(
    "plant",
    [
        'git config "remote.$T/private.url" /nowhere; git config branch.main.remote "$T/private"',
        'git config "remote.$UP$T/private.fetch" refs/heads/main:refs/remotes/x/main',
        'git config "remote.file://$T/private.fetch" refs/heads/main:refs/remotes/x/main',
        'git remote add origin "file://$W/repo/${UP//./%2e}$T/private"',
        'git remote add origin "file://$W/repo/a@[b]$T/private"',
    ],
)
def test_neither_a_remotes_name_nor_a_file_url_leads_out(scene, plant):
    scene.sh(f"""{PRIVATE}{START}UP={"../" * 15}..; {plant}
        blob=$(git -C "$T/private" rev-parse HEAD:secret); here; git config gc.auto 0
        git fetch || true; git fetch --all || true; fails git cat-file -e "$blob"
    """)


@pytest.mark.parametrize(
    "plant",
    [
        'mv shared "shared "; ln -s "shared " shared',
        "for n in $(seq 30); do printf '[include]\\npath = none\\n'; done | cat - .git/config >c; mv c .git/config",
    ],
)
def test_a_file_that_you_include_is_still_the_sandboxs(scene, plant):
    scene.sh(f"""{START}
        here; git config include.path ../shared; settle
        cd "$R/repo"; git config -f shared core.fsmonitor "$RUN"; {plant}
        here; git status; test ! -e "$T/ran"
    """)


def test_your_own_relative_paths_may_leave_the_mount(scene):
    scene.sh(f"""{START}
        here; git config -f "$T/mine" alias.mine '!echo mine'; mkdir "$T/hooks"
        program "$T/hooks/pre-commit" "touch $T/checked"
        git config include.path "$(realpath --relative-to .git "$T/mine")"; test "$(git mine)" = mine
        git config core.hooksPath "$(realpath --relative-to . "$T/hooks")"
        git commit -q --allow-empty -m edit; test -e "$T/checked"
        git config core.hooksPath | grep -x "$T/hooks"
    """)


def test_a_message_that_git_writes_through_a_hard_link_is_not_your_config(scene):
    scene.sh(f"""{START}
        git commit -q --allow-empty -m "$(printf '[core]\\nfsmonitor = "%s"' "$RUN")"
        ln -f .git/config .git/COMMIT_EDITMSG
        here; git commit -q --amend --allow-empty --no-edit || true; git status || true; test ! -e "$T/ran"
    """)


@pytest.mark.parametrize("command", ["git format-patch -1", "git log -1 --format=%b >>0001-x.patch"])
def test_what_is_written_through_a_symlink_is_not_your_config(scene, command):
    scene.sh(f"""{START}
        printf '[core]\\nfsmonitor = "%s"\\n' "$RUN" >lines; echo 2 >f; git commit -qam x -m "$(cat lines)"
        cat .git/config lines >planted; ln -s .git/config 0001-x.patch
        here; {command}; settle; cp "$R/repo/planted" "$R/repo/.git/config"
        here; git status; test ! -e "$T/ran"
    """)


def test_a_checked_out_lock_is_not_your_config_once_it_is_renamed(scene):
    scene.sh(f"""{START}{NESTED}
        git config -f docs/config.lock core.fsmonitor "$RUN"; git add docs/config.lock; git commit -qm lock
        rm docs/config.lock; mkdir ../w; echo 'gitdir: ../repo/docs' >../w/.git
        here; git -C ../w status; git checkout docs/config.lock; git mv -f docs/config.lock docs/config
        git -C ../w status; test ! -e "$T/ran"
    """)


@pytest.mark.parametrize("plant", ["git config core.hooksPath $UP$H/h", "ln -s $H o; git config core.hooksPath o/h"])
def test_a_hook_is_run_if_a_relative_path_to_it_leaves_the_mount(scene, plant):
    scene.sh(f"""{START}
        UP={"../" * 15}..; H=/tmp/hooks-$$; {plant}; here
        program h 'echo refused; exit 1'; sandboxmount exec -- install -D h $H/h/pre-commit
        git commit -q --allow-empty -m edit >"$T/out" 2>&1 || true; sandboxmount exec -- rm -r $H; grep refused "$T/out"
    """)


def test_hidden_paths_survive_an_append_and_a_copy(scene):
    scene.sh(f"""{START}
        mkdir -p .git/worktrees/w; echo /opt/w/.git >.git/worktrees/w/gitdir
        echo '/opt/a b%41/objects' >.git/objects/info/alternates
        here; echo "$PWD/more" >>.git/objects/info/alternates; cp -r . ../copy; fails grep ^/opt .git/objects/info/*
        settle; cd "$R"; both="/opt/a b%41/objects"$'\\n'"$W/repo/more"; holds copy/.git/worktrees/w/gitdir /opt/w/.git
        for each in repo copy; do holds $each/.git/objects/info/alternates "$both"; done
    """)


def test_a_copy_of_a_submodules_config_keeps_the_agents_lines(scene):
    scene.sh(f"""{START}
        mkdir .git/modules; git init -q --bare --template= .git/modules/m; git -C .git/modules/m config alias.a '!true'
        here; ls .git/modules/m; mkdir -p ../copy/.git/modules/m; cp .git/modules/m/config ../copy/.git/modules/m
        settle; cmp "$R"/{{repo,copy}}/.git/modules/m/config
    """)


def test_reformatting_the_config_keeps_the_agents_paths(scene):
    scene.sh(f"""{START}
        git config core.hooksPath h; here; sed -i 's/^\\t/  /; s/"//g' .git/config; settle
        test "$(git -C "$R/repo" config core.hooksPath)" = h
    """)


def test_an_ordinary_file_called_commondir_is_committed_as_it_is(scene):
    scene.sh(f"""{START}
        mkdir d; printf '/one\\ntwo\\n' >d/commondir; here; git add d; git show :d/commondir >"$T/got"
        cmp "$T/got" "$R/repo/d/commondir"
        fails cat d/commondir
    """)


def test_an_editors_temporary_file_is_not_yours_once_the_sandbox_has_changed_it(scene):
    scene.sh(f"""{START}
        here; read -r _ <.git/config; printf '[alias]\\nmine = !true\\n' >.git/new; settle
        echo "theirs = !$RUN" >>"$R/repo/.git/new"; here
        python3 -c 'import os; open(".git/config").read(); os.rename(".git/new", ".git/config")'
        fails git theirs; test ! -e "$T/ran"
    """)


@pytest.mark.parametrize(
    "plant",
    [
        'echo "ref: refs/$AWAY" >.git/HEAD',
        'printf "ref:\\n\\t refs/$AWAY\\n" >.git/refs/heads/main',
        'echo "ref: refs/$AWAY" >.git/refs/stash',
        'echo "ref: refs/$AWAY" >.git/refs/.git; echo "ref: refs/.git" >.git/ORIG_HEAD',
        'echo "ref: refs/$AWAY" >.git/info/x; echo "ref: info/x" >.git/ORIG_HEAD',
    ],
)
def test_a_symbolic_ref_does_not_lead_git_to_write_outside(scene, plant):
    scene.sh(f"""{START}
        AWAY=$(realpath -m --relative-to="$TOP/repo/.git/refs" "$T/out/ref"); {plant}
        here; echo 2 >f; for words in stash 'commit -m x --allow-empty' 'reset --hard HEAD'; do git $words || true; done
        test ! -e "$T/out"; sandboxmount status . | grep Hidden
    """)


def test_a_hook_that_the_config_defines_runs_in_the_sandbox(scene):
    """Only a recent git runs such hooks, so this starts the command as that does."""
    scene.sh(f"""{START}
        git config hook.x.event commit-msg; git config hook.x.command 'pwd >where; test yes ='; here
        test "$(git config hook.x.event)" = commit-msg; hook="$(git config hook.x.command) \\"\\$@\\""
        sh -c "$hook" hook yes; fails sh -c "$hook" hook no; holds where "$W/repo"
    """)


def test_the_sandboxs_rebase_keeps_its_plain_options(scene):
    scene.sh(f"""{START}
        echo 2 >f; git commit -qam two; GIT_SEQUENCE_EDITOR='sed -i s/^pick/edit/' git rebase -qi -X theirs HEAD^
        here; grep theirs .git/rebase-merge/strategy_opts; git rebase --continue
    """)


@pytest.mark.parametrize("place", ["refs", "remotes"])
def test_a_git_directory_inside_another_is_not_taken_for_tracked_files(scene, place):
    scene.sh(f"""{START}{NESTED}
        $CONFIG core.worktree ../..; $CONFIG core.fsmonitor "$RUN"
        git init -q --bare --template= outer; mkdir -p outer/{place}; mv docs outer/{place}
        here; ls outer; git -C outer/{place}/docs status || true; test ! -e "$T/ran"
    """)
