"""The Direct remote."""
