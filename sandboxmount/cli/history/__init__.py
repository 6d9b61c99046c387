"""The commands that show what changed and get work back. docs/history.md is their manual."""

from sandboxmount.cli.history.reading import diff, history
from sandboxmount.cli.history.rescuing import forget, rescue
from sandboxmount.cli.history.restoring import resolve, restore
from sandboxmount.cli.history.tracking import checkpoint, track, untrack

COMMANDS = track, untrack, checkpoint, history, diff, restore, resolve, rescue, forget
