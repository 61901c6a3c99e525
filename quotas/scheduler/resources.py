"""Amounts of GPUs, CPU and memory: of a node, of a request, and of a whole gang."""

from collections.abc import Iterator
from typing import NamedTuple

from turnwell.quantities import format_count, format_cpu, format_memory_rounded

# A replay adds and subtracts resources millions of times. A NamedTuple's own constructor is twice as slow as this
# one, and its fields are slower to read by name than by index.
_new_tuple = tuple.__new__


class Resources(NamedTuple):
    gpus: int = 0
    cpu: int = 0  # thousandths of a core
    memory: int = 0  # bytes

    def __add__(self, other: "Resources") -> "Resources":  # type: ignore[override]
        return _new_tuple(Resources, (self[0] + other[0], self[1] + other[1], self[2] + other[2]))

    def __sub__(self, other: "Resources") -> "Resources":
        return _new_tuple(Resources, (self[0] - other[0], self[1] - other[1], self[2] - other[2]))

    def __mul__(self, times: int) -> "Resources":  # type: ignore[override]
        return self if times == 1 else _new_tuple(Resources, (self[0] * times, self[1] * times, self[2] * times))

    def at_most(self, other: "Resources") -> "Resources":
        return _new_tuple(Resources, map(min, self, other))

    def copies_in(self, room: "Resources") -> int:
        """How many times this fits in `room`."""
        if not self.fits_in(room):
            return 0
        return min([free // needed for needed, free in zip(self, room, strict=True) if needed])

    def fits_in(self, room: "Resources") -> bool:
        """Work without GPUs also fits a node whose GPUs are overcommitted."""
        return (self[0] <= room[0] or not self[0]) and self[1] <= room[1] and self[2] <= room[2]

    def __str__(self) -> str:
        gpus = f"{format_count(self.gpus, 'GPU')}, " if self.gpus else ""
        cpus = f"{format_cpu(self.cpu)} CPU{'' if self.cpu == 1000 else 's'}"
        return f"{gpus}{cpus} and {format_memory_rounded(self.memory)} of memory"


NOTHING = Resources()


class ResourceRequest(NamedTuple):
    """What a request names, for each worker. The pool fills in CPU and memory where they are None."""

    gpus: int = 0
    cpu: int | None = None
    memory: int | None = None
    workers: int = 1
    launcher: "ResourceRequest | None" = None  # one more member of the gang, without GPUs


class Size(NamedTuple):
    """What a request takes in one pool. Where a method takes `nodes`, they are the workers' and then the launcher's."""

    per_worker: Resources
    workers: int
    charge: int  # in the pool's unit of quota
    launcher: Resources | None = None

    @property
    def total(self) -> Resources:
        return self.per_worker * self.workers + (self.launcher or NOTHING)

    @property
    def gpus(self) -> int:
        return self.per_worker.gpus * self.workers

    def members(self, nodes: tuple[str, ...]) -> Iterator[tuple[str, Resources]]:
        """The node and the resources of every member of the gang."""
        for index, name in enumerate(nodes):
            yield name, self.launcher if self.launcher and index == self.workers else self.per_worker

    def on_node(self, nodes: tuple[str, ...], name: str) -> Resources:
        """What the gang takes of one of its nodes."""
        if self.launcher and nodes[self.workers :] == (name,):
            return self.per_worker * (nodes.count(name) - 1) + self.launcher
        return self.per_worker * nodes.count(name)
