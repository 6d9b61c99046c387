"""The program that runs in the sandbox: standard library only, Python 3.8 or later.

It is compiled anew at every start, so it imports little, and the modules that change files only once needed.
`sandboxmount.bundle` fits it into a command line. Paths travel as Latin-1 text.
"""
