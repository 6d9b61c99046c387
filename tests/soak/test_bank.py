"""The troubles of the bank's long run that take only seconds."""

from tests.soak.bank import BRIEF_TROUBLES, run_bank


def test_both_sides_commit_to_one_database_through_a_reset_a_kill_and_an_outage():
    report = run_bank("modal-writeback", seconds=0, seed=0, troubles=BRIEF_TROUBLES)
    assert min(report.our_commits, report.their_commits) >= len(BRIEF_TROUBLES)
