"""Both sides move money within one SQLite database, in rollback mode, while links are cut and processes are killed."""

import collections
import contextlib
import itertools
import random
import sqlite3
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from tests.harness.mounts import mounted
from tests.harness.sandboxes import sandbox
from tests.harness.targets import Target
from tests.harness.users import run_bounded
from tests.harness.waiting import wait_for
from tests.soak import teller
from tests.soak.teller import ACCOUNTS, OPENING_BALANCE

DATABASE = "bank.db"
TAKEOVER_SECONDS = 45  # Until the agent commits. The relay waits for --timeout and three missed heartbeats: 42 s.
RECOVERY_SECONDS = 90
LONG_OUTAGE_SECONDS = 50  # Longer than the sandbox keeps the locks of a mount that it cannot reach.
BRIEF_TROUBLES = ("reset", "client_killed", "short_outage")
VISIBLE_TROUBLES = ("crash_and_late_remount", "long_outage", "crash_and_remount")  # The client may get errors.
TROUBLES = tuple(name for visible in VISIBLE_TROUBLES for name in (*BRIEF_TROUBLES * 2, visible))


class Report(NamedTuple):
    our_commits: int
    their_commits: int
    troubles: collections.Counter
    slowest_takeover: float | None


class Teller:
    """Each process has new notes, so a line that a kill has cut short is the last of its file."""

    def __init__(self, side, database, directory):
        self._side, self._database, self._directory = side, database, directory
        self._lives = itertools.count()
        self.start()

    def start(self):
        name = f"{self._side}{next(self._lives):05}"
        command = [sys.executable, "-IS", teller.__file__, self._database, name, self._directory / name]
        self._process = subprocess.Popen(command)

    def kill(self):
        self._process.kill()
        self._process.wait(RECOVERY_SECONDS)

    def noted(self, word, since=0):
        lines = [line for path in self._directory.glob(f"{self._side}*") for line in path.read_text().split("\n")[:-1]]
        return [detail for at, noted, detail in map(str.split, lines) if noted == word and float(at) > since]

    def wait_until_it_has(self, word):
        now = time.monotonic()
        try:
            wait_for(lambda: self.noted(word, now), RECOVERY_SECONDS)
        except AssertionError:
            errors = collections.Counter(self.noted("failed", now) + self.noted("busy", now))
            raise AssertionError(f"{self._side} has noted no '{word}' in {RECOVERY_SECONDS} s: {errors}") from None


class Troubles:
    def __init__(self, mount, client, agent):
        self._mount, self._client, self._agent = mount, client, agent
        self.takeovers = []

    def reset(self):
        self._mount.box.link.reset()

    def client_killed(self):
        self._client.kill()
        self._client.start()

    def short_outage(self):
        with self._mount.box.link.down():
            time.sleep(2)

    def long_outage(self):
        with self._mount.box.link.down():
            time.sleep(LONG_OUTAGE_SECONDS)

    def crash_and_remount(self):
        self._crash(meanwhile=self._mount.start)

    def crash_and_late_remount(self):
        """What the dead daemon left unsent is older than the agent's commits."""
        self._crash(meanwhile=lambda: None)
        self._mount.start()

    def _crash(self, meanwhile):
        self._mount.crash()
        died = time.monotonic()
        meanwhile()
        self._agent.wait_until_it_has("committed")
        self.takeovers.append(seconds := time.monotonic() - died)
        assert seconds < TAKEOVER_SECONDS, f"the agent got the lock {seconds:.0f} s after the daemon's death"


def run_bank(target, *, seconds, seed, troubles=TROUBLES):
    """Each trouble comes at least once, during a transaction of the client's. Raises if anything is wrong or lost."""
    target, chance, counts = Target.parse(target), random.Random(f"{seed} {target}"), collections.Counter()
    with contextlib.ExitStack() as stack:
        backing, state, notes = (Path(stack.enter_context(TemporaryDirectory())) for _ in range(3))
        _open_accounts(backing / DATABASE)
        box = stack.enter_context(sandbox(target.platform, backing, rtt_ms=10))
        mount = stack.enter_context(mounted(box, state, target.options, timeout=seconds + 600))
        with contextlib.ExitStack() as working:
            working.callback((client := Teller("client", mount.path / DATABASE, notes)).kill)
            working.callback((agent := Teller("agent", backing / DATABASE, notes)).kill)
            cause, deadline = Troubles(mount, client, agent), time.monotonic() + seconds
            for name in itertools.cycle(troubles):
                if counts.total() >= len(troubles) and time.monotonic() > deadline:
                    break
                client.wait_until_it_has("began")
                time.sleep(chance.uniform(0, 0.1))
                _survive(name, getattr(cause, name), client, agent)
                counts[name] += 1
        mount.cli("sync", mount.path)  # It fails if writes were kept back after a lost lock, which is allowed.
        ours, theirs = client.noted("committed"), agent.noted("committed")
        _check_books(backing / DATABASE, ours + theirs)
        dumps = [run_bounded(["sqlite3", top / DATABASE, ".dump"]).stdout for top in (mount.path, backing)]
        assert dumps[0] == dumps[1], "the mount shows another database than the sandbox has"
    return Report(len(ours), len(theirs), counts, max(cause.takeovers, default=None))


def _survive(name, trouble, client, agent):
    began = time.monotonic()
    try:
        trouble()
        client.wait_until_it_has("committed")
        agent.wait_until_it_has("committed")
        assert not (totals := client.noted("miscounted") + agent.noted("miscounted")), f"wrong totals: {totals}"
        assert not (errors := agent.noted("failed")), f"the agent got {set(errors)}"
        errors = client.noted("failed", began)
        assert name in VISIBLE_TROUBLES or not errors, f"the client got {set(errors)}"
    except AssertionError as error:
        error.add_note(f"The last trouble was: {name}")
        raise


def _open_accounts(path):
    """Each account fills a page, so that half of a commit would change the total."""
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        database.execute("CREATE TABLE accounts (number INTEGER PRIMARY KEY, balance, padding)")
        database.execute("CREATE TABLE transfers (name PRIMARY KEY, payer, payee, amount)")
        rows = [(number, OPENING_BALANCE) for number in range(ACCOUNTS)]
        database.executemany("INSERT INTO accounts VALUES (?, ?, zeroblob(3000))", rows)


def _check_books(path, acknowledged):
    with contextlib.closing(sqlite3.connect(path, RECOVERY_SECONDS)) as database:
        assert (verdict := database.execute("PRAGMA integrity_check").fetchall()) == [("ok",)], verdict
        balances = dict(database.execute("SELECT number, balance FROM accounts"))
        transfers = database.execute("SELECT * FROM transfers").fetchall()
    assert (total := sum(balances.values())) == ACCOUNTS * OPENING_BALANCE, f"the total is {total}"
    assert not (lost := set(acknowledged) - {name for name, *_ in transfers}), f"lost commits: {sorted(lost)}"
    expected = dict.fromkeys(range(ACCOUNTS), OPENING_BALANCE)
    for _, payer, payee, amount in transfers:
        expected[payer] -= amount
        expected[payee] += amount
    assert balances == expected, "the balances are not what the transfers add up to"
