"""Mount a Daytona or Modal sandbox as a local directory.

Each layer imports only those below it:

    cli     arguments, messages and tables
    daemon  one mount's life: start, signals, drain, control socket
    fuse    kernel requests in, vfs calls out
    vfs     the filesystem: inodes, caches, outbox, link policy
    remote  few round trips and safe retries
    kit     the public library: one interface over the providers' SDKs

Only `sandboxmount.kit` and the command line are public.
"""
