"""The features that wrap the filesystem."""
