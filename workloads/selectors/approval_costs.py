"""What approving a request could cost, at today's price in its first pool."""

from collections.abc import Sequence

from django.db.models import prefetch_related_objects

from quotas.scheduler.sizing import NodeShapes
from quotas.selectors.pool_state import pool_outline
from tenants.models import Installation
from workloads.models import Workload, WorkloadGroup


def decided_group(workload: Workload) -> WorkloadGroup:
    """Approving a new trial approves its whole group. So does any decision about an array."""
    if workload.group and (workload.is_array or not workload.pending_change):
        return workload.group
    return WorkloadGroup(size=1, parallelism=1)


def shapes_by_pool(workloads: Sequence[Workload]) -> dict[int, NodeShapes]:
    """For each of the workloads' first pools, by its id: what works out their charge there."""
    examples = {workload.pool_id: workload for workload in workloads}
    return {pool_id: pool_outline(row.pool, row.project.lineage).shapes for pool_id, row in examples.items()}


def describe_approval_costs(workloads: Sequence[Workload]) -> list[str]:
    """A sentence for each workload, in the order given. It is empty for a change that adds no time."""
    if not workloads:
        return []
    prefetch_related_objects(workloads, "group", "pool")
    shapes = shapes_by_pool(workloads)
    currency = Installation.objects.get().currency
    return [_describe_cost(workload, shapes[workload.pool_id], currency) for workload in workloads]


def describe_hours(hours: float, unit: str, price: float | None, currency: str) -> str:
    """Such as "60 GPU-hours (150.00 USD)"."""
    count = f"{hours:,.0f}" if hours >= 100 else f"{hours:.1f}".removesuffix(".0")
    cost = "" if price is None else f" ({hours * price:,.2f} {currency})"
    return f"{count} {unit}-hour{'' if count == '1' else 's'}{cost}"


def _describe_cost(workload: Workload, shapes: NodeShapes, currency: str) -> str:
    def amount(hours: float) -> str:
        return describe_hours(hours, shapes.unit, workload.pool.price, currency)

    change = workload.pending_change
    if change and "time_limit" not in change:
        return ""
    used = shapes.usage_of(shapes.size(workload.wanted))
    if not used:
        return "It is charged nothing."
    group = decided_group(workload)
    limit_seconds = change["time_limit"] if change else workload.time_limit
    if not limit_seconds:
        return f"Without a time limit, it costs {amount(used * group.parallelism * 24)} for every day that it runs."
    if not change:
        return f"It costs at most {amount(used * group.size * limit_seconds / 3600)}."
    added_seconds = limit_seconds - (workload.time_limit or limit_seconds)
    return (
        f"The extension costs at most {amount(used * group.size * added_seconds / 3600)}." if added_seconds > 0 else ""
    )
