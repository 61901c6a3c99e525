"""Does one thing to the files of a volume. It runs where the volume is mounted, with the standard library alone.

Arguments: the volume's folder, an operation, and that operation's arguments as JSON. It answers with a line of JSON,
which has `status` and `error` if it failed. A file's bytes follow that line, in either direction.

Every path is walked a name at a time from open folders, and the kernel is never asked to follow a link. So nothing
leads out of the volume, not even a link that a workload swaps in meanwhile.
"""

from __future__ import annotations

import errno
import heapq
import json
import os
import signal
import stat
import sys
from contextlib import suppress
from typing import Any

CHUNK = 256 * 1024
PARTIAL_PREFIX = ".turnwell-upload-"
MAX_LINKS = 40
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_REFUSALS = {
    errno.ENOENT: (404, "does not exist"),
    errno.ENOTDIR: (409, "is not a folder, or lies under a file"),
    errno.EISDIR: (409, "is a folder"),
    errno.EEXIST: (409, "exists already"),
    errno.ENOTEMPTY: (409, "is a folder with things in it"),
    errno.EXDEV: (403, "is a link that leads out of the volume, or lies under one"),
    errno.ELOOP: (409, "is a link that leads in a circle"),
    errno.ENOSPC: (507, "does not fit: the volume is full"),
    errno.EDQUOT: (507, "does not fit: the volume is full"),
    errno.EINVAL: (409, "is not an ordinary file, or would end up inside itself"),
}


def answer(**values: Any) -> None:
    sys.stdout.buffer.write(json.dumps(values).encode() + b"\n")
    sys.stdout.buffer.flush()


def mode_of(folder: int, name: str) -> int:
    try:
        return os.stat(name, dir_fd=folder, follow_symlinks=False).st_mode
    except FileNotFoundError:
        return 0


def find(root: int, path: str, *, follow: bool = True, make: bool = False) -> tuple[int, str]:
    """An open folder, and the name in it. Only with `follow` is the last name itself resolved."""
    folders, names, links = [os.dup(root)], path.split("/"), 0
    try:
        while names:
            name = names.pop(0)
            if name == "..":
                if len(folders) == 1:
                    raise OSError(errno.EXDEV, "")
                os.close(folders.pop())
            elif name in ("", "."):
                continue
            elif (names or follow) and stat.S_ISLNK(mode_of(folders[-1], name)):
                target, links = os.readlink(name, dir_fd=folders[-1]), links + 1
                if target.startswith("/") or links > MAX_LINKS:
                    raise OSError(errno.EXDEV if target.startswith("/") else errno.ELOOP, "")
                names[:0] = target.split("/")
            elif not names:
                return folders.pop(), name
            else:
                if make:
                    with suppress(FileExistsError):
                        os.mkdir(name, dir_fd=folders[-1])
                folders.append(os.open(name, _FOLDER, dir_fd=folders[-1]))
        return folders.pop(), "."
    finally:
        for folder in folders:
            os.close(folder)


def describe(root: int, path: str, here: int, name: str) -> dict[str, Any]:
    with suppress(OSError):
        facts = os.stat(name, dir_fd=here, follow_symlinks=False)
        if stat.S_ISLNK(facts.st_mode):
            folder, target = find(root, f"{path}/{name}")
            try:
                facts = os.stat(target, dir_fd=folder, follow_symlinks=False)
            finally:
                os.close(folder)
        if stat.S_ISDIR(facts.st_mode):
            return {"name": name, "kind": "folder", "modified": facts.st_mtime}
        if stat.S_ISREG(facts.st_mode):
            return {"name": name, "kind": "file", "size": facts.st_size, "modified": facts.st_mtime}
    return {"name": name, "kind": "link"}


