"""What a change of quotas means for work that runs or waits, by real passes over copies of the pools."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from quotas.consent import Effects
from quotas.models import Pool
from quotas.scheduler.admission import schedule
from tenants.principal import Principal
from turnwell.quantities import counted, format_duration
from workloads.models import Workload
from workloads.running.live import LivePool
from workloads.usage import NOTHING_STOPS, PoolUsage, excess_of, scopes_of, usage_of

_NAMED = 5


class QuotaEffects:
    """To be made before the change, and asked after it."""

    def __init__(self, principal: Principal, pools: Iterable[Pool] | None = None) -> None:
        self.principal = principal
        self._pools = [pool.pk for pool in pools or Pool.objects.visible_to(principal)]
        self._before = self._read()

    def _read(self) -> list[tuple[LivePool, PoolUsage]]:
        scopes, pools = scopes_of(self.principal), Pool.objects.filter(pk__in=self._pools).select_related("cluster")
        return [(live, usage_of(live, scopes)) for live in map(LivePool, pools.order_by("pk"))]

    def __call__(self) -> Effects:
        remarks, stops, starts = list[str](), set[int](), set[int]()
        for (was, before), (now, after) in zip(self._before, self._read(), strict=True):
            remarks += _remarks(before, after)
            if _terms(was) != _terms(now) and not now.pool.cluster.trouble:
                (stopped_anyway, started_anyway), (stopped, started) = _moves(was), _moves(now)
                stops |= stopped - stopped_anyway
                if stopped - stopped_anyway and (fresh := now.pool.min_runtime):
                    remarks.append(
                        f"In {now.pool.name}, nothing is stopped before it has run for {format_duration(fresh)}."
                    )
                starts |= started - started_anyway
        said = [f"This stops {self._named(stops)}, to be queued again."] if stops else []
        said += [f"This lets {self._named(starts)} start."] if starts else []
        return Effects(said + remarks, frozenset(stops), needs_consent=bool(stops or remarks))

    def _named(self, keys: set[int]) -> str:
        seen = Workload.objects.visible_to(self.principal).filter(pk__in=keys).select_related("project", "requester")
        names = [
            f"{each.name} ({counted(each.total_gpus, 'GPU')}, {each.requester.name} in {each.project.name})"
            for each in seen.order_by("pk")[:_NAMED]
        ]
        if rest := len(keys) - len(names):
            names.append(f"{rest} more" if names else f"{counted(rest, 'workload')} of other projects")
        return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _terms(live: LivePool) -> dict[int, object]:
    return {
        key: (branch.parent and branch.parent.name, branch.promised, branch.limit, branch.weight, branch.rank)
        for key, branch in live.state.branches.items()
    }


def _moves(live: LivePool) -> tuple[set[int], set[int]]:
    """What a pass stops, and what it starts or makes room for. This uses the pool's state up."""
    live.state.rules = replace(live.state.rules, min_runtime=0)  # which would only put it off
    decisions = schedule(state := live.state, live.now)
    return set(decisions.stops), {*decisions.starts, *state.claims}


def _remarks(before: PoolUsage, after: PoolUsage) -> Iterator[str]:
    now = {each.scope: each for each in after.branches}
    for was in before.branches:
        uses = f"{was.scope.name} uses {counted(was.used, f'{before.pool.name} {before.unit}')}"
        if not (branch := now.get(was.scope)):
            if was.used:
                yield f"{uses} with no quota there. {NOTHING_STOPS}"
        elif branch.over > was.over:
            yield excess_of(before, branch)
        elif branch.in_effect < was.in_effect and branch.borrowed:
            yield f"{uses} on a guarantee of {branch.in_effect}, so others can take {branch.borrowed} back."
