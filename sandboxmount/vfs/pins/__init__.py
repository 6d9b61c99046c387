"""Trees that the user wants on this machine whole: fetched, kept from eviction, and kept current.

pinner   `Pinner`: the interface, and when pinned trees are looked at again
survey   listing them, and adding up their size
holding  fetching their files, and keeping them from eviction
"""

from sandboxmount.vfs.pins.holding import PinProgress
from sandboxmount.vfs.pins.pinner import Pinner
from sandboxmount.vfs.pins.survey import PinsTooLarge

__all__ = ["PinProgress", "Pinner", "PinsTooLarge"]
