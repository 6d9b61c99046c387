"""Sees that no program saves over a version that it has not read.

An editor reads a file, the agent changes it, and the editor saves. This package knows that the editor's process read
an older version, and marks its change as a `Save`. The sandbox then keeps what that destroys as NAME.replaced-TIME.

    readers        `Readers`: which process a request comes from, and saves in place
    reader         `Reader`: one process, and its saves by rename
    removals       saves that begin by removing the file
    originals      what editors began with, for merging
    running_digest the digest of a large file, where versions have no ctime
    seen_versions  what each process last saw at each path, in bounded memory
"""

from sandboxmount.vfs.saves.reader import Reader
from sandboxmount.vfs.saves.readers import Readers
from sandboxmount.vfs.saves.removals import Removals

__all__ = ["Reader", "Readers", "Removals"]
