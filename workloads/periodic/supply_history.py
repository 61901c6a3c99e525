"""Records each pool's supply and its guarantees in effect. A row is written only for what has changed."""

from datetime import datetime

from django.db import transaction
from django.utils import timezone

from core.db.locks import exclusive
from core.tasks.isolation import run_for_rows
from quotas.models import Pool
from quotas.scheduler.state import PoolState
from tenants.models import Scope
from workloads.models import GuaranteePeriod, SupplyPeriod
from workloads.scheduling.aggregate_snapshot import AggregatePoolSnapshot

RECORD_INTERVAL_SECONDS = 60


def record_supply() -> None:
    """A periodic task. While it does not run, the last record stands."""
    with exclusive("supply history", wait=False) as held:
        if held:
            run_for_rows(_record_pool, Pool.objects.in_use().select_related("cluster"))
            for model in SupplyPeriod, GuaranteePeriod:
                model.objects.filter(until=None, pool__archived=True).update(until=timezone.now())


def save_supply(pool: Pool, state: PoolState, at: datetime) -> None:
    """Unmanaged pods leave no attempts, so what they take counts as neither supply nor guarantee."""
    current = SupplyPeriod.objects.filter(pool=pool, until=None).first()
    if not current and not state.shapes.has_gpus:
        return
    shapes = state.shapes
    state.update_guarantees()
    capacity = state.capacity - sum(branch.unmanaged for branch in state.root.children)
    to_come = sum(shapes.units_in(node.offered) for node in state.nodes.values() if node.usable and not node.exists)
    gpus = max_gpus = 0.0
    guarantees = {}
    if shapes.has_gpus:
        gpus = shapes.shown(max(0, capacity - to_come))
        max_gpus = shapes.shown(max(0, capacity))
        for scope_id, path in Scope.objects.filter(quotas__pool=pool).values_list("pk", "path"):
            branch = state.branches.get(scope_id)
            if branch and branch.guaranteed > branch.unmanaged:
                guarantees[path] = shapes.shown(branch.guaranteed - branch.unmanaged)
    with transaction.atomic():
        if not current or (current.gpus, current.max_gpus) != (gpus, max_gpus):
            SupplyPeriod.objects.filter(pool=pool, until=None).update(until=at)
            SupplyPeriod.objects.create(pool=pool, since=at, gpus=gpus, max_gpus=max_gpus)
        _save_guarantees(pool, guarantees, at)


def _record_pool(pool: Pool) -> None:
    save_supply(pool, AggregatePoolSnapshot(pool).state, timezone.now())


def _save_guarantees(pool: Pool, guarantees: dict[str, float], at: datetime) -> None:
    standing = list(GuaranteePeriod.objects.filter(pool=pool, until=None).values_list("pk", "path", "gpus"))
    changed_ids = [pk for pk, path, gpus in standing if guarantees.get(path) != gpus]
    unchanged = {path for _, path, gpus in standing if guarantees.get(path) == gpus}
    GuaranteePeriod.objects.filter(pk__in=changed_ids).update(until=at)
    GuaranteePeriod.objects.bulk_create(
        GuaranteePeriod(pool=pool, path=path, since=at, gpus=gpus)
        for path, gpus in guarantees.items()
        if path not in unchanged
    )
