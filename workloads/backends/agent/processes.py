"""Reads the program's processes from /proc."""

import os
import signal
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

_EXITING = 0x4  # PF_EXITING, among the flags in /proc/PID/stat


@dataclass(frozen=True)
class Process:
    pid: int
    parent: int
    started: int  # in ticks since boot. It tells this process from a later one with the same id
    name: str
    argv: tuple[str, ...]
    caught: int  # these two are masks of signals
    ignored: int

    def catches(self, number: int) -> bool:
        return bool(self.caught >> (number - 1) & 1)

    def ignores(self, number: int) -> bool:
        return bool(self.ignored >> (number - 1) & 1)

    @property
    def is_alive(self) -> bool:
        fields = _stat(self.pid)
        return bool(fields) and int(fields[19]) == self.started and fields[0] not in "ZX"

    @property
    def is_exiting(self) -> bool:
        """True a moment before its parent can know, since the kernel first frees its memory."""
        fields = _stat(self.pid)
        return not fields or fields[0] in "ZX" or bool(int(fields[6]) & _EXITING)

    @property
    def is_stopped(self) -> bool:
        return _stat(self.pid)[:1] == ["T"]

    def send(self, number: signal.Signals) -> None:
        if self.is_alive:
            with suppress(ProcessLookupError, PermissionError):
                os.kill(self.pid, number)


def read_processes(pids: Iterable[int]) -> list[Process]:
    """The oldest first. Those that have ended are left out."""
    processes = []
    for pid in pids:
        fields = _stat(pid)
        if not fields or fields[0] in "ZX":
            continue
        with suppress(OSError), open(f"/proc/{pid}/cmdline", "rb") as cmdline:
            status = read_status(pid)
            processes.append(
                Process(
                    pid=pid,
                    parent=int(fields[1]),
                    started=int(fields[19]),
                    name=status["Name"],
                    argv=tuple(os.fsdecode(cmdline.read()).split("\0")),
                    # A sandbox such as gVisor shows no masks. Any of its processes may then have a handler.
                    caught=int(status.get("SigCgt", "4000"), 16),
                    ignored=int(status.get("SigIgn", "0"), 16),
                )
            )
    return sorted(processes, key=lambda process: (process.started, process.pid))


def read_status(pid: int) -> dict[str, str]:
    with open(f"/proc/{pid}/status", errors="replace") as status:
        return {name: value.strip() for name, _, value in (line.partition(":") for line in status)}


def inodes_open_for_writing(pids: Iterable[int]) -> set[tuple[int, int]]:
    """Each is a device and an inode, since the program may know a file under another path than the agent does."""
    inodes = set()
    for pid in pids:
        with suppress(OSError):
            for descriptor in os.listdir(f"/proc/{pid}/fd"):
                link = f"/proc/{pid}/fd/{descriptor}"
                with suppress(OSError):
                    if os.lstat(link).st_mode & 0o200:  # the link's own mode shows how the file was opened
                        facts = os.stat(link)
                        inodes.add((facts.st_dev, facts.st_ino))
    return inodes


def _stat(pid: int) -> list[str]:
    """The fields after the name, which may itself hold spaces and brackets."""
    try:
        with open(f"/proc/{pid}/stat", errors="replace") as file:
            return file.read().rpartition(")")[2].split()
    except OSError:
        return []
