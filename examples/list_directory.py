"""List a sandbox's directory.

python examples/list_directory.py daytona|modal SANDBOX_ID /etc
"""

import sys

import trio

from sandboxmount import kit


async def main(provider: str, sandbox_id: str, path: str) -> None:
    async with kit.Client(provider) as client:
        sandbox = await client.get(sandbox_id)
        for entry in await sandbox.filesystem.list_directory(path):
            print(f"{entry.type.value:10} {entry.size:12} {entry.name}")


if __name__ == "__main__":
    match sys.argv[1:]:
        case [provider, sandbox_id, path]:
            trio.run(main, provider, sandbox_id, path)
        case _:
            sys.exit(__doc__)
