"""Forecasts what would become of a request, by running the real scheduler on a snapshot. Nothing is saved."""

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
from workloads.storage.pins import mounted_source_ids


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
    workload = WorkloadBuilder(principal).build(document)
    warnings = (*workload.notices, *warnings_for(workload))
    forecast = replace(_forecast_in_best_pool(workload), project=workload.project.name, warnings=warnings)
    review = review_of(workload)
    if not review:
        return forecast
    reason = (
        f"It would wait for approval: {workload.approval_reason}. {review.deciders.who} "
        f"If it had approval now: {forecast.reason}"
    )
    warnings = (*warnings, *review.warnings)
    return replace(forecast, would=ForecastOutcome.WAIT, reason=reason, needs_approval=True, warnings=warnings)


def _forecast_in_best_pool(workload: Workload) -> Forecast:
    """A later pool counts only if the workload would wait in line in the first, and could start at once there."""
    pools = Pool.objects.select_related("cluster").in_bulk(workload.pool_ids)
    first, *later = (pools[pool_id] for pool_id in workload.pool_ids)
    forecast = _forecast_in(first, workload, guest=False)
    if forecast.queue and not forecast.preempts:
        for pool in later:
            as_guest = _forecast_in(pool, workload, guest=True)
            if as_guest.would is not ForecastOutcome.WAIT:
                return as_guest
    return forecast


def _forecast_in(pool: Pool, workload: Workload, *, guest: bool) -> Forecast:
    snapshot = PoolSnapshot(pool)
    state = snapshot.state
    request = SchedulingRequest(
        DRY_RUN_ID,
        workload.project_id,
        workload.wanted,
        PRIORITY_RANKS[workload.priority],
        workload.preemptible,
        time_left=workload.time_limit or inf,
        since=snapshot.now,
        guest=guest,
    )
    source_ids = mounted_source_ids(workload)
    constraints = snapshot.volume_constraints.for_workload(
        DRY_RUN_ID, workload.project_id, source_ids, is_workspace=False
    )
    constraints &= snapshot.calendar.for_request(request, workload.grace_period)
    obstacle = constraints.reason if constraints.must_wait or constraints.is_impossible else ""
    obstacle = obstacle or snapshot.blocking_reason(request, workload.requester.responsible_id, workload.project.path)
    if obstacle:
        return Forecast(ForecastOutcome.WAIT, f"It would wait. {obstacle}", pool.name)
    state.enqueue(request._replace(avoid=constraints.avoid))
    if pool.cluster.unavailable_reason:
        reason = f"It would wait. {pool.cluster.unavailable_reason}"
        return Forecast(ForecastOutcome.WAIT, reason, pool.name, queue=_queue_position(snapshot))

    decisions = schedule(state, snapshot.now)
    if DRY_RUN_ID in decisions.starts:
        return _forecast_of_start(state, decisions.starts[DRY_RUN_ID])
    reason = f"It would wait. {waiting_reasons(state, snapshot.now)[DRY_RUN_ID]} {constraints.reason}".strip()
    victims = sum(stop.preemptor == DRY_RUN_ID for stop in decisions.stops.values())
    if victims:
        nomination = state.nominations.get(DRY_RUN_ID)
        nodes = format_node_names(nomination.nodes) if nomination else pool.name
        reason = (
            f"It would wait only for {format_count(victims, 'workload')} to be preempted, and then start on {nodes}."
        )
    position = _queue_position(snapshot)  # before the estimates, which use the state up
    estimate = snapshot.estimate_starts(snapshot.returning.union(decisions.stops)).get(DRY_RUN_ID)
    position = replace(position, estimated_start=from_timestamp(estimate))
    return Forecast(ForecastOutcome.WAIT, reason, pool.name, preempts=victims, queue=position)


def _queue_position(snapshot: PoolSnapshot) -> QueuePosition:
    state = snapshot.state
    order = [
        request_id for request_id in queue_order(state) if request_id == DRY_RUN_ID or not state.queue[request_id].guest
    ]
    return QueuePosition(snapshot.pool.name, order.index(DRY_RUN_ID) + 1, len(order), None)


def _forecast_of_start(state: PoolState, allocation: Allocation) -> Forecast:
    project = state.branches[allocation.request.project]
    borrowed = min(allocation.size.charge, max(0, project.load - project.guaranteed))
    backfills = any(DRY_RUN_ID in hold.backfilled for hold in state.holds.values())
    if all(state.nodes[name].exists for name in allocation.nodes):
        outcome = ForecastOutcome.BORROW if borrowed or backfills else ForecastOutcome.START
        reason = f"It would start now on {format_node_names(allocation.nodes)} in pool {state.name}."
    else:
        outcome = ForecastOutcome.WAIT
        reason = f"It would wait only for a node to be added to pool {state.name}."
    if borrowed:
        beyond = f"{format_count(borrowed, state.shapes.unit)} beyond the {project.guaranteed} guaranteed"
        reason += f" It would borrow {beyond}, so preemptible work in {project.name} could be stopped."
    if backfills:
        reason += f" {BACKFILL_NOTICE}"
    return Forecast(outcome, reason, state.name)
