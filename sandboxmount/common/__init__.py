"""What both the commands and the daemon need. It imports no trio, so that a command starts quickly.

errors        `Failure`, which is one line for the user, and the exit statuses
directories   Where state, caches, settings and sockets live
text          Makes untrusted text safe to print
"""
