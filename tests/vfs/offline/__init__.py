"""`--offline`, on a sandbox in memory."""
