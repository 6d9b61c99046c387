"""Inodes, names and open files."""
