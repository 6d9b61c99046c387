"""Black-box cases: real tools on a real mount, through the real SDKs. They know only the command line.

pytest tests/scenarios -n 6                                       # each case on a few targets
pytest tests/scenarios -k git --target modal-nopython,daytona     # on these targets
"""
