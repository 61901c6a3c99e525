"""The site's metrics. The sweep that leads reads them from the database, and a scrape gets its last reading.

No query grows with the work that has ended.
"""

from collections.abc import Callable, Iterator
from datetime import datetime, timedelta

from django.db.models import Count, Min, Q
from django.utils import timezone
from prometheus_client import Metric

from events.models import Delivery, Feed, PendingMessage, Webhook
from portal.monitoring.metrics import gauge
from quotas.models import Cluster, Node, Pool
from tenants.auth.principal import Principal
from tenants.models import Scope
from workloads.models import Attempt, QueueEntry, Workload
from workloads.selectors.usage import usage_for
from workloads.specs.states import FINAL, Outcome, State

EVERY = 15  # seconds


class Site:
    def __init__(self) -> None:
        self.metrics: list[Metric] = []
        self.read_at: datetime | None = None

    def measure_site(self) -> None:
        self.metrics = [metric for part in _PARTS for metric in part()]
        self.read_at = timezone.now()

    def recent(self) -> list[Metric]:
        """Old figures would pass for the present, as after a time on standby."""
        return self.metrics if self.read_at and _age(self.read_at) < 4 * EVERY else []


def _workloads() -> Iterator[Metric]:
    counts = dict(Workload.objects.unfinished().order_by().values_list("state").annotate(Count("pk")))
    rows = [(state.value, counts.get(state, 0)) for state in State if state not in FINAL]
    yield gauge("workloads", "Workloads that have not ended.", ["state"], rows)

    ended = Attempt.objects.filter(ended_at__gt=timezone.now() - timedelta(hours=1)).order_by()
    counts = dict(ended.values_list("outcome").annotate(Count("pk")))
    rows = [(outcome.value, counts.get(outcome, 0)) for outcome in Outcome]
    yield gauge("attempts_ended_last_hour", "Attempts that ended in the last hour.", ["outcome"], rows)

    requests = Workload.objects.filter(state=State.AWAITING_APPROVAL).aggregate(n=Count("pk"), first=Min("created_at"))
    changes = Workload.objects.filter(pending_change__isnull=False).count()
    yield gauge("approvals_waiting", "Requests and changes that await a decision.", [], [(requests["n"] + changes,)])
    yield gauge("approval_oldest_seconds", "The age of the oldest such request.", [], [(_age(requests["first"]),)])


def _waits() -> Iterator[Metric]:
    pools = dict(Pool.objects.values_list("pk", "name"))
    queued = QueueEntry.objects.filter(is_open=True).values_list("pool").annotate(Count("pk"), Min("since"))
    admitted = Attempt.objects.filter(ended_at=None, launched_at=None, outcome="").order_by().values_list("pool")
    for name, meaning, found in (
        ("queue", "in a pool's queue", queued),
        ("unlaunched", "admitted, and without a Job yet", admitted.annotate(Count("pk"), Min("admitted_at"))),
    ):
        by_pool = {pool: (count, _age(first)) for pool, count, first in found}
        rows = [(pool, *by_pool.get(pk, (0, 0))) for pk, pool in pools.items()]
        yield gauge(f"{name}_workloads", f"Workloads that are {meaning}.", ["pool"], [row[:2] for row in rows])
        yield gauge(f"{name}_oldest_seconds", "How long the oldest has been so.", ["pool"], [row[::2] for row in rows])


def _quotas() -> Iterator[Metric]:
    pools = usage_for(Principal.system())
    for figure, meaning in (
        ("capacity", "What a pool's nodes offer."),
        ("used", "What its attempts are charged."),
        ("free", "What is free on the nodes that take work."),
        ("queued", "What its queue asks for."),
    ):
        rows = [(each.pool.name, each.unit, getattr(each, figure)) for each in pools]
        yield gauge(f"pool_{figure}", meaning, ["pool", "unit"], rows)
    short = [(each.pool.name, each.is_short) for each in pools]
    yield gauge("pool_short", "1 while a pool is too small for its guarantees.", ["pool"], short)

    projects = [
        (each.pool.name, branch)
        for each in pools
        for branch in each.branches
        if branch.scope.kind == Scope.Kind.PROJECT and (branch.in_effect or branch.used or branch.queued)
    ]
    for figure, field, meaning in (
        ("guaranteed", "in_effect", "A project's guarantee in effect, with loans."),
        ("used", "used", "What a project's attempts are charged."),
        ("queued", "queued", "What a project's queued work asks for."),
    ):
        rows = [(pool, branch.scope.name, getattr(branch, field)) for pool, branch in projects]
        yield gauge(f"project_{figure}", meaning, ["pool", "project"], rows)


def _clusters() -> Iterator[Metric]:
    clusters = list(Cluster.objects.filter(pk__in=Pool.objects.values("cluster")))
    reachable = [(each.name, not each.trouble) for each in clusters]
    yield gauge("cluster_up", "1 while work can start in a cluster that has pools.", ["cluster_name"], reachable)
    silences = [(each.name, _age(each.seen_at)) for each in clusters if each.seen_at]
    yield gauge("cluster_silent_seconds", "Time since a watcher last heard from it.", ["cluster_name"], silences)

    conditions = {
        "ready": Q(ready=True, cordoned=False),
        "cordoned": Q(ready=True, cordoned=True),
        "not_ready": Q(ready=False),
    }
    counts = [Count("pk", filter=condition) for condition in conditions.values()]
    nodes = Node.objects.exclude(pool=None).values_list("pool__name")
    rows = [
        (pool, condition, count)
        for pool, *found in nodes.annotate(**{f"n{index}": count for index, count in enumerate(counts)})
        for condition, count in zip(conditions, found, strict=True)
    ]
    yield gauge("nodes", "A pool's nodes.", ["pool", "condition"], rows)


def _sending() -> Iterator[Metric]:
    pending = Delivery.objects.filter(state=Delivery.State.PENDING, webhook__active=True)
    yield gauge("webhook_deliveries_pending", "Deliveries that are still to be made.", [], [(pending.count(),)])
    first = pending.due().filter(webhook__error="").aggregate(first=Min("due_at"))["first"]
    yield gauge("webhook_overdue_seconds", "How late the latest is, among receivers that answer.", [], [(_age(first),)])
    failing = Webhook.objects.filter(active=True).exclude(error="").count()
    yield gauge("webhooks_failing", "Active webhooks whose last try failed.", [], [(failing,)])
    yield gauge(
        "letters_pending", "Notifications still to go by email or Slack.", [], [(PendingMessage.objects.count(),)]
    )
    feed = Feed.current()
    yield gauge("events_unpublished", "Events that no worker has handled.", [], [(feed.numbered - feed.published,)])


def _age(moment: datetime | None) -> float:
    return max(0, round((timezone.now() - moment).total_seconds(), 1)) if moment else 0


_PARTS: tuple[Callable[[], Iterator[Metric]], ...] = _workloads, _waits, _quotas, _clusters, _sending
