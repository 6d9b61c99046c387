"""Cases in which a mount could be wrong and say nothing."""

import pytest

STORE_THROUGH_A_MAPPING = """
import mmap, sys
with open("f", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
    for line in sys.stdin:
        mapping[:3] = line[:3].encode(); print(flush=True)
"""


@pytest.mark.needs("batched")
@pytest.mark.also_on("gvisor")
def test_a_change_through_a_mapping_reaches_new_and_old_readers(scene):
    scene.sh(f"""
        echo old >"$R/f"; fresh; exec 3<f
        coproc sandboxmount exec -- python3 -c '{STORE_THROUGH_A_MAPPING}'
        store() {{ echo $1 >&${{COPROC[1]}}; read -r <&${{COPROC[0]}}; }}
        still_open() {{ test "$(python3 -c 'import os; print(os.pread(3, 3, 0).decode())')" = $1; }}
        store one; sandboxmount refresh; holds f one  # No event comes of a store.
        store two; soon holds f two
        store end; soon still_open end
        eval "exec ${{COPROC[1]}}>&-"; wait
    """)


@pytest.mark.every_mode
def test_git_sees_no_change_in_a_file_that_the_sandbox_has_dated(scene):
    scene.sh("""
        git init -q; echo text >f; before=$(stat -c %y f); git add f; settle; fresh
        sandboxmount refresh; test "$(stat -c %y f)" = "$before"; git diff-files --quiet
    """)


def test_an_open_file_that_its_writer_lengthens_is_never_cut_short(scene):
    scene.sh("""
        exec 4>"$R/f"; printf old >&4; fresh; exec 3<f
        for text in old 'new and longer' 'longer than both of those'; do
            printf %s "$text" 1<>"$R/f"; fresh; fresh
            test "$(python3 -c 'import os; print(os.pread(3, 99, 0).decode())')" = "$text"
        done
    """)
