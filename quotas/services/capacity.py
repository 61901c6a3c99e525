"""Lets the apps above look after the work that a change of pools or quotas leaves with nowhere to run."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from django.dispatch import Signal

from quotas.models import Node, Pool
from tenants.principal import Principal

# Sent once for a whole change, inside its transaction. It has `principal`, and `resized`: the ids of the pools
# whose nodes have changed.
capacity_changed = Signal()

_resized: ContextVar[set[int] | None] = ContextVar("resized_pools", default=None)


@contextmanager
def changing_capacity(principal: Principal) -> Iterator[None]:
    """Only the outermost block counts, so that a site file is judged by where it ends. Hold the site's lock."""
    if _resized.get() is not None:
        yield
        return
    resized: set[int] = set()
    token = _resized.set(resized)
    try:
        yield
    finally:
        _resized.reset(token)
    capacity_changed.send(Pool, principal=principal, resized=resized)


@contextmanager
def changing_pools(principal: Principal) -> Iterator[None]:
    """Goes around the saving of a pool, whose selector can also take nodes from others."""
    with changing_capacity(principal):
        before = _nodes_by_pool()
        yield
        after = _nodes_by_pool()
        resized = _resized.get()
        assert resized is not None
        resized.update(pool_id for pool_id in before if before[pool_id] != after.get(pool_id))


def _nodes_by_pool() -> dict[int, list[object]]:
    nodes: dict[int, list[object]] = {}
    for pool in Pool.objects.all():
        sizing = pool.declared_node, pool.max_nodes, pool.gpu_resource, pool.uncharged_cpu, pool.uncharged_memory
        nodes[pool.pk] = [sizing]
    for pool_id, name, offered in Node.objects.exclude(pool=None).order_by("pk").values_list("pool", "name", "offered"):
        nodes[pool_id].append((name, offered))
    return nodes
