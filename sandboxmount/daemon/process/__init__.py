"""Makes this process a Unix service. It knows nothing of sandboxes.

preflight   Checks the machine and the mountpoint before anything slow begins
launch      Runs the daemon in the foreground, or forks and detaches it
logs        Sends the log to standard error and to a file
notify      Reports readiness and status to systemd
"""
