"""Reads the program's processes from /proc."""

import os
import signal
import stat
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

_PF_EXITING = 0x4  # one of the flags in /proc/PID/stat
_ONLY_SIGTERM = "4000"  # a mask of signals, as /proc/PID/status spells it


class _Stat(NamedTuple):
    """The fields of /proc/PID/stat that the agent needs."""

    state: str
    parent_pid: int
    flags: int
    start_ticks: int


@dataclass(frozen=True)
class ProcessInfo:
    pid: int
    parent_pid: int
    start_ticks: int  # since boot. They tell this process from a later one with the same id
    name: str
    argv: tuple[str, ...]
    caught_mask: int
    ignored_mask: int

    def catches(self, signal_number: int) -> bool:
        return bool(self.caught_mask >> (signal_number - 1) & 1)

    def ignores(self, signal_number: int) -> bool:
        return bool(self.ignored_mask >> (signal_number - 1) & 1)

    @property
    def is_alive(self) -> bool:
        current = _read_stat(self.pid)
        return current is not None and current.start_ticks == self.start_ticks

    @property
    def is_exiting(self) -> bool:
        """True a moment before the process's parent can know, since the kernel first frees its memory."""
        current = _read_stat(self.pid)
        return current is None or bool(current.flags & _PF_EXITING)

    @property
    def is_stopped(self) -> bool:
        current = _read_stat(self.pid)
        return current is not None and current.state == "T"

    def send(self, signal_number: signal.Signals) -> None:
        if self.is_alive:
            with suppress(ProcessLookupError, PermissionError):
                os.kill(self.pid, signal_number)


def read_processes(pids: Iterable[int]) -> list[ProcessInfo]:
    """The oldest comes first. Processes that have ended are left out."""
    processes = []
    for pid in pids:
        current = _read_stat(pid)
        if current is None:
            continue
        with suppress(OSError), open(f"/proc/{pid}/cmdline", "rb") as cmdline:
            status = read_status(pid)
            process = ProcessInfo(
                pid=pid,
                parent_pid=current.parent_pid,
                start_ticks=current.start_ticks,
                name=status["Name"],
                argv=tuple(os.fsdecode(cmdline.read()).split("\0")),
                # A sandbox such as gVisor shows no masks. Any of its processes may then have a handler.
                caught_mask=int(status.get("SigCgt", _ONLY_SIGTERM), 16),
                ignored_mask=int(status.get("SigIgn", "0"), 16),
            )
            processes.append(process)
    return sorted(processes, key=lambda process: (process.start_ticks, process.pid))


def read_status(pid: int) -> dict[str, str]:
    with open(f"/proc/{pid}/status", errors="replace") as status:
        fields = [line.partition(":") for line in status]
    return {name: value.strip() for name, _, value in fields}


def inodes_open_for_writing(pids: Iterable[int]) -> set[tuple[int, int]]:
    """Gives devices and inodes, since the program may know a file under another path than the agent does."""
    inodes = set()
    for pid in pids:
        with suppress(OSError):
            for descriptor in os.listdir(f"/proc/{pid}/fd"):
                link = f"/proc/{pid}/fd/{descriptor}"
                with suppress(OSError):
                    if os.lstat(link).st_mode & stat.S_IWUSR:  # the link's own mode shows how the file was opened
                        file_stat = os.stat(link)
                        inodes.add((file_stat.st_dev, file_stat.st_ino))
    return inodes


def _read_stat(pid: int) -> _Stat | None:
    """None for a process that has ended, even if it is still a zombie."""
    try:
        with open(f"/proc/{pid}/stat", errors="replace") as file:
            fields = file.read().rpartition(")")[2].split()  # the name before them may hold spaces and brackets
    except OSError:
        return None
    if not fields or fields[0] in ("Z", "X"):
        return None
    return _Stat(state=fields[0], parent_pid=int(fields[1]), flags=int(fields[6]), start_ticks=int(fields[19]))
