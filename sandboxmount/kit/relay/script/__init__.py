"""The relay, which runs in the sandbox on Python 3.8 or later, with only the standard library.

main       Starts as a relay, or as a later carrier for one
server     The relay's loop
carriers   The streams that packets travel on, and how a later process hands over its own
programs   A channel to a program, with pipes or a terminal
ports      A channel to a TCP port
channels   What those two share: flow control
session    Delivers packets once and in order, whatever becomes of a carrier
packets    The format and the limits
"""
