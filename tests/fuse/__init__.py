"""What needs the kernel: real FUSE mounts."""
