"""The Batched remote."""
