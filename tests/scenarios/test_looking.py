"""Looking with git is cheap, and leaves the sandbox as it is."""

import pytest

# Every file is as new as the index, so git must read it until some git writes an index.
RACY_REPOSITORY = """
git init -q --template= "$R/repo"; cd "$R/repo"; for n in $(seq 20); do echo old >f$n; done
echo '* filter=count' >"$T/attributes"
touch -d '1 hour ago' "$T/then"; touch -r "$T/then" f*; git add .; git commit -qm base; cd - >/dev/null
counted() { git -c core.attributesFile="$T/attributes" -c filter.count.clean="echo >>$T/read; cat" "$@"; }
state() { (cd "$R/repo/.git"; stat -c '%n %i %y' . index; ls); }
"""


@pytest.mark.also_on("modal-nopython")
@pytest.mark.shares_mount
@pytest.mark.parametrize(
    "setting", ["index.version 2", "index.version 4", "core.splitIndex true", "core.sharedRepository group"]
)
def test_git_status_reads_files_once_and_hides_nothing(scene, setting):
    scene.sh(f"""{RACY_REPOSITORY}
        git -C "$R/repo" config {setting}; rm "$R/repo/.git/index"; git -C "$R/repo" reset -q
        touch -r "$T/then" "$R/repo/.git/index"; before=$(state); sandboxmount refresh .; cd repo
        test -z "$(counted status -s)"; test -s "$T/read"; rm "$T/read"
        test -z "$(counted status -s)"; counted diff --quiet; test ! -e "$T/read"
        settle; test "$(state)" = "$before"; cmp .git/index "$R/repo/.git/index"

        echo new >"$R/repo/f1"; sandboxmount refresh .; test "$(git status -s)" = ' M f1'
        git -C "$R/repo" add f1; sandboxmount refresh .; test "$(git status -s)" = 'M  f1'
        echo new >f2; git status -s; git add f2; settle
        test "$(git -C "$R/repo" status -s | xargs)" = 'M f1 M f2'; git -C "$R/repo" diff --quiet
    """)


@pytest.mark.shares_mount
def test_gits_that_look_do_not_disturb_one_that_writes(scene):
    scene.sh(f"""{RACY_REPOSITORY}
        sandboxmount refresh .; cd repo; trap 'touch "$T/done"; wait' EXIT
        look() {{ until test -e "$T/done"; do touch f20; git status -s >/dev/null || echo failed; done; }}
        for n in 1 2; do look >>"$T/errors" 2>&1 & done
        for n in $(seq 8); do echo new >f$n; git add f$n; done; touch "$T/done"; wait; settle
        test "$(git -C "$R/repo" diff --cached --name-only | wc -l)" = 8; test ! -e "$R/repo/.git/index.lock"
        fails grep -v '^+' "$T/errors"
    """)
