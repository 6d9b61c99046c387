"""Sharing a repository with git in the sandbox."""
