from collections.abc import Iterable
from datetime import datetime
from typing import Self

from django.db import models
from django.utils import timezone

from core.db.statements import prepared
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

    in_full = with_related  # MOVED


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
        return f"/maintenance/{self.pk}/"

    @property
    def label(self) -> str:
        return format_node_names(self.nodes) or f"pool {self.pool.name}"

    @property
    def condition(self) -> str:
        return "set aside" if self.is_automatic else "drained" if self.drain else "paused"

    @property
    def description(self) -> str:
        subject = f"Node {self.label}" if len(self.nodes) == 1 else f"Nodes {self.label}"
        subject = subject if self.nodes else f"Pool {self.pool.name}"
        if self.is_over:
            return f"{subject}: this window is over."
        verb = "will be" if self.state == self.State.SCHEDULED else "are" if len(self.nodes) > 1 else "is"
        why = f" ({self.reason.rstrip('.')})" if self.reason and not self.is_automatic else ""
        return f"{subject} {verb} {self.condition} {self.when}{why}."

    def reason_for(self, principal: Principal) -> str:
        """Turnwell's own names other people's workloads."""
        return "Work kept failing there." if self.is_automatic and not principal.is_administrator else self.reason

    def covers(self, pool_id: int | None, nodes: Iterable[str]) -> bool:
        """For nodes of its own cluster."""
        return not set(self.nodes).isdisjoint(nodes) if self.nodes else pool_id == self.pool_id

    sentence = description  # MOVED


def windows_affecting(pool: Pool) -> list[Window]:
    """A node's window goes with the node, should that change pools."""
    return _bearing_on(pool.pk, pool.cluster_id, timezone.now())


@prepared
def _bearing_on(pool: int, cluster: int, now: datetime) -> WindowQuerySet:
    others = models.Q(pool__cluster=cluster) & ~models.Q(nodes=[])
    return Window.objects.not_over(now).filter(models.Q(pool=pool) | others).with_related().order_by("starts_at", "pk")


class NodeConditions:
    """Nodes' conditions, with the windows that hold now."""

    def __init__(self) -> None:
        self._windows = list(Window.objects.active().with_related().order_by("-drain", "pk"))

    def window_for(self, node: Node) -> Window | None:
        near = (each for each in self._windows if each.pool.cluster_id == node.cluster_id)
        return next((each for each in near if each.covers(node.pool_id, [node.name])), None)

    def condition_for(self, node: Node) -> str:
        return window.condition if node.ready and (window := self.window_for(node)) else node.condition

    of = condition_for  # MOVED
    window_of = window_for  # MOVED


Conditions = NodeConditions  # MOVED

windows_bearing_on = windows_affecting  # MOVED
