"""How the sandbox's changes reach the mount, and how an unused mount sleeps."""
