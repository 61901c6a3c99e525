"""What a change does to guarantees and to work, by real scheduling passes over copies of the pools."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from math import inf

from django.db.models import Max

from quotas.models import Pool, TemporaryQuota
from quotas.scheduler.admission import schedule
from tenants.auth.principal import Principal
from tenants.models import Scope
from tenants.selectors.effects import MAX_NAMED, Effect, EffectKind, summarize_labels
from tenants.services.audit import entries_from_now
from turnwell.quantities import format_count, format_duration
from workloads.accounting.budgets import Budget, attempts_stopped_by, budgets_of
from workloads.models import Workload
from workloads.models.workloads import WorkloadKind
from workloads.scheduling.snapshot import PoolSnapshot
from workloads.selectors.reviews import reviews_of
from workloads.selectors.usage import PoolUsage, describe_excess, usage_of, visible_scopes
from workloads.services.stranding import Fate
from workloads.specs.states import State


@dataclass(frozen=True)
class _PoolReading:
    live: PoolSnapshot
    usage: PoolUsage

    @property
    def terms(self) -> object:
        """What a pass goes by, beside the work itself."""
        state = self.live.state
        quotas = {
            key: (branch.parent and branch.parent.name, branch.promised, branch.limit, branch.weight, branch.rank)
            for key, branch in state.branches.items()
        }
        return quotas, {name: node.capacity for name, node in state.nodes.items()}


@dataclass(frozen=True)
class _Reading:
    pools: dict[int, _PoolReading]
    spent_budgets: dict[tuple[int, str], Budget]  # by scope, and by what it does when it is spent
    stopped_by_budgets: set[int]
    held_back: set[int]  # queued work that a budget or a personal limit keeps from starting
    in_breach: set[int]  # requests that the policy keeps from being approved


@dataclass(frozen=True)
class _Moves:
    stops: set[int]
    starts: set[int]


class WorkWatcher:
    def __init__(self, principal: Principal) -> None:
        self.principal = principal
        self._pool_ids = list(Pool.objects.visible_to(principal).in_use().values_list("pk", flat=True))
        self._entries = entries_from_now(principal)
        self._last_temporary_quota = TemporaryQuota.objects.aggregate(last=Max("pk", default=0))["last"]
        self._before = self._read()

    def effects(self) -> Iterator[Effect]:
        before = self._before
        after = self._read()
        yield from self._work_that_was_hit()
        yield from self._budgets(before, after)
        yield from self._about(
            EffectKind.WAIT, "After this, {} cannot be approved.", after.in_breach - before.in_breach
        )
        yield from self._raises_that_end()
        for pool_id, was in before.pools.items():
            now = after.pools.get(pool_id)
            yield from _guarantees(was.usage, now.usage if now else None)
            if now:
                yield from _excess(was.usage, now.usage)
                yield from self._scheduling(was, now)
                yield from self._idle_rules(was.live.pool, now.live.pool)

    def _read(self) -> _Reading:
        scopes = visible_scopes(self.principal)
        pools = {}
        for pool in Pool.objects.filter(pk__in=self._pool_ids).select_related("cluster").order_by("pk"):
            live = PoolSnapshot(pool)
            pools[pool.pk] = _PoolReading(live, usage_of(live, scopes))
        budgets = budgets_of(Scope.objects.filter(archived=False).exclude(budget_gpu_hours=None))
        spent = {(budget.scope.pk, budget.scope.budget_when_spent): budget for budget in budgets if budget.bars_work}
        stopped = {
            workload_id
            for budget in spent.values()
            for workload_id in attempts_stopped_by(budget).values_list("workload", flat=True)
        }
        held_back = {key for reading in pools.values() for key in reading.live.blocked}
        undecided = Workload.objects.visible_to(self.principal).undecided().select_related("project", "requester")
        requests = {workload.key: workload for workload in undecided}
        reviews = reviews_of(requests.values())
        in_breach = {requests[key].pk for key, review in reviews.items() if review.breaches}
        return _Reading(pools, spent, stopped, held_back, in_breach)

    def _work_that_was_hit(self) -> Iterator[Effect]:
        """The change has already cancelled, stopped or moved it, and its audit entries say so."""
        wordings: dict[str, tuple[EffectKind, str]] = {
            "workload.cancel": (EffectKind.CANCEL, "This cancels {}."),
            Fate.CANCELLED: (EffectKind.CANCEL, "This cancels {}, which could never start."),
            Fate.STOPPED: (EffectKind.STOP, "This stops {}, on nodes that go, to be queued again."),
            Fate.WARNED: (EffectKind.WAIT, "After this, {} could not start again if stopped or paused."),
            Fate.MOVED: (EffectKind.MOVE, "This moves {} to another pool."),
        }
        for action, (kind, wording) in wordings.items():
            hit = Workload.objects.filter(key__in=self._entries.filter(action=action).values("target"))
            yield from self._about(kind, wording, set(hit.values_list("pk", flat=True)))

    def _raises_that_end(self) -> Iterator[Effect]:
        """An edit asks for a guarantee for good, so its author must learn that part of it is not."""
        passed_on = TemporaryQuota.objects.active().filter(pk__gt=self._last_temporary_quota, is_passed_on=True)
        for row in passed_on.visible_to(self.principal).with_related().order_by("pk"):
            detail = f"{row.label} lasts only {row.until}, since its department has that only for a time."
            yield Effect(EffectKind.GUARANTEE, detail[0].upper() + detail[1:])

    def _budgets(self, before: _Reading, after: _Reading) -> Iterator[Effect]:
        visible = {scope.pk for scope in visible_scopes(self.principal)}
        for key, budget in after.spent_budgets.items():
            if key not in before.spent_budgets and budget.scope.pk in visible:
                yield Effect(EffectKind.WAIT, budget.sentence, frozenset([key]))
        stopped = after.stopped_by_budgets - before.stopped_by_budgets
        yield from self._about(EffectKind.STOP, "This stops {}, because a budget is spent.", stopped)
        yield from self._about(EffectKind.WAIT, "This keeps {} from starting.", after.held_back - before.held_back)

    def _scheduling(self, was: _PoolReading, now: _PoolReading) -> Iterator[Effect]:
        pool = now.live.pool
        if was.terms == now.terms or pool.cluster.unavailable_reason:
            return
        anyway = _next_moves(was.live)
        moves = _next_moves(now.live)
        stops = moves.stops - anyway.stops
        yield from self._about(EffectKind.STOP, "This stops {}, to be queued again.", stops)
        if stops and pool.min_runtime:
            safe_for = format_duration(pool.min_runtime)
            yield Effect(EffectKind.NOTE, f"In {pool.name}, nothing is stopped before it has run for {safe_for}.")
        yield from self._about(EffectKind.START, "This lets {} start.", moves.starts - anyway.starts)

    def _idle_rules(self, was: Pool, now: Pool) -> Iterator[Effect]:
        running = Workload.objects.filter(pool=now, state=State.RUNNING)
        rules = (
            (was.idle_timeout, now.idle_timeout, running.filter(kind=WorkloadKind.WORKSPACE), "without use"),
            (was.idle_gpus_stop_after, now.idle_gpus_stop_after, running.filter(gpus__gt=0), "with idle GPUs"),
        )
        for old, new, workloads, condition in rules:
            if new and new < (old or inf):
                wording = f"This pauses {{}} after {format_duration(new)} {condition}."
                yield from self._about(EffectKind.STOP, wording, set(workloads.values_list("pk", flat=True)))

    def _about(self, kind: EffectKind, wording: str, workload_ids: Collection[int]) -> Iterator[Effect]:
        if not workload_ids:
            return
        visible = Workload.objects.visible_to(self.principal).filter(pk__in=workload_ids)
        labels = [_label(row) for row in visible.select_related("project", "requester").order_by("pk")[:MAX_NAMED]]
        total = len(workload_ids)
        named = summarize_labels(labels, total) if labels else f"{format_count(total, 'workload')} of other projects"
        yield Effect(kind, wording.format(named), frozenset(workload_ids))


def _label(workload: Workload) -> str:
    size = format_count(workload.total_gpus, "GPU")
    return f"{workload.name} ({size}, {workload.requester.name} in {workload.project.name})"


def _next_moves(live: PoolSnapshot) -> _Moves:
    """What a pass stops, and what it starts or makes room for. This uses up the pool's state."""
    live.state.rules = replace(live.state.rules, min_runtime=0)  # which would only put a stop off
    decisions = schedule(live.state, live.now)
    return _Moves(set(decisions.stops), {*decisions.starts, *live.state.nominations})


