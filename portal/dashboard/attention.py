"""The list "Needs attention": what somebody who looks after a department or the site should act on."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum
from itertools import compress, islice

from django.db.models import Count, Min, Sum
from django.urls import reverse
from django.utils import timezone

from core.db.shared_reads import is_sharing_reads, shared_read
from quotas.models import QuotaRequest
from quotas.selectors.pool_warnings import selector_overlap_warnings
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Scope
from turnwell.quantities import format_count, format_duration, rounded_gpus
from workloads.accounting.budgets import budgets_for, describe_period
from workloads.accounting.ledger import TimeSpan
from workloads.accounting.personal_budgets import everybodys_budgets
from workloads.models import Activity, QueueEntry, UnkeptGuarantee, UnknownJob, Workload
from workloads.models.activity import MEASURED_GPUS
from workloads.selectors.storage_limits import StorageState, limits_for
from workloads.selectors.usage import BranchUsage, PoolUsage, describe_excess, usage_for
from workloads.specs.states import ACTIVE

LONG_WAIT = timedelta(hours=2)
LONG_IDLE = timedelta(minutes=30)
# A guarantee counts as unused if its project has used less than this fraction of it over this period.
UNUSED_FRACTION = 0.1
UNUSED_PERIOD = timedelta(days=14)
MAX_ITEMS_PER_CHECK = 50


class AttentionKind(StrEnum):
    """Declared in the order of the list, with the most pressing kind first."""

    CLUSTER = "cluster"
    UNKEPT_GUARANTEE = "unkept_guarantee"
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
class AttentionItem:
    kind: AttentionKind
    detail: str
    url: str


class AttentionFinder:
    """Runs every check on what the principal may see of the given pools, inside the scope `within`."""

    def __init__(self, principal: Principal, usages: Sequence[PoolUsage], within: Scope) -> None:
        self.principal = principal
        self.usages = usages
        self.pools = [usage.pool for usage in usages]
        self.within = within
        self.now = timezone.now()
        self.workloads = Workload.objects.visible_to(principal)
        if within.parent_id:
            self.workloads = self.workloads.filter(project__path__startswith=within.path)

    def find_items(self) -> list[AttentionItem]:
        checks = self._checks()
        if is_sharing_reads():  # Most checks find nothing anywhere, and then need not be run for each of many readers.
            key = "attention", *(pool.pk for pool in self.pools)
            checks = tuple(compress(checks, shared_read(key, self._probe_site)))
        items = [item for check in checks for item in islice(check(), MAX_ITEMS_PER_CHECK)]
        return sorted(items, key=lambda item: list(AttentionKind).index(item.kind))

    def _probe_site(self) -> list[bool]:
        """For each check, whether it finds something for a reader who may see and decide everything."""
        system = Principal.system()
        finder = AttentionFinder(system, usage_for(system, self.pools), Scope.objects.site())
        return [any(check()) for check in finder._checks()]

    def _checks(self) -> tuple[Callable[[], Iterator[AttentionItem]], ...]:
        return (
            self._check_clusters_and_pools,
            self._check_unknown_jobs,
            self._check_unkept_guarantees,
            self._check_storage,
            self._check_storage_limits,
            self._check_approvals,
            self._check_budgets,
            self._check_personal_budgets,
            self._check_over_quota,
            self._check_long_waits,
            self._check_idle_gpus,
            self._check_unused_guarantees,
        )

    def _check_clusters_and_pools(self) -> Iterator[AttentionItem]:
        is_administrator = self.principal.is_administrator
        for cluster in dict.fromkeys(pool.cluster for pool in self.pools):
            if cluster.unavailable_reason:
                yield AttentionItem(AttentionKind.CLUSTER, cluster.unavailable_reason, reverse("pools"))
            if cluster.activity_error and is_administrator:
                detail = f"The Prometheus of cluster {cluster.name} gives no GPU activity: {cluster.activity_error}."
                yield AttentionItem(AttentionKind.CLUSTER, detail, reverse("cluster-edit", args=[cluster.name]))
        for usage in self.usages:
            pool = usage.pool
            if is_administrator and usage.warning:
                yield AttentionItem(AttentionKind.POOL, usage.warning, pool.url)
            elif usage.is_short:
                detail = f"Pool {pool.name} is too small for its guarantees, so they shrink."
                yield AttentionItem(AttentionKind.POOL, detail, pool.url)
            if usage.nodes_out:
                all_nodes = format_count(usage.nodes, "node")
                detail = f"{usage.nodes_out} of the {all_nodes} in {pool.name} cannot take work."
                yield AttentionItem(AttentionKind.NODES, detail, f"{pool.url}?show=out")
            if usage.unhealthy:
                detail = f"Pool {pool.name} has {format_count(usage.unhealthy, 'unhealthy GPU')}."
                if is_administrator:
                    detail += " Check the device plugin and the driver on those nodes."
                yield AttentionItem(AttentionKind.NODES, detail, f"{pool.url}?show=out")
        if is_administrator:
            for warning in selector_overlap_warnings():
                yield AttentionItem(AttentionKind.POOL, warning, reverse("pools"))

    def _check_unknown_jobs(self) -> Iterator[AttentionItem]:
        jobs = UnknownJob.objects.visible_to(self.principal).values_list("cluster__name").order_by("cluster__name")
        for cluster, count, gpus in jobs.annotate(Count("pk"), Sum("gpus")):
            holding = f", holding {format_count(gpus, 'GPU')}" if gpus else ""
            detail = f"Cluster {cluster} has {format_count(count, 'Job')} of which the portal has no record{holding}."
            yield AttentionItem(AttentionKind.CLUSTER, detail, reverse("unknown-jobs"))

    def _check_unkept_guarantees(self) -> Iterator[AttentionItem]:
        episodes = UnkeptGuarantee.objects.visible_to(self.principal).current()
        inside = episodes.filter(pool__in=self.pools, project__path__startswith=self.within.path)
        for episode in inside.select_related("pool", "project").order_by("since", "pk")[:MAX_ITEMS_PER_CHECK]:
            yield AttentionItem(AttentionKind.UNKEPT_GUARANTEE, episode.description, episode.url)

    def _check_storage(self) -> Iterator[AttentionItem]:
        failing = self.workloads.filter(state__in=ACTIVE, pool__in=self.pools).exclude(storage_problem="")
        rows = failing.order_by("pk").values_list("key", "name", "project__name", "storage_problem")
        for key, name, project, problem in rows[:MAX_ITEMS_PER_CHECK]:
            detail = f"{name} in {project} cannot store its files. {problem}"
            yield AttentionItem(AttentionKind.STORAGE, detail, reverse("workload", args=[key]))

    def _check_storage_limits(self) -> Iterator[AttentionItem]:
        for limit in limits_for(self.principal):
            is_related = limit.scope.path.startswith(self.within.path) or limit.scope.pk in self.within.lineage
            if is_related and limit.state is not StorageState.OK:
                yield AttentionItem(AttentionKind.STORAGE, limit.status_message, limit.url)

    def _check_approvals(self) -> Iterator[AttentionItem]:
        quota_requests = QuotaRequest.objects.awaiting(self.principal).filter(scope__path__startswith=self.within.path)
        for noun, undecided in ("workload", self.workloads.awaiting(self.principal)), ("quota request", quota_requests):
            totals = undecided.aggregate(count=Count("pk"), oldest=Min("created_at"))
            count = totals["count"]
            if count:
                verb = "waits" if count == 1 else "wait"
                age = self._format_age(totals["oldest"])
                detail = f"{format_count(count, noun)} {verb} for your decision. The oldest was made {age} ago."
                yield AttentionItem(AttentionKind.APPROVALS, detail, reverse("approvals"))

    def _check_budgets(self) -> Iterator[AttentionItem]:
        """A budget above `within` counts too, since it limits the work inside."""
        low_budgets = [budget for budget in budgets_for(self.principal) if budget.state != "ok"]
        low_budgets.sort(key=lambda budget: budget.left / (budget.gpu_hours or 1))
        for budget in low_budgets:
            if budget.scope.path.startswith(self.within.path) or budget.scope.pk in self.within.lineage:
                yield AttentionItem(AttentionKind.BUDGET, budget.status_message, budget.scope.url)

    def _check_personal_budgets(self) -> Iterator[AttentionItem]:
        scopes = Scope.objects.filter(archived=False, path__startswith=self.within.path)
        budgets = everybodys_budgets(self.principal, scopes.exclude(budget_gpu_hours_per_person=None))
        spent = Counter(budget.scope for budget in budgets if budget.state == "spent" and not budget.is_outside_term)
        for scope, count in spent.most_common():
            people = "1 person has" if count == 1 else f"{count:,} people have"
            hours = f"their {scope.budget_gpu_hours_per_person:,} GPU-hours in {scope.name}"
            detail = f"{people} spent {hours} for {describe_period(scope)}."
            yield AttentionItem(AttentionKind.BUDGET, detail, reverse("branch-budgets", args=[scope.kind, scope.name]))

    def _check_over_quota(self) -> Iterator[AttentionItem]:
        for usage in self.usages:
            for branch in usage.branches:
                if branch.over and self._covers(branch.scope):
                    yield AttentionItem(AttentionKind.OVER_QUOTA, describe_excess(usage, branch), branch.scope.url)

    def _check_long_waits(self) -> Iterator[AttentionItem]:
        entries = QueueEntry.objects.filter(
            position=0, since__lt=self.now - LONG_WAIT, workload__in=self.workloads, pool__in=self.pools
        )
        columns = "workload__key", "workload__name", "workload__project__name", "since", "workload__reason"
        for key, name, project, since, reason in entries.order_by("since").values_list(*columns)[:MAX_ITEMS_PER_CHECK]:
            detail = f"{name} in {project} has waited for {self._format_age(since)}. {reason}"
            yield AttentionItem(AttentionKind.LONG_WAIT, detail, reverse("workload", args=[key]))

    def _check_idle_gpus(self) -> Iterator[AttentionItem]:
        idle = Activity.objects.fresh().filter(
            idle_since__lt=self.now - LONG_IDLE, attempt__workload__in=self.workloads, attempt__pool__in=self.pools
        )
        columns = "attempt__workload__key", "attempt__workload__name", "attempt__project__name", "held", "idle_since"
        largest_first = idle.annotate(held=MEASURED_GPUS).order_by("-held")
        for key, name, project, gpus, since in largest_first.values_list(*columns)[:MAX_ITEMS_PER_CHECK]:
            held = format_count(rounded_gpus(gpus), "GPU")
            detail = f"{name} in {project} has left {held} idle for {self._format_age(since)}."
            yield AttentionItem(AttentionKind.IDLE_GPUS, detail, reverse("workload", args=[key]))

    def _check_unused_guarantees(self) -> Iterator[AttentionItem]:
        """Yields the largest guarantee first."""
        period = TimeSpan(self.now - UNUSED_PERIOD, self.now)
        candidates = list(self._barely_used_quotas(existing_since=period.since))
        # No project has the id 0. It keeps the list from being empty, so the number of queries is always the same.
        attempts = period.attempts().filter(project__in=[0, *(branch.scope.pk for _, branch in candidates)])
        totals = attempts.values_list("project", "pool").annotate(total=Sum(period.charged))
        charged_seconds = {(project_id, pool_id): total for project_id, pool_id, total in totals}
        for usage, branch in sorted(candidates, key=lambda candidate: -candidate[1].guaranteed):
            project = branch.scope
            mean_used = charged_seconds.get((project.pk, usage.pool.pk), 0) / UNUSED_PERIOD.total_seconds()
            fraction = mean_used / branch.guaranteed
            if fraction < UNUSED_FRACTION:
                guarantee = format_count(branch.guaranteed, f"guaranteed {usage.pool.name} {usage.unit}")
                detail = f"{project.name} has used {fraction:.0%} of its {guarantee} over {UNUSED_PERIOD.days} days."
                yield AttentionItem(AttentionKind.UNUSED, detail, f"{reverse('dashboard')}?q={project.name}")

    def _barely_used_quotas(self, existing_since: datetime) -> Iterator[tuple[PoolUsage, BranchUsage]]:
        """Projects' quotas that are nearly idle now. A younger project or pool has too little history to judge."""
        old_projects = Scope.objects.projects().filter(created_at__lt=existing_since)
        old_project_ids = set(old_projects.values_list("pk", flat=True))
        for usage in self.usages:
            if usage.pool.created_at >= existing_since:
                continue
            for branch in usage.branches:
                is_barely_used = branch.used < UNUSED_FRACTION * branch.guaranteed and not branch.queued
                if is_barely_used and branch.scope.pk in old_project_ids and self._covers(branch.scope):
                    yield usage, branch

    def _covers(self, scope: Scope) -> bool:
        return scope.path.startswith(self.within.path) and self.principal.can(Permission.VIEW, scope)

    def _format_age(self, moment: datetime) -> str:
        return format_duration((self.now - moment).total_seconds(), parts=1)
