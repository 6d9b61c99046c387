"""Features that wrap a `Filesystem`, and are one themselves. None knows of the inside of `vfs`.

forwarding  their base class
git/        what git needs in order to share a repository with the sandbox
guard/      what keeps git from obeying the sandbox
inotify/    events for the sandbox's changes
links/      stored targets of symlinks, for the programs that copy, commit or run them
local/      directories that are kept on this machine
"""
