"""Finds a running mount, and talks to its daemon. It imports no trio, so that a command starts quickly.

mount_table   Finds mounts in the kernel's table
deleted       Remembers the mounts whose sandbox was deleted
bare_mountpoint  Keeps an enabled mountpoint closed while nothing is mounted there
protocol      The messages on a mount's control socket, and the socket's name
client        Sends a request and reads the reply; `daemon.requests` is the other end
"""
