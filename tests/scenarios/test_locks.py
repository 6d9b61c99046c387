"""A lock holds on both sides, or the call that asks for it fails."""

import fcntl
import itertools
from pathlib import Path

import pytest

from tests.harness.waiting import wait_for

# `begin FILE` starts a SQLite shell that stays connected, `say SQL` waits until it has run that, and `finish` ends it.
SESSION = """
begin() { coproc sqlite3 -bail "$1"; session=$COPROC_PID; }
say() { echo "$1; select 'done';" >&${COPROC[1]}; grep -qx done <&${COPROC[0]}; }
finish() { eval "exec ${COPROC[1]}>&-"; wait $session; }
rows() { sqlite3 -cmd '.timeout 20000' "$1" 'pragma integrity_check; select count(*) from t'; }
has_rows() { test "$(rows "$1" | xargs)" = "ok $2"; }
ADD='insert into t select randomblob(500) from generate_series(1, 200)'
"""
# The agent's open transaction is too large for its cache, so some of it is in the file already.
LOOK_DURING_A_TRANSACTION = """
begin "$R/db"; say "pragma journal_mode={journal}; create table t(x); $ADD"; say "pragma cache_size=5; begin; $ADD"
sandboxmount refresh .; fails sqlite3 db 'select count(*) from t'; settle
say "commit; $ADD"; has_rows "$R/db" 600; finish; has_rows "$R/db" 600
"""
HOLD = """
hold() { flock -F "$1" sh -c 'touch "$0"; exec sleep 100' "$T/held" & holder=$!; soon rm "$T/held"; }
trap 'kill -9 $holder || true' EXIT
"""
journals = pytest.mark.parametrize("journal", ["wal", "delete"])
batched, shares_mount = pytest.mark.needs("batched"), pytest.mark.shares_mount


def wait_for_log(scene, words):
    wait_for(lambda: words in scene.mount.log_text(), 5)


@batched
@shares_mount
@journals
def test_looking_at_the_agents_database_loses_no_row(scene, journal):
    scene.sh(SESSION + LOOK_DURING_A_TRANSACTION.format(journal=journal))


@pytest.mark.needs("direct")
@shares_mount
@journals
def test_with_no_python_a_lock_is_refused_and_no_row_is_lost(scene, journal):
    scene.sh(f"""{SESSION}{LOOK_DURING_A_TRANSACTION.format(journal=journal)}
        flock db true 2>&1 | grep 'No locks available'
    """)
    wait_for_log(scene, "--locks local")


@batched
@shares_mount
def test_whichever_side_comes_second_to_a_wal_database_gets_an_error(scene):
    scene.sh(f"""{SESSION}
        second() {{ fails sqlite3 "$1" "$ADD" 2>"$T/error"; grep -E 'database is locked|locking protocol' "$T/error"; }}
        begin "$R/db"; say "pragma journal_mode=wal; create table t(x); $ADD"; sandboxmount refresh .
        second db; settle; say "$ADD"; finish; has_rows "$R/db" 400
        begin db; say "$ADD"; second "$R/db"; say "$ADD"; finish; settle; has_rows "$R/db" 800
    """)
    wait_for_log(scene, "sandboxmount exec")


@batched
@shares_mount
@pytest.mark.also_on("local-writeback")
@journals
def test_a_database_that_only_this_side_uses_works(scene, journal):
    scene.sh(f"""{SESSION}
        begin db; say "pragma journal_mode={journal}; create table t(x); $ADD"
        sqlite3 db "$ADD"; say "$ADD; vacuum"; has_rows db 600; finish; settle
        test "$(ls -A "$R")" = db; has_rows "$R/db" 600
    """)


@batched
@shares_mount
@pytest.mark.also_on("local-writeback")
def test_a_lock_carries_the_data_that_it_guards(scene):
    scene.sh("""
        (cd "$R"; mkdir locks data; touch locks/guard; echo 0 | tee locks/count >data/count); sandboxmount refresh .
        add='for f in locks/count data/count; do read -r n <$f; echo $((n + 1)) >$f; done
            test $(ls data | wc -l) = $((n + 1)); : >data/seen$n'
        count() { cd "$1"; for _ in $(seq 15); do flock locks/guard sh -ec "$add"; sleep 0.02; done; }
        (count "$R") & (count .); wait $!; settle; cd "$R"
        holds locks/count 30; holds data/count 30; test "$(ls locks data | grep -c -e count -e seen)" = 32
    """)


