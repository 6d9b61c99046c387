"""Starts sandboxes (`sandboxes`) and mounts of them (`mounts`) for the tests and the benchmark."""
