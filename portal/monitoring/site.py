"""The metrics of the whole site. The leading sweep reads them from the database, and a scrape gets its last reading.

No query here may get slower as finished workloads accumulate.
"""

from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta

from django.db.models import Count, Min, Q
from django.utils import timezone
from prometheus_client import Metric

from events.models import Delivery, Feed, PendingMessage, Webhook
from portal.monitoring.metrics import gauge, single_gauge
from quotas.models import Cluster, Node, Pool
from tenants.auth.principal import Principal
from tenants.models import Scope
from workloads.models import Attempt, QueueEntry, UnkeptGuarantee, Workload
from workloads.selectors.usage import BranchUsage, usage_for
from workloads.specs.states import FINAL, Outcome, State

MEASURE_INTERVAL_SECONDS = 15


class SiteMetrics:
    def __init__(self) -> None:
        self.metrics: list[Metric] = []
        self.read_at: datetime | None = None

    def measure_site(self) -> None:
        self.metrics = [
            *_workload_metrics(),
            *_queue_metrics(),
            *_quota_metrics(),
            *_cluster_metrics(),
            *_delivery_metrics(),
        ]
        self.read_at = timezone.now()

    def recent(self) -> list[Metric]:
        """Withholds an old reading, such as one from before a time on standby, which would pass for a current one."""
        if self.read_at and _age_seconds(self.read_at) < 4 * MEASURE_INTERVAL_SECONDS:
            return self.metrics
        return []


def _workload_metrics() -> Iterator[Metric]:
    unfinished = Workload.objects.unfinished().filter(is_array=False)
    counts = dict(unfinished.order_by().values_list("state").annotate(Count("pk")))
    rows = [(state.value, counts.get(state, 0)) for state in State if state not in FINAL]
    yield gauge("workloads", "Workloads that have not ended.", ["state"], rows)

    ended = Attempt.objects.filter(ended_at__gt=timezone.now() - timedelta(hours=1)).order_by()
    counts = dict(ended.values_list("outcome").annotate(Count("pk")))
    rows = [(outcome.value, counts.get(outcome, 0)) for outcome in Outcome]
    yield gauge("attempts_ended_last_hour", "Attempts that ended in the last hour.", ["outcome"], rows)

    awaiting = Workload.objects.without_tasks().filter(state=State.AWAITING_APPROVAL)
    requests = awaiting.aggregate(count=Count("pk"), oldest=Min("created_at"))
    changes = Workload.objects.filter(pending_change__isnull=False).count()
    yield single_gauge("approvals_waiting", "Requests and changes that await a decision.", requests["count"] + changes)
    age = _age_seconds(requests["oldest"])
    yield single_gauge("approval_oldest_seconds", "The age of the oldest request that awaits a decision.", age)


def _queue_metrics() -> Iterator[Metric]:
    pool_names = dict(Pool.objects.values_list("pk", "name"))
    queued = QueueEntry.objects.filter(is_open=True).values_list("pool").annotate(Count("pk"), Min("since"))
    yield from _waiting_metrics("queue", "in a pool's queue", pool_names, queued)
    admitted = Attempt.objects.filter(ended_at=None, launched_at=None, outcome="").order_by().values_list("pool")
    unlaunched = admitted.annotate(Count("pk"), Min("admitted_at"))
    yield from _waiting_metrics("unlaunched", "admitted, and without a Job yet", pool_names, unlaunched)


def _waiting_metrics(
    prefix: str, condition: str, pool_names: dict[int, str], rows: Iterable[tuple[int, int, datetime]]
) -> Iterator[Metric]:
    """Each row holds a pool's id, how many workloads wait there, and since when the oldest has."""
    counts = {}
    ages = {}
    for pool_id, count, oldest in rows:
        counts[pool_id] = count
        ages[pool_id] = _age_seconds(oldest)
    count_rows = [(name, counts.get(pool_id, 0)) for pool_id, name in pool_names.items()]
    yield gauge(f"{prefix}_workloads", f"Workloads that are {condition}.", ["pool"], count_rows)
    age_rows = [(name, ages.get(pool_id, 0)) for pool_id, name in pool_names.items()]
    yield gauge(f"{prefix}_oldest_seconds", f"How long the oldest workload has been {condition}.", ["pool"], age_rows)


