"""Finds what a change does to guarantees and workloads, by running the real scheduler on snapshots of the pools."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from math import inf

from django.db.models import Max
from django.utils.text import capfirst

from quotas.models import Pool, TemporaryQuota
from quotas.scheduler.admission import schedule
from tenants.auth.principal import Principal
from tenants.models import Scope
from tenants.selectors.effects import MAX_NAMED, Effect, EffectKind, summarize_labels
from tenants.services.audit import entries_from_now
from turnwell.quantities import format_count, format_duration
from workloads.accounting.budgets import Budget, attempts_stopped_by, budgets_of
from workloads.accounting.personal_budgets import budgets_in_use, unspent_budgets
from workloads.models import Workload
from workloads.models.workloads import WorkloadKind
from workloads.scheduling.snapshot import PoolSnapshot
from workloads.selectors.reviews import reviews_of
from workloads.selectors.usage import PoolUsage, describe_excess, usage_of, visible_scopes
from workloads.services.stranding import Fate
from workloads.specs.states import State


@dataclass(frozen=True)
class _PoolReading:
    snapshot: PoolSnapshot
    usage: PoolUsage

    @property
    def scheduling_inputs(self) -> object:
        """The quotas and node capacities, for comparison. The scheduler is run only if these have changed."""
        state = self.snapshot.state
        quotas = {
            key: (branch.parent and branch.parent.name, branch.promised, branch.limit, branch.weight, branch.rank)
            for key, branch in state.branches.items()
        }
        return quotas, {name: node.capacity for name, node in state.nodes.items()}


@dataclass(frozen=True)
class _SiteReading:
    """The sets hold workload ids."""

    pools: dict[int, _PoolReading]
    spent_budgets: dict[tuple[int, str], Budget]  # by scope id, and by what the budget does when it is spent
    stopped_by_budgets: set[int]
    blocked: set[int]  # queued, and kept from starting by a budget or a personal limit
    in_breach: set[int]  # waiting for an approval that the policy forbids


@dataclass(frozen=True)
class _CycleOutcome:
    stops: set[int]
    starts: set[int]  # includes the workloads for which the cycle makes room


class WorkloadsWatcher:
    def __init__(self, principal: Principal) -> None:
        self.principal = principal
        self._pool_ids = list(Pool.objects.visible_to(principal).in_use().values_list("pk", flat=True))
        self._audit_entries = entries_from_now(principal)
        self._last_temporary_quota_id = TemporaryQuota.objects.aggregate(last=Max("pk", default=0))["last"]
        self._before = self._read_site()

    def effects(self) -> Iterator[Effect]:
        before = self._before
        after = self._read_site()
        yield from self._describe_audited_changes()
        yield from self._describe_budgets(before, after)
        newly_in_breach = after.in_breach - before.in_breach
        yield from self._describe_workloads(EffectKind.WAIT, "After this, {} cannot be approved.", newly_in_breach)
        yield from self._describe_temporary_raises()
        for pool_id, old in before.pools.items():
            new = after.pools.get(pool_id)
            yield from _describe_guarantee_cuts(old.usage, new.usage if new else None)
            if new:
                yield from _describe_usage_beyond_quota(old.usage, new.usage)
                yield from self._describe_scheduling(old, new)
                yield from self._describe_idle_rules(old.snapshot.pool, new.snapshot.pool)

    def _read_site(self) -> _SiteReading:
        scopes = visible_scopes(self.principal)
        pools = {}
        for pool in Pool.objects.filter(pk__in=self._pool_ids).select_related("cluster").order_by("pk"):
            snapshot = PoolSnapshot(pool)
            pools[pool.pk] = _PoolReading(snapshot, usage_of(snapshot, scopes))
        budgeted = Scope.objects.with_budget().filter(archived=False)
        budgets = *unspent_budgets(budgeted), *budgets_of(budgeted)
        spent = {(budget.scope.pk, budget.scope.budget_when_spent): budget for budget in budgets if budget.blocks_work}
        stopped = {
            workload_id
            for budget in (*spent.values(), *budgets_in_use(budgeted))
            for workload_id in attempts_stopped_by(budget).values_list("workload", flat=True)
        }
        blocked = {workload_id for reading in pools.values() for workload_id in reading.snapshot.blocked}
        undecided = Workload.objects.visible_to(self.principal).undecided().select_related("project", "requester")
        undecided_by_key = {workload.key: workload for workload in undecided}
        reviews = reviews_of(undecided_by_key.values())
        in_breach = {undecided_by_key[key].pk for key, review in reviews.items() if review.breaches}
        return _SiteReading(pools, spent, stopped_by_budgets=stopped, blocked=blocked, in_breach=in_breach)

    def _describe_audited_changes(self) -> Iterator[Effect]:
        """The workloads that the change itself has cancelled, stopped or moved, as its audit entries record."""
        effects_by_action: dict[str, tuple[EffectKind, str]] = {
            "workload.cancel": (EffectKind.CANCEL, "This cancels {}."),
            Fate.CANCELLED: (EffectKind.CANCEL, "This cancels {}, which could never start."),
            Fate.STOPPED: (EffectKind.STOP, "This stops {}, on nodes that go, to be queued again."),
            Fate.WARNED: (EffectKind.WAIT, "After this, {} could not start again if stopped or paused."),
            Fate.MOVED: (EffectKind.MOVE, "This moves {} to another pool."),
        }
        for action, (kind, message) in effects_by_action.items():
            affected = Workload.objects.filter(key__in=self._audit_entries.filter(action=action).values("target"))
            yield from self._describe_workloads(kind, message, set(affected.values_list("pk", flat=True)))

    def _describe_temporary_raises(self) -> Iterator[Effect]:
        """An edit asks for a permanent guarantee, so its author must be told if a part of it is only temporary."""
        passed_on = TemporaryQuota.objects.active().filter(pk__gt=self._last_temporary_quota_id, is_passed_on=True)
        for quota in passed_on.visible_to(self.principal).with_related().order_by("pk"):
            detail = f"{quota.label} lasts only {quota.until}, since its department has that only for a time."
            yield Effect(EffectKind.GUARANTEE, capfirst(detail))

    def _describe_budgets(self, before: _SiteReading, after: _SiteReading) -> Iterator[Effect]:
        visible_scope_ids = {scope.pk for scope in visible_scopes(self.principal)}
        for key, budget in after.spent_budgets.items():
            if key not in before.spent_budgets and budget.scope.pk in visible_scope_ids:
                yield Effect(EffectKind.WAIT, budget.status_message, frozenset([key]))
        stopped = after.stopped_by_budgets - before.stopped_by_budgets
        yield from self._describe_workloads(EffectKind.STOP, "This stops {}, because a budget is spent.", stopped)
        blocked = after.blocked - before.blocked
        yield from self._describe_workloads(EffectKind.WAIT, "This keeps {} from starting.", blocked)

    def _describe_scheduling(self, old: _PoolReading, new: _PoolReading) -> Iterator[Effect]:
        """Leaves out what the next scheduling cycle would have done without the change."""
        pool = new.snapshot.pool
        if old.scheduling_inputs == new.scheduling_inputs or pool.cluster.unavailable_reason:
            return
        baseline = _simulate_cycle(old.snapshot)
        outcome = _simulate_cycle(new.snapshot)
        stops = outcome.stops - baseline.stops
        yield from self._describe_workloads(EffectKind.STOP, "This stops {}, to be queued again.", stops)
        if stops and pool.min_runtime:
            min_runtime = format_duration(pool.min_runtime)
            yield Effect(EffectKind.NOTE, f"In {pool.name}, nothing is stopped before it has run for {min_runtime}.")
        yield from self._describe_workloads(EffectKind.START, "This lets {} start.", outcome.starts - baseline.starts)

    def _describe_idle_rules(self, old: Pool, new: Pool) -> Iterator[Effect]:
        running = Workload.objects.filter(pool=new, state=State.RUNNING, is_array=False)
        rules = (
            (old.idle_timeout, new.idle_timeout, running.filter(kind=WorkloadKind.WORKSPACE), "without use"),
            (old.idle_gpus_stop_after, new.idle_gpus_stop_after, running.filter(gpus__gt=0), "with idle GPUs"),
        )
        for old_seconds, new_seconds, workloads, condition in rules:
            if new_seconds and new_seconds < (old_seconds or inf):
                message = f"This pauses {{}} after {format_duration(new_seconds)} {condition}."
                workload_ids = set(workloads.values_list("pk", flat=True))
                yield from self._describe_workloads(EffectKind.STOP, message, workload_ids)

    def _describe_workloads(self, kind: EffectKind, message: str, workload_ids: Collection[int]) -> Iterator[Effect]:
        """Fills the `{}` in the message with the workloads. Those that the principal may not see are only counted."""
        if not workload_ids:
            return
        visible = Workload.objects.visible_to(self.principal).filter(pk__in=workload_ids)
        named = visible.select_related("project", "requester").order_by("pk")[:MAX_NAMED]
        labels = [_workload_label(workload) for workload in named]
        total = len(workload_ids)
        summary = summarize_labels(labels, total) if labels else f"{format_count(total, 'workload')} of other projects"
        stops_work = kind in (EffectKind.CANCEL, EffectKind.STOP)
        yield Effect(kind, message.format(summary), frozenset(workload_ids), stops_work=stops_work)


def _workload_label(workload: Workload) -> str:
    size = format_count(workload.total_gpus, "GPU")
    return f"{workload.name} ({size}, {workload.requester.name} in {workload.project.name})"


def _simulate_cycle(snapshot: PoolSnapshot) -> _CycleOutcome:
    """Runs one scheduling cycle in memory. That changes the snapshot's state, so the snapshot cannot be used again."""
    state = snapshot.state
    state.rules = replace(state.rules, min_runtime=0)  # a minimum runtime would only delay a stop, and so hide it
    decisions = schedule(state, snapshot.now)
    return _CycleOutcome(stops=set(decisions.stops), starts={*decisions.starts, *state.nominations})


