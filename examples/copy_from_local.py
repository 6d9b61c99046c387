"""Copy a local file of any size into a sandbox.

python examples/copy_from_local.py daytona|modal SANDBOX_ID data.csv /tmp/data.csv
"""

import sys

import trio

from sandboxmount import kit


async def main(provider: str, sandbox_id: str, local_path: str, path: str) -> None:
    async with kit.Client(provider) as client:
        sandbox = await client.get(sandbox_id)
        await sandbox.filesystem.copy_from_local(local_path, path, timeout=0)  # No deadline.


if __name__ == "__main__":
    match sys.argv[1:]:
        case [provider, sandbox_id, local_path, path]:
            trio.run(main, provider, sandbox_id, local_path, path)
        case _:
            sys.exit(__doc__)
