"""A save destroys no version that its program has not read."""
