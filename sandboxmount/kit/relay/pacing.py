"""Holds a fast program back with `sh` alone, where the provider would drop output that is not read in time.

Each stream passes through a loop that counts it. When that is too far ahead, it waits on a FIFO for word of how much
we have taken. If the sandbox has nowhere to put the FIFO, the program runs unpaced.
"""

import secrets
from collections.abc import Awaitable, Callable

from sandboxmount.kit._types import Stream
from sandboxmount.kit.providers.tasks import Condition

# A signal for the program must not end the loops, which still have its last words to pass on. Once it has exited they
# are let run freely, and get 3 s to finish, since a background job may hold their pipes for good.
_SCRIPT = """
directory=$1 lead=$2 late= signals='HUP INT QUIT TERM USR1 USR2'; shift 2
(mkdir -m 700 "$directory" && cd "$directory" && mkfifo stdout stderr stdout.pipe stderr.pipe) 2>/dev/null || exec "$@"
pace() {
    trap '' $signals
    sent=0 taken=0
    while dd bs=65536 count=4 | tee "$1.last" && size=$(wc -c <"$1.last"); do
        [ "$size" -gt 0 ] || return 0
        sent=$((sent + size))
        while [ $((sent - taken)) -gt "$lead" ]; do read -r taken <&5; done
    done
    cat
}
trap : $signals
pace "$directory/stdout" 2>/dev/null 5<>"$directory/stdout" <"$directory/stdout.pipe" & stdout=$!
pace "$directory/stderr" >&2 2>/dev/null 5<>"$directory/stderr" <"$directory/stderr.pipe" & stderr=$!
exec >/dev/null 2>&1
(exec "$@" >"$directory/stdout.pipe" 2>"$directory/stderr.pipe"); status=$?
trap '' $signals; trap late=1 ALRM
for stream in stdout stderr; do echo $((1 << 60)) 1<>"$directory/$stream"; done
(sleep 3; kill -ALRM $$) & timer=$!
wait $stdout; [ -n "$late" ] || wait $stderr
kill -KILL $timer; rm -rf "$directory"
exit $status
"""
_REPORT = '[ ! -p "$1" ] || echo "$2" 1<>"$1"'


class Pacing:
    def __init__(self, output_limit: int) -> None:
        self.directory = f"/tmp/sandboxmount-exec-{secrets.token_hex(12)}"
        self._lead = output_limit // 4
        self._taken: dict[Stream, int] = {"stdout": 0, "stderr": 0}
        self._reported = dict(self._taken)
        self._is_stopped = False
        self._changed = Condition()

    def around(self, argv: list[str]) -> list[str]:
        return ["sh", "-c", _SCRIPT, "sh", self.directory, str(self._lead), *argv]

    def taken(self, stream: Stream, size: int) -> None:
        self._taken[stream] += size
        self._changed.notify()

    def stop(self) -> None:
        self._is_stopped = True
        self._changed.notify()

    async def report(self, run: Callable[..., Awaitable[None]]) -> None:
        """Tell the loops what has been taken, until stopped. `run` takes a snippet of `sh` and its arguments."""
        while True:
            await self._changed.until(lambda: self._is_stopped or self._due())
            if self._is_stopped:
                return
            for stream in self._due():
                self._reported[stream] = self._taken[stream]
                await run(_REPORT, f"{self.directory}/{stream}", str(self._reported[stream]))

    def _due(self) -> list[Stream]:
        return [stream for stream, size in self._taken.items() if size - self._reported[stream] >= self._lead // 2]
