"""The mix of work that runs and waits in a pool, and how much of a node's GPUs such work would leave stranded.

The idea of judging a node by the work that is likely to come is that of Weng et al., "Beware of Fragmentation",
ATC 2023. Their measure asks only whether one more task fits. This one asks what would be left once the node is full.
All amounts of GPU here are hundredths.
"""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from quotas.scheduler.resources import ResourceRequest, Size
from quotas.scheduler.sizing import NodeShapes
from turnwell.quantities import WHOLE_GPU

_SAMPLE_SIZE = 24  # workers that stand for the mix
_COUNT_BITS = 3  # that are kept of the count of each size
_SIZES_PER_CHANGE = 256  # with more distinct sizes than this, sampling is too slow to follow every change
_SHORTAGE_WEIGHT = 0.5  # a shortage of CPU or memory is only a risk, since leaner work may come
_RARE_PART = 0.005  # of the mix. A gap that only such rare parts fit stays empty half of the time.
_MAX_CACHED_ROOMS = 50_000


class WorkerShape(NamedTuple):
    gpu: int
    cpu: int
    memory: int


class StrandingMeasure:
    """The GPU that one mix is expected to leave idle on a node."""

    def __init__(self, sample: Mapping[WorkerShape, float], parts: Mapping[int, float]) -> None:
        """Both give shares of all workers with GPUs: by shape, and for those that take a part, by that part."""
        self._sample = [(*shape, share) for shape, share in sample.items()]
        self.in_gap = _expected_remainders(parts)  # by what is left of a shared GPU
        self._by_room: dict[tuple[float, int, int], float] = {}

    def by_shortage(self, gpu: float, cpu: int, memory: int) -> float:
        """How much of `gpu` is stranded because that CPU and memory run out first."""
        if gpu <= 0:
            return 0
        stranded = self._by_room.get((gpu, cpu, memory))
        if stranded is None:
            if len(self._by_room) >= _MAX_CACHED_ROOMS:
                self._by_room.clear()
            stranded = self._by_room[gpu, cpu, memory] = self._fill_with_each_shape(gpu, cpu, memory)
        return stranded

    def _fill_with_each_shape(self, gpu: float, cpu: int, memory: int) -> float:
        """What a shape leaves idle counts by its square, since other shapes make up for a small shortage."""
        squares = 0.0
        fits_any = False
        for shape_gpu, shape_cpu, shape_memory, share in self._sample:
            copies = min(cpu // shape_cpu, memory // shape_memory)
            idle = gpu
            if copies > 0:
                fits_any = True
                idle -= copies * shape_gpu
            if idle > 0:
                squares += share * idle * idle
        return _SHORTAGE_WEIGHT * squares / gpu + (0 if fits_any else gpu)


def _expected_remainders(parts: Mapping[int, float]) -> list[float]:
    """For a gap of every size on a shared GPU, what is left of it once parts drawn from the mix have filled it."""
    remainders: list[float] = []
    for gap in range(WHOLE_GPU + 1):
        chances = _RARE_PART
        total = _RARE_PART * gap
        for part, share in parts.items():
            if part <= gap:
                chances += share
                total += share * remainders[gap - part]
        remainders.append(total / chances)
    return remainders


class WorkMix:
    """It follows from the pool's work alone, so a scheduler that restarts has the same mix again."""

    def __init__(self, shapes: NodeShapes) -> None:
        self._shapes = shapes
        self._counts: dict[Size, int] = {}
        self._touched: set[Size] = set()  # since `_rounded_counts` was brought up to date
        self._rounded_counts: dict[Size, int] = {}  # these change seldom, so that the measure's cache lasts
        self._uneven: set[Size] = set()  # those that can strand a GPU
        self._changes = 0  # of rounded counts, since the sample was taken
        self._measure: StrandingMeasure | None = None

    def count(self, size: Size, sign: int) -> None:
        count = self._counts.pop(size, 0) + sign
        if count:
            self._counts[size] = count
        self._touched.add(size)

    def measure(self) -> StrandingMeasure | None:
        """None where no work can strand a GPU, as with whole GPUs and the default CPU and memory."""
        for size in self._touched:
            self._round_count(size)
        self._touched.clear()
        if not self._uneven:
            return None
        if self._changes > len(self._rounded_counts) // _SIZES_PER_CHANGE:
            self._changes = 0
            self._measure = self._take_sample()
        return self._measure

    def _round_count(self, size: Size) -> None:
        count = self._counts.get(size, 0)
        dropped_bits = max(count.bit_length() - _COUNT_BITS, 0)
        rounded = count >> dropped_bits << dropped_bits
        before = self._rounded_counts.get(size, 0)
        if rounded == before:
            return
        self._changes += 1
        if not rounded:
            del self._rounded_counts[size]
            self._uneven.discard(size)
            return
        self._rounded_counts[size] = rounded
        if not before and self._can_strand(size):
            self._uneven.add(size)

    def _take_sample(self) -> StrandingMeasure | None:
        workers = Counter[WorkerShape]()
        for size, count in self._rounded_counts.items():
            gpus, cpu, memory, _ = size.per_worker
            if gpus and cpu and memory:  # other people's pods may name neither
                workers[WorkerShape(gpus * size.gpu_part, cpu, memory)] += count * size.workers
        total = workers.total()
        sample: dict[WorkerShape, float] = {}
        parts: dict[int, float] = {}
        # Evenly spaced picks from the sorted workers keep the mix's proportions, however many shapes it has.
        passed = picked = 0
        for shape, count in sorted(workers.items()):
            passed += count
            picks = round(passed * _SAMPLE_SIZE / total) - picked
            picked += picks
            if picks:
                sample[shape] = picks / _SAMPLE_SIZE
            if shape.gpu < WHOLE_GPU:
                parts[shape.gpu] = parts.get(shape.gpu, 0) + count / total
        return StrandingMeasure(sample, parts) if sample else None

    def _can_strand(self, size: Size) -> bool:
        gpus, cpu, memory, _ = size.per_worker
        default = self._shapes.size(ResourceRequest(gpus)).per_worker
        return size.is_part or cpu > default.cpu or memory > default.memory
