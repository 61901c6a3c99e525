"""What somebody could start right now, and what their projects have left."""

from collections.abc import Sequence
from dataclasses import dataclass

from django.db.models import Q

from quotas.models import Pool
from quotas.rules.policies import Policy
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Scope
from workloads.accounting.budgets import Budget, budgets_of
from workloads.accounting.personal_limits import GpusPerPerson
from workloads.approvals.rules import ask_approval
from workloads.models import Workload
from workloads.selectors.usage import usage_for

MAX_PROJECTS = 6
_LATELY = 100  # workloads


@dataclass(frozen=True)
class Offer:
    """A project's standing in one pool."""

    project: Scope
    pool: Pool
    unit: str
    starts_now: int  # the most for one worker of training, without approval and without stopping anything
    used: int
    guaranteed: int
    lent: int
    limit_left: int | None  # under the tightest limit above it
    budget: Budget | None  # the one with the least left

    @property
    def guarantee_left(self) -> int:
        return max(0, self.guaranteed - self.used)

    @property
    def field(self) -> str:
        """Of a workload's resources, the one that is counted in the unit."""
        return "gpus" if self.unit == "GPU" else "cpu"

    @property
    def sizes(self) -> list[int]:
        return sorted({each for each in (1, 2, 4, 8, self.starts_now) if 0 < each <= self.starts_now})


def suggested_projects(principal: Principal) -> list[Scope]:
    """Somebody who may submit to many gets those that they have used lately."""
    allowed = Scope.objects.allowing(principal, Permission.SUBMIT).projects().filter(archived=False).order_by("name")
    own = Workload.objects.filter(requester=principal.account).order_by("-pk").values_list("project", flat=True)
    lately = list(dict.fromkeys(own[:_LATELY]))[:MAX_PROJECTS]
    first = allowed.alias(is_recent=Q(pk__in=[0, *lately])).order_by("-is_recent", "name")[:MAX_PROJECTS]
    return sorted(first, key=lambda project: project.name.lower())


def offers_in(principal: Principal, projects: Sequence[Scope]) -> list[Offer]:
    """Since a pass has started all that it can, whatever fits now is next. What is held is never offered."""
    above = Scope.objects.in_bulk({key for project in projects for key in project.lineage})
    pools = Pool.objects.filter(quotas__scope__in=projects).select_related("cluster").distinct().order_by("pk")
    usages = [(usage, {each.scope.pk: each for each in usage.branches}) for usage in usage_for(principal, pools)]
    person_id = principal.account.responsible_id if principal.account else 0
    budgets, own, offers = budgets_of(above.values()), GpusPerPerson.running_or_queued(person_id), []
    for project in projects:
        policy = Policy([above[key] for key in project.lineage])
        binding = [each for each in budgets if each.scope.pk in project.lineage]
        allowed = [0 for each in binding if each.bars_work] + list(own.room(policy.scopes, person_id).values())
        for usage, branches in usages:
            if not (branch := branches.get(project.pk)):
                continue
            chain, has_gpus = [branches[key] for key in project.lineage if key in branches], usage.unit == "GPU"
            most = min([usage.fits, *(each.room for each in chain if each.room is not None), *(allowed * has_gpus)])
            sizes = range(0 if usage.pool.cluster.unavailable_reason else most, 0, -1)
            offers.append(
                Offer(
                    project,
                    usage.pool,
                    usage.unit,
                    starts_now=next((n for n in sizes if not _needs_approval(policy, usage.pool, n * has_gpus)), 0),
                    used=branch.used,
                    guaranteed=branch.in_effect,
                    lent=branch.lent,
                    limit_left=min(
                        (max(0, each.limit - each.used) for each in chain if each.limit is not None), default=None
                    ),
                    budget=min(binding, key=lambda each: each.left, default=None),
                )
            )
    return offers


def _needs_approval(policy: Policy, pool: Pool, gpus: int) -> bool:
    terms = {"priority": policy.priority(None), "time_limit": policy.time_limit(None)}
    return ask_approval(
        Workload(project=policy.scopes[-1], gpus=gpus, counted_gpus=gpus, **terms), policy.scopes, [pool.name]
    )


projects_of = suggested_projects  # MOVED
