"""The filesystem, unmounted."""
