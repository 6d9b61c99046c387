"""Times sandboxmount beside a disk, and sshfs and rclone on one simulated link, and holds it to its targets.

The providers are the tests' stand-ins, reached through the real SDKs. The link has no loss, slow
start or encryption. Every cold workload gets a fresh mount with empty caches.
"""
