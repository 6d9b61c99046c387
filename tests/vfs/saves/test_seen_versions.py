"""What is remembered of readers is bounded, and an editor is the last to be forgotten."""

import os

from sandboxmount import callers
from sandboxmount.vfs.saves.seen_versions import MOST_FILES, MOST_PROCESSES, Seen, SeenVersions
from sandboxmount.vfs.tree import Revision

SEEN = Seen(Revision(None))
NO_SUCH_PID = 1 << 23


def test_a_living_process_that_reads_everything_displaces_only_its_own_files():
    history, editor, indexer = SeenVersions(), callers.process_of(os.getpid()), callers.process_of(os.getppid())
    history.put(editor, b"/f", SEEN)
    for number in range(2 * MOST_FILES):
        history.put(indexer, b"/%d" % number, SEEN)
        assert len(history) <= MOST_FILES
    assert history.get(editor, b"/f") and history.get(indexer, b"/%d" % number)
    assert not history.get(indexer, b"/0")


def test_processes_that_have_ended_give_way():
    history, editor = SeenVersions(), callers.process_of(os.getpid())
    history.put(editor, b"/f", SEEN)
    for number in range(3 * MOST_PROCESSES):
        history.put(callers.Process(NO_SUCH_PID + number, 0), b"/f", SEEN)
        assert len(history) <= MOST_PROCESSES
    assert history.get(editor, b"/f")


def test_a_later_process_with_the_same_pid_has_read_nothing():
    history, editor = SeenVersions(), callers.process_of(os.getpid())
    history.put(editor, b"/f", SEEN)
    assert editor.started > 0
    assert not history.get(editor._replace(started=editor.started + 1), b"/f")
