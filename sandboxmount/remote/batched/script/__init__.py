"""The program that runs in the sandbox: standard library only, Python 3.8 or later.

It is compiled anew at every start, so it imports little, and the modules that change files only once needed.
Its modules import each other relatively, since `boot` loads them under another name. Paths travel as Latin-1 text.
"""
