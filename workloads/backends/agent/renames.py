import ctypes
import os
import struct
from contextlib import suppress

_MOVED_FROM, _MOVED_TO = 0x40, 0x80
_EVENT = struct.Struct("iIII")


class RenameWatcher:
    """Uses inotify to notice that NAME.tmp became NAME. Without inotify, an entry has to go quiet like any other."""

    def __init__(self, folder: str) -> None:
        self.events = -1
        self.cookie = 0  # pairs the two events of one rename
        with suppress(OSError, AttributeError):
            libc = ctypes.CDLL(None)
            self.events = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
            libc.inotify_add_watch(self.events, os.fsencode(folder), _MOVED_FROM | _MOVED_TO)

    def new_names(self) -> set[str]:
        names = set()
        with suppress(OSError):
            data = os.read(self.events, 2**20)
            while data:
                _, mask, cookie, length = _EVENT.unpack_from(data)
                name = os.fsdecode(data[_EVENT.size : _EVENT.size + length].rstrip(b"\0"))
                data = data[_EVENT.size + length :]
                if mask & _MOVED_FROM and name.endswith(".tmp"):
                    self.cookie = cookie
                elif mask & _MOVED_TO and cookie == self.cookie:
                    names.add(name)
        return names
