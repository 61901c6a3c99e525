"""What would become of a request, by a real pass over a copy of its pools. Nothing is saved."""

from dataclasses import dataclass, replace
from enum import StrEnum
from math import inf

from quotas.models import Pool
from quotas.scheduler.admission import schedule
from quotas.scheduler.fair_order import queue_order
from quotas.scheduler.reasons import BACKFILL_NOTICE, waiting_reasons
from quotas.scheduler.state import PoolState
from quotas.scheduler.work import Allocation, SchedulingRequest, format_node_names
from tenants.auth.principal import Principal
from turnwell.quantities import format_count
from workloads.lifecycle.warnings import warnings_for
from workloads.models import Workload
from workloads.models.workloads import PRIORITY_RANKS
from workloads.scheduling.queue_positions import QueuePosition, from_timestamp
from workloads.scheduling.snapshot import DRY_RUN_ID, PoolSnapshot
from workloads.selectors.reviews import review_of
from workloads.services.workload_builder import WorkloadBuilder


class ForecastOutcome(StrEnum):
    START = "start"
    BORROW = "borrow"
    WAIT = "wait"


@dataclass(frozen=True)
class Forecast:
    would: ForecastOutcome
    reason: str
    pool: str
    preempts: int = 0  # how many workloads would be stopped for it
    queue: QueuePosition | None = None
    needs_approval: bool = False
    project: str = ""
    warnings: tuple[str, ...] = ()  # those that its submission would give


def dry_run(principal: Principal, document: object) -> Forecast:
    workload = WorkloadBuilder(principal).workload(document)
    pools = Pool.objects.select_related("cluster").in_bulk(workload.pool_ids)
    first, *others = (pools[pool_id] for pool_id in workload.pool_ids)
    forecast = _in_pool(first, workload, guest=False)
    for pool in others:
        if (
            forecast.queue
            and not forecast.preempts
            and (as_guest := _in_pool(pool, workload, guest=True)).would is not ForecastOutcome.WAIT
        ):
            forecast = as_guest
    forecast = replace(forecast, project=workload.project.name, warnings=(*workload.notices, *warnings_for(workload)))
    review = review_of(workload)
    if not review:
        return forecast
    reason = f"It would wait for approval: {workload.approval_reason}. {review.deciders.who}"
    reason += f" If it had approval now: {forecast.reason}"
    warnings = (*forecast.warnings, *review.warnings)
    return replace(forecast, would=ForecastOutcome.WAIT, reason=reason, needs_approval=True, warnings=warnings)


def _in_pool(pool: Pool, workload: Workload, *, guest: bool) -> Forecast:
    live = PoolSnapshot(pool)
    state, rank = live.state, PRIORITY_RANKS[workload.priority]
    confined = live.confinements.of(DRY_RUN_ID, workload.project_id, workload.data, is_workspace=False)
    request = SchedulingRequest(DRY_RUN_ID, workload.project_id, workload.wanted, rank, workload.preemptible)
    request = request._replace(time_left=workload.time_limit or inf, since=live.now, guest=guest)
    confined &= live.outlook.of(request, workload.grace_period)
    unready = confined.why if confined.waits or confined.never else ""
    if barred := unready or live.why_barred(request, workload.requester.responsible_id, workload.project.path):
        return Forecast(ForecastOutcome.WAIT, f"It would wait. {barred}", pool.name)
    state.enqueue(request._replace(avoid=confined.avoid))
    if trouble := pool.cluster.unavailable_reason:
        return Forecast(ForecastOutcome.WAIT, f"It would wait. {trouble}", pool.name, queue=_standing(live))
    decisions = schedule(state, live.now)
    if holding := decisions.starts.get(DRY_RUN_ID):
        return _at_once(state, holding)
    reason = f"It would wait. {waiting_reasons(state, live.now)[DRY_RUN_ID]} {confined.why}".strip()
    if preempts := sum(stop.preemptor == DRY_RUN_ID for stop in decisions.stops.values()):
        nodes = format_node_names(state.nominations[DRY_RUN_ID].nodes) if DRY_RUN_ID in state.nominations else pool.name
        reason = (
            f"It would wait only for {format_count(preempts, 'workload')} to be preempted, and then start on {nodes}."
        )
    standing = _standing(live)
    estimate = live.estimates(live.returning.union(decisions.stops)).get(DRY_RUN_ID)
    return Forecast(
        ForecastOutcome.WAIT, reason, pool.name, preempts, replace(standing, estimated_start=from_timestamp(estimate))
    )


def _standing(live: PoolSnapshot) -> QueuePosition:
    order = [key for key in queue_order(live.state) if key == DRY_RUN_ID or not live.state.queue[key].guest]
    return QueuePosition(live.pool.name, order.index(DRY_RUN_ID) + 1, len(order), None)


def _at_once(state: PoolState, holding: Allocation) -> Forecast:
    project = state.branches[holding.request.project]
    borrowed = min(holding.size.charge, max(0, project.load - project.guaranteed))
    is_lent = any(DRY_RUN_ID in hold.loans for hold in state.holds.values())
    would = ForecastOutcome.BORROW if borrowed or is_lent else ForecastOutcome.START
    if all(state.nodes[name].exists for name in holding.nodes):
        reason = f"It would start now on {format_node_names(holding.nodes)} in pool {state.name}."
    else:
        would, reason = ForecastOutcome.WAIT, f"It would wait only for a node to be added to pool {state.name}."
    if borrowed:
        beyond = f"{format_count(borrowed, state.shapes.unit)} beyond the {project.guaranteed} guaranteed"
        reason += f" It would borrow {beyond}, so preemptible work in {project.name} could be stopped."
    return Forecast(would, f"{reason} {BACKFILL_NOTICE}" if is_lent else reason, state.name)
