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
    match sys.argv[1:]:
        case [provider, sandbox_id, path]:
            trio.run(main, provider, sandbox_id, path)
        case _:
            sys.exit(__doc__)
