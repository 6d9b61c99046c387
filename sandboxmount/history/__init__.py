"""Keeps what you save, and each version of a tracked tree, on this machine. Nothing below `daemon` knows of it.

What is stored. These load quickly, since commands read the history themselves:

    records     a version, a mark, and their lines in the log
    timeline    the records in order, and what a tree held at any moment
    store       one source's log and contents on disk
    limits      what goes when there is too much, or it is too old

What a mount does:

    history     `History`: puts these together
    recorder    writes to the store, off the event loop
    saves       records our own changes
    tracker     lists tracked trees, as a client of the refresher
    comparison  what differs between those listings and the history
    ignore      what git would ignore
    fetch       whole files, from the cache or the sandbox

What commands do:

    files       calls on a mount or a local directory that follow no link
    patch       differences, as git writes and applies them
    merge       joins a conflict or replaced copy with its file
    restore     changes files through the mount, having kept what they held
    export      writes a tree outside the mount
    rescue      gathers all that this machine has of a sandbox

All paths are absolute, in the sandbox. docs/internals/history.md describes the format.
"""


class HistoryError(Exception):
    """The message is for the user."""
