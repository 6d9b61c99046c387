"""A program that moves money between the rows of a SQLite database until it is killed.

Its arguments are the database, a name of its own and a file for its notes. A note is a line: the time, a word and a
detail. It goes on after any error, with a new connection.
"""

import contextlib
import itertools
import random
import sqlite3
import sys
import time

ACCOUNTS = 40
OPENING_BALANCE = 1000
BUSY_SECONDS = 2
LONGEST_PAUSE = 0.2
LONGEST_REST = 3  # Between connections. SQLite's waiters only poll, so the nearer side could shut the other out.


def transfer(database, name, note):
    payer, payee = random.sample(range(ACCOUNTS), 2)
    amount = random.randint(1, 100)
    database.execute("BEGIN IMMEDIATE")
    note("began", name)
    for account, change in ((payer, -amount), (payee, amount)):
        database.execute("UPDATE accounts SET balance = balance + ? WHERE number = ?", (change, account))
    database.execute("INSERT INTO transfers VALUES (?, ?, ?, ?)", (name, payer, payee, amount))
    database.execute("COMMIT")
    note("committed", name)


def main(path, teller, notes_path):
    names = (f"{teller}-{number}" for number in itertools.count())
    with open(notes_path, "a", buffering=1) as notes:

        def note(word, detail):
            notes.write(f"{time.monotonic()} {word} {detail}\n")

        while True:
            try:
                # With `mode=rw`, no database is made in a mountpoint that has nothing mounted.
                database = sqlite3.connect(f"file:{path}?mode=rw", BUSY_SECONDS, isolation_level=None, uri=True)
                with contextlib.closing(database):
                    for _ in range(random.randint(1, 12)):
                        transfer(database, next(names), note)
                        [(total,)] = database.execute("SELECT sum(balance) FROM accounts")
                        if total != ACCOUNTS * OPENING_BALANCE:
                            note("miscounted", total)
                        time.sleep(random.uniform(0, LONGEST_PAUSE))
                time.sleep(random.uniform(0, LONGEST_REST))
            except sqlite3.Error as error:
                note("busy" if error.sqlite_errorname == "SQLITE_BUSY" else "failed", error.sqlite_errorname)
                time.sleep(LONGEST_PAUSE)


if __name__ == "__main__":
    main(*sys.argv[1:])
