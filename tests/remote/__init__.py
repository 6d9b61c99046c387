"""The remote layer: one contract for both remotes, and what is particular to each."""
