"""The rows of the comparison, and the target of each."""

from dataclasses import dataclass

from bench.peers import PEERS, WAITING_PEERS


@dataclass(frozen=True)
class Row:
    group: str
    workload: str
    title: str
    target: float
    """The least acceptable ratio of the best rival's time to ours."""
    run: str = "cold"
    write_back: bool = False

    @property
    def rivals(self):
        """A mount that waits for its writes competes only with others that do."""
        return WAITING_PEERS if self.group == "write" and not self.write_back else PEERS


ROWS = [
    Row("read", "ls_lr", "`ls -lR`, 1,000 files", 50),
    Row("read", "ls_lr", "`ls -lR` again", 0.6, run="warm"),
    Row("read", "grep_r", "`grep -r`", 130),
    Row("read", "grep_r", "`grep -r` again", 8, run="warm"),
    Row("read", "cp_out", "`cp -r` out", 100),
    Row("read", "git_status", "`git status`", 200),
    Row("read", "git_status", "`git status` again", 20, run="warm"),
    Row("read", "read_back", "Read 200 files just written", 2, write_back=True),
    Row("read", "read_growing", "Read 32 MiB of a growing log", 0.9),
    Row("read", "big_read", "Read 128 MiB", 1),
    Row("read", "read_4k", "Read 4 KiB of it", 1.2),
    Row("write", "cp_in", "`cp -r` in, 200 files", 3.5),
    Row("write", "tar_x", "`tar x`, 200 files", 4),
    Row("write", "rm_r", "`rm -r`, 1,000 files", 1.2),
    Row("write", "editor_save", "An editor's save", 1.5),
    Row("write", "append", "Append a line to 128 MiB", 1),
    Row("write", "big_write", "Write 128 MiB", 0.95),
    Row("write", "cp_in", "`cp -r` in, `--write-back`", 30, write_back=True),
    Row("write", "tar_x", "`tar x`, `--write-back`", 25, write_back=True),
    Row("write", "rm_r", "`rm -r`, `--write-back`", 80, write_back=True),
    Row("live", "see_created", "See a new file listed", 150),
    Row("live", "see_changed", "See a file's new bytes", 0.8),
]
