"""Our unsent changes as a caller sees them: merged, failed, or in conflict with the sandbox's."""
