"""The file calls, with a write that ends by itself when its input stops coming, since a lost stream leaves it open."""

from sandboxmount.kit.providers.base import RemoteProcess
from sandboxmount.kit.providers.commands.files import CommandFiles

_IDLE_SECONDS = 120  # A slow link must carry a whole piece of input in this time.
# Once the file has stopped growing, this kills the command's process group, so nothing reports success.
_GUARD = f"""
(
trap 'kill -KILL $!; exit' TERM
size=unknown before=
until [ "$size" = "$before" ]; do before=$size; sleep {_IDLE_SECONDS} & wait $!; size=$(stat -Lc %s "$1"); done
kill -KILL 0
) >/dev/null 2>&1 &
"""


class E2BFiles(CommandFiles):
    async def _start(self, script: str, path: str, *, stdin: bool = False) -> RemoteProcess:
        if stdin:
            script = f"{_GUARD}({script}); status=$?; kill $!; exit $status"
        return await super()._start(script, path, stdin=stdin)
