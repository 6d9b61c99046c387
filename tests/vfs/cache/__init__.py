"""What is fetched, kept and believed. Each case counts the calls to the sandbox."""
