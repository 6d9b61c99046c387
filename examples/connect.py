"""Ask a web server on a sandbox's loopback for its front page, and print the reply.

python examples/connect.py daytona|modal SANDBOX_ID 3000
"""

import sys

import trio

from sandboxmount import kit


async def main(provider: str, sandbox_id: str, port: int) -> None:
    async with kit.Client(provider) as client:
        sandbox = await client.get(sandbox_id)
        async with sandbox.connect(port) as server:
            await server.send(b"GET / HTTP/1.0\r\nHost: localhost\r\n\r\n")
            async for data in server:
                sys.stdout.buffer.write(data)


if __name__ == "__main__":
    match sys.argv[1:]:
        case [provider, sandbox_id, port] if port.isdecimal():
            trio.run(main, provider, sandbox_id, int(port))
        case _:
            sys.exit(__doc__)
