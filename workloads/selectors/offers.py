"""What a person could start right now in each of their projects, and how much quota those have left."""

from collections.abc import Sequence
from dataclasses import dataclass

from django.db.models import Q

from quotas.models import Pool
from quotas.rules.policies import Policy
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Scope
from turnwell.quantities import rounded_gpus
from workloads.accounting.budgets import Budget, budgets_of
from workloads.accounting.personal_budgets import own_budgets
from workloads.accounting.personal_limits import GpusPerPerson
from workloads.approvals.rules import apply_approval_rules
from workloads.models import Workload
from workloads.selectors.usage import BranchUsage, PoolUsage, usage_for

MAX_PROJECTS = 6
_RECENT_WORKLOADS = 100


@dataclass(frozen=True)
class Offer:
    """What one project can start in one pool."""

    project: Scope
    pool: Pool
    unit: str
    starts_now: float  # the most for one worker of training, without approval and without stopping anything
    used: float
    guaranteed: float
    lent: float
    limit_left: float | None  # under the tightest limit at or above the project
    budget: Budget | None  # the one with the least left
    joinable: float = 0  # the largest part that fits on a GPU which the project already shares

    @property
    def guarantee_left(self) -> float:
        return rounded_gpus(max(0, self.guaranteed - self.used))

    @property
    def starts_unborrowed(self) -> float:
        """A part that joins a shared GPU takes no further quota."""
        return max(self.guarantee_left, self.joinable if self.used <= self.guaranteed else 0)

    @property
    def field(self) -> str:
        """The field of a workload's `resources` that is counted in the pool's unit."""
        return "gpus" if self.unit == "GPU" else "cpu"

    @property
    def sizes(self) -> list[float]:
        usual = (0.25, 1, 2, 4, 8) if self.pool.gpu_sharing else (1, 2, 4, 8)
        return sorted({size for size in (*usual, self.starts_now) if 0 < size <= self.starts_now})


def suggested_projects(principal: Principal) -> list[Scope]:
    """A few projects that the principal may submit to. Recently used ones are preferred."""
    allowed = Scope.objects.allowing(principal, Permission.SUBMIT).projects().open()
    own = Workload.objects.filter(requester=principal.account).order_by("-pk").values_list("project", flat=True)
    recent_ids = list(dict.fromkeys(own[:_RECENT_WORKLOADS]))[:MAX_PROJECTS]
    chosen = allowed.alias(is_recent=Q(pk__in=[0, *recent_ids])).order_by("-is_recent", "name")[:MAX_PROJECTS]
    return sorted(chosen, key=lambda project: project.name.lower())


def offers_in(principal: Principal, projects: Sequence[Scope]) -> list[Offer]:
    """A scheduling cycle starts all that it can, so whatever fits now would be next. Held room is never offered."""
    scopes = Scope.objects.in_bulk({scope_id for project in projects for scope_id in project.lineage})
    pools = Pool.objects.filter(quotas__scope__in=projects).select_related("cluster").distinct().order_by("pk")
    usages = usage_for(principal, pools)
    branches = {(usage.pool.pk, branch.scope.pk): branch for usage in usages for branch in usage.branches}
    person_id = principal.account.responsible_id if principal.account else 0
    all_budgets = *own_budgets(principal, scopes.values()), *budgets_of(scopes.values())
    personal_gpus = GpusPerPerson.running_or_queued(person_id)

    offers = []
    for project in projects:
        policy = Policy([scopes[scope_id] for scope_id in project.lineage])
        budgets = [budget for budget in all_budgets if budget.scope.pk in project.lineage]
        gpu_caps = list(personal_gpus.room(policy.scopes, person_id).values())
        if any(budget.blocks_work for budget in budgets):
            gpu_caps.append(0)
        for usage in usages:
            own_branch = branches.get((usage.pool.pk, project.pk))
            if not own_branch:
                continue
            keys = [(usage.pool.pk, scope_id) for scope_id in project.lineage]
            chain = [branches[key] for key in keys if key in branches]
            limits_left = [max(0, branch.limit - branch.used) for branch in chain if branch.limit is not None]
            offer = Offer(
                project,
                usage.pool,
                usage.unit,
                starts_now=_largest_immediate_size(policy, usage, chain, gpu_caps),
                used=own_branch.used,
                guaranteed=own_branch.in_effect,
                lent=own_branch.lent,
                limit_left=rounded_gpus(min(limits_left)) if limits_left else None,
                budget=min(budgets, key=lambda budget: budget.left, default=None),
                joinable=own_branch.joinable,
            )
            offers.append(offer)
    return offers


def _largest_immediate_size(
    policy: Policy, usage: PoolUsage, chain: list[BranchUsage], gpu_caps: Sequence[float]
) -> float:
    """`gpu_caps` come from budgets and personal limits, which do not apply in a pool without GPUs."""
    if usage.pool.cluster.unavailable_reason:
        return 0
    has_gpus = usage.unit == "GPU"
    caps = [usage.fits, *(branch.room for branch in chain if branch.room is not None)]
    if has_gpus:
        caps += gpu_caps
    for size in range(int(min(caps)), 0, -1):
        if not _needs_approval(policy, usage.pool, gpus=size if has_gpus else 0):
            return size
    if usage.pool.gpu_sharing:
        part = min([max(chain[-1].joinable, min(caps)), *gpu_caps])
    else:  # a slice, if any
        part = usage.fits if min(caps) == usage.fits else 0
    return rounded_gpus(part) if 0 < part < 1 and not _needs_approval(policy, usage.pool, gpus=1) else 0


def _needs_approval(policy: Policy, pool: Pool, gpus: int) -> bool:
    workload = Workload(
        project=policy.scopes[-1],
        gpus=gpus,
        counted_gpus=gpus,
        priority=policy.priority(None),
        time_limit=policy.time_limit(None),
    )
    return apply_approval_rules(workload, policy.scopes, [pool.name])