def _describe_guarantee_cuts(before: PoolUsage, after: PoolUsage | None) -> Iterator[Effect]:
    """`after` is None if the pool has been deleted."""
    new_branches = {branch.scope.pk: branch for branch in after.branches} if after else {}
    removed = []
    cuts = []
    for old in before.branches:
        new = new_branches.get(old.scope.pk)
        if not new:
            removed.append(old.scope.name)
        elif new.in_effect < old.in_effect:
            cuts.append(f"of {old.scope.name} from {old.in_effect} to {new.in_effect}")
    pool = before.pool.name
    if removed:
        yield Effect(EffectKind.GUARANTEE, f"This takes the quota in {pool} away from {summarize_labels(removed)}.")
    if cuts:
        detail = f"In {pool}, this cuts the guarantee {summarize_labels(cuts)}."
        if after and after.is_short:
            detail += " The pool is then too small for all that is promised."
        yield Effect(EffectKind.GUARANTEE, detail)


def _describe_usage_beyond_quota(before: PoolUsage, after: PoolUsage) -> Iterator[Effect]:
    """Describes the work that keeps running although the new quota does not cover it."""
    new_branches = {branch.scope.pk: branch for branch in after.branches}
    for old in before.branches:
        new = new_branches.get(old.scope.pk)
        uses = f"{old.scope.name} uses {format_count(old.used, f'{before.pool.name} {before.unit}')}"
        if not new:
            if old.used:
                yield Effect(EffectKind.NOTE, f"{uses} with no quota there, so others can take them back.")
        elif new.over > old.over:
            subjects = frozenset([(before.pool.pk, old.scope.pk)])
            yield Effect(EffectKind.GUARANTEE, describe_excess(after, new), subjects)
        elif new.in_effect < old.in_effect and new.borrowed:
            detail = f"{uses} on a guarantee of {new.in_effect}, so others can take {new.borrowed} back."
            yield Effect(EffectKind.NOTE, detail)
