from dataclasses import dataclass

from turnwell.quantities import about_memory, counted, format_cpu


@dataclass(frozen=True, slots=True, order=True)
class Resources:
    gpus: int = 0
    cpu: int = 0  # thousandths of a core
    memory: int = 0  # bytes

    def __add__(self, other: "Resources") -> "Resources":
        return Resources(self.gpus + other.gpus, self.cpu + other.cpu, self.memory + other.memory)

    def __sub__(self, other: "Resources") -> "Resources":
        return Resources(self.gpus - other.gpus, self.cpu - other.cpu, self.memory - other.memory)

    def __mul__(self, times: int) -> "Resources":
        return Resources(self.gpus * times, self.cpu * times, self.memory * times)

    def copies_in(self, room: "Resources") -> int:
        pairs = (self.gpus, room.gpus), (self.cpu, room.cpu), (self.memory, room.memory)
        return max(0, min(free // need for need, free in pairs if need))

    def fits_in(self, room: "Resources") -> bool:
        return (not self.gpus or self.gpus <= room.gpus) and self.cpu <= room.cpu and self.memory <= room.memory

    def __str__(self) -> str:
        gpus = f"{counted(self.gpus, 'GPU')}, " if self.gpus else ""
        cpus = f"{format_cpu(self.cpu)} CPU{'' if self.cpu == 1000 else 's'}"
        return f"{gpus}{cpus} and {about_memory(self.memory)} of memory"


@dataclass(frozen=True, slots=True)
class Wanted:
    """What a request names, for each worker. The pool fills in CPU and memory where they are None."""

    gpus: int = 0
    cpu: int | None = None
    memory: int | None = None
    workers: int = 1


@dataclass(frozen=True, slots=True)
class Size:
    """What a request takes in one pool."""

    each: Resources
    workers: int
    charge: int  # in the pool's unit of quota
