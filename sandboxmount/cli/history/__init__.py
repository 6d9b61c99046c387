"""The commands that show what changed and get work back. docs/history.md is their manual.

place      a path in a mount, with its history brought up to date
tracking   track, untrack, checkpoint
reading    history, diff
restoring  restore, resolve
rescuing   rescue, forget
"""
