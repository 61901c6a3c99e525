"""Notices when the program renames NAME.tmp to NAME, by which it declares a checkpoint complete."""

import ctypes
import os
import struct
from contextlib import suppress

_IN_MOVED_FROM = 0x40
_IN_MOVED_TO = 0x80
_EVENT_HEADER = struct.Struct("iIII")


class RenameWatcher:
    """Uses inotify. Where that is missing, no rename is seen, and a checkpoint has to go quiet like any other."""

    def __init__(self, folder: str) -> None:
        self.descriptor = -1
        self.cookie = 0  # pairs the two events of one rename
        with suppress(OSError, AttributeError):
            libc = ctypes.CDLL(None)
            self.descriptor = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
            libc.inotify_add_watch(self.descriptor, os.fsencode(folder), _IN_MOVED_FROM | _IN_MOVED_TO)

    def read_new_names(self) -> set[str]:
        """The names that have lost their .tmp since the last call."""
        names = set()
        with suppress(OSError):
            data = os.read(self.descriptor, 2**20)
            while data:
                _, mask, cookie, name_length = _EVENT_HEADER.unpack_from(data)
                end = _EVENT_HEADER.size + name_length
                name = os.fsdecode(data[_EVENT_HEADER.size : end].rstrip(b"\0"))
                data = data[end:]
                if mask & _IN_MOVED_FROM and name.endswith(".tmp"):
                    self.cookie = cookie
                elif mask & _IN_MOVED_TO and cookie == self.cookie:
                    names.add(name)
        return names