def _guarantees(before: PoolUsage, after: PoolUsage | None) -> Iterator[Effect]:
    now = {branch.scope.pk: branch for branch in after.branches} if after else {}
    removed = [was.scope.name for was in before.branches if was.scope.pk not in now]
    cuts = [
        f"of {was.scope.name} from {was.in_effect} to {now[was.scope.pk].in_effect}"
        for was in before.branches
        if was.scope.pk in now and now[was.scope.pk].in_effect < was.in_effect
    ]
    pool = before.pool.name
    if removed:
        yield Effect(EffectKind.GUARANTEE, f"This takes the quota in {pool} away from {summarize_labels(removed)}.")
    if cuts:
        short = " The pool is then too small for all that is promised." if after and after.is_short else ""
        yield Effect(EffectKind.GUARANTEE, f"In {pool}, this cuts the guarantee {summarize_labels(cuts)}.{short}")


def _excess(before: PoolUsage, after: PoolUsage) -> Iterator[Effect]:
    """Of the work that goes on running beyond what its project now has."""
    now = {branch.scope.pk: branch for branch in after.branches}
    for was in before.branches:
        branch = now.get(was.scope.pk)
        uses = f"{was.scope.name} uses {format_count(was.used, f'{before.pool.name} {before.unit}')}"
        subject = frozenset([(before.pool.pk, was.scope.pk)])
        if not branch:
            if was.used:
                yield Effect(EffectKind.NOTE, f"{uses} with no quota there, so others can take them back.")
        elif branch.over > was.over:
            yield Effect(EffectKind.GUARANTEE, describe_excess(after, branch), subject)
        elif branch.in_effect < was.in_effect and branch.borrowed:
            taken = f"{uses} on a guarantee of {branch.in_effect}, so others can take {branch.borrowed} back."
            yield Effect(EffectKind.NOTE, taken)
