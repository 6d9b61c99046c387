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
    Row("read", "ls_lr", "`ls -lR`, 1,000 files", 30),
    Row("read", "grep_r", "`grep -r`", 80),
    Row("read", "grep_r", "`grep -r` again, 30 s later", 4, run="warm"),
    Row("read", "cp_out", "`cp -r` out", 70),
    Row("read", "git_status", "`git status`", 40),
    Row("read", "big_read", "Read 128 MiB", 1),
    Row("read", "read_4k", "Read 4 KiB of it", 0.6),
    Row("write", "cp_in", "`cp -r` in, 200 files", 2.5),
    Row("write", "tar_x", "`tar x`, 200 files", 2.5),
    Row("write", "rm_r", "`rm -r`, 1,000 files", 1),
    Row("write", "editor_save", "An editor's save", 1),
    Row("write", "append", "Append a line to 128 MiB", 0.6),
    Row("write", "big_write", "Write 128 MiB", 0.9),
    Row("write", "cp_in", "`cp -r` in, `--write-back`", 10, write_back=True),
    Row("write", "tar_x", "`tar x`, `--write-back`", 8, write_back=True),
    Row("write", "rm_r", "`rm -r`, `--write-back`", 40, write_back=True),
    Row("live", "see_created", "See a new file listed", 80),
    Row("live", "see_changed", "See a file's new bytes", 0.4),
]
