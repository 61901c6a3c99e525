"""Queued parts are demand for the GPUs that they would touch, beyond those that their project shares already."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from quotas.scheduler.gpu_sharing import SharedGpuIndex
from quotas.scheduler.resources import NOTHING, Resources, Size
from quotas.scheduler.shared_gpus import SharedGpu, as_sharer
from quotas.scheduler.sizing import NodeShapes
from turnwell.quantities import WHOLE_GPU


class _AlikeGpus(NamedTuple):
    sharers: Resources  # the sum on each
    gpus: int


def demand_of_parts(shared: SharedGpuIndex, shapes: NodeShapes, project: int, parts: Mapping[Size, int]) -> int:
    """`parts` says how many wait of each size. The largest go first, each to the fullest GPU that has room."""
    joined: dict[SharedGpu, int] = {}  # hundredths
    unplaced = {}
    for size in _largest_first(parts):
        waiting = parts[size]
        beside = size.joining().per_worker
        for gpu, node in shared.with_room_for(project, size):
            joining = min(waiting, (gpu.left - joined.get(gpu, 0)) // size.gpu_part)
            if joining > 0 and beside.fits_in(node.room):
                joining = min(joining, beside.copies_in(node.room))
                joined[gpu] = joined.get(gpu, 0) + joining * size.gpu_part
                waiting -= joining
                if not waiting:
                    break
        unplaced[size] = waiting
    return charge_for_parts(shapes, unplaced)


def charge_for_parts(shapes: NodeShapes, parts: Mapping[Size, int]) -> int:
    """What that many parts of each size are charged on GPUs of their own, filled first-fit from the largest down."""
    groups: list[_AlikeGpus] = []
    for size in _largest_first(parts):
        waiting = parts[size]
        sharer = as_sharer(size)
        filled = []
        for group in *groups, _AlikeGpus(NOTHING, waiting):
            sharers, gpus = group
            each = (WHOLE_GPU - sharers.gpus) // size.gpu_part if waiting else 0
            if not each:
                filled.append(group)
                continue
            full, rest = divmod(min(waiting, each * gpus), each)
            filled.append(_AlikeGpus(sharers + sharer * each, full))
            filled.append(_AlikeGpus(sharers + sharer * rest, int(rest > 0)))
            filled.append(_AlikeGpus(sharers, gpus - full - (rest > 0)))
            waiting -= full * each + rest
        groups = [group for group in filled if group.gpus and group.sharers.gpus]
    return sum(shapes.charge_for_sharers(sharers) * gpus for sharers, gpus in groups)


def _largest_first(parts: Iterable[Size]) -> list[Size]:
    return sorted(parts, key=lambda size: (size.gpu_part, size.per_worker), reverse=True)
