"""Lets the apps above look after the work that a change of pools or quotas leaves with nowhere to run."""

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


_change: ContextVar[CapacityChange | None] = ContextVar("capacity_change", default=None)


@contextmanager
def changing_capacity(principal: Principal) -> Iterator[CapacityChange]:
    """Only the outermost block counts, so that a site file is judged by where it ends. Hold the site's lock."""
    outer = _change.get()
    if outer:
        yield outer
        return
    change = CapacityChange({pool.pk: empty_pool_state(pool) for pool in Pool.objects.in_use()})
    token = _change.set(change)
    try:
        yield change
    finally:
        _change.reset(token)
    capacity_changed.send(Pool, principal=principal, change=change)


@contextmanager
def changing_pools(principal: Principal) -> Iterator[None]:
    """Goes around the saving of a pool, whose selector can also take nodes from others."""
    with changing_capacity(principal) as change:
        before = _nodes_by_pool()
        yield
        after = _nodes_by_pool()
        change.resized.update(pool_id for pool_id in before if before[pool_id] != after.get(pool_id))


def _nodes_by_pool() -> dict[int, list[object]]:
    nodes: dict[int, list[object]] = {}
    for pool in Pool.objects.all():
        sizing = pool.declared_node, pool.max_nodes, pool.gpu_resource, pool.uncharged_cpu, pool.uncharged_memory
        nodes[pool.pk] = [sizing]
    for pool_id, name, offered in Node.objects.exclude(pool=None).order_by("pk").values_list("pool", "name", "offered"):
        nodes[pool_id].append((name, offered))
    return nodes
