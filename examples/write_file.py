"""Write a file in a sandbox, creating its parents.

python examples/write_file.py daytona|modal SANDBOX_ID /tmp/notes/hello.txt hello
"""

import sys

import trio

from sandboxmount import kit


async def main(provider: str, sandbox_id: str, path: str, text: str) -> None:
    async with kit.Client(provider) as client:
        sandbox = await client.get(sandbox_id)
        await sandbox.filesystem.write_file(path, text.encode())


if __name__ == "__main__":
    match sys.argv[1:]:
        case [provider, sandbox_id, path, text]:
            trio.run(main, provider, sandbox_id, path, text)
        case _:
            sys.exit(__doc__)
