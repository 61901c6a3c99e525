"""Maintenance windows, which pause or drain a pool or some of its nodes."""

from collections.abc import Iterable
from typing import Self

from django.db import models
from django.urls import reverse

from quotas.models.nodes import Node
from quotas.models.periods import TimedChange, TimedChangeQuerySet
from quotas.models.pools import Pool
from quotas.scheduler.work import format_node_names
from tenants.auth.principal import Principal


class WindowQuerySet(TimedChangeQuerySet["Window"]):
    def visible_to(self, principal: Principal) -> Self:
        return self.filter(pool__in=Pool.objects.visible_to(principal))

    def with_related(self) -> Self:
        return self.select_related("pool", "creator")


class Window(TimedChange):
    """A time in which nothing starts on some nodes, or in a whole pool."""

    pool = models.ForeignKey(Pool, models.PROTECT, related_name="windows")
    nodes = models.JSONField(default=list)  # empty: all of the pool's
    drain = models.BooleanField()  # what runs there is stopped, and queued again
    is_automatic = models.BooleanField(default=False)  # the node was set aside for its failures

    objects = WindowQuerySet.as_manager()

    @property
    def noun(self) -> str:
        return "maintenance"

    @property
    def url(self) -> str:
        return reverse("maintenance-window", args=[self.pk])

    @property
    def label(self) -> str:
        return format_node_names(self.nodes) or f"pool {self.pool.name}"

    @property
    def condition(self) -> str:
        if self.is_automatic:
            return "set aside"
        return "drained" if self.drain else "paused"

    @property
    def description(self) -> str:
        if not self.nodes:
            subject = f"Pool {self.pool.name}"
        else:
            subject = f"Node {self.label}" if len(self.nodes) == 1 else f"Nodes {self.label}"
        if self.is_over:
            return f"{subject}: this window is over."
        verb = "are" if len(self.nodes) > 1 else "is"
        if self.state == self.State.SCHEDULED:
            verb = "will be"
        reason = f" ({self.reason.rstrip('.')})" if self.reason and not self.is_automatic else ""
        return f"{subject} {verb} {self.condition} {self.when}{reason}."

    def reason_for(self, principal: Principal) -> str:
        """The reason of an automatic window names other people's workloads, so only administrators see it."""
        return "Work kept failing there." if self.is_automatic and not principal.is_administrator else self.reason

    def covers(self, pool_id: int | None, nodes: Iterable[str]) -> bool:
        """Whether it affects any of these nodes, which must be in the window's own cluster."""
        return not set(self.nodes).isdisjoint(nodes) if self.nodes else pool_id == self.pool_id


def windows_affecting(pool: Pool) -> list[Window]:
    """Those that are not over. A window on nodes follows them into another pool, so all of the cluster's count."""
    is_on_nodes = models.Q(pool__cluster=pool.cluster_id) & ~models.Q(nodes=[])
    windows = Window.objects.not_over().filter(models.Q(pool=pool.pk) | is_on_nodes)
    # There are usually none, and a join would have every cycle and reconciliation pay for the related rows' columns.
    return list(windows.prefetch_related("pool", "creator").order_by("starts_at", "pk"))


class NodeConditions:
    """Gives many nodes' conditions, taking account of the windows that hold now, with one query."""

    def __init__(self) -> None:
        self._windows = list(Window.objects.active().with_related().order_by("-drain", "pk"))

    def window_for(self, node: Node) -> Window | None:
        """The window that holds for the node now. One that drains wins over one that only pauses."""
        for window in self._windows:
            if window.pool.cluster_id == node.cluster_id and window.covers(node.pool_id, [node.name]):
                return window
        return None

    def condition_for(self, node: Node) -> str:
        window = self.window_for(node) if node.ready else None
        return window.condition if window else node.condition
