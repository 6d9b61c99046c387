"""The toolbox's file routes."""

import asyncio
import contextlib
import errno
import grp
import json
import os
import pwd
import re
import secrets
import shutil
import stat
from urllib.parse import quote

from aiohttp import web

from tests.standins.daytona.multipart import Multipart
from tests.standins.daytona.watch import Watch
from tests.standins.daytona.wire import (
    Refusal,
    bad,
    from_os_error,
    json_object,
    lossy,
    number,
    octal,
    open_sse,
    required,
    rfc3339,
    sse,
)

LIST_CAP = 10_000
MAX_DEPTH = 32
BULK_BOUNDARY = "DAYTONA-FILE-BOUNDARY"


class Files:
    def __init__(self, options):
        self.options = options
        self.root = os.path.realpath(options.allow)
        self.watches: set[Watch] = set()

    def resolve(self, path, *, follow, ancestors=False):
        """Check `path` against the allowed directory; `follow` covers the last component."""
        if not isinstance(path, str) or not path.startswith("/") or "\0" in path:
            raise bad("path must be absolute", "INVALID_FILE_PATH")
        parent, leaf = os.path.split(path)
        if follow or leaf in ("", ".", ".."):
            real = os.path.realpath(path)
        else:
            real = os.path.join(os.path.realpath(parent), leaf)
        shared = os.path.commonpath([real, self.root])
        if shared == self.root or (ancestors and shared == real):
            return real
        raise Refusal(403, "FILE_ACCESS_DENIED", f"{path}: outside the stand-in's allowed directory")

    def describe(self, path, st):
        # Documented: "d" and "L". GUESS: any other type reads as "-", and
        # setuid, setgid and sticky bits are not reported.
        kind = "d" if stat.S_ISDIR(st.st_mode) else "L" if stat.S_ISLNK(st.st_mode) else "-"
        when = rfc3339(st.st_mtime_ns, self.options.mtime_digits)
        return {
            "name": lossy(os.path.basename(path.rstrip("/")) or "/"),
            "path": lossy(path),
            "size": st.st_size,
            "isDir": kind == "d",
            "mode": kind + stat.filemode(st.st_mode & 0o777)[1:],
            "permissions": f"{st.st_mode & 0o777:04o}",
            "owner": str(st.st_uid),
            "group": str(st.st_gid),
            "modifiedAt": when,
            "modTime": when,
        }

    async def info(self, request):
        path = required(request, "path")
        return web.json_response(self.describe(path, os.lstat(self.resolve(path, follow=False, ancestors=True))))

    async def list(self, request):
        path = request.query.get("path", self.root)
        depth = number(request, "depth", 1)
        if not 1 <= depth <= MAX_DEPTH:
            raise bad(f"depth must be 1 to {MAX_DEPTH}")
        found = []

        def visit(shown, real, level):
            # GUESS: one unreadable subdirectory fails the whole listing.
            with os.scandir(real) as scan:
                entries = sorted(scan, key=lambda e: e.name)
            for entry in entries:
                try:
                    st = entry.stat(follow_symlinks=False)
                except FileNotFoundError:
                    continue
                child = os.path.join(shown, entry.name)
                found.append(self.describe(child, st))
                # The contract caps recursive listings, the guide caps all of them.
                if len(found) > LIST_CAP and (depth > 1 or not self.options.uncapped_flat_list):
                    raise bad(f"listing exceeds {LIST_CAP} entries")
                if level < depth and stat.S_ISDIR(st.st_mode):
                    visit(child, entry.path, level + 1)

        visit(path, self.resolve(path, follow=True), 1)
        return web.json_response(found)

    async def delete(self, request):
        real = self.resolve(required(request, "path"), follow=False)
        if not stat.S_ISDIR(os.lstat(real).st_mode):
            os.unlink(real)
        elif request.query.get("recursive") in ("true", "1"):
            await asyncio.to_thread(shutil.rmtree, real)
        else:
            raise bad("cannot delete a directory without recursive=true")
        return web.Response(status=204)

    async def mkdir(self, request):
        real = self.resolve(required(request, "path"), follow=True)
        os.makedirs(real, octal(request.query.get("mode") or "755"), exist_ok=True)  # GUESS: umask 022 applies
        return web.Response(status=201)

    async def move(self, request):
        source = self.resolve(required(request, "source"), follow=False)
        target = self.resolve(required(request, "destination"), follow=False)
        os.lstat(source)
        if os.path.lexists(target):
            raise Refusal(409, "CONFLICT", "destination already exists")
        if target.startswith(source + "/"):
            raise bad("cannot move a directory into itself")
        os.makedirs(os.path.dirname(target), exist_ok=True)
        try:
            os.rename(source, target)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            await asyncio.to_thread(shutil.move, source, target)
        return web.Response()

    async def permissions(self, request):
        real = self.resolve(required(request, "path"), follow=True)
        mode, owner, group = (request.query.get(key) for key in ("mode", "owner", "group"))
        if not (mode or owner or group):
            raise bad("one of mode, owner or group is required")
        bits = octal(mode) if mode else None
        try:
            uid = -1 if not owner else int(owner) if owner.isdigit() else pwd.getpwnam(owner).pw_uid
            gid = -1 if not group else int(group) if group.isdigit() else grp.getgrnam(group).gr_gid
        except KeyError:
            raise bad("unknown owner or group") from None
        if owner or group:
            os.chown(real, uid, gid)
        if bits is not None:
            os.chmod(real, bits)
        return web.Response()

    def open_regular(self, path):
        real = self.resolve(path, follow=True)
        if not stat.S_ISREG(os.stat(real).st_mode):
            raise bad(f"{path}: not a regular file", "INVALID_FILE_PATH")
        return open(real, "rb", buffering=0)

    async def download(self, request):
        # The contract lists no Range header and no 206, so Range is ignored.
        with self.open_regular(required(request, "path")) as source:
            left = os.fstat(source.fileno()).st_size
            if left <= 1 << 18:
                return web.Response(body=source.read(left), content_type="application/octet-stream")
            response = web.StreamResponse(headers={"Content-Type": "application/octet-stream"})
            response.content_length = left
            await response.prepare(request)
            while left and (chunk := source.read(min(left, 1 << 18))):
                await response.write(chunk)
                left -= len(chunk)
            if left and request.transport:
                request.transport.close()  # the file shrank under us
            return response

    async def bulk_download(self, request):
        paths = (await json_object(request)).get("paths")
        if not paths or not isinstance(paths, list):
            raise bad("paths must not be empty")
        for path in paths:  # a denied or non-regular path refuses the whole batch
            try:
                self.open_regular(path).close()
            except OSError as error:
                if isinstance(error, PermissionError):
                    raise
        response = web.StreamResponse(headers={"Content-Type": f"multipart/form-data; boundary={BULK_BOUNDARY}"})
        await response.prepare(request)

        def head(field, path, media):
            plain = re.sub(r'[^ -~]|["\\;]', "_", path)
            return (
                f'--{BULK_BOUNDARY}\r\nContent-Disposition: form-data; name="{field}"; filename="{plain}"; '
                f"filename*=utf-8''{quote(path, safe='')}\r\nContent-Type: {media}\r\n\r\n"
            ).encode()

        for path in paths:  # file bytes go out raw: the fixed boundary is not escaped
            try:
                source = self.open_regular(path)
            except (OSError, Refusal) as error:
                refusal = error if isinstance(error, Refusal) else from_os_error(error)
                body = json.dumps({**refusal.body, "path": path}).encode()
                await response.write(head("error", path, "application/json") + body + b"\r\n")
                continue
            with source:
                out = head("file", path, "application/octet-stream") + source.read(1 << 18)
                while chunk := source.read(1 << 18):
                    await response.write(out)
                    out = chunk
                await response.write(out + b"\r\n")
        await response.write_eof(f"--{BULK_BOUNDARY}--\r\n".encode())
        return response

    async def store(self, path, chunks, atomic):
        # GUESS: a plain upload writes through a symlink; an atomic one replaces the link.
        followed = self.resolve(path, follow=True)
        real = self.resolve(path, follow=False) if atomic else followed
        try:
            before = os.stat(followed)
        except FileNotFoundError:
            before = None
        if before and not stat.S_ISREG(before.st_mode):
            raise bad(f"{path}: not a regular file", "INVALID_FILE_PATH")
        volume = self.options.no_atomic_under
        if atomic and volume and os.path.commonpath([real, volume]) == volume:
            raise Refusal(409, "ATOMIC_UPLOAD_UNSUPPORTED", f"{path}: atomic rename is not supported here")
        os.makedirs(os.path.dirname(real), exist_ok=True)
        scratch = os.path.join(os.path.dirname(real), f".upload-{secrets.token_hex(6)}") if atomic else real
        written = 0
        try:
            with open(scratch, "wb") as out:
                async for chunk in chunks:
                    written += out.write(chunk)
                if atomic and before:
                    with contextlib.suppress(PermissionError):
                        os.fchown(out.fileno(), before.st_uid, before.st_gid)
                    if self.options.atomic_keeps_mode:  # only the owner is promised
                        os.fchmod(out.fileno(), stat.S_IMODE(before.st_mode))
            if atomic:
                os.rename(scratch, real)
        except BaseException:
            if atomic:
                with contextlib.suppress(OSError):
                    os.unlink(scratch)
            raise
        return written

    async def upload(self, request):
        path, form = required(request, "path"), Multipart(request)
        while (field := await form.next_field()) is not None:
            if field == "file":
                await self.store(path, form.chunks(), request.query.get("atomic") == "true")
                return web.Response()
        raise bad("the file part is missing")

    async def bulk_upload(self, request):
        form, atomic = Multipart(request), request.query.get("atomic") == "true"
        targets, files, errors = {}, [], []
        try:
            while (field := await form.next_field()) is not None:
                index, _, role = field.rpartition(".")
                if role == "path":
                    targets[index] = b"".join([c async for c in form.chunks()]).decode("utf-8", "replace")
                elif role == "file" and index not in targets:
                    errors.append(f"{index}: no path was given")
                elif role == "file":
                    path = targets[index]
                    try:
                        files.append({"path": path, "bytes": await self.store(path, form.chunks(), atomic)})
                    except (OSError, Refusal) as error:
                        refusal = error if isinstance(error, Refusal) else from_os_error(error)
                        if refusal.body["code"] in ("INVALID_FILE_PATH", "FILE_ACCESS_DENIED"):
                            raise refusal from None  # earlier files stay written
                        errors.append(f"{path}: {refusal}")
        except Refusal as refusal:
            if refusal.body["code"] != "BAD_REQUEST":
                raise
            errors.append(str(refusal))
        if not targets and not errors:
            raise bad("no recognized multipart fields")
        return web.json_response({"files": files, "errors": errors})

    def walk(self, request, skipped):
        path = required(request, "path")
        real = self.resolve(path, follow=True)
        if os.path.isdir(real):
            os.scandir(real).close()
        os.stat(real)
        yield path, real
        for parent, dirs, files in os.walk(real, onerror=lambda e: skipped.append(lossy(e.filename))):
            for name in dirs + files:
                full = os.path.join(parent, name)
                yield lossy(os.path.join(path, os.path.relpath(full, real))), full

    async def search(self, request):
        pattern = "".join({"*": ".*", "?": "."}.get(c, re.escape(c)) for c in required(request, "pattern"))
        skipped = []
        files = [p for p, _ in self.walk(request, skipped) if re.fullmatch(pattern, os.path.basename(p), re.S)]
        return web.json_response({"files": files, "skipped": skipped[:1000]})

    async def find(self, request):
        pattern, skipped, items = required(request, "pattern"), [], []
        for shown, real in self.walk(request, skipped):
            try:
                if not stat.S_ISREG(os.lstat(real).st_mode):
                    continue
                with open(real, encoding="utf-8") as source:
                    lines = source.read().split("\n")
            except PermissionError:
                skipped.append(shown)
            except (OSError, UnicodeDecodeError):
                pass
            else:
                items += [{"file": shown, "line": n, "content": t} for n, t in enumerate(lines, 1) if pattern in t]
        return web.json_response({"items": items, "skipped": skipped[:1000]})

    async def replace(self, request):
        body = await json_object(request)
        if not body.get("files") or not body.get("pattern") or body.get("newValue") is None:
            raise bad("files, pattern and newValue are required")
        results = []
        for path, real in [(path, self.resolve(path, follow=True)) for path in body["files"]]:
            try:
                with self.open_regular(path) as source:
                    content = source.read()
                with open(real, "wb") as out:
                    out.write(content.replace(body["pattern"].encode(), body["newValue"].encode()))
                results.append({"file": path, "success": True})
            except PermissionError:
                raise
            except (OSError, Refusal) as error:
                results.append({"file": path, "success": False, "error": str(error)})
        return web.json_response(results)

    async def watch(self, request):
        real = self.resolve(required(request, "path"), follow=True)
        os.scandir(real).close()
        if len(self.watches) >= self.options.max_watches:
            raise bad("too many concurrent watches")
        watch = Watch(real, request.query.get("recursive") == "true", self.options.max_watch_dirs)
        self.watches.add(watch)
        try:
            response = await open_sse(request)
            await response.write(sse("start", {}))
            while not watch.ended:
                with contextlib.suppress(asyncio.TimeoutError):
                    await asyncio.wait_for(watch.wake.wait(), 15)
                await response.write(watch.take() or b": keepalive\n\n")
            return response
        finally:
            self.watches.discard(watch)
            watch.close()

    async def pull_volume(self, request):
        if request.match_info["volume"] not in self.options.volume:
            raise Refusal(404, "NOT_FOUND", "no such volume is attached")  # GUESS: the code
        request_id = (await json_object(request)).get("requestId")
        return web.json_response({"requestId": request_id, "status": "unchanged", "manifestId": None})

    async def metrics(self, request):
        disk, page = shutil.disk_usage(self.root), os.sysconf("SC_PAGE_SIZE")
        memory = os.sysconf("SC_PHYS_PAGES") * page
        return web.json_response(
            {
                "timestamp": rfc3339(),
                "cpuCount": os.cpu_count(),
                "cpuUtilization": 0.0,
                "memoryTotalBytes": memory,
                "memoryUsageBytes": memory - os.sysconf("SC_AVPHYS_PAGES") * page,
                "diskTotalBytes": disk.total,
                "diskUsageBytes": disk.used,
            }
        )
