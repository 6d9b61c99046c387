"""The POSIX rules of each call."""
