"""`--local`: directories that are kept on this machine."""
