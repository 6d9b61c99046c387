"""Reading the kernel's mount table."""

import os
from pathlib import Path

from sandboxmount.control import mount_table


def test_the_mount_table_keeps_odd_names_and_skips_other_filesystems():
    table = (
        b"20 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
        b"21 20 0:50 / /m\\040-\\040\\134\\012\xff rw shared:1 - fuse.sandboxmount local:/a\\040b rw,user_id=7\n"
        b"22 20 0:51 / /s rw - fuse.sshfs host: rw,user_id=7\n"
        b"23 20 0:52 / /t rw - tmpfs  rw\n"
    )
    expected = mount_table.MountEntry(Path(os.fsdecode(b"/m - \\\n\xff")), "local:/a b", "0:50", Path("/"), 7)
    assert mount_table.parse(table) == [expected]
