"""Books for shared GPUs, added up afresh from a list of allocations and nominations."""

from collections import defaultdict

from quotas.scheduler.resources import NOTHING, ResourceRequest


def gpu_of(work):
    return None if work.gpu_index is None else (work.request.project, work.nodes[0], work.gpu_index)


def in_groups(work):
    """The sharers of each GPU together, and all other work alone."""
    groups = defaultdict(list)
    for one in work:
        groups[gpu_of(one) or one.request.id].append(one)
    return list(groups.values())


def as_one_request(group):
    """A request for what a group takes: for sharers, one GPU with all their CPU, memory and disk."""
    request = group[0].request
    if gpu_of(group[0]) is None:
        return request
    total = sum((one.size.per_worker for one in group), NOTHING)
    wanted = ResourceRequest(1, total.cpu, total.memory, disk=total.disk)
    return request._replace(wanted=wanted, avoid=request.avoid.union(*(one.request.avoid for one in group)))


def with_sizes(pool, work):
    """The work with what it takes and is charged. One sharer of each GPU stands for all."""
    shared = {}
    for one in work:
        if one.gpu_index is None:
            yield one, one.size
        else:
            _, total = shared.get(gpu_of(one), (None, NOTHING))
            shared[gpu_of(one)] = one, total + one.size.per_worker
    for one, total in shared.values():
        yield one, pool.shapes.size(ResourceRequest(1, total.cpu, total.memory, disk=total.disk))


def hundredths(group):
    return sum(one.size.gpu_part for one in group)
