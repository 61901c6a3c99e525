from collections.abc import Iterator
from typing import NamedTuple

from turnwell.quantities import format_count, format_cpu, format_memory_rounded


class Resources(NamedTuple):
    gpus: int = 0
    cpu: int = 0  # thousandths of a core
    memory: int = 0  # bytes

    def __add__(self, other: "Resources") -> "Resources":  # type: ignore[override]
        return _make(Resources, (self[0] + other[0], self[1] + other[1], self[2] + other[2]))

    def __sub__(self, other: "Resources") -> "Resources":
        return _make(Resources, (self[0] - other[0], self[1] - other[1], self[2] - other[2]))

    def __mul__(self, times: int) -> "Resources":  # type: ignore[override]
        return self if times == 1 else _make(Resources, (self[0] * times, self[1] * times, self[2] * times))

    def at_most(self, other: "Resources") -> "Resources":
        return _make(Resources, map(min, self, other))

    def copies_in(self, room: "Resources") -> int:
        if not self.fits_in(room):
            return 0
        return min([free // need for need, free in zip(self, room, strict=True) if need])

    def fits_in(self, room: "Resources") -> bool:
        return (self[0] <= room[0] or not self[0]) and self[1] <= room[1] and self[2] <= room[2]

    def __str__(self) -> str:
        gpus = f"{format_count(self.gpus, 'GPU')}, " if self.gpus else ""
        cpus = f"{format_cpu(self.cpu)} CPU{'' if self.cpu == 1000 else 's'}"
        return f"{gpus}{cpus} and {format_memory_rounded(self.memory)} of memory"


_make = tuple.__new__  # a replay does this arithmetic millions of times, and the usual constructor is twice as slow
NOTHING = Resources()


class ResourceRequest(NamedTuple):
    """What a request names, for each worker. The pool fills in CPU and memory where they are None."""

    gpus: int = 0
    cpu: int | None = None
    memory: int | None = None
    workers: int = 1
    launcher: "ResourceRequest | None" = None  # one more member of the gang, without GPUs


class Size(NamedTuple):
    """What a request takes in one pool. Its `nodes` name one for each worker, and then the launcher's."""

    per_worker: Resources
    workers: int
    charge: int  # in the pool's unit of quota
    launcher: Resources | None = None

    @property
    def total(self) -> Resources:
        return self.per_worker * self.workers + (self.launcher or NOTHING)

    def members(self, nodes: tuple[str, ...]) -> Iterator[tuple[str, Resources]]:
        for index, name in enumerate(nodes):
            yield name, self.launcher if self.launcher and index == self.workers else self.per_worker

    def on_node(self, nodes: tuple[str, ...], name: str) -> Resources:
        """What it takes of one of its nodes."""
        if self.launcher and nodes[self.workers :] == (name,):
            return self.per_worker * (nodes.count(name) - 1) + self.launcher
        return self.per_worker * nodes.count(name)

    each = property(lambda self: self.per_worker)  # MOVED
    on = on_node  # MOVED
