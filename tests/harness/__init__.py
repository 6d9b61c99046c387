"""Starts sandboxes (`sandboxes`) and mounts of them (`mounts`) for the tests and the benchmark.

`memory` is a sandbox with no process or socket. `errnos`, `marks` and `waiting` hold helpers for any test.
"""
