"""`sandboxmount forward`: ports of the sandbox on this machine's loopback.

forwarder     Listens on local ports, and connects each client to the sandbox
connection    Carries one connection's bytes, both ways
listeners     Finds what is listening in the sandbox
peers         Asks the kernel which user made a connection
"""

from sandboxmount.daemon.forwarding.forwarder import Forwarder
from sandboxmount.daemon.forwarding.listeners import survey

__all__ = ["Forwarder", "survey"]
