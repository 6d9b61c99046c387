"""Finding a mount, and the messages to its daemon."""
