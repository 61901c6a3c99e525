"""What somebody who looks after a branch should act on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum
from itertools import islice

from django.db.models import Count, Min, Sum
from django.utils import timezone

from quotas.models import QuotaRequest
from quotas.selectors.pool_warnings import selector_overlap_warnings
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Scope
from turnwell.quantities import format_count, format_duration
from workloads.accounting.budgets import budgets_for
from workloads.accounting.ledger import TimeSpan
from workloads.models import Activity, QueueEntry, UnknownJob, Workload
from workloads.selectors.usage import PoolUsage, describe_excess
from workloads.specs.states import ACTIVE

LONG_WAIT = timedelta(hours=2)
IDLE_FOR = timedelta(minutes=30)
UNUSED_OVER = timedelta(days=14)
UNUSED_BELOW = 0.1
MAX_OF_A_KIND = 50


class Kind(StrEnum):
    """The most pressing first."""

    CLUSTER = "cluster"
    STORAGE = "storage"
    POOL = "pool"
    NODES = "nodes"
    APPROVALS = "approvals"
    BUDGET = "budget"
    OVER_QUOTA = "over_quota"
    LONG_WAIT = "long_wait"
    IDLE_GPUS = "idle_gpus"
    UNUSED = "unused_guarantee"


@dataclass(frozen=True)
class Item:
    kind: Kind
    detail: str
    url: str


class Attention:
    def __init__(self, principal: Principal, pools: Sequence[PoolUsage], within: Scope) -> None:
        self.principal, self.pools, self.within = principal, pools, within
        self.now = timezone.now()
        self.workloads = Workload.objects.visible_to(principal)
        if within.parent_id:
            self.workloads = self.workloads.filter(project__path__startswith=within.path)

    def items(self) -> list[Item]:
        finders = (
            self._pools,
            self._unknown,
            self._storage,
            self._approvals,
            self._budgets,
            self._excess,
            self._waits,
            self._idle,
            self._unused,
        )
        found = [item for find in finders for item in islice(find(), MAX_OF_A_KIND)]
        return sorted(found, key=lambda item: list(Kind).index(item.kind))

    def _is_ours(self, scope: Scope) -> bool:
        return scope.path.startswith(self.within.path) and self.principal.can(Permission.VIEW, scope)

    def _pools(self) -> Iterator[Item]:
        is_administrator = self.principal.is_administrator
        for cluster in dict.fromkeys(usage.pool.cluster for usage in self.pools):
            if cluster.unavailable_reason:
                yield Item(Kind.CLUSTER, cluster.unavailable_reason, "/pools/")
            if cluster.activity_error and is_administrator:
                detail = f"The Prometheus of cluster {cluster.name} gives no GPU activity: {cluster.activity_error}."
                yield Item(Kind.CLUSTER, detail, f"/clusters/{cluster.name}/edit/")
        for usage in self.pools:
            pool = usage.pool
            if is_administrator and usage.warning:
                yield Item(Kind.POOL, usage.warning, pool.url)
            elif usage.is_short:
                yield Item(Kind.POOL, f"Pool {pool.name} is too small for its guarantees, so they shrink.", pool.url)
            if usage.nodes_out:
                detail = (
                    f"{usage.nodes_out} of the {format_count(usage.nodes, 'node')} in {pool.name} cannot take work."
                )
                yield Item(Kind.NODES, detail, f"{pool.url}?show=out")
        for overlap in selector_overlap_warnings() if is_administrator else ():
            yield Item(Kind.POOL, overlap, "/pools/")

    def _unknown(self) -> Iterator[Item]:
        jobs = UnknownJob.objects.visible_to(self.principal).values_list("cluster__name").order_by("cluster__name")
        for name, count, gpus in jobs.annotate(Count("pk"), Sum("gpus")):
            held = f", holding {format_count(gpus, 'GPU')}" if gpus else ""
            detail = f"Cluster {name} has {format_count(count, 'Job')} of which the portal has no record{held}."
            yield Item(Kind.CLUSTER, detail, "/unknown-jobs/")

    def _storage(self) -> Iterator[Item]:
        troubled = self.workloads.filter(state__in=ACTIVE, pool__in=[usage.pool for usage in self.pools])
        rows = troubled.exclude(storage_problem="").order_by("pk")
        fields = "key", "name", "project__name", "storage_problem"
        for key, name, project, problem in rows.values_list(*fields)[:MAX_OF_A_KIND]:
            yield Item(Kind.STORAGE, f"{name} in {project} cannot store its files. {problem}", f"/workloads/{key}/")

    def _approvals(self) -> Iterator[Item]:
        more = QuotaRequest.objects.awaiting(self.principal).filter(scope__path__startswith=self.within.path)
        for noun, rows in ("workload", self.workloads.awaiting(self.principal)), ("quota request", more):
            if (waiting := rows.aggregate(count=Count("pk"), oldest=Min("created_at")))["count"]:
                verb, age = "waits" if waiting["count"] == 1 else "wait", self._since(waiting["oldest"])
                detail = (
                    f"{format_count(waiting['count'], noun)} {verb} for your decision. The oldest was made {age} ago."
                )
                yield Item(Kind.APPROVALS, detail, "/approvals/")

    def _budgets(self) -> Iterator[Item]:
        low = [each for each in budgets_for(self.principal) if each.state != "ok"]
        for budget in sorted(low, key=lambda each: each.left / (each.gpu_hours or 1)):
            if budget.scope.path.startswith(self.within.path) or budget.scope.pk in self.within.lineage:
                yield Item(Kind.BUDGET, budget.sentence, budget.scope.url)

    def _excess(self) -> Iterator[Item]:
        for usage in self.pools:
            for branch in usage.branches:
                if branch.over and self._is_ours(branch.scope):
                    yield Item(Kind.OVER_QUOTA, describe_excess(usage, branch), branch.scope.url)

    def _waits(self) -> Iterator[Item]:
        entries = QueueEntry.objects.filter(position=0, since__lt=self.now - LONG_WAIT, workload__in=self.workloads)
        fields = "workload__key", "workload__name", "workload__project__name", "since", "workload__reason"
        rows = entries.filter(pool__in=[usage.pool for usage in self.pools]).order_by("since").values_list(*fields)
        for key, name, project, since, reason in rows[:MAX_OF_A_KIND]:
            detail = f"{name} in {project} has waited for {self._since(since)}. {reason}"
            yield Item(Kind.LONG_WAIT, detail, f"/workloads/{key}/")

    def _idle(self) -> Iterator[Item]:
        idle = Activity.objects.fresh().filter(idle_since__lt=self.now - IDLE_FOR, attempt__workload__in=self.workloads)
        fields = "attempt__workload__key", "attempt__workload__name", "attempt__project__name", "gpus", "idle_since"
        rows = (
            idle.filter(attempt__pool__in=[usage.pool for usage in self.pools]).order_by("-gpus").values_list(*fields)
        )
        for key, name, project, gpus, since in rows[:MAX_OF_A_KIND]:
            detail = f"{name} in {project} has left {format_count(gpus, 'GPU')} idle for {self._since(since)}."
            yield Item(Kind.IDLE_GPUS, detail, f"/workloads/{key}/")

    def _unused(self) -> Iterator[Item]:
        """The largest first."""
        stretch = TimeSpan(self.now - UNUSED_OVER, self.now)
        old = set(Scope.objects.projects().filter(created_at__lt=stretch.since).values_list("pk", flat=True))
        suspects = [
            (usage, branch)
            for usage in self.pools
            if usage.pool.created_at < stretch.since
            for branch in usage.branches
            if branch.used < UNUSED_BELOW * branch.guaranteed and not branch.queued and branch.scope.pk in old
            if self._is_ours(branch.scope)
        ]
        rows = stretch.attempts().filter(project__in=[0, *(branch.scope.pk for _, branch in suspects)])
        used = {(a, b): n for a, b, n in rows.values_list("project", "pool").annotate(total=Sum(stretch.charged))}
        for usage, branch in sorted(suspects, key=lambda each: -each[1].guaranteed):
            scope, pool = branch.scope, usage.pool
            part = used.get((scope.pk, pool.pk), 0) / UNUSED_OVER.total_seconds() / branch.guaranteed
            if part < UNUSED_BELOW:
                guarantee = format_count(branch.guaranteed, f"guaranteed {pool.name} {usage.unit}")
                detail = f"{scope.name} has used {part:.0%} of its {guarantee} over {UNUSED_OVER.days} days."
                yield Item(Kind.UNUSED, detail, f"/dashboard/?q={scope.name}")

    def _since(self, moment: datetime) -> str:
        return format_duration((self.now - moment).total_seconds(), parts=1)
