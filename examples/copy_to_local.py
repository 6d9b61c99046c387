"""Copy a file of any size out of a sandbox.

python examples/copy_to_local.py daytona|modal SANDBOX_ID /tmp/data.csv out/data.csv
"""

import sys

import trio

from sandboxmount import kit


async def main(provider: str, sandbox_id: str, path: str, local_path: str) -> None:
    async with kit.Client(provider) as client:
        sandbox = await client.get(sandbox_id)
        await sandbox.filesystem.copy_to_local(path, local_path, timeout=0)  # No deadline.


if __name__ == "__main__":
    match sys.argv[1:]:
        case [provider, sandbox_id, path, local_path]:
            trio.run(main, provider, sandbox_id, path, local_path)
        case _:
            sys.exit(__doc__)
