"""The script that watches directories, over a box. It takes its events from `box.watches`, whose modes so apply."""

import contextlib

import trio

from sandboxmount.kit import EventKind, Output
from sandboxmount.remote import Signal, digest_of, paths
from sandboxmount.remote.batched.script import frames, protocol
from sandboxmount.remote.batched.script.watched import News


class WatchScript:
    """As a `kit.Process`."""

    def __init__(self, box, stream, skip):
        self.numbers = {}  # By path.
        self._box, self._stream, self._skip = box, stream, skip
        self.serial = 0
        self._news, self._answers, self._error = News(), {}, None
        self._changed = Signal()
        stream.pass_to(self._take, self._end)

    async def send(self, data):
        decoder = frames.Decoder(len(data) * 1000, 0)
        decoder.feed(data)
        request, _ = decoder.take()
        await self._box.network.round_trip(lambda: self._answer(request))

    async def close_stdin(self):
        await self._box.network.round_trip(self._box.receive_request)

    async def receive(self):
        while not (head := self._news.report() | self._answers) or self._stream.is_dead:
            if self._error:
                raise self._error
            await self._changed.wait()
        self._news, self._answers, frame = News(), {}, frames.encode(head | {"serial": self.serial})
        self.serial += 1
        await trio.sleep(self._box.network.rtt / 2)
        return Output("stdout", frame)

    def _end(self, error):
        self._error = error
        self._changed.notify()

    def _take(self, kind, path):
        self._changed.notify()
        news, numbers = self._news, self.numbers
        if kind is EventKind.LOST:
            news.has_overflowed = True
            return
        directory, name = paths.split(path)
        above, directory_name = paths.split(directory)
        is_about_name = kind is not EventKind.MODIFIED
        if directory in numbers:
            news.add_event(numbers[directory], name, is_about_name)
            news.trees |= {(numbers[directory], name)} if is_about_name and path in numbers else set()
        elif is_about_name and above in numbers and directory_name not in self._skip:
            news.touched.add((numbers[above], directory_name))
        below = [each for each in numbers if each == path or (is_about_name and paths.within(each, path))]
        for each in below:
            if paths.parent(each) not in numbers:
                news.add_event(numbers[each], b"", is_about_name)
        for each in below if is_about_name else ():
            news.ended.append(numbers.pop(each))

    def _answer(self, request):
        self._box.receive_request()
        self._changed.notify()
        self.numbers = {path: n for path, n in self.numbers.items() if n not in request.get("release", ())}
        new = {path.encode("latin-1"): number for number, path in request.get("watch", ())}
        self.numbers |= new
        for path, number in list(self.numbers.items()):
            if "sweep" in request or path in new or number in request["check"]:
                try:
                    self._news.digests[number] = digest_of(self._entries(path))
                except OSError as error:
                    is_refused = isinstance(error, PermissionError)
                    (self._news.refused if is_refused else self._news.ended).append(self.numbers.pop(path))
        if "sweep" in request:
            self._answers = {"swept": True, "stat": None}
            with contextlib.suppress(OSError):
                self._answers["stat"] = [*self._box.disk.get(request["stat"].encode("latin-1")).stat()[:-1], None]

    def _entries(self, path):
        disk = self._box.disk
        with disk.as_user():
            return {name: disk.get(paths.join(path, name)).stat() for name in disk.listdir(path)}


class UnableScript:
    async def send(self, data):
        pass

    async def close_stdin(self):
        pass

    async def receive(self):
        return None

    async def wait(self):
        return protocol.EXIT_CANNOT_WATCH


@contextlib.asynccontextmanager
async def spawn_watch_script(box, argv):
    if not box.has_inotify:
        yield UnableScript()
        return
    skip = {bytes.fromhex(name) for name in argv[argv.index(protocol.WATCH) + 1 :]}
    async with box.watches.watch(b"/", True, box.receive_request) as stream:
        box.watches.script = WatchScript(box, stream, skip)
        yield box.watches.script
