"""Tells the apps above when pools or quotas have changed, so that they can deal with stranded work."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from django.dispatch import Signal

from quotas.models import Node, Pool
from quotas.scheduler.state import PoolState
from quotas.selectors.pool_state import empty_pool_state
from tenants.auth.principal import Principal

# Sent once for a whole change, at its end and inside its transaction, with `principal` and `change`.
capacity_changed = Signal()


@dataclass(frozen=True)
class CapacityChange:
    before: dict[int, PoolState] = field(default_factory=dict)  # by pool
    resized: set[int] = field(default_factory=set)  # the pools whose nodes the change itself has altered


_current_change: ContextVar[CapacityChange | None] = ContextVar("capacity_change", default=None)


@contextmanager
def changing_capacity(principal: Principal) -> Iterator[CapacityChange]:
    """Only the outermost block sends the signal, so that a site file is judged by its end. Hold the site's lock."""
    outer = _current_change.get()
    if outer:
        yield outer
        return
    change = CapacityChange({pool.pk: empty_pool_state(pool) for pool in Pool.objects.in_use()})
    token = _current_change.set(change)
    try:
        yield change
    finally:
        _current_change.reset(token)
    capacity_changed.send(Pool, principal=principal, change=change)


@contextmanager
def changing_pools(principal: Principal) -> Iterator[None]:
    """Wraps the saving of a pool. It compares every pool's nodes, since a selector can take nodes from another pool."""
    with changing_capacity(principal) as change:
        before = _sizes_by_pool()
        yield
        after = _sizes_by_pool()
        change.resized.update(pool_id for pool_id in before if before[pool_id] != after.get(pool_id))


def _sizes_by_pool() -> dict[int, list[object]]:
    """All that decides what fits in a pool, in a form that is good only for comparing."""
    nodes: dict[int, list[object]] = {}
    for pool in Pool.objects.all():
        sizing = pool.declared_node, pool.max_nodes, pool.counted_resource, pool.uncharged_cpu, pool.uncharged_memory
        network = pool.fabric, pool.topology, pool.nodes_per_domain
        nodes[pool.pk] = [sizing, network, pool.gpu_sharing, pool.default_gpu_memory]
    for pool_id, name, offered in Node.objects.exclude(pool=None).order_by("pk").values_list("pool", "name", "offered"):
        nodes[pool_id].append((name, offered))
    return nodes
