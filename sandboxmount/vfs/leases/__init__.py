"""Lets the kernel answer by itself for as long as the cache believes a directory's listing.

    leases      `Leases`: the names, misses and attributes that it may keep for more than a second
    untold      `UntoldNames`: what was taken back, until it has been told
    listings    `KernelListings`: the listings that it may keep

Without this package the kernel would keep names and attributes for a second, and no misses or listings.
"""

from sandboxmount.vfs.leases.leases import Leases
from sandboxmount.vfs.leases.untold import KeptName, UntoldNames

__all__ = ["KeptName", "Leases", "UntoldNames"]
