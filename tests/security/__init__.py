"""The mount against a sandbox that lies, and against other local users."""
