"""Shows our changes until they are delivered, and then takes in the result. It joins the tree, cache and outbox.

pending        `Pending`: the parts, and changes to names and attributes
shown_names    `pending.names`: what the mount shows at a name, with or without a link
writes         when a write is submitted, who waits for it, and who hears of its failure
drafts         gathering an open file's writes, and turning them into one change
changes        submitting a change, and showing it
sandbox_paths  `pending.paths`: where the sandbox has a file that we are renaming
unshown        the changes that no inode shows
results        what a delivered or failed change does to the tree and the cache
digests        what a change expects a file to hold, where its version cannot say
successors     telling an open file from one that has taken its name, on the Direct remote
dates          keeping the sandbox's dates for our writes in the order in which we made them
removed        the bytes of files that are open, and have lost their names
records        what is kept for each changed file, and for each of its changes
overlay        unsent bytes, as layers over the sandbox's file
last_seen      for `--offline`: looking a name up with no link
restore        for `--offline`: showing what an earlier mount left unsent
"""

from sandboxmount.vfs.pending.changes import LockRules
from sandboxmount.vfs.pending.digests import digest_of
from sandboxmount.vfs.pending.pending import Pending
from sandboxmount.vfs.pending.records import GrantedLock, Subjects
from sandboxmount.vfs.pending.shown_names import DirectoryContents, ShownNames

__all__ = ["DirectoryContents", "GrantedLock", "LockRules", "Pending", "ShownNames", "Subjects", "digest_of"]
