"""Kit's contract: every provider passes the same tests, through its real SDK.

With SANDBOXMOUNT_LIVE=provider:id they run on that sandbox instead, in a scratch directory under /tmp.
"""
