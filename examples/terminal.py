"""Run a command on a terminal in a sandbox, and print what it shows.

python examples/terminal.py daytona|modal SANDBOX_ID ls --color=auto /
"""

import shutil
import sys

import trio

from sandboxmount import kit


async def main(provider: str, sandbox_id: str, argv: list[str]) -> None:
    columns, rows = shutil.get_terminal_size()
    async with kit.Client(provider) as client:
        sandbox = await client.get(sandbox_id)
        async with sandbox.spawn(argv, terminal=kit.Terminal(rows, columns)) as process:
            async for output in process:
                sys.stdout.buffer.write(output.data)
                sys.stdout.flush()
            print("exit status", await process.wait())


if __name__ == "__main__":
    match sys.argv[1:]:
        case [provider, sandbox_id, *argv] if argv:
            trio.run(main, provider, sandbox_id, argv)
        case _:
            sys.exit(__doc__)
