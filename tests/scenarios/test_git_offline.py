"""Git on both sides of an outage. Each case has a repository of its own, and they all share one outage."""

import os
from functools import partial
from typing import NamedTuple

import pytest

from tests.harness.waiting import wait_for

FUNCTIONS = """
commit() { echo "$1" >"$1"; git add "$1"; git commit -qm "$1"; }
history() { test "$(git log --format=%s "$1" -- | xargs)" = "$2"; }
copy() { git for-each-ref --format='%(refname)' "refs/$1.conflict-*"; }
copies() { test "$(cd .git; find -name '*.conflict-*' | sed 's/^..//; s/.conflict-.*//' | sort | xargs)" = "$1"; }
landed() { history main "$1"; git diff --cached --quiet; copies ''; }
beside() { history main "$1"; history "$(copy heads/main)" "$2"; copies 'index refs/heads/main'; }
"""
TWO = "commit one; echo 2 >f; git commit -qam two"
THEIRS = "commit theirs"
PACK = "git pack-refs --all"


class Case(NamedTuple):
    ours: str
    theirs: str
    check: str
    before: str = ":"
    later: str = ":"  # After the remount, if there is one.


CASES = {
    "idle": Case(TWO, ":", "landed 'three two one base'", later="commit three"),
    "looking": Case(TWO, "touch g; git status", "landed 'two one base'"),
    "looking-at-version-4": Case(
        TWO, "touch g; git status", "landed 'two one base'", "git update-index --index-version 4"
    ),
    "collecting": Case(TWO, "git gc -q --prune=now", "landed 'two one base'"),
    "packed-before": Case(TWO, ":", "landed 'two one base'", PACK),
    "committing": Case(
        TWO, THEIRS, "beside 'theirs base' 'three two one base'; git diff --cached --quiet", later="commit three"
    ),
    "committing-and-collecting": Case(TWO, f"{THEIRS}; git gc -q", "beside 'theirs base' 'two one base'"),
    "packed-before-and-after": Case(TWO, f"{THEIRS}; {PACK}", "beside 'theirs base' 'two one base'", PACK),
    "staging": Case(
        TWO, "echo >new; git add new", "beside base 'two one base'; test $(git diff --cached --name-only) = new"
    ),
    "holding-the-index": Case(TWO, "touch .git/index.lock", "rm .git/index.lock; beside base 'two one base'"),
    "holding-the-branch": Case(
        "git commit -qm one --allow-empty",
        "touch .git/refs/heads/main.lock",
        "rm .git/refs/heads/main.lock; history main base; history $(copy heads/main) 'one base'",
    ),
    "writing-the-same-object": Case("commit one", "echo one | git hash-object -w --stdin", "landed 'one base'"),
    "packing-an-object-that-we-touch": Case("cp g h; git add h; git commit -qm h", "git gc -q", "landed 'h base'"),
    "switching": Case(
        "commit one", "git switch -qc other", "history main 'one base'; git diff --cached --quiet; copies index"
    ),
    "new-branch": Case(
        "git switch -qc a/new; commit one",
        PACK,
        "history a/new 'one base'; test $(git branch --show-current) = a/new; landed base",
        "git branch a/old",
    ),
    "new-branch-beside-a-commit": Case(
        "git switch -qc new; commit one",
        THEIRS,
        "history new 'one base'; history HEAD 'theirs base'; git diff --cached --quiet; copies 'HEAD index'",
    ),
    "same-new-branch": Case(
        "git switch -qc new; commit one",
        f"git switch -qc new; {THEIRS}; {PACK}",
        "history new 'theirs base'; history $(copy heads/new) 'one base'; git diff --cached --quiet",
    ),
    "stash": Case(
        "echo 2 >f; git stash; echo 3 >f; git stash",
        "git gc -q",
        "test $(git show stash@{1}:f) = 2; git stash pop; holds f 3; copies ''",
    ),
    "stashing-too": Case(
        "echo 2 >f; git stash; echo 3 >f; git stash",
        "echo 4 >g; git stash",
        "test $(git stash list | wc -l) = 1; test $(git show stash:g) = 4; test $(git show $(copy stash)@{1}:f) = 2",
    ),
    "stashing-while-we-pop": Case(
        "echo 2 >f; git stash; git stash pop",
        "echo 4 >g; git stash",
        "test $(git stash list | wc -l) = 1; test $(git show stash:g) = 4; holds f 2",
    ),
    "worktree": Case(
        "cd w; commit one",
        "cd w; echo >new; git add new",
        "history w base; history $(copy heads/w) 'one base'; history main base",
        "git worktree add -q w; echo 'gitdir: ../.git/worktrees/w' >w/.git",
    ),
    "housekeeping": Case(f"commit one; fails git gc; fails {PACK}", ":", "landed 'one base'"),
}
BASE = "git init -q --template= -b main; echo 1 >f; echo g >g; git add .; git commit -qm base"


def run_cases(scene, cases, top, script_of):
    failures = []
    for name, case in cases.items():
        try:
            scene.sh(f'{FUNCTIONS}\nmkdir -p "{top}/{name}"; cd "{top}/{name}"\n{script_of(case)}')
        except AssertionError as error:
            failures.append(f"{name}: {str(error)[-900:]}")
    assert not failures, "\n".join(failures)


@pytest.mark.needs("link")
@pytest.mark.also_on("modal-nopython")
@pytest.mark.mount("--offline")
@pytest.mark.parametrize("remounts", [False, True], ids=["one-mount", "remounted"])
def test_work_with_no_link_arrives_and_harms_none_of_the_agents(scene, remounts, pytestconfig):
    # Each mode takes half of them, and all that go on after a remount. Direct starts a process for each change, so
    # it takes fewer unless it is asked for by name, as `make soak` does.
    parts = 2 if scene.mount.ask("status")["remote"] == "batched" or pytestconfig.getoption("target") else 8
    numbered = enumerate(CASES.items())
    cases = {name: case for number, (name, case) in numbered if number % parts == remounts or case.later != ":"}
    run_each = partial(run_cases, scene, cases)
    run_each("$R", lambda case: f"{BASE}; {case.before}")
    scene.sh('fresh; fresh; sandboxmount cache pin "$M"')
    with scene.box.link.down():
        run_each("$M", lambda case: case.ours)
        if remounts:
            scene.mount.crash()
            scene.mount.start()
        run_each("$M", lambda case: f"{case.later}; git fsck")
        run_each("$R", lambda case: case.theirs)
    wait_for(lambda: os.listdir(scene.mount.path) and not scene.mount.ask("status")["unsent_changes"], 450, pause=0.5)
    scene.sh("sandboxmount status --json . | grep '\"parked\": 0' || { sandboxmount unsent list >&2; false; }")
    scene.sh("sandboxmount status . | grep committing/.git/refs/heads/main.conflict-")
    is_clean = """git fsck --no-dangling >"$T/out" 2>&1; fails grep . "$T/out"
        find .git -name '*.lock' -o -name 'unsent-*' -o -name 'tmp_*' | fails grep ."""
    run_each("$R", lambda case: f"{case.check}; {is_clean}")
    scene.sh("fresh; cd committing; git merge -s ours --no-edit $(git branch --list 'main.*'); git fsck")