@pytest.mark.needs("batched", "link")
@shares_mount
def test_a_lock_outlasts_a_reset_and_ends_with_its_holder(scene):
    scene.sh(f"""{HOLD}
        touch f; hold f; kill -USR2 $LINK_PID
        for _ in $(seq 20); do fails flock -n "$R/f" true; sleep 0.1; done
        touch g; settle; fails flock -n "$R/f" true; kill -9 $holder; flock -w 10 "$R/f" true
    """)


@batched
@shares_mount
def test_a_wait_ends_with_a_signal_or_with_the_agents_lock(scene):
    scene.sh(f"""{HOLD}
        touch f; settle; hold "$R/f"
        status=0; timeout 20 flock -w 0.5 -E 9 f true || status=$?; test $status = 9
        status=0; timeout -s KILL 0.5 flock f true || status=$?; test $status = 137
        flock f touch "$T/granted" & sleep 0.5; test ! -e "$T/granted"
        kill $holder; wait $!; test -e "$T/granted"; sandboxmount sync; flock -n "$R/f" true
    """)


@pytest.mark.needs("direct")
@pytest.mark.mount("--locks=local")
def test_local_locks_hold_on_this_machine_alone_and_need_no_python(scene):
    scene.sh(f"""{HOLD}{SESSION}
        touch f; hold f; fails flock -n f true; flock -n "$R/f" true
        sqlite3 db "create table t(x); $ADD"; settle; has_rows "$R/db" 200
    """)


@pytest.mark.needs("batched", "standin")
@pytest.mark.mount("--local=build", "--timeout=4", "--ttl=60")
def test_a_local_directorys_locks_cost_no_round_trip_and_alone_need_no_link(scene):
    scene.wait_until_live()
    scene.sh("mkdir build; touch build/f f; settle; ls -l . build; cat f")
    with (scene.mount.path / "build/f").open("w") as file:
        scene.box.requests(reset=True)
        for take, operation in itertools.product([fcntl.flock, fcntl.lockf] * 50, [fcntl.LOCK_EX, fcntl.LOCK_UN]):
            take(file, operation)
        assert scene.box.requests().total() < 20  # For 200 calls. The watch may make a few meanwhile.
    with (scene.mount.path / "f").open() as shared, scene.box.link.down():
        scene.sh(f"""{HOLD}{SESSION}
            hold build/f; fails flock -n build/f true; kill $holder; flock -w 10 build/f true
            sqlite3 build/db "pragma journal_mode=wal; create table t(x); $ADD"; has_rows build/db 200
        """)
        with pytest.raises(OSError, match="No locks available"):
            fcntl.flock(shared, fcntl.LOCK_EX)
    wait_for_log(scene, "--locks local")


@pytest.mark.needs("batched", "link")
@pytest.mark.mount("--offline")
def test_offline_with_no_link_a_lock_is_granted_here(scene):
    scene.sh(f'{SESSION} touch f; sqlite3 db "create table t(x); $ADD"; sandboxmount cache pin "$M"')
    with scene.box.link.down():
        scene.sh(f"""{HOLD}{SESSION}
            flock f true; hold f; fails flock -n f true; sqlite3 db "$ADD"; has_rows db 400
        """)
    scene.sh(f"""{SESSION}
        sandboxmount sync; has_rows "$R/db" 400; test "$(ls -A "$R" | xargs)" = 'db f'
        fails flock "$R/f" flock -n f true
    """)


def descendants(pid):
    try:
        lists = [path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children")]
    except (FileNotFoundError, ProcessLookupError):
        return set()
    return {each for child in " ".join(lists).split() for each in (child, *descendants(child))}


@pytest.mark.needs("batched", "standin")
@pytest.mark.unmounted
@pytest.mark.mount("--idle=1")
def test_a_held_lock_keeps_the_mount_awake_and_a_released_one_leaves_nothing_running(scene):
    standin = scene.box.server.process.pid
    before = descendants(standin)
    scene.mount.start()
    scene.sh(f"""{HOLD}
        touch f; hold f; sleep 7; fails flock -n "$R/f" true
        sandboxmount status --json "$M" >"$T/status"; fails grep asleep "$T/status"
    """)
    assert descendants(standin) > before
    wait_for(lambda: descendants(standin) == before, 20)
