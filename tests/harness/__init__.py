"""Starts sandboxes (`sandboxes`) and mounts of them (`mounts`) for the tests and the benchmark.

`memory` is a sandbox with no process or socket. `scene` runs scripts in a mount, and `driver` makes calls without one.
`errnos`, `fixtures`, `marks`, `trees`, `waiting` and `watching` hold helpers for any test.
"""