def _quota_metrics() -> Iterator[Metric]:
    usages = usage_for(Principal.system(), with_waits=True)
    for figure, description in (
        ("capacity", "What a pool's nodes offer."),
        ("used", "What a pool's attempts are charged."),
        ("free", "What is free on a pool's schedulable nodes."),
        ("queued", "What a pool's queued workloads request."),
    ):
        rows = [(usage.pool.name, usage.unit, getattr(usage, figure)) for usage in usages]
        yield gauge(f"pool_{figure}", description, ["pool", "unit"], rows)
    shortages = [(usage.pool.name, usage.is_short) for usage in usages]
    yield gauge("pool_short", "1 while a pool is too small for its guarantees.", ["pool"], shortages)

    projects = [
        (usage.pool.name, branch)
        for usage in usages
        for branch in usage.branches
        if branch.scope.kind == Scope.Kind.PROJECT and (branch.in_effect or branch.used or branch.queued)
    ]
    labels = ["pool", "project"]
    rows = [(pool, branch.scope.name, branch.in_effect) for pool, branch in projects]
    yield gauge("project_guaranteed", "A project's guarantee in effect, with loans.", labels, rows)
    rows = [(pool, branch.scope.name, branch.used) for pool, branch in projects]
    yield gauge("project_used", "What a project's attempts are charged.", labels, rows)
    rows = [(pool, branch.scope.name, branch.queued) for pool, branch in projects]
    yield gauge("project_queued", "What a project's queued workloads request.", labels, rows)
    rows = [(pool, branch.scope.name, branch.spare) for pool, branch in projects if branch.spare]
    yield gauge("project_spare", "What is left on a project's shared GPUs, which count as used.", labels, rows)
    yield from _guarantee_metrics(projects)


def _guarantee_metrics(projects: list[tuple[str, BranchUsage]]) -> Iterator[Metric]:
    """Each of `projects` has a pool's name, and a project's usage there."""
    labels = ["pool", "project"]
    for figure, description in (
        ("mean", "The mean wait of a project's work within its guarantee, over 7 days."),
        ("longest", "The longest wait of a project's work within its guarantee, over 7 days."),
        ("current", "The longest wait within a project's guarantee that is going on."),
    ):
        waits = [(pool, branch.scope.name, getattr(branch.waits, figure)) for pool, branch in projects]
        rows = [(pool, project, seconds) for pool, project, seconds in waits if seconds is not None]
        yield gauge(f"project_{figure}_guaranteed_wait_seconds", description, labels, rows)
    unkept = UnkeptGuarantee.objects.current().values_list("pool__name", "cause").annotate(Count("pk"))
    yield gauge("guarantees_unkept", "Projects whose guarantee is not being kept.", ["pool", "cause"], unkept)


def _cluster_metrics() -> Iterator[Metric]:
    clusters = list(Cluster.objects.filter(pk__in=Pool.objects.values("cluster")))
    availability = [(cluster.name, not cluster.unavailable_reason) for cluster in clusters]
    yield gauge("cluster_up", "1 while work can start in a cluster that has pools.", ["cluster_name"], availability)
    ages = [(cluster.name, _age_seconds(cluster.seen_at)) for cluster in clusters if cluster.seen_at]
    yield gauge("cluster_silent_seconds", "Time since a watcher last heard from a cluster.", ["cluster_name"], ages)

    nodes_by_pool = Node.objects.exclude(pool=None).values_list("pool__name")
    counts = nodes_by_pool.annotate(
        ready_count=Count("pk", filter=Q(ready=True, cordoned=False)),
        cordoned_count=Count("pk", filter=Q(ready=True, cordoned=True)),
        not_ready_count=Count("pk", filter=Q(ready=False)),
    )
    rows = []
    for pool, ready, cordoned, not_ready in counts:
        rows += [(pool, "ready", ready), (pool, "cordoned", cordoned), (pool, "not_ready", not_ready)]
    yield gauge("nodes", "A pool's nodes.", ["pool", "condition"], rows)


def _delivery_metrics() -> Iterator[Metric]:
    pending = Delivery.objects.filter(state=Delivery.State.PENDING, webhook__active=True)
    yield single_gauge("webhook_deliveries_pending", "Deliveries that are still to be made.", pending.count())
    oldest_due = pending.due().filter(webhook__error="").aggregate(oldest=Min("due_at"))["oldest"]
    description = "How late the most overdue delivery is, among webhooks that answer."
    yield single_gauge("webhook_overdue_seconds", description, _age_seconds(oldest_due))
    failing = Webhook.objects.filter(active=True).exclude(error="").count()
    yield single_gauge("webhooks_failing", "Active webhooks whose last delivery failed.", failing)
    messages = PendingMessage.objects.count()
    yield single_gauge("letters_pending", "Notifications that are still to be sent by email or Slack.", messages)
    feed = Feed.current()
    yield single_gauge("events_unpublished", "Events that no worker has handled.", feed.numbered - feed.published)


def _age_seconds(moment: datetime | None) -> float:
    return max(0, round((timezone.now() - moment).total_seconds(), 1)) if moment else 0
