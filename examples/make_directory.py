"""Make a directory in a sandbox, with its parents.

python examples/make_directory.py daytona|modal SANDBOX_ID /tmp/a/b
"""

import sys

import trio

from sandboxmount import kit


async def main(provider: str, sandbox_id: str, path: str) -> None:
    async with kit.Client(provider) as client:
        sandbox = await client.get(sandbox_id)
        await sandbox.filesystem.make_directory(path)


if __name__ == "__main__":
    match sys.argv[1:]:
        case [provider, sandbox_id, path]:
            trio.run(main, provider, sandbox_id, path)
        case _:
            sys.exit(__doc__)
