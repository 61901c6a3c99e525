"""Amounts of GPUs, CPU, memory and extras: of a node, of a request, and of a whole gang."""

from collections.abc import Iterator
from operator import add, sub
from typing import NamedTuple

from quotas.scheduler.extras import DISK, Extras, amount_of, combine_extras, extras_fit, format_extra, has_devices
from turnwell.quantities import WHOLE_GPU, format_count, format_cpu, format_memory_rounded

# A replay adds and subtracts resources millions of times. A NamedTuple's own constructor is twice as slow as this
# one, and its fields are slower to read by name than by index. Most work has no extras, and must not pay for them.
_new_tuple = tuple.__new__


class Resources(NamedTuple):
    gpus: int = 0
    cpu: int = 0  # thousandths of a core
    memory: int = 0  # bytes
    extras: Extras = ()

    def __add__(self, other: "Resources") -> "Resources":  # type: ignore[override]
        extras = combine_extras(self[3], other[3], add) if other[3] else self[3]
        return _new_tuple(Resources, (self[0] + other[0], self[1] + other[1], self[2] + other[2], extras))

    def __sub__(self, other: "Resources") -> "Resources":
        extras = combine_extras(self[3], other[3], sub) if other[3] else self[3]
        return _new_tuple(Resources, (self[0] - other[0], self[1] - other[1], self[2] - other[2], extras))

    def __mul__(self, times: int) -> "Resources":  # type: ignore[override]
        if times == 1:
            return self
        extras = tuple([(name, amount * times) for name, amount in self[3]]) if self[3] and times else ()
        return _new_tuple(Resources, (self[0] * times, self[1] * times, self[2] * times, extras))

    @property
    def disk(self) -> int | None:
        return amount_of(self.extras, DISK) or None

    @property
    def without_extras(self) -> "Resources":
        return _new_tuple(Resources, (self[0], self[1], self[2], ())) if self[3] else self

    @property
    def amounts(self) -> tuple[int, ...]:
        """Of every resource, without the names."""
        return (*self[:3], *[amount for _, amount in self[3]]) if self[3] else self[:3]

    def at_most(self, other: "Resources") -> "Resources":
        extras = self[3] if self[3] == other[3] else combine_extras(self[3], other[3], min)
        return _new_tuple(Resources, (min(self[0], other[0]), min(self[1], other[1]), min(self[2], other[2]), extras))

    def copies_in(self, room: "Resources") -> int:
        """How many times this fits in `room`."""
        if not self.fits_in(room):
            return 0
        counted = (1, 2) if self[3] and has_devices(self[3]) else (0, 1, 2)
        copies = [room[index] // self[index] for index in counted if self[index]]  # type: ignore[operator]
        for name, amount in self[3]:
            copies.append(amount_of(room[3], name) // amount)
        return min(copies)

    def fits_in(self, room: "Resources") -> bool:
        """Work without GPUs also fits a node whose GPUs are overcommitted, and the same goes for every extra."""
        return (
            (self[0] <= room[0] or not self[0] or (self[3] != () and has_devices(self[3])))
            and self[1] <= room[1]
            and self[2] <= room[2]
            and (not self[3] or extras_fit(self[3], room[3]))
        )

    def __str__(self) -> str:
        parts = [format_count(self.gpus, "GPU")] if self.gpus and not has_devices(self.extras) else []
        parts.append(f"{format_cpu(self.cpu)} CPU{'' if self.cpu == 1000 else 's'}")
        parts.append(f"{format_memory_rounded(self.memory)} of memory")
        parts += [format_extra(name, amount) for name, amount in self.extras]
        return f"{', '.join(parts[:-1])} and {parts[-1]}"


NOTHING = Resources()


class ResourceRequest(NamedTuple):
    """What a request names, for each worker. The pool fills in CPU and memory where they are None."""

    gpus: int = 0
    cpu: int | None = None
    memory: int | None = None
    workers: int = 1
    launcher: "ResourceRequest | None" = None  # one more member of the gang, without GPUs
    disk: int | None = None  # None asks for none
    gpu_part: int = WHOLE_GPU  # the hundredths that it needs of each GPU. With less than all, `gpus` is 1.
    gpu_memory: int | None = None  # the least for each GPU, or for the part
    is_sized_by_memory: bool = False  # it takes as little of one GPU as gives it `gpu_memory`
    within: str = ""  # a level of the pool's topology, inside which the whole gang must lie


class Size(NamedTuple):
    """What a request takes in one pool. Where a method takes `nodes`, they are the workers' and then the launcher's."""

    per_worker: Resources
    workers: int
    charge: int  # in the pool's unit of quota
    launcher: Resources | None = None
    gpu_part: int = (
        WHOLE_GPU  # in hundredths. A part has the GPU and the charge that it would have on a GPU of its own.
    )

    @property
    def is_part(self) -> bool:
        return self[4] < WHOLE_GPU

    @property
    def is_charged(self) -> bool:
        """A part is charged work even where it adds nothing to the charge of its GPU."""
        return self[2] > 0 or self[4] < WHOLE_GPU

    @property
    def least_charge(self) -> int:
        return self[2] if self[4] == WHOLE_GPU else 0

    @property
    def weight(self) -> int:
        """Its own part of the charge, in hundredths."""
        return self[4] if self[2] == 1 else self[2] * WHOLE_GPU

    def joining(self, charge: int = 0) -> "Size":
        """What a part adds on a GPU that its project shares already."""
        return Size(_new_tuple(Resources, (0, *self[0][1:])), 1, charge, None, self[4])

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
