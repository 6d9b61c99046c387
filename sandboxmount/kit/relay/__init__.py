"""Terminals, TCP connections, and programs that outlast a cut link, all through a relay of ours in the sandbox.

The relay is a small Python script. It carries *channels*, each a program or a TCP connection, as numbered packets.
Those travel over the stdin and stdout of a process, the *carrier*, which is all that a provider has to offer. When a
carrier is lost we start another, and each side sends again what the other has not acknowledged.

Everything here runs on Kit's asyncio thread. Each file imports only those on the lines below it:

    relays           Chooses a relay for each channel, and ends them all when the client closes
    relay            Our end of one relay: starts carriers, and replaces those that are lost
    channel          Our end of one channel
    without_python   What can be done with `sh` and the provider's own terminal
    pacing           Flow control in `sh`
    link             Waits for a sandbox that cannot be reached
    script/          The relay itself. Its `packets` and `session` serve both ends
"""

from sandboxmount.kit.relay.relays import Relays

__all__ = ["Relays"]
