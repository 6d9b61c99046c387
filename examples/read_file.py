"""Print a sandbox's file.

python examples/read_file.py daytona|modal SANDBOX_ID /etc/os-release
"""

import sys

import trio

from sandboxmount import kit


async def main(provider: str, sandbox_id: str, path: str) -> None:
    async with kit.Client(provider) as client:
        sandbox = await client.get(sandbox_id)
        content = await sandbox.filesystem.read_file(path, limit=1 << 20)
        print(content.decode(errors="replace"), end="")


if __name__ == "__main__":
    trio.run(main, *sys.argv[1:])
