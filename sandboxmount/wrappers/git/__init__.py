"""Lets git on this machine look at a repository without getting in the way of git in the sandbox.

commands      whether a caller is git, and which subcommand it runs
private_index a copy of the index for a git that only looks, so that it takes no lock
digests       the digests of recent indexes
index_dates   the mtime of that copy
"""
