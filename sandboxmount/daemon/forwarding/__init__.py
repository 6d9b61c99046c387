"""`sandboxmount forward`: ports of the sandbox on this machine's loopback.

forwarder     Connects each client to the sandbox
ports         Listens on this machine
connection    Carries one connection's bytes, both ways
listeners     Finds what is listening in the sandbox
peers         Asks the kernel which user made a connection
"""

from sandboxmount.daemon.forwarding.forwarder import Forwarder
from sandboxmount.daemon.forwarding.listeners import survey
from sandboxmount.daemon.forwarding.ports import Ports, listening, pairs_of

__all__ = ["Forwarder", "Ports", "listening", "pairs_of", "survey"]
