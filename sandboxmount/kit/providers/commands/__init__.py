"""Sandboxes in which we can only start a command. Everything else is built on that, with `sh` and the usual tools.

Each file imports only those on the lines below it:

    ssh, containers   The providers: how to start a command there, and what state the sandbox is in
    ssh_connections   Shares a host's connections among commands
    ssh_sessions      Starts one command, in a way that the server can carry
    ssh_login         Gets a connection, and learns which machine and server it leads to
    ssh_command       Runs the user's own ssh
    framing           Carries three streams over a channel that has one
    backend           Their base class
    files             The eight file calls
    watch             A watch, by running `watch_script` with the sandbox's Python
    programs          Runs a program through a launcher, with exact output and its true exit status
    quoting           Gets a command past a shell of any kind unchanged
"""
