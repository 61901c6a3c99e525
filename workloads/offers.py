"""What somebody could start right now, and what their projects have left."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf

from django.db.models import Q

from quotas.models import Pool
from quotas.policies import Policy
from quotas.scheduler.holds import Holds, Terms
from quotas.scheduler.limits import fits_limits, has_allowance, why_never
from quotas.scheduler.placement import place
from quotas.scheduler.resources import Wanted
from quotas.scheduler.work import Request
from tenants.models import Scope
from tenants.principal import Principal
from tenants.roles import Permission
from workloads.approval_rules import ask_approval
from workloads.budgets import Budget
from workloads.models import Workload
from workloads.models.workloads import PRIORITY_RANKS
from workloads.running.gates import Gates
from workloads.running.live import NEWEST, LivePool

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


def projects_of(principal: Principal) -> list[Scope]:
    """Somebody who may submit to many gets those that they have used lately."""
    allowed = Scope.objects.allowing(principal, Permission.SUBMIT).projects().filter(archived=False).order_by("name")
    own = Workload.objects.filter(requester=principal.account).order_by("-pk").values_list("project", flat=True)
    lately = list(dict.fromkeys(own[:_LATELY]))[:MAX_PROJECTS]
    first = allowed.alias(is_recent=Q(pk__in=[0, *lately])).order_by("-is_recent", "name")[:MAX_PROJECTS]
    return sorted(first, key=lambda project: project.name.lower())


def offers_in(principal: Principal, projects: Sequence[Scope]) -> list[Offer]:
    above = Scope.objects.in_bulk({key for project in projects for key in project.lineage})
    pools = Pool.objects.filter(quotas__scope__in=projects).select_related("cluster").distinct().order_by("pk")
    gates, offers = Gates(), []
    lives = [LivePool(pool, gates) for pool in pools]
    for project in projects:
        policy = Policy([above[key] for key in project.lineage])
        budgets = [gates.budgets[each.pk] for each in policy.scopes if each.budget_gpu_hours is not None]
        budget = min(budgets, key=lambda each: each.left, default=None)
        for live in lives:
            if branch := live.state.branches.get(project.pk):
                shapes = live.state.shapes
                sizes = range(shapes.units_in(shapes.largest), 0, -1)
                most = next((each for each in sizes if _starts(principal, live, policy, each)), 0)
                left = min((max(0, limit - each.used) for each, limit in branch.limited), default=None)
                offers.append(
                    Offer(project, live.pool, shapes.unit, most, branch.used, branch.guaranteed, left, budget)
                )
    return offers


def _starts(principal: Principal, live: LivePool, policy: Policy, units: int) -> bool:
    """Since a pass has started all that it can, whatever fits now is next."""
    assert principal.account
    state, project, has_gpus = live.state, policy.scopes[-1], live.state.shapes.has_gpus
    wanted = Wanted(units) if has_gpus else Wanted(cpu=1000 * units)
    priority, time_limit, size = policy.priority(None), policy.time_limit(None), state.shapes.size(wanted)
    request = Request(NEWEST, project.pk, wanted, PRIORITY_RANKS[priority], time_left=time_limit or inf, since=live.now)
    confined = live.outlook.of(request, None)
    request = request._replace(avoid=confined.avoid)
    if live.pool.cluster.trouble or confined.waits or not (nodes := place(state, request, size, state.holds)):
        return False
    if not all(state.nodes[name].exists for name in nodes) or why_never(state, request):
        return False
    holds = Holds(state, live.now)
    on_nodes = [] if place(state, request, size) else holds.on_nodes(request, size, nodes)
    asked = Workload(project=project, gpus=wanted.gpus, counted_gpus=size.charge * has_gpus)
    asked.priority, asked.time_limit = priority, time_limit
    return (
        has_allowance(state, request, size)
        and fits_limits(state.branches[project.pk], size)
        and all(
            holds.terms(hold, request, size) is not Terms.BARRED for hold in (*on_nodes, *holds.on_quota(request, size))
        )
        and not live.why_barred(request, principal.account.responsible_id, project.path)
        and not ask_approval(asked, policy.scopes, [live.pool.name])
    )
