"""The ways in which editors save."""

import os

from sandboxmount.remote import RENAME_EXCHANGE
from tests.harness.driver import Driver


def editor_on(drive):
    return Driver(drive.fs, os.getpid())


def other_program_on(drive):
    return Driver(drive.fs, os.getppid())


async def in_place(editor, path, text):
    await editor.write_file(path, text)


async def truncating_after_open(editor, path, text):
    async with editor.opened(path, os.O_RDWR) as file:
        await editor.fset(file, size=0)
        await editor.write(file, 0, text)


async def truncating_after_writing(editor, path, text):
    async with editor.opened(path, os.O_WRONLY) as file:
        await editor.write(file, 0, text)
        await editor.fset(file, size=len(text))


async def renaming_over(editor, path, text):
    await editor.write_file(f"{path}.tmp", text)
    await editor.rename(f"{path}.tmp", path)


async def moving_aside(editor, path, text):
    await editor.rename(path, f"{path}~")
    await editor.write_file(path, text)
    await editor.set(path, mode=0o644)
    await editor.unlink(f"{path}~")


async def moving_aside_and_renaming(editor, path, text):
    await editor.write_file(f"{path}.tmp", text)
    await editor.rename(path, f"{path}.old")
    await editor.rename(f"{path}.tmp", path)
    await editor.unlink(f"{path}.old")


async def exchanging(editor, path, text):
    await editor.write_file(f"{path}.tmp", text)
    await editor.rename(f"{path}.tmp", path, RENAME_EXCHANGE)
    await editor.unlink(f"{path}.tmp")


async def by_removing(editor, path, text):
    await editor.unlink(path)
    await editor.write_file(path, text)


async def by_removing_and_renaming(editor, path, text):
    await editor.write_file(f"{path}.tmp", text)
    await editor.unlink(path)
    await editor.rename(f"{path}.tmp", path)


async def with_fsync_before_truncating(editor, path, text):
    async with editor.opened(path, os.O_WRONLY) as file:
        await editor.write(file, 0, text)
        await editor.fsync(file)
        await editor.fset(file, size=len(text))


SAVES_IN_STEPS = [by_removing, by_removing_and_renaming, with_fsync_before_truncating]
SAVES = [
    in_place,
    truncating_after_open,
    truncating_after_writing,
    renaming_over,
    moving_aside,
    moving_aside_and_renaming,
]