def list_folder(root: int, path: str, after: str, limit: int) -> None:
    folder, name = find(root, path)
    here = os.open(name, _FOLDER, dir_fd=folder)
    # As hex, a cursor survives a name that is not text.
    keys = (os.fsencode(each.name).hex() for each in os.scandir(here) if not each.name.startswith(PARTIAL_PREFIX))
    page = heapq.nsmallest(limit + 1, (key for key in keys if key > after))
    results = [describe(root, path, here, os.fsdecode(bytes.fromhex(key))) for key in page[:limit]]
    answer(results=results, cursor=page[limit - 1] if len(page) > limit else "")


def read(root: int, path: str, limit: int | None, start: int) -> None:
    folder, name = find(root, path)
    file = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)  # a pipe would block
    facts = os.fstat(file)
    if not stat.S_ISREG(facts.st_mode):
        raise OSError(errno.EISDIR if stat.S_ISDIR(facts.st_mode) else errno.EINVAL, "")
    answer(size=facts.st_size)
    os.lseek(file, start, os.SEEK_SET)
    left = facts.st_size if limit is None else min(limit, facts.st_size)
    with suppress(OSError):  # an answer would now pass for the file's bytes, while a short file is noticed
        while left and (data := os.read(file, min(CHUNK, left))):
            left -= sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()


def require_free(folder: int, name: str, *, overwrite: bool = False) -> None:
    if stat.S_ISDIR(mode := mode_of(folder, name)) and overwrite:
        raise OSError(errno.EISDIR, "")
    if mode and not overwrite:
        raise OSError(errno.EEXIST, "")


def write(root: int, path: str, size: int, overwrite: bool) -> None:
    folder, name = find(root, path, follow=False, make=True)
    require_free(folder, name, overwrite=overwrite)
    partial = PARTIAL_PREFIX + os.urandom(8).hex()
    try:
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=folder), "wb") as file:
            answer()
            while size:
                if not (data := sys.stdin.buffer.read(min(CHUNK, size))):
                    sys.exit(1)
                size -= file.write(data)
            file.flush()
            os.fsync(file.fileno())
        require_free(folder, name, overwrite=overwrite)
        os.rename(partial, name, src_dir_fd=folder, dst_dir_fd=folder)
    finally:
        with suppress(OSError):
            os.unlink(partial, dir_fd=folder)
    answer()


def make_folder(root: int, path: str) -> None:
    folder, name = find(root, path, follow=False, make=True)
    os.mkdir(name, dir_fd=folder)
    answer()


def rename(root: int, source: str, path: str) -> None:
    old_folder, old_name = find(root, source, follow=False)
    if not mode_of(old_folder, old_name):
        answer(status=404, error="does not exist", path=source)
        return
    folder, name = find(root, path, follow=False, make=True)
    require_free(folder, name)
    os.rename(old_name, name, src_dir_fd=old_folder, dst_dir_fd=folder)
    answer()


def remove(folder: int, name: str, recursive: bool) -> None:
    if not stat.S_ISDIR(mode_of(folder, name)):
        os.unlink(name, dir_fd=folder)
        return
    inside = os.open(name, _FOLDER, dir_fd=folder)
    for each in os.listdir(inside):
        if recursive or each.startswith(PARTIAL_PREFIX):
            remove(inside, each, recursive)
    os.close(inside)
    os.rmdir(name, dir_fd=folder)


def delete(root: int, path: str, recursive: bool) -> None:
    remove(*find(root, path, follow=False), recursive)
    answer()


def main(folder: str, operation: str, arguments: str) -> None:
    os.umask(0o002)  # workloads that run as other users share the volume's group
    for number in signal.SIGHUP, signal.SIGTERM:
        signal.signal(number, lambda *_: sys.exit(1))
    operations: dict[str, Any] = {
        each.__name__: each for each in (list_folder, read, write, make_folder, rename, delete)
    }
    try:
        operations[operation](os.open(folder, os.O_RDONLY | os.O_DIRECTORY), **json.loads(arguments))
    except OSError as error:
        status, said = _REFUSALS.get(error.errno or 0, (409, f"cannot be used: {error.strerror}"))
        answer(status=status, error=said)


if __name__ == "__main__":
    main(*sys.argv[1:])

PARTIAL = PARTIAL_PREFIX  # MOVED
