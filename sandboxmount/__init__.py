"""Mount a cloud sandbox, an ssh host or a container as a local directory.

Each layer imports only those below it:

    cli              arguments, messages and tables
    daemon           one mount, from start to the last delivery
    control, common  what `cli` and `daemon` share
    fuse             kernel requests in, calls on a `Filesystem` out
    wrappers         features that wrap a `Filesystem`: git, the guard, inotify, links and local directories
    vfs              the filesystem: inodes, caches and unsent changes
    remote           few round trips and safe retries
    callers          what /proc says about the process behind a request
    kit              the public library: one interface over the providers' SDKs
    bundle           fits a script of ours into one `python3` command

Only `sandboxmount.kit` and the command line are public.
"""
