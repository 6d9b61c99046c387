"""A multipart reader for the upload routes."""

import re

from tests.standins.daytona.wire import bad


class Multipart:
    """Streams a multipart request body, so uploads hit the disk as they arrive."""

    def __init__(self, request):
        found = re.search(r'boundary="?([^";]+)', request.headers.get("Content-Type", ""))
        if not found:
            raise bad("expected a multipart body")
        self.content = request.content
        self.marker = b"\r\n--" + found.group(1).encode()
        self.buffer = b"\r\n"
        self.inside = True

    async def _more(self):
        chunk = await self.content.readany()
        if not chunk:
            raise bad("truncated multipart body")
        self.buffer += chunk

    async def chunks(self):
        while self.inside:
            at = self.buffer.find(self.marker)
            if at >= 0:
                data, self.buffer = self.buffer[:at], self.buffer[at + len(self.marker) :]
                self.inside = False
                yield data
                return
            keep = len(self.marker)
            data, self.buffer = self.buffer[:-keep], self.buffer[-keep:]
            yield data
            await self._more()

    async def next_field(self):
        async for _ in self.chunks():
            pass
        while not self.buffer.startswith(b"--") and b"\r\n\r\n" not in self.buffer:
            await self._more()
        if self.buffer.startswith(b"--"):
            return None
        head, self.buffer = self.buffer.split(b"\r\n\r\n", 1)
        self.inside = True
        found = re.search(rb'; name="([^"]*)"', head)
        return found.group(1).decode() if found else ""
