"""Describe a path in a sandbox, or say that it is missing.

python examples/stat_path.py daytona|modal SANDBOX_ID /etc/passwd
"""

import sys

import trio

from sandboxmount import kit


async def main(provider: str, sandbox_id: str, path: str) -> None:
    async with kit.Client(provider) as client:
        sandbox = await client.get(sandbox_id)
        try:
            print(await sandbox.filesystem.stat(path))
        except kit.SandboxError as error:
            if error.kind is not kit.ErrorKind.NOT_FOUND:
                raise
            print(f"{path} does not exist")


if __name__ == "__main__":
    match sys.argv[1:]:
        case [provider, sandbox_id, path]:
            trio.run(main, provider, sandbox_id, path)
        case _:
            sys.exit(__doc__)
