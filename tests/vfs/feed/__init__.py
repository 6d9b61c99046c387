"""What is reported of the sandbox's changes, and what finding that out costs."""
